//! The tables against the kernel's headers, and the reader against rings made by hand.

use std::io::Write;
use std::mem::offset_of;
use std::process::{self, Stdio};

use memmap2::{MmapMut, MmapRaw};

use super::command::{Command, CreateQueue, Created, DestroyQueue, Destroyed, Header};
use super::layout::{Field, Layout};
use super::*;

#[test]
fn a_device_of_another_family_is_refused_by_name() {
    assert_eq!(
        admit::<Rxe>("mlx5_0", 0x2c9).unwrap_err().to_string(),
        "the direct reader is unsupported on mlx5_0: it has vendor id 0x2c9, and the rxe layout \
         is for 0xffffff; use `Classic` or `Extended`"
    );
    assert!(matches!(admit::<Rxe>("rxe0", 0x62_6d74), Err(Error::Unsupported { .. })));
    assert!(admit::<Rxe>("renamed", 0xff_ffff).is_ok());
}

/// A mapping of 1 KiB that holds `parts`, each at its offset.
fn mapping(log_stride: u32, index_mask: u32, parts: &[(usize, &[u8])]) -> MmapRaw {
    let mut mapping = MmapMut::map_anon(1024).unwrap();
    let (log_stride, index_mask) = (log_stride.to_ne_bytes(), index_mask.to_ne_bytes());
    let header = [(Rxe::RING.log_stride, &log_stride[..]), (Rxe::RING.index_mask, &index_mask)];
    for &(offset, bytes) in header.iter().chain(parts) {
        mapping[offset..][..bytes.len()].copy_from_slice(bytes);
    }
    mapping.into()
}

#[test]
fn a_ring_whose_header_does_not_fit_its_mapping_is_refused() {
    let fits = |log_stride, mask| Ring::<Rxe>::new(mapping(log_stride, mask, &[]), 3).is_some();
    assert!(fits(6, 3) && fits(6, 7) && fits(7, 3));
    for (log_stride, mask) in [(7, 7), (5, 7), (6, 5), (6, 1), (63, 3), (64, 3), (6, u32::MAX)] {
        assert!(!fits(log_stride, mask), "{log_stride}, {mask}");
    }
}

#[test]
fn every_field_is_read_from_its_own_bits() {
    let bytes: Vec<u8> = (0..48).collect();
    let word = |start: u8| u32::from_ne_bytes([start, start + 1, start + 2, start + 3]);
    for flags in [sys::IBV_WC_GRH, sys::IBV_WC_WITH_IMM, sys::IBV_WC_WITH_INV] {
        let parts: [(_, &[u8]); 3] = [
            (Rxe::RING.producer, &1_u32.to_ne_bytes()),
            (Rxe::RING.entries, &bytes),
            (Rxe::RING.entries + 36, &flags.to_ne_bytes()),
        ];
        let mut reader = Direct::<Rxe> { ring: Ring::new(mapping(6, 3, &parts), 3).unwrap() };
        let (entry, slot) = (reader.advance().unwrap().unwrap(), reader.slot());
        assert_eq!((entry.id.to_ne_bytes(), entry.status), ([0, 1, 2, 3, 4, 5, 6, 7], word(8)));
        assert_eq!((slot.byte_len(), slot.queue_pair()), (word(20), word(28)));
        assert_eq!((slot.source_queue_pair(), slot.service_level()), (word(32), 44));
        assert_eq!(slot.source_lid().to_ne_bytes(), [42, 43]);
        assert_eq!(slot.has_grh(), flags == sys::IBV_WC_GRH);
        assert_eq!(slot.immediate(), (flags == sys::IBV_WC_WITH_IMM).then_some(0x1819_1a1b));
        assert_eq!(slot.invalidated_key(), (flags == sys::IBV_WC_WITH_INV).then_some(word(24)));
        assert!(reader.advance().unwrap().is_none());
    }
}

fn at(structure: &str, member: &str, offset: usize) -> String {
    format!("offsetof(struct {structure}, {member}) == {offset}")
}

fn sized(structure: &str, len: usize) -> String {
    format!("sizeof(struct {structure}) == {len}")
}

fn in_entry(member: &str, field: Field) -> String {
    let len = field.mask.count_ones() as usize / 8;
    let mut starts = field.offset..=field.offset + 4 - len;
    let start = starts.find(|&start| Field::integer(start, len) == field).unwrap();
    let place = at("ib_uverbs_wc", member, start);
    format!("{place} && sizeof(((struct ib_uverbs_wc *)0)->{member}) == {len}")
}

