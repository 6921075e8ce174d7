//! Requests that are refused, or that fail.

use std::sync::atomic::Ordering;
use std::time::Duration;

use farside_verbs::{Failure, Refusal, RemoteAccess, RemoteRegion, Request, Token};

use crate::loopback::{deadline, pair, pair_with, pattern};

#[test]
#[ignore = "needs an RDMA device"]
fn a_request_that_cannot_work_is_refused_and_harms_nothing() {
    let (mut a, b) = pair();
    let region = b.domain.expose(8, RemoteAccess::all()).unwrap();
    let (remote, long) = (region.remote(), pattern(a.queue_pair.inline_limit() + 1));
    let refusals = [
        Request::send(&long[..]),
        Request::write(b"nine long", remote),
        Request::read(a.buffer(b"seven.."), remote),
        Request::send(b.buffer(b"foreign")),
    ]
    .map(|request| a.queue_pair.post(request).unwrap_err().refusal());
    assert!(matches!(
        refusals,
        [
            Refusal::TooLongForInline { .. },
            Refusal::DoesNotFit { len: 9, room: 8, .. },
            Refusal::DoesNotFit { len: 8, room: 7, .. },
            Refusal::ForeignBuffer,
        ]
    ));
    a.queue_pair.post(Request::write(b"fine", remote)).unwrap();
    assert_eq!(a.success().byte_len(), 4);
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_request_gives_its_buffer_back_whether_it_fails_or_is_refused() {
    let (mut a, _b) = pair();
    a.queue_pair.post(Request::send(a.buffer(b"unwanted")).unsignaled()).unwrap();
    let failed = a.completions.wait(deadline()).unwrap();
    assert_eq!(failed.status(), Err(Failure::ReceiverNotReady));

    let refused = a.queue_pair.post(Request::send(failed.into_buffer().unwrap())).unwrap_err();
    assert_eq!(format!("{refused:?}"), Refusal::QueuePairFailed.to_string());
    let refused = a.queue_pair.post_recv(refused.into_buffer().unwrap(), Token(0)).unwrap_err();
    assert_eq!(*refused.into_buffer().unwrap(), *b"unwanted");
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_send_fails_when_no_receive_is_posted() {
    let (mut a, _b) = pair();
    a.queue_pair.post(Request::send(b"unwanted").unsignaled()).unwrap();
    assert_eq!(a.failure(), Failure::ReceiverNotReady);
    assert_eq!(
        a.queue_pair.post(Request::send(b"more")).unwrap_err().refusal(),
        Refusal::QueuePairFailed
    );
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_message_longer_than_its_receive_fails_at_both_ends_and_spills_nowhere() {
    let (mut a, mut b) = pair();
    let mut small = b.buffer(&[0; 128]);
    let neighbour = small.split_off(16);
    b.queue_pair.post_recv(small, Token(0)).unwrap();
    a.queue_pair.post(Request::send(a.buffer(&[1; 100]))).unwrap();

    // Soft-RoCE in Linux 6.1 reports the second of each.
    assert!(matches!(a.failure(), Failure::Rejected | Failure::FailedAtPeer));
    assert!(matches!(b.failure(), Failure::BufferTooSmall | Failure::FailedLocally));
    assert_eq!(*neighbour, [0; 112]);
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_queue_pair_gives_no_remote_access_unless_asked_to() {
    let (mut a, b) = pair_with(|builder| builder);
    let region = b.domain.expose(8, RemoteAccess::WRITE).unwrap();
    a.queue_pair.post(Request::write(b"intruder", region.remote())).unwrap();
    assert!(matches!(a.failure(), Failure::Rejected | Failure::AccessDenied));
    assert_eq!(region.words()[0].load(Ordering::Acquire), 0);
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_region_that_is_only_readable_cannot_be_written() {
    let (mut a, b) = pair();
    let region = b.domain.expose(8, RemoteAccess::READ).unwrap();
    a.queue_pair.post(Request::write(b"intruder", region.remote())).unwrap();
    assert_eq!(a.failure(), Failure::AccessDenied);
    assert_eq!(region.words()[0].load(Ordering::Acquire), 0);
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_write_past_the_end_of_a_region_is_denied() {
    let (mut a, b) = pair();
    let region = b.domain.expose(8, RemoteAccess::WRITE).unwrap();
    let overstated = RemoteRegion::new(region.remote().address(), 16, region.remote().key());
    a.queue_pair.post(Request::write(&[1; 16], overstated)).unwrap();
    assert_eq!(a.failure(), Failure::AccessDenied);
}

#[test]
#[ignore = "needs an RDMA device"]
fn the_key_of_one_region_does_not_open_another() {
    let (mut a, b) = pair();
    let [region, other] = [(); 2].map(|()| b.domain.expose(8, RemoteAccess::WRITE).unwrap());
    let wrong = RemoteRegion::new(region.remote().address(), 8, other.remote().key());
    a.queue_pair.post(Request::write(b"intruder", wrong)).unwrap();
    assert_eq!(a.failure(), Failure::AccessDenied);
    assert_eq!([region, other].map(|region| region.words()[0].load(Ordering::Acquire)), [0, 0]);
}

#[test]
#[ignore = "needs an RDMA device"]
fn dropping_a_region_revokes_its_key() {
    let (mut a, b) = pair();
    let stale = b.domain.expose(8, RemoteAccess::WRITE).unwrap().remote();
    a.queue_pair.post(Request::write(b"too late", stale)).unwrap();
    assert_eq!(a.failure(), Failure::AccessDenied);
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_send_fails_when_its_peer_has_vanished() {
    let (mut a, b) = pair_with(|builder| builder.ack_timeout(Duration::from_millis(4)).retries(2));
    drop(b.queue_pair);
    a.queue_pair.post(Request::send(b"anyone?")).unwrap();
    assert_eq!(a.failure(), Failure::PeerUnreachable);
}

#[test]
#[ignore = "needs an RDMA device"]
fn aborting_flushes_every_request_and_gives_back_every_buffer() {
    let (mut a, _b) = pair_with(|builder| builder.wait_for_receives());
    for _ in 0..3 {
        a.post_receive(8);
        a.queue_pair.post(Request::send(a.buffer(b"stranded")).unsignaled()).unwrap();
    }
    a.queue_pair.abort().unwrap();
    assert_eq!(
        a.queue_pair.post_recv_immediate(Token(0)).unwrap_err().refusal(),
        Refusal::QueuePairFailed
    );
    for _ in 0..6 {
        let done = a.completions.wait(deadline()).unwrap();
        assert_eq!(done.status(), Err(Failure::Flushed));
        assert_eq!(done.into_buffer().unwrap().capacity(), 8);
    }
}
