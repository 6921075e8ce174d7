//! Memory that is registered by its address. Host pages stand in for a GPU's.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::NonNull;
use std::sync::{Arc, Weak};

use farside_verbs::{MemoryKind, Refusal, RemoteAccess, Request, Segment, Token};
use memmap2::{MmapMut, MmapRaw};
use nix::sys::mman::{ProtFlags, mprotect};

use crate::loopback::{End, pair, pattern};

const LEN: usize = 64 << 10;

/// A segment that holds the pattern, and a way to see whether its pages are still mapped.
fn segment(end: &End, kind: MemoryKind) -> (Segment, Weak<MmapRaw>) {
    let mut pages = MmapMut::map_anon(LEN).unwrap();
    pages.copy_from_slice(&pattern(LEN));
    let pages = Arc::new(MmapRaw::from(pages));
    let memory = NonNull::slice_from_raw_parts(NonNull::new(pages.as_mut_ptr()).unwrap(), LEN);
    let watch = Arc::downgrade(&pages);
    // SAFETY: the segment keeps the pages, and no test borrows bytes that are being transferred.
    let segment =
        unsafe { end.domain.register_raw(memory, kind, RemoteAccess::READ, pages) }.unwrap();
    if kind == MemoryKind::Opaque {
        // SAFETY: nothing refers to the pages. From now on, touching them kills the test.
        unsafe { mprotect(memory.cast(), LEN, ProtFlags::PROT_NONE) }.unwrap();
    }
    (segment, watch)
}

fn panics<T>(action: impl FnOnce() -> T) -> bool {
    catch_unwind(AssertUnwindSafe(action)).is_err()
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_posted_buffer_keeps_its_segment_and_the_last_one_frees_it() {
    let (mut a, mut b) = pair();
    let (segment, pages) = segment(&b, MemoryKind::Host);
    // SAFETY: the pages are initialised, and the ranges are apart.
    let (room, next) = unsafe { (segment.buffer(100..105), segment.buffer(105..110)) };
    assert_eq!([room.as_raw(), next.as_raw()], [segment.as_raw(); 2]);
    b.queue_pair.post_recv(room, Token(0)).unwrap();
    drop(segment);

    a.queue_pair.post(Request::send(b"hello")).unwrap();
    let room = b.success().into_buffer().unwrap();
    assert_eq!((&room[..], &next[..]), (&b"hello"[..], &pattern(110)[105..]));
    drop(next);
    assert_eq!(pages.strong_count(), 1);
    drop(room);
    assert_eq!(pages.strong_count(), 0);
}

#[test]
#[ignore = "needs an RDMA device"]
fn opaque_memory_is_transferred_but_never_lent_as_a_slice() {
    let (mut a, mut b) = pair();
    let (segment, _) = segment(&a, MemoryKind::Opaque);
    let source = b.domain.expose(6000, RemoteAccess::READ).unwrap();
    source.copy_in(0, &[7; 6000]);
    a.queue_pair.post(Request::read(segment.opaque_buffer(5000..15000), source.remote())).unwrap();
    let mut received = a.success().into_buffer().unwrap();
    assert_eq!((received.len(), received.kind()), (6000, MemoryKind::Opaque));
    assert!(panics(|| received[0]) && panics(|| received.fill(0)));
    assert!(panics(|| received.split_off(5000)[0]));

    b.post_receive(5000);
    a.queue_pair.post(Request::send(received)).unwrap();
    assert_eq!(*b.success().into_buffer().unwrap(), [7; 5000]);

    let edge = segment.remote().get(4999..5001).unwrap();
    b.queue_pair.post(Request::read(b.domain.buffer(2).unwrap(), edge)).unwrap();
    assert_eq!(*b.success().into_buffer().unwrap(), [pattern(5000)[4999], 7]);
}

#[test]
#[ignore = "needs an RDMA device"]
fn opaque_memory_takes_no_receive_since_a_driver_might_copy_into_it() {
    let (mut a, _b) = pair();
    let (segment, _) = segment(&a, MemoryKind::Opaque);
    let refused = a.queue_pair.post_recv(segment.opaque_buffer(0..64), Token(0)).unwrap_err();
    assert_eq!(refused.refusal(), Refusal::OpaqueReceive);
    assert_eq!(refused.into_buffer().unwrap().capacity(), 64);
}

#[test]
#[ignore = "needs an RDMA device"]
fn opaque_memory_is_never_copied_inline() {
    let (mut a, mut b) = pair();
    let (segment, _) = segment(&a, MemoryKind::Opaque);
    b.post_receive(8);
    a.queue_pair.post(Request::send(segment.opaque_buffer(0..8))).unwrap();
    assert_eq!(*b.success().into_buffer().unwrap(), pattern(8));
}

#[test]
#[ignore = "needs an RDMA device"]
fn safe_code_carves_neither_outside_a_segment_nor_from_host_memory() {
    let (a, _) = pair();
    let (opaque, host) = (segment(&a, MemoryKind::Opaque).0, segment(&a, MemoryKind::Host).0);
    assert_eq!(opaque.opaque_buffer(0..LEN).capacity(), LEN);
    assert!(panics(|| opaque.opaque_buffer(0..LEN + 1)));
    assert!(panics(|| opaque.opaque_buffer(Range { start: LEN + 1, end: LEN })));
    assert!(panics(|| host.opaque_buffer(0..1)));
}
