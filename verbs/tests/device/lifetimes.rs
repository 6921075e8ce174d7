//! Dropping, forgetting and forking with work in flight.

use std::any::Any;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{iter, mem};

use farside_verbs::{
    Buffer, CompletionQueue, Device, Error, ExposedRegion, Failure, ProtectionDomain, QueuePair,
    Request, Token,
};

use crate::loopback::{End, deadline, pair, pair_with, pattern};

const _: () = {
    const fn is_send<T: Send>() {}
    is_send::<(Device, ProtectionDomain, CompletionQueue, QueuePair, Buffer, ExposedRegion, Error)>(
    );
};

#[test]
#[ignore = "needs an RDMA device"]
fn a_queue_pair_keeps_alive_all_that_it_needs() {
    let (mut a, mut b) = pair();
    b.post_receive(2000);
    let End { domain, completions, queue_pair: _kept } = b;
    drop((domain, completions));
    a.queue_pair.post(Request::send(a.buffer(&pattern(2000)))).unwrap();
    assert_eq!(a.success().byte_len(), 2000);
}

#[test]
#[ignore = "needs an RDMA device"]
fn resources_can_be_dropped_in_any_order_and_a_buffer_outlives_them_all() {
    for order in [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]] {
        let (mut a, _b) = pair_with(|builder| builder.wait_for_receives());
        let mut survivor = a.buffer(&pattern(1000));
        a.queue_pair.post(Request::send(survivor.split_off(100))).unwrap();
        a.post_receive(8);

        let resources: [Box<dyn Any>; 3] =
            [Box::new(a.domain), Box::new(a.completions), Box::new(a.queue_pair)];
        let mut resources = resources.map(Some);
        order.into_iter().for_each(|index| resources[index] = None);
        assert_eq!(*survivor, pattern(100));
    }
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_dropped_queue_pair_gives_back_each_buffer_once_whether_it_completed_or_not() {
    let (mut a, mut b) = pair();
    for token in 0..3 {
        b.queue_pair.post_recv(b.domain.buffer(8).unwrap(), Token(token)).unwrap();
    }
    a.queue_pair.post(Request::send(b"one")).unwrap();
    drop(a.success());
    drop(b.queue_pair);

    let outcomes: Vec<_> = iter::from_fn(|| {
        let done = b.completions.poll().unwrap()?;
        Some((done.token().0, done.status(), done.into_buffer().unwrap().capacity()))
    })
    .collect();
    // Some providers discard a destroyed queue pair's entries, so the first may have either status.
    assert!(matches!(outcomes[0], (0, _, 8)));
    assert_eq!(outcomes[1..], [(1, Err(Failure::Abandoned), 8), (2, Err(Failure::Abandoned), 8)]);
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_forgotten_queue_pair_still_has_its_buffers() {
    let (mut a, mut b) = pair();
    b.post_receive(8);
    mem::forget(b.queue_pair);
    drop(b.domain);
    a.queue_pair.post(Request::send(b"alive")).unwrap();
    assert_eq!(*b.completions.wait(deadline()).unwrap().into_buffer().unwrap(), *b"alive");
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_forgotten_completion_is_not_reported_again() {
    let (mut a, mut b) = pair();
    for message in [b"one", b"two"] {
        b.post_receive(8);
        a.queue_pair.post(Request::send(message)).unwrap();
    }
    mem::forget(b.success());
    assert_eq!(*b.success().into_buffer().unwrap(), *b"two");
}

#[test]
#[ignore = "needs an RDMA device"]
fn registered_memory_still_works_after_a_fork() {
    let (mut a, mut b) = pair();
    let mut message = a.buffer(&[0; 2000]);
    b.post_receive(2000);

    let mut child = Command::new("true");
    // SAFETY: the closure does nothing. Having one makes the standard library use `fork`.
    unsafe { child.pre_exec(|| Ok(())) };
    assert!(child.status().unwrap().success());

    message.copy_from_slice(&pattern(2000));
    a.queue_pair.post(Request::send(message)).unwrap();
    assert_eq!(*b.success().into_buffer().unwrap(), pattern(2000));
}
