//! Shared receive queues.

use std::any::Any;
use std::{iter, mem};

use farside_verbs::{
    Classic, CompletionQueue, Device, Error, Extended, Failure, ProtectionDomain, QueueKey,
    QueuePair, QueuePairNumber, Refusal, Request, SharedReceiveQueue, Token, Waitable,
};

use crate::loopback::{End, deadline, pattern};

/// Two queue pairs that share four receives.
struct Server {
    domain: ProtectionDomain,
    completions: CompletionQueue,
    shared: SharedReceiveQueue,
    queue_pairs: [QueuePair; 2],
}

/// The server has its receives posted, for `capacity` bytes each and with tokens from 0.
fn server_and_clients(capacity: usize) -> (Server, [End; 2]) {
    let device = Device::open().unwrap();
    let domain = device.protection_domain().unwrap();
    let mut completions = device.completion_queue(6).unwrap();
    let mut shared =
        domain.shared_receive_queue(&mut completions).depth(4).for_connections().unwrap();
    let buffers = domain.buffers(4, capacity).unwrap();
    shared.post_recv_batch(buffers.into_iter().zip((0..).map(Token))).unwrap();

    let [(first, a), (second, b)] = [(); 2].map(|()| {
        let builder = domain.queue_pair(&mut completions).send_depth(1).shared_receives(&shared);
        let served = builder.reliable().unwrap();
        let domain = device.protection_domain().unwrap();
        let mut completions = device.completion_queue(128).unwrap();
        let client = domain.queue_pair(&mut completions).wait_for_receives().reliable().unwrap();
        let client = client.connect(&served.address()).unwrap();
        (
            served.connect(&client.address()).unwrap(),
            End { domain, completions, queue_pair: client },
        )
    });
    (Server { domain, completions, shared, queue_pairs: [first, second] }, [a, b])
}

