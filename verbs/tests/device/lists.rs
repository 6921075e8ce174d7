//! Requests that gather from, or scatter to, several buffers.

use std::mem;

use farside_verbs::{Buffer, Failure, Refusal, RemoteAccess, Request, Token};

use crate::loopback::{End, deadline, pair_with, pattern};

fn pair() -> (End, End) {
    pair_with(|builder| builder.list_limit(4).remote_access(RemoteAccess::all()))
}

fn room(end: &End, capacities: &[usize]) -> Vec<Buffer> {
    capacities.iter().map(|&capacity| end.domain.buffer(capacity).unwrap()).collect()
}

fn contents(list: &[Buffer]) -> Vec<&[u8]> {
    list.iter().map(|buffer| &buffer[..]).collect()
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_send_gathers_lengths_and_a_receive_fills_capacities() {
    // The first is short enough to go inline.
    for len in [30, 3000] {
        let ((mut a, mut b), bytes) = (pair(), pattern(len));
        b.queue_pair.post_recv(room(&b, &[7, 13, 4000, 8]), Token(0)).unwrap();
        let empty = a.domain.buffer(8).unwrap();
        let list = vec![a.buffer(&bytes[..10]), empty, a.buffer(&bytes[10..])];
        a.queue_pair.post(Request::send(list)).unwrap();

        let sent = a.success();
        assert_eq!(sent.byte_len(), len);
        assert_eq!(contents(&sent.into_list().unwrap()), [&bytes[..10], &[], &bytes[10..]]);
        let received = b.success().into_list().unwrap();
        assert_eq!(contents(&received), [&bytes[..7], &bytes[7..20], &bytes[20..], &[]]);
    }
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_write_gathers_and_a_read_scatters() {
    let ((mut a, b), bytes) = (pair(), pattern(2500));
    let region = b.domain.expose(2500, RemoteAccess::all()).unwrap();
    let list = vec![a.buffer(&bytes[..1500]), a.buffer(&bytes[1500..])];
    a.queue_pair.post(Request::write(list, region.remote())).unwrap();
    drop(a.success());
    a.queue_pair.post(Request::read(room(&a, &[100, 3000, 8]), region.remote())).unwrap();
    assert_eq!(contents(&a.success().into_list().unwrap()), [&bytes[..100], &bytes[100..], &[]]);
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_list_that_cannot_work_is_refused_and_given_back() {
    let (mut a, b) = pair();
    let region = b.domain.expose(17, RemoteAccess::READ).unwrap();
    let [long, small] = [room(&a, &[8; 5]), room(&a, &[8; 2])];
    let mixed = vec![a.buffer(b"ours"), b.buffer(b"theirs")];
    let outcomes = [
        a.queue_pair.post_recv(long, Token(0)),
        a.queue_pair.post(Request::send(mixed)),
        a.queue_pair.post(Request::read(small, region.remote())),
    ]
    .map(|outcome| outcome.unwrap_err())
    .map(|error| (error.refusal(), error.into_list().unwrap().len()));
    assert!(matches!(
        outcomes,
        [
            (Refusal::ListTooLong { len: 5, limit: 4, .. }, 5),
            (Refusal::ForeignBuffer, 2),
            (Refusal::DoesNotFit { len: 17, room: 16, .. }, 2),
        ]
    ));
}

#[test]
#[ignore = "needs an RDMA device"]
fn lists_in_flight_come_back_from_a_dropped_queue_pair() {
    let (mut a, _b) = pair_with(|builder| builder.list_limit(2).wait_for_receives());
    a.queue_pair
        .post(Request::send(vec![a.buffer(b"held"), a.buffer(b"up")]).unsignaled())
        .unwrap();
    a.queue_pair.post_recv(room(&a, &[8, 8]), Token(0)).unwrap();
    drop(a.queue_pair);
    let mut lists = [(); 2].map(|()| {
        let done = a.completions.wait(deadline()).unwrap();
        assert!(matches!(done.status(), Err(Failure::Abandoned | Failure::Flushed)));
        contents(&done.into_list().unwrap()).concat()
    });
    lists.sort();
    assert_eq!(lists, [&b""[..], b"heldup"]);
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_forgotten_queue_pair_still_fills_its_lists() {
    let (mut a, mut b) = pair();
    b.queue_pair.post_recv(room(&b, &[2, 8]), Token(0)).unwrap();
    mem::forget(b.queue_pair);
    a.queue_pair.post(Request::send(b"alive")).unwrap();
    let list = b.completions.wait(deadline()).unwrap().into_list().unwrap();
    assert_eq!(contents(&list), [&b"al"[..], b"ive"]);
}
