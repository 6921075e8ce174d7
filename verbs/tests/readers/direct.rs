//! A queue that libibverbs did not make must still get along with it.

use std::mem::MaybeUninit;
use std::os::fd::BorrowedFd;
use std::time::Duration;
use std::{fs, ptr, thread};

use farside_verbs::{Device, Direct, Rxe, sys};
use nix::poll::{PollFd, PollFlags, poll};

use crate::rig::Rig;

#[test]
#[ignore = "needs an RDMA device"]
fn a_dropped_queue_gives_its_kernel_handle_and_its_mapping_back() {
    let device = Device::open().unwrap();
    let [first, second] = [(); 2].map(|()| {
        // No other test has a ring of this size.
        let queue = device.completion_queue_with::<Direct<Rxe>>(5_000).unwrap();
        assert_eq!(large_rings(), 1);
        // SAFETY: the queue is live.
        unsafe { (*queue.as_raw()).handle }
    });
    assert_eq!((first, large_rings()), (second, 0));
}

/// Mappings of a device with room for 8,192 entries of 64 or 128 bytes.
fn large_rings() -> usize {
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    let lens = maps.lines().filter(|line| line.contains("uverbs")).map(|line| {
        let mut ends = line.split(['-', ' ']).map(|end| usize::from_str_radix(end, 16).unwrap());
        let start = ends.next().unwrap();
        ends.next().unwrap() - start
    });
    lens.filter(|len| (512 << 10..2 << 20).contains(len)).count()
}

#[test]
#[ignore = "needs an RDMA device"]
fn an_event_names_the_queue_which_is_not_freed_until_the_event_is_acknowledged() {
    let rig = Rig::<Direct<Rxe>>::new(16, 1);
    let device = rig.domain.device().clone();
    let library = sys::Library::get().unwrap();
    // SAFETY: the context is open, and keeps its descriptor.
    let events = unsafe { BorrowedFd::borrow_raw((*device.as_raw()).async_fd) };

    // Only a raw post can overrun a queue, which is the one event that a queue has.
    let mut empty_write = sys::ibv_send_wr {
        opcode: sys::IBV_WR_RDMA_WRITE,
        send_flags: sys::IBV_SEND_SIGNALED,
        ..Default::default()
    };
    empty_write.wr.rdma.remote_addr = rig.region.remote().address();
    empty_write.wr.rdma.rkey = rig.region.remote().key().0;
    let has_overrun = (0..60_000).any(|_| {
        // SAFETY: the request names no local memory, and the queue is never polled.
        unsafe {
            sys::ibv_post_send(rig.queue_pair.as_raw(), &mut empty_write, &mut ptr::null_mut())
        };
        poll(&mut [PollFd::new(events, PollFlags::POLLIN)], 1_u8) == Ok(1)
    });
    assert!(has_overrun);

    let mut event = MaybeUninit::<sys::ibv_async_event>::zeroed();
    // SAFETY: the context is open, and an event of this type names a completion queue.
    unsafe {
        assert_eq!((library.ibv_get_async_event)(device.as_raw(), event.as_mut_ptr()), 0);
        assert_eq!(event.assume_init_ref().event_type, sys::IBV_EVENT_CQ_ERR);
        assert_eq!(event.assume_init_ref().element.cq, rig.completions.as_raw());
    }
    let dropper = thread::spawn(move || drop(rig));
    thread::sleep(Duration::from_millis(200));
    assert!(!dropper.is_finished());
    // SAFETY: the event is acknowledged once, and its queue waits for that.
    unsafe { (library.ibv_ack_async_event)(event.as_mut_ptr()) };
    dropper.join().unwrap();
}
