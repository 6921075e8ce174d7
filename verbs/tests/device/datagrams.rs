//! Datagrams and address handles.

use farside_verbs::{
    Completion, CompletionQueue, Datagram, DatagramAddress, Device, Error, Failure, Gid, QueueKey,
    QueuePair, Refusal, Request, Token,
};

use crate::loopback::{deadline, pattern};

const KEY: QueueKey = QueueKey(0x1234);

struct Station {
    queue_pair: QueuePair<Datagram>,
    completions: CompletionQueue,
}

impl Station {
    fn new(key: QueueKey) -> Self {
        let device = Device::open().unwrap();
        let domain = device.protection_domain().unwrap();
        let mut completions = device.completion_queue(128).unwrap();
        let builder = domain.queue_pair(&mut completions).receive_depth(3).list_limit(2);
        Self { queue_pair: builder.datagram(key).unwrap(), completions }
    }

    fn post_receive(&mut self, capacity: usize) {
        let buffer = self.queue_pair.domain().buffer(capacity).unwrap();
        self.queue_pair.post_recv(buffer, Token(0)).unwrap();
    }

    fn send(&mut self, bytes: &[u8], to: &DatagramAddress) {
        let to = self.queue_pair.address_handle(to).unwrap();
        self.queue_pair.post(Request::send_to(bytes, &to).unsignaled()).unwrap();
    }

    #[track_caller]
    fn success(&mut self) -> Completion<'_> {
        let completion = self.completions.wait(deadline()).unwrap();
        completion.status().unwrap();
        completion
    }
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_whole_packet_fits_a_buffer_of_its_own_length_with_no_header_in_it() {
    let [mut a, mut b] = [KEY; 2].map(Station::new);
    let mtu = a.queue_pair.mtu().bytes();
    let peer = DatagramAddress::from_bytes(&b.queue_pair.address().to_bytes()).unwrap();
    let to = a.queue_pair.address_handle(&peer).unwrap();
    let mut message = a.queue_pair.domain().buffer(mtu + 1).unwrap();
    message.extend_from_slice(&pattern(mtu + 1));

    let refused = a.queue_pair.post(Request::send_to(message, &to)).unwrap_err();
    assert!(matches!(refused.refusal(), Refusal::TooLongForPort { limit, .. } if limit == mtu));
    let mut message = refused.into_buffer().unwrap();
    message.set_len(mtu);
    b.post_receive(mtu);
    a.queue_pair.post(Request::send_to_with_immediate(message, &to, 7)).unwrap();

    let received = b.success();
    assert_eq!((received.byte_len(), received.immediate()), (mtu, Some(7)));
    assert_eq!(*received.into_buffer().unwrap(), pattern(mtu));
    assert_eq!(a.success().source(), None);
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_server_answers_each_sender_without_being_told_its_address() {
    let mut server = Station::new(KEY);
    let mut clients = [KEY; 3].map(Station::new);
    // Enough rounds that every place for a header is used again.
    for round in 0..3 {
        for (client, index) in clients.iter_mut().zip(0..) {
            server.post_receive(8);
            client.post_receive(8);
            client.send(&[round, index], &server.queue_pair.address());
        }
        for _ in 0..3 {
            let question = server.success();
            let (sender, bytes) = (question.source().unwrap(), question.into_buffer().unwrap());
            assert_eq!(sender.number, clients[usize::from(bytes[1])].queue_pair.number());
            server.send(&bytes, &sender);
        }
        for (client, index) in clients.iter_mut().zip(0..) {
            assert_eq!(*client.success().into_buffer().unwrap(), [round, index]);
        }
    }
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_datagram_scatters_over_a_list_or_needs_no_buffer_at_all() {
    let [mut a, mut b] = [KEY; 2].map(Station::new);
    b.queue_pair.post_recv(b.queue_pair.domain().buffers(2, 4).unwrap(), Token(0)).unwrap();
    b.queue_pair.post_recv_immediate(Token(1)).unwrap();
    a.send(b"headtl", &b.queue_pair.address());
    let list = b.success().into_list().unwrap();
    assert_eq!([&list[0][..], &list[1][..]], [&b"head"[..], b"tl"]);
    a.send(b"", &b.queue_pair.address());
    let empty = b.success();
    assert_eq!((empty.byte_len(), empty.source().unwrap().number), (0, a.queue_pair.number()));
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_datagram_with_the_wrong_key_is_dropped() {
    let [mut a, mut b] = [KEY, QueueKey(5)].map(Station::new);
    b.post_receive(8);
    let wrong = a.queue_pair.address_handle(&b.queue_pair.address()).unwrap();
    let right = wrong.clone().with_key(QueueKey(5));
    a.queue_pair
        .post_batch([Request::send_to(b"wrong", &wrong), Request::send_to(b"right", &right)])
        .unwrap();
    assert_eq!(*b.success().into_buffer().unwrap(), *b"right");
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_dropped_address_handle_lasts_until_its_datagram_has_left_and_not_for_ever() {
    let [mut a, mut b] = [KEY; 2].map(Station::new);
    let peer = b.queue_pair.address();
    let first = a.queue_pair.address_handle(&peer).unwrap();
    let raw = first.as_raw();
    b.post_receive(8);
    a.queue_pair.post(Request::send_to(b"kept", &first)).unwrap();
    drop(first);
    // The completion has not been polled, so no new handle may take the place of the first.
    for _ in 0..50 {
        assert_ne!(a.queue_pair.address_handle(&peer).unwrap().as_raw(), raw);
    }
    assert_eq!(*b.success().into_buffer().unwrap(), *b"kept");
    drop(a.success());

    let mut places: Vec<_> =
        (0..200).map(|_| a.queue_pair.address_handle(&peer).unwrap().as_raw()).collect();
    places.sort_unstable();
    places.dedup();
    assert!(places.len() < 200, "no handle was freed");
}

#[test]
#[ignore = "needs an RDMA device"]
fn an_address_handle_may_outlive_its_queue_pair_but_serves_no_other() {
    let [mut a, mut b] = [KEY; 2].map(Station::new);
    let peer = b.queue_pair.address();
    let (foreign, _own) =
        (a.queue_pair.address_handle(&peer).unwrap(), b.queue_pair.address_handle(&peer).unwrap());
    drop(a);
    let refused = b.queue_pair.post(Request::send_to(b"stray", &foreign)).unwrap_err();
    assert_eq!(refused.refusal(), Refusal::ForeignHandle);
}

#[test]
#[ignore = "needs an RDMA device"]
fn an_address_that_leads_nowhere_is_an_error_that_harms_nothing() {
    let mut a = Station::new(KEY);
    let mut nowhere = a.queue_pair.address();
    (nowhere.gid, nowhere.lid.0) = (Gid([0; 16]), 0);
    assert!(matches!(a.queue_pair.address_handle(&nowhere), Err(Error::Unreachable { .. })));
    a.post_receive(8);
    a.send(b"to self", &a.queue_pair.address());
    assert_eq!(*a.success().into_buffer().unwrap(), *b"to self");
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_dropped_datagram_queue_pair_gives_back_its_buffers() {
    let mut a = Station::new(KEY);
    a.post_receive(8);
    drop(a.queue_pair);
    let done = a.completions.wait(deadline()).unwrap();
    assert_eq!((done.status(), done.source()), (Err(Failure::Abandoned), None));
    assert_eq!(done.into_buffer().unwrap().capacity(), 8);
}