#[test]
#[ignore = "needs an RDMA device"]
fn two_clients_draw_on_one_pool_and_each_message_names_its_queue_pair() {
    let (mut server, mut clients) = server_and_clients(3000);
    // Long messages beside short ones, so that receives overtake each other where they can.
    let lens = [3000, 1];
    for sequence in 0..20 {
        for (client, len) in clients.iter_mut().zip(lens) {
            let message = client.buffer(&pattern(len));
            client.queue_pair.post(Request::send_with_immediate(message, sequence)).unwrap();
        }
    }
    let mut arrived = [0; 2];
    for _ in 0..40 {
        let done = server.completions.wait(deadline()).unwrap();
        let from = server.queue_pairs.iter().position(|q| q.number() == done.queue_pair()).unwrap();
        assert_eq!((done.status(), done.immediate()), (Ok(()), Some(arrived[from])));
        arrived[from] += 1;
        let (token, buffer) = (done.token(), done.into_buffer().unwrap());
        assert_eq!(*buffer, pattern(lens[from]));
        server.shared.post_recv(buffer, token).unwrap();
    }
    assert_eq!((arrived, server.shared.receive_room()), ([20, 20], 0));
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_shared_queue_cannot_overrun_its_completion_queue() {
    let (mut server, _clients) = server_and_clients(8);
    assert_eq!(
        server.shared.post_recv_immediate(Token(0)).unwrap_err().refusal(),
        Refusal::QueueFull
    );
    let refused = server.queue_pairs[0].post_recv_immediate(Token(0)).unwrap_err();
    assert_eq!(refused.refusal(), Refusal::SharesReceives);
    assert!(matches!(
        server.domain.shared_receive_queue(&mut server.completions).depth(1).for_connections(),
        Err(Error::CompletionQueueTooSmall { needed: 1, free: 0, .. })
    ));
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_failed_receive_ends_its_own_queue_pair_and_no_other() {
    let (mut server, [mut a, mut b]) = server_and_clients(8);
    a.queue_pair.post(Request::send(b"more than eight bytes")).unwrap();
    let done = server.completions.wait(deadline()).unwrap();
    assert!(done.status().is_err());
    assert_eq!(done.queue_pair(), server.queue_pairs[0].number());
    server.shared.post_recv(done.into_buffer().unwrap(), Token(9)).unwrap();
    assert_eq!(server.queue_pairs.each_ref().map(QueuePair::has_failed), [true, false]);

    b.queue_pair.post(Request::send(b"fits")).unwrap();
    assert_eq!(*server.completions.wait(deadline()).unwrap().into_buffer().unwrap(), *b"fits");
}

#[test]
#[ignore = "needs an RDMA device"]
fn shared_receives_stay_posted_until_the_last_user_is_dropped_and_then_all_come_back() {
    let (server, [_a, mut b]) = server_and_clients(8);
    let Server { domain, mut completions, shared, queue_pairs: [first, second] } = server;
    drop((shared, first));
    assert!(completions.poll().unwrap().is_none());
    b.queue_pair.post(Request::send(b"still")).unwrap();
    assert_eq!(*completions.wait(deadline()).unwrap().into_buffer().unwrap(), *b"still");

    drop(second);
    let tokens: Vec<_> = iter::from_fn(|| {
        let done = completions.poll().unwrap()?;
        assert_eq!(
            (done.status(), done.queue_pair()),
            (Err(Failure::Abandoned), QueuePairNumber(0))
        );
        Some((done.token().0, done.into_buffer().unwrap().capacity()))
    })
    .collect();
    assert_eq!(tokens, [(1, 8), (2, 8), (3, 8)]);
    domain.shared_receive_queue(&mut completions).depth(6).for_connections().unwrap();
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_forgotten_shared_queue_keeps_its_buffers() {
    let (Server { mut completions, shared, queue_pairs, .. }, _clients) = server_and_clients(8);
    mem::forget(shared);
    drop(queue_pairs);
    assert!(completions.poll().unwrap().is_none());
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_queue_pair_can_receive_whatever_else_of_its_shared_queue_was_dropped_first() {
    for order in [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]] {
        let (server, [mut a, _b]) = server_and_clients(8);
        let resources: [Box<dyn Any>; 3] =
            [Box::new(server.domain), Box::new(server.completions), Box::new(server.shared)];
        let mut resources = resources.map(Some);
        for index in order {
            resources[index] = None;
            a.queue_pair.post(Request::send(b"taken")).unwrap();
            assert_eq!(a.success().byte_len(), 5);
        }
    }
}

#[test]
#[ignore = "needs an RDMA device"]
fn datagram_queue_pairs_share_receives_and_learn_the_sender() {
    share_datagrams::<Classic>();
    share_datagrams::<Extended>();
}

fn share_datagrams<R: Waitable>() {
    let device = Device::open().unwrap();
    let domain = device.protection_domain().unwrap();
    let mut sends = device.completion_queue(128).unwrap();
    let mut receives = device.completion_queue_with::<R>(1).unwrap();
    let mut shared = domain.shared_receive_queue(&mut receives).depth(1).for_datagrams().unwrap();
    let mut ends = [(); 2].map(|()| {
        domain.queue_pair(&mut sends).shared_receives(&shared).datagram(QueueKey(1)).unwrap()
    });
    for (from, to) in [(0, 1), (1, 0)] {
        shared.post_recv(domain.buffer(4).unwrap(), Token(0)).unwrap();
        let peer = ends[to].address();
        let peer = ends[from].address_handle(&peer).unwrap();
        ends[from].post(Request::send_to(b"ping", &peer)).unwrap();
        let done = receives.wait(deadline()).unwrap();
        assert_eq!(done.queue_pair(), ends[to].number());
        assert_eq!(done.source().unwrap().number, ends[from].number());
        assert_eq!(*done.into_buffer().unwrap(), *b"ping");
    }
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_shared_queue_of_another_kind_or_domain_is_refused_with_the_cure() {
    let (server, [mut client, _]) = server_and_clients(8);
    let mut completions = server.domain.device().completion_queue(64).unwrap();
    let datagram = server.domain.queue_pair(&mut completions).shared_receives(&server.shared);
    assert!(datagram.datagram(QueueKey(1)).unwrap_err().to_string().contains("`for_datagrams`"));
    let foreign = client.domain.queue_pair(&mut client.completions).shared_receives(&server.shared);
    assert!(foreign.reliable().unwrap_err().to_string().contains("one protection domain"));
}
