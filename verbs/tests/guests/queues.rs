//! Events of queues, provoked in ways that soft-RoCE allows and some adapters do not.

use std::os::fd::AsFd;
use std::ptr;
use std::time::Instant;

use farside_verbs::{DeviceEvent, Error, QueuePairEvent, sys};
use nix::poll::{PollFd, PollFlags, poll};

use crate::loopback::{End, deadline, pair};
use crate::{eventually, in_a_guest};

/// Of the events of a queue pair, this is the one that soft-RoCE raises.
fn drain(end: &End) {
    let mut attributes = sys::ibv_qp_attr {
        qp_state: sys::IBV_QPS_SQD,
        en_sqd_async_notify: 1,
        ..Default::default()
    };
    let mask = sys::IBV_QP_STATE | sys::IBV_QP_EN_SQD_ASYNC_NOTIFY;
    let modify = sys::Library::get().unwrap().ibv_modify_qp;
    // SAFETY: the queue pair is live and idle.
    assert_eq!(unsafe { modify(end.queue_pair.as_raw(), &mut attributes, mask as _) }, 0);
}

#[test]
#[ignore = "boots a guest"]
fn an_event_names_its_queue_pair_and_holds_up_no_drop_whether_it_was_read_or_not() {
    in_a_guest(|| {
        let (a, b) = pair();
        let events = a.domain.device().events().unwrap();
        assert!(matches!(events.wait(Instant::now()), Err(Error::TimedOut { .. })));

        drain(&a);
        let expected = DeviceEvent::QueuePair(a.queue_pair.number(), QueuePairEvent::SendsDrained);
        assert_eq!(events.wait(deadline()).unwrap(), expected);
        drop(a);

        drain(&b);
        assert_eq!(poll(&mut [PollFd::new(events.as_fd(), PollFlags::POLLIN)], 60_000_u16), Ok(1));
        drop(b);
        assert_eq!(events.poll().unwrap(), None);
    });
}

#[test]
#[ignore = "boots a guest"]
fn an_overrun_caused_through_the_raw_layer_is_reported_and_holds_up_no_drop() {
    in_a_guest(|| {
        let (a, b) = pair();
        let events = a.domain.device().events().unwrap();
        let mut empty_write = sys::ibv_send_wr {
            opcode: sys::IBV_WR_RDMA_WRITE,
            send_flags: sys::IBV_SEND_SIGNALED,
            ..Default::default()
        };
        let event = eventually(|| {
            for _ in 0..32 {
                // SAFETY: the request names no memory, and its completion is never polled.
                unsafe {
                    sys::ibv_post_send(
                        a.queue_pair.as_raw(),
                        &mut empty_write,
                        &mut ptr::null_mut(),
                    )
                };
            }
            events.poll().unwrap()
        });
        assert!(matches!(event, DeviceEvent::CompletionQueueFailed { .. }), "{event}");
        drop((a, b));
    });
}