fn table_claims() -> Vec<String> {
    let (ring, entry) = (Rxe::RING, Rxe::ENTRY);
    vec![
        at("rxe_queue_buf", "log2_elem_size", ring.log_stride),
        at("rxe_queue_buf", "index_mask", ring.index_mask),
        at("rxe_queue_buf", "producer_index", ring.producer),
        at("rxe_queue_buf", "consumer_index", ring.consumer),
        at("rxe_queue_buf", "data", ring.entries),
        sized("ib_uverbs_wc", entry.len),
        at("ib_uverbs_wc", "wr_id", entry.id),
        in_entry("status", entry.status),
        in_entry("opcode", entry.opcode),
        in_entry("byte_len", entry.byte_len),
        in_entry("ex.imm_data", entry.immediate),
        in_entry("ex.invalidate_rkey", entry.invalidated_key),
        in_entry("qp_num", entry.queue_pair),
        in_entry("src_qp", entry.source_queue_pair),
        in_entry("wc_flags", Rxe::FLAGS),
        in_entry("slid", entry.source_lid),
        in_entry("sl", entry.service_level),
    ]
}

fn command_claims() -> Vec<String> {
    /// The members of `$ours` lie in `$theirs`, if our offsets are moved by `$by`.
    macro_rules! same {
        ($ours:ty, $theirs:literal, $by:expr, $($member:ident)*) => {
            vec![$(at($theirs, stringify!($member), offset_of!($ours, $member) + $by),)*]
        };
    }
    let address = size_of::<u64>();
    let driver = offset_of!(Created, offset);
    [
        same!(Header, "ib_uverbs_cmd_hdr", 0, command in_words out_words),
        same!(CreateQueue, "ib_uverbs_create_cq", address, user_handle cqe comp_vector comp_channel),
        same!(Created, "ib_uverbs_create_cq_resp", 0, cq_handle cqe),
        same!(DestroyQueue, "ib_uverbs_destroy_cq", address, cq_handle),
        same!(Destroyed, "ib_uverbs_destroy_cq_resp", 0, async_events_reported),
        vec![
            format!("IB_USER_VERBS_CMD_CREATE_CQ == {}", CreateQueue::NUMBER),
            format!("IB_USER_VERBS_CMD_DESTROY_CQ == {}", DestroyQueue::NUMBER),
            sized("ib_uverbs_cmd_hdr", offset_of!(Header, response)),
            sized("ib_uverbs_create_cq", address + size_of::<CreateQueue>()),
            sized("ib_uverbs_create_cq_resp", driver),
            sized("rxe_create_cq_resp", size_of::<Created>() - driver),
            sized("ib_uverbs_destroy_cq", address + size_of::<DestroyQueue>()),
            sized("ib_uverbs_destroy_cq_resp", size_of::<Destroyed>()),
            at("ib_uverbs_create_cq", "response", 0),
            at("ib_uverbs_destroy_cq", "response", 0),
            at("rxe_create_cq_resp", "mi.offset", 0),
            at("rxe_create_cq_resp", "mi.size", offset_of!(Created, size) - driver),
        ],
    ]
    .concat()
}

#[test]
#[ignore = "needs a C compiler and the kernel's headers"]
fn the_rxe_tables_and_commands_agree_with_the_kernels_headers() {
    // One false claim shows that the compiler is really judging them.
    let planted = in_entry("vendor_err", Rxe::ENTRY.byte_len);
    let claims = [table_claims(), command_claims(), vec![planted.clone()]].concat();
    let mut source = String::from(
        "#include <stddef.h>\n#include <rdma/ib_user_verbs.h>\n#include <rdma/rdma_user_rxe.h>\n",
    );
    source.extend(claims.iter().map(|claim| format!("_Static_assert({claim}, \"{claim}\");\n")));

    let mut compiler = process::Command::new("cc")
        .args(["-std=gnu11", "-fsyntax-only", "-x", "c", "-"])
        .env("LC_ALL", "C")
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .expect("cannot run `cc`");
    compiler.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
    let report = String::from_utf8(compiler.wait_with_output().unwrap().stderr).unwrap();
    let errors: Vec<_> = report.lines().filter(|line| line.contains("error:")).collect();
    assert!(matches!(errors[..], [only] if only.contains(&planted)), "{report}");
}
