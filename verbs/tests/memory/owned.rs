//! Memory that is handed over, and given back once it is deregistered.

use std::panic::{AssertUnwindSafe, catch_unwind};

use farside_verbs::{Device, Error, Failure, RemoteAccess, Request, Token};

use crate::loopback::{pair, pattern};

#[test]
#[ignore = "needs an RDMA device"]
fn a_vector_is_sent_and_received_in_place_and_comes_back() {
    let (mut a, mut b) = pair();
    let (message, room) = (pattern(3000), vec![0_u8; 3001].into_boxed_slice());
    let (from, to) = (message.as_ptr(), room.as_ptr());
    b.queue_pair.post_recv(b.domain.register(room).unwrap(), Token(0)).unwrap();
    a.queue_pair.post(Request::send(a.domain.register(message).unwrap())).unwrap();

    let message: Vec<u8> = a.success().into_buffer().unwrap().into_inner().unwrap();
    let received = b.success().into_buffer().unwrap();
    assert_eq!(*received, pattern(3000));
    let room: Box<[u8]> = received.into_inner().unwrap();
    assert_eq!((message.as_ptr(), room.as_ptr()), (from, to));
    assert_eq!(*room, [message, vec![0]].concat());
}

#[test]
#[ignore = "needs an RDMA device"]
fn memory_stays_registered_while_a_part_is_posted_or_the_wrong_type_is_asked_for() {
    let (mut a, mut b) = pair();
    let mut head = b.domain.register([0_u8; 8]).unwrap();
    b.queue_pair.post_recv(head.split_off(4), Token(0)).unwrap();
    let head = head.into_inner::<[u8; 8]>().unwrap_err();

    a.queue_pair.post(Request::send(b"tail")).unwrap();
    drop(b.success());
    let head = head.into_inner::<Vec<u8>>().unwrap_err();
    assert_eq!(head.into_inner::<[u8; 8]>().unwrap(), *b"\0\0\0\0tail");
}

#[test]
#[ignore = "needs an RDMA device"]
fn memory_that_cannot_be_registered_comes_back_with_the_reason() {
    let domain = Device::open().unwrap().protection_domain().unwrap();
    let refused = domain.register(Vec::<u8>::with_capacity(100)).unwrap_err();
    assert!(matches!(refused.error(), Error::OutOfRange { least: 1, .. }));
    assert_eq!(refused.into_memory().capacity(), 100);

    let refused = domain.expose_owned(pattern(12), RemoteAccess::READ).unwrap_err();
    assert!(refused.to_string().contains("multiples of 8"), "{refused}");
    assert_eq!(refused.into_memory(), pattern(12));
}

#[test]
#[ignore = "needs an RDMA device"]
fn taking_exposed_memory_back_keeps_what_was_written_and_revokes_the_key() {
    let (mut a, b) = pair();
    let region = b.domain.expose_owned(vec![b'.'; 8], RemoteAccess::WRITE).unwrap();
    let remote = region.remote();
    a.queue_pair.post(Request::write(b"early", remote.get(1..).unwrap())).unwrap();
    drop(a.success());

    let bytes: Vec<u8> = region.into_inner().unwrap();
    a.queue_pair.post(Request::write(b"late", remote)).unwrap();
    assert_eq!(a.failure(), Failure::AccessDenied);
    assert_eq!(bytes, b".early..");
}

#[test]
#[ignore = "needs an RDMA device"]
fn bytes_copied_in_and_out_of_a_region_are_those_that_a_peer_sees() {
    let (mut a, b) = pair();
    let region = b.domain.expose(21, RemoteAccess::READ | RemoteAccess::WRITE).unwrap();
    region.copy_in(3, &pattern(18));
    let part = region.remote().get(3..).unwrap();
    a.queue_pair.post(Request::read(a.domain.buffer(18).unwrap(), part)).unwrap();
    assert_eq!(*a.success().into_buffer().unwrap(), pattern(18));

    a.queue_pair.post(Request::write(b"across a word", part)).unwrap();
    drop(a.success());
    let mut seen = [1; 14];
    region.copy_out(2, &mut seen);
    assert_eq!(&seen, b"\0across a word");

    for offset in [21, usize::MAX] {
        assert!(catch_unwind(AssertUnwindSafe(|| region.copy_in(offset, &[0]))).is_err());
        assert!(catch_unwind(AssertUnwindSafe(|| region.copy_out(offset, &mut [0]))).is_err());
    }
}
