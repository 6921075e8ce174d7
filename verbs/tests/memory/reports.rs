//! Events, counters, and a GID that the port does not have.

use std::net::IpAddr;
use std::os::fd::AsFd;
use std::time::Instant;

use farside_verbs::{Device, DeviceEvent, Error, QueuePairEvent, sys};
use nix::poll::{PollFd, PollFlags, poll};

use crate::loopback::{End, deadline, pair};

/// Of the events of a queue pair, this is the one that soft-RoCE raises too.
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
#[ignore = "needs an RDMA device"]
fn an_event_names_its_queue_pair_and_holds_up_no_drop_whether_it_was_read_or_not() {
    let (a, b) = pair();
    let events = a.domain.device().events().unwrap();
    assert_eq!(events.wait(Instant::now()).unwrap(), None);

    drain(&a);
    let expected = DeviceEvent::QueuePair(a.queue_pair.number(), QueuePairEvent::SendsDrained);
    assert_eq!(events.wait(deadline()).unwrap(), Some(expected));
    drop(a);

    drain(&b);
    assert_eq!(poll(&mut [PollFd::new(events.as_fd(), PollFlags::POLLIN)], 60_000_u16), Ok(1));
    drop(b);
    assert_eq!(events.poll().unwrap(), None);
}

#[test]
#[ignore = "needs an RDMA device"]
fn the_chosen_port_has_counters() {
    let counters = Device::open().unwrap().counters().unwrap();
    let names: Vec<_> = counters.standard.keys().chain(counters.driver.keys()).collect();
    assert!(!names.is_empty() && names.iter().all(|name| *name != "lifespan"), "{counters:?}");
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_wrong_gid_is_an_error_that_lists_the_right_ones() {
    let device = Device::open().unwrap();
    let options = Device::options().name(&device.info().name).port(device.port().number);
    assert_eq!(options.clone().gid(device.gid().gid).open().unwrap().gid(), device.gid());

    let is_unused = |&index: &u8| device.port().gids.iter().all(|entry| entry.index != index);
    let (index, address) = ((0..=255).find(is_unused).unwrap(), IpAddr::from([203, 0, 113, 9]));
    for wrong in [options.clone().gid_index(index), options.gid(address.into())] {
        let error = wrong.open().unwrap_err();
        assert!(matches!(error, Error::NoUsablePort { .. }));
        assert!(error.to_string().contains(&device.gid().to_string()), "{error}");
    }
}
