//! Depths, capacities, signalling and waiting.

use std::os::fd::AsFd;
use std::thread;
use std::time::{Duration, Instant};

use farside_verbs::{
    CompletionQueue, Device, Error, Operation, Refusal, RemoteAccess, Request, Token,
};
use nix::poll::{PollFd, PollFlags, poll};

use crate::loopback::{End, deadline, pair, pair_with};

#[test]
#[ignore = "needs an RDMA device"]
fn a_full_queue_refuses_a_request_and_gives_back_its_buffer() {
    let (mut a, mut b) = pair_with(|builder| builder.send_depth(3).receive_depth(3));
    for _ in 0..3 {
        b.post_receive(8);
        a.queue_pair.post(Request::send(b"fits")).unwrap();
    }
    assert_eq!((a.queue_pair.send_room(), b.queue_pair.receive_room()), (0, 0));
    assert_eq!(
        b.queue_pair.post_recv_immediate(Token(0)).unwrap_err().refusal(),
        Refusal::QueueFull
    );
    let refused = a.queue_pair.post(Request::send(a.buffer(b"extra"))).unwrap_err();
    assert_eq!(refused.refusal(), Refusal::QueueFull);
    assert_eq!(*refused.into_buffer().unwrap(), *b"extra");

    drop(a.success());
    assert_eq!((a.queue_pair.send_room(), a.queue_pair.sends_in_flight()), (1, 2));
}

#[test]
#[ignore = "needs an RDMA device"]
fn unsignaled_requests_are_silent_and_never_clog_the_queue() {
    for depth in [1, 2, 7] {
        let (mut a, b) =
            pair_with(|builder| builder.send_depth(depth).remote_access(RemoteAccess::WRITE));
        let region = b.domain.expose(8, RemoteAccess::WRITE).unwrap();
        let deadline = deadline();
        for _ in 0..40 {
            a.queue_pair.post(Request::write(b"word", region.remote()).unsignaled()).unwrap();
            while a.queue_pair.send_room() == 0 {
                assert!(a.completions.poll().unwrap().is_none());
                assert!(Instant::now() < deadline, "a queue of {depth} is clogged");
            }
        }
    }
}

#[test]
#[ignore = "needs an RDMA device"]
fn buffers_of_unsignaled_requests_come_back_in_order_before_the_next_signaled_one() {
    let (mut a, b) = pair();
    let region = b.domain.expose(8, RemoteAccess::WRITE).unwrap();
    for byte in 0..3 {
        a.queue_pair.post(Request::write(a.buffer(&[byte]), region.remote()).unsignaled()).unwrap();
    }
    a.queue_pair.post(Request::write(&[], region.remote()).token(Token(9))).unwrap();
    assert_eq!([(); 3].map(|()| a.success().into_buffer().unwrap()[0]), [0, 1, 2]);
    assert_eq!(a.success().token(), Token(9));
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_completion_queue_takes_only_as_many_queue_pairs_as_cannot_overrun_it() {
    let device = Device::open().unwrap();
    let domain = device.protection_domain().unwrap();
    let build = |completions: &mut CompletionQueue| {
        domain.queue_pair(completions).send_depth(4).receive_depth(2).reliable()
    };
    let mut completions = device.completion_queue(10).unwrap();
    let mut first = build(&mut completions).unwrap();
    assert!(matches!(
        build(&mut completions),
        Err(Error::CompletionQueueTooSmall { needed: 6, free: 4, .. })
    ));

    // Entries stay reserved while a request of the dropped queue pair is still to be reported.
    first.post_recv_immediate(Token(0)).unwrap();
    drop(first);
    assert!(domain.queue_pair(&mut completions).send_depth(5).receive_depth(5).reliable().is_err());
    while completions.poll().unwrap().is_some() {}
    for _ in 0..5 {
        build(&mut completions).unwrap();
    }
}

#[test]
#[ignore = "needs an RDMA device"]
fn receives_can_complete_on_a_queue_of_their_own() {
    let device = Device::open().unwrap();
    let domain = device.protection_domain().unwrap();
    let [mut sends, mut receives] = [(); 2].map(|()| device.completion_queue(64).unwrap());
    let queue_pair =
        domain.queue_pair(&mut sends).receive_completions(&mut receives).reliable().unwrap();
    let itself = queue_pair.address();
    let mut queue_pair = queue_pair.connect(&itself).unwrap();

    queue_pair.post_recv_immediate(Token(0)).unwrap();
    queue_pair.post(Request::send(&[])).unwrap();
    for (completions, operation) in
        [(&mut sends, Operation::Send), (&mut receives, Operation::Receive)]
    {
        let done = completions.wait(deadline()).unwrap();
        assert_eq!((done.status(), done.operation()), (Ok(()), operation));
    }
}

#[test]
#[ignore = "needs an RDMA device"]
fn the_descriptor_is_readable_from_a_completion_until_the_next_arming() {
    let is_readable = |completions: &CompletionQueue, milliseconds: u16| {
        poll(&mut [PollFd::new(completions.as_fd(), PollFlags::POLLIN)], milliseconds).unwrap() == 1
    };
    let (mut a, mut b) = pair();
    for _ in 0..3 {
        b.post_receive(8);
        b.completions.arm().unwrap();
        assert!(!is_readable(&b.completions, 0));
        a.queue_pair.post(Request::send(b"wake")).unwrap();
        assert!(is_readable(&b.completions, 60_000));
        assert!(b.completions.poll().unwrap().is_some());
    }
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_wait_for_nothing_ends_at_its_deadline() {
    let mut completions = Device::open().unwrap().completion_queue(1).unwrap();
    let deadline = Instant::now() + Duration::from_millis(20);
    assert!(matches!(completions.wait(deadline), Err(Error::TimedOut { .. })));
    assert!(Instant::now() >= deadline);
}

#[test]
#[ignore = "needs an RDMA device"]
fn one_thread_can_post_while_another_polls() {
    const COUNT: u64 = 200;
    let (a, b) = pair_with(|builder| builder.send_depth(4).remote_access(RemoteAccess::WRITE));
    let End { mut queue_pair, mut completions, .. } = a;
    let region = b.domain.expose(8, RemoteAccess::WRITE).unwrap();
    let poller = thread::spawn(move || {
        for token in 0..COUNT {
            let done = completions.wait(deadline()).unwrap();
            assert_eq!((done.status(), done.token()), (Ok(()), Token(token)));
        }
    });
    for token in 0..COUNT {
        while queue_pair.send_room() == 0 && !poller.is_finished() {
            thread::yield_now();
        }
        queue_pair.post(Request::write(b"word", region.remote()).token(Token(token))).unwrap();
    }
    poller.join().unwrap();
}
