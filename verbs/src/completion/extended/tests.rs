//! A simulated provider, for what soft-RoCE cannot show: `next_poll`, errors and timestamps.

use std::collections::VecDeque;
use std::ffi::c_int;

use nix::libc::{EIO, ENOENT};

use super::*;
use crate::sys::{self, ibv_cq_ex};

#[repr(C)]
struct Simulated {
    queue: ibv_cq_ex,
    /// An id and a status, or the error number of the call that reaches it.
    script: VecDeque<Result<(u64, sys::ibv_wc_status), c_int>>,
    is_locked: bool,
    polls: usize,
}

/// Wraps a function of a `Simulated` as one of the `ibv_cq_ex` at its start.
macro_rules! function {
    (|$this:ident $(, $extra:ty)?| -> $result:ty $body:block) => {{
        unsafe extern "C" fn function(queue: *mut ibv_cq_ex $(, _: $extra)?) -> $result {
            // SAFETY: these tests pass only pointers to a whole `Simulated`.
            let $this = unsafe { &mut *queue.cast::<Simulated>() };
            $body
        }
        Some(function)
    }};
}

/// An accessor that only a successful entry has.
macro_rules! accessor {
    ($result:ty, $of_id:expr) => {
        function!(|this| -> $result {
            assert!(this.is_locked && this.queue.status == sys::IBV_WC_SUCCESS);
            $of_id(this.queue.wr_id) as $result
        })
    };
}

impl Simulated {
    fn new(script: impl IntoIterator<Item = Result<(u64, sys::ibv_wc_status), c_int>>) -> Self {
        let queue = ibv_cq_ex {
            start_poll: function!(|this, *mut sys::ibv_poll_cq_attr| -> c_int {
                assert!(!this.is_locked);
                let code = this.step();
                (this.is_locked, this.polls) = (code == 0, this.polls + 1);
                code
            }),
            next_poll: function!(|this| -> c_int {
                assert!(this.is_locked);
                this.step()
            }),
            end_poll: function!(|this| -> () { assert!(std::mem::take(&mut this.is_locked)) }),
            read_qp_num: function!(|this| -> u32 { this.queue.wr_id as u32 + 10 }),
            read_opcode: accessor!(u32, |_| sys::IBV_WC_RECV),
            read_wc_flags: accessor!(u32, |_| sys::IBV_WC_WITH_INV),
            read_byte_len: accessor!(u32, |id| id + 20),
            read_imm_data: accessor!(u32, |id| id + 30),
            read_src_qp: accessor!(u32, |id| id + 40),
            read_slid: accessor!(u32, |id| id + 50),
            read_sl: accessor!(u8, |id| id + 60),
            read_completion_ts: accessor!(u64, |id| id + 70),
            read_cvlan: accessor!(u16, |id| id + 80),
            ..Default::default()
        };
        Self { queue, script: script.into_iter().collect(), is_locked: false, polls: 0 }
    }

    fn step(&mut self) -> c_int {
        let entry = self.script.pop_front().unwrap_or(Err(ENOENT));
        entry.map(|entry| (self.queue.wr_id, self.queue.status) = entry).err().unwrap_or(0)
    }

    /// One poll with room for three, or `None` if the fields are refused.
    fn poll<F: Fields>(&mut self) -> Option<(Polled, [sys::ibv_wc; 3], [Option<F>; 3])> {
        let queue = (&raw mut *self).cast();
        let (mut entries, mut fields) = (<[sys::ibv_wc; 3]>::default(), [None; 3]);
        // SAFETY: the queue is live, and the provider is its own.
        let polled = unsafe { Provider::of::<F>(queue)?.poll(queue, &mut entries, &mut fields) };
        assert!(!self.is_locked);
        Some((polled, entries, fields))
    }
}

#[test]
fn a_poll_takes_what_fits_and_always_leaves_the_provider_unlocked() {
    let mut queue = Simulated::new((0..5).map(|id| Ok((id, sys::IBV_WC_SUCCESS))));
    for expected in [&[0, 1, 2][..], &[3, 4], &[]] {
        let (Polled { len, error }, entries, _) = queue.poll::<()>().unwrap();
        assert_eq!((&entries.map(|entry| entry.wr_id)[..len], error), (expected, None));
    }
    assert_eq!(queue.polls, 3);
}

#[test]
fn each_field_comes_from_its_own_accessor_and_a_failed_entry_has_none() {
    let mut queue = Simulated::new([Ok((1, sys::IBV_WC_SUCCESS)), Ok((2, sys::IBV_WC_FATAL_ERR))]);
    let (_, [good, failed, _], fields) = queue.poll().unwrap();
    assert_eq!(fields, [Some((Timestamp(71), Vlan(81))), None, None]);
    // SAFETY: both members of the union are plain 32-bit integers.
    let key = unsafe { good.__bindgen_anon_1.invalidated_rkey };
    assert_eq!((good.qp_num, good.byte_len, key), (11, 21, 31));
    assert_eq!((good.src_qp, good.slid, good.sl), (41, 51, 61));
    assert_eq!((failed.qp_num, failed.status), (12, sys::IBV_WC_FATAL_ERR));
}

#[test]
fn an_error_in_the_middle_of_a_poll_loses_no_entry() {
    let mut queue = Simulated::new([Ok((1, sys::IBV_WC_SUCCESS)), Err(EIO), Err(EIO)]);
    assert_eq!(queue.poll::<()>().unwrap().0, Polled { len: 1, error: Some(EIO) });
    assert_eq!(queue.poll::<()>().unwrap().0, Polled { len: 0, error: Some(EIO) });
}

#[test]
fn a_provider_that_leaves_an_accessor_null_is_refused() {
    let mut queue = Simulated::new([]);
    assert!(queue.poll::<(Timestamp, FlowTag)>().is_none());
    queue.queue.read_slid = None;
    assert!(queue.poll::<()>().is_none());
}
