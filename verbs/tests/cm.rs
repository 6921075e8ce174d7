//! The connection manager, with both ends in this process.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};
use std::{env, mem, thread};

use farside_verbs::cm::{Connection, Error, Handshake, Incoming, Listener, Route};
use farside_verbs::{
    CompletionQueue, Device, Failure, Mtu, ProtectionDomain, QueuePair, QueuePairBuilder, Reliable,
    RemoteAccess, Request, Token, Unconnected,
};
use nix::poll::{PollFd, PollFlags, poll};

/// Far enough away that only a hang reaches it.
fn deadline() -> Instant {
    Instant::now() + Duration::from_secs(60)
}

/// On InfiniBand a GID is no IP address, so `LAB_ADDRESS` must name an IPoIB one.
fn own_address() -> IpAddr {
    match env::var("LAB_ADDRESS") {
        Ok(address) => address.parse().unwrap(),
        Err(_) => Device::open().unwrap().gid().gid.to_ip(),
    }
}

fn listen() -> Listener {
    Listener::bind((own_address(), 0).into()).unwrap()
}

fn is_readable(source: &impl AsFd, milliseconds: u16) -> bool {
    poll(&mut [PollFd::new(source.as_fd(), PollFlags::POLLIN)], milliseconds).unwrap() == 1
}

fn padded(data: &[u8], len: usize) -> Vec<u8> {
    [data, &vec![0; len - data.len()]].concat()
}

/// What one end's queue pairs are made from.
struct Side {
    domain: ProtectionDomain,
    completions: CompletionQueue,
}

impl Side {
    fn on(device: &Device) -> Self {
        let (domain, completions) = (device.protection_domain(), device.completion_queue(256));
        Self { domain: domain.unwrap(), completions: completions.unwrap() }
    }

    /// It is patient, since the host may be busy.
    fn builder(&mut self) -> QueuePairBuilder<'_> {
        self.domain.queue_pair(&mut self.completions).ack_timeout(Duration::from_secs(2))
    }

    /// It has one receive posted.
    fn queue_pair(&mut self) -> QueuePair<Reliable, Unconnected> {
        let mut queue_pair = self.builder().reliable().unwrap();
        queue_pair.post_recv(self.domain.buffer(64).unwrap(), Token(1)).unwrap();
        queue_pair
    }

    #[track_caller]
    fn outcome(&mut self) -> Result<Vec<u8>, Failure> {
        let completion = self.completions.wait(deadline()).unwrap();
        completion.status()?;
        Ok(completion.into_buffer().unwrap().to_vec())
    }
}

fn request(server: SocketAddr, private_data: &[u8]) -> (Side, Handshake) {
    let route = Route::resolve(server, deadline()).unwrap();
    let mut side = Side::on(&route.open_device().unwrap());
    let handshake = route.connect(side.queue_pair(), private_data).unwrap();
    (side, handshake)
}

fn accept(incoming: Incoming, private_data: &[u8]) -> (Side, Handshake) {
    let mut side = Side::on(&incoming.open_device().unwrap());
    let handshake = incoming.accept(side.queue_pair(), private_data).unwrap();
    (side, handshake)
}

/// A client and a server. The listener is gone before the server accepts.
fn connected() -> [(Side, Connection); 2] {
    let mut listener = listen();
    let client = request(listener.local_address(), b"question");
    let incoming = listener.wait(deadline()).unwrap();
    drop(listener);
    [client, accept(incoming, b"answer")]
        .map(|(side, handshake)| (side, handshake.finish(deadline()).unwrap()))
}

#[test]
#[ignore = "needs an RDMA device"]
fn both_ends_learn_addresses_and_private_data_and_receives_posted_beforehand_are_filled() {
    let [(mut near, mut client), (mut far, mut server)] = connected();
    assert_eq!(server.private_data(), padded(b"question", Route::MAX_CONNECT_DATA));
    assert_eq!(client.private_data(), padded(b"answer", Incoming::MAX_ACCEPT_DATA));
    assert_eq!(client.peer_address(), server.local_address());
    assert_eq!(server.peer_address(), client.local_address());
    assert_eq!(client.peer_address().ip(), own_address());

    client.queue_pair().post(Request::send(b"ping").unsignaled()).unwrap();
    server.queue_pair().post(Request::send(b"pong").unsignaled()).unwrap();
    assert_eq!([far.outcome().unwrap(), near.outcome().unwrap()], [b"ping", b"pong"]);
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_peer_reaches_memory_only_if_the_queue_pair_was_built_to_allow_it() {
    let write_and_read = |access| {
        let mut listener = listen();
        let (mut near, client) = request(listener.local_address(), b"");
        let incoming = listener.wait(deadline()).unwrap();
        let mut far = Side::on(&incoming.open_device().unwrap());
        let region = far.domain.expose(8, RemoteAccess::READ | RemoteAccess::WRITE).unwrap();
        let queue_pair = far.builder().remote_access(access).reliable().unwrap();
        let _server = incoming.accept(queue_pair, b"").unwrap();

        let mut client = client.finish(deadline()).unwrap();
        client.queue_pair().post(Request::write(b"one word", region.remote())).unwrap();
        near.completions.wait(deadline()).unwrap().status()?;
        let buffer = near.domain.buffer(8).unwrap();
        client.queue_pair().post(Request::read(buffer, region.remote())).unwrap();
        near.outcome()
    };
    assert_eq!(write_and_read(RemoteAccess::READ | RemoteAccess::WRITE).unwrap(), b"one word");
    let denied = write_and_read(RemoteAccess::empty());
    assert!(matches!(denied, Err(Failure::Rejected | Failure::AccessDenied)), "{denied:?}");
}

#[test]
#[ignore = "needs an RDMA device"]
fn descriptors_become_readable_when_there_is_something_to_do() {
    let mut listener = listen();
    assert!(!is_readable(&listener, 0) && listener.poll().unwrap().is_none());
    let (_near, client) = request(listener.local_address(), b"");
    assert!(is_readable(&listener, 60_000) && !is_readable(&client, 0));

    let (_far, server) = accept(listener.poll().unwrap().unwrap(), b"");
    let [mut client, mut server] = [client, server].map(|handshake| {
        assert!(is_readable(&handshake, 60_000));
        handshake.finish(Instant::now()).unwrap()
    });
    assert!(!is_readable(&server, 0) && !server.poll_disconnect().unwrap());
    client.disconnect().unwrap();
    assert!(is_readable(&server, 60_000) && server.poll_disconnect().unwrap());
}

#[test]
#[ignore = "needs an RDMA device"]
fn either_end_may_disconnect_and_both_get_their_receives_back() {
    for first in 0..2 {
        let mut ends = connected();
        ends.rotate_left(first);
        ends[0].1.disconnect().unwrap();
        for (side, connection) in ends.iter_mut().rev() {
            connection.wait_for_disconnect(deadline()).unwrap();
            assert_eq!(side.outcome(), Err(Failure::Flushed));
            assert!(connection.queue_pair().post(Request::send(b"late")).is_err());
            connection.disconnect().unwrap();
            assert!(connection.poll_disconnect().unwrap());
        }
    }
}

#[test]
#[ignore = "needs an RDMA device"]
fn both_ends_may_disconnect_at_once() {
    let mut ends = connected();
    ends.iter_mut().for_each(|(_, connection)| connection.disconnect().unwrap());
    for (side, connection) in &mut ends {
        connection.wait_for_disconnect(deadline()).unwrap();
        assert_eq!(side.outcome(), Err(Failure::Flushed));
    }
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_connection_dropped_on_another_thread_tells_the_peer_and_gives_its_buffers_back() {
    let [(mut near, client), (far, mut server)] = connected();
    drop(far);
    thread::spawn(move || drop(client)).join().unwrap();
    assert_eq!(near.outcome(), Err(Failure::Abandoned));
    server.wait_for_disconnect(deadline()).unwrap();
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_forgotten_connection_goes_on_receiving() {
    let [(_near, mut client), (mut far, server)] = connected();
    mem::forget(server);
    client.queue_pair().post(Request::send(b"still there")).unwrap();
    assert_eq!(far.outcome().unwrap(), b"still there");
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_rejected_client_gets_the_servers_private_data_and_its_buffers_back() {
    let mut listener = listen();
    let (mut near, client) = request(listener.local_address(), b"version 9");
    let incoming = listener.wait(deadline()).unwrap();
    assert!(incoming.private_data().starts_with(b"version 9"));
    incoming.reject(b"too new").unwrap();

    let error = client.finish(deadline()).unwrap_err();
    let Error::Rejected { private_data, .. } = error else { panic!("{error}") };
    assert_eq!(private_data, padded(b"too new", Incoming::MAX_REJECT_DATA));
    assert_eq!(near.outcome(), Err(Failure::Abandoned));
}

#[test]
#[ignore = "needs an RDMA device"]
fn dropping_a_request_or_the_listener_that_holds_it_rejects_the_client() {
    let mut listener = listen();
    let (_side, taken) = request(listener.local_address(), b"");
    drop(listener.wait(deadline()).unwrap());
    let (_side, queued) = request(listener.local_address(), b"");
    assert!(is_readable(&listener, 60_000));
    drop(listener);
    for client in [taken, queued] {
        let error = client.finish(deadline()).unwrap_err();
        assert!(matches!(error, Error::Rejected { .. }), "{error}");
    }
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_client_is_told_when_nobody_listens() {
    // A client's port is ours, and has no listener.
    let [(_near, client), _server] = connected();
    let (_side, handshake) = request(client.local_address(), b"");
    let error = handshake.finish(deadline()).unwrap_err();
    assert!(matches!(error, Error::NobodyListening(at) if at == client.local_address()), "{error}");
    assert!(farside_verbs::Error::from(error).to_string().contains("start the server first"));
}

#[test]
#[ignore = "needs an RDMA device"]
fn every_wait_ends_at_its_deadline_and_a_server_learns_that_its_client_gave_up() {
    let soon = || Instant::now() + Duration::from_millis(10);
    let [(_near, mut open), _far] = connected();
    assert!(matches!(open.wait_for_disconnect(soon()), Err(Error::TimedOut { .. })));
    let mut listener = listen();
    assert!(matches!(listener.wait(soon()), Err(Error::TimedOut { .. })));

    let (_side, client) = request(listener.local_address(), b"");
    let incoming = listener.wait(deadline()).unwrap();
    assert!(matches!(client.finish(soon()), Err(Error::TimedOut { .. })));
    let mut far = Side::on(&incoming.open_device().unwrap());
    let server = incoming.accept(far.queue_pair(), b"");
    let error = server.and_then(|server| server.finish(deadline())).unwrap_err();
    assert!(error.to_string().contains("gave up"), "{error}");
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_loopback_address_is_refused_and_never_becomes_a_wildcard() {
    let loopback = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
    assert!(matches!(Listener::bind(loopback), Err(Error::NotOnDevice(_))));
    assert!(matches!(Route::resolve(loopback, deadline()), Err(Error::NotOnDevice(_))));
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_port_has_one_listener() {
    let listener = listen();
    let error = Listener::bind(listener.local_address()).unwrap_err();
    assert!(matches!(error, Error::AddressInUse(at) if at == listener.local_address()), "{error}");
}

#[test]
#[ignore = "needs an RDMA device"]
fn private_data_arrives_whole_up_to_its_limit_and_is_refused_beyond() {
    let bytes: Vec<u8> = (1..=255).collect();
    let mut listener = listen();
    let address = listener.local_address();
    let (mut near, client) = request(address, &bytes[..Route::MAX_CONNECT_DATA]);
    let incoming = listener.wait(deadline()).unwrap();
    assert_eq!(incoming.private_data(), &bytes[..56]);
    let _server = accept(incoming, &bytes[..Incoming::MAX_ACCEPT_DATA]);
    let client = client.finish(deadline()).unwrap();
    assert_eq!(client.private_data(), &bytes[..196]);

    let route = Route::resolve(address, deadline()).unwrap();
    let error = route.connect(near.queue_pair(), &bytes[..57]).unwrap_err();
    assert!(error.to_string().contains("from 0 to 56 here, not 57"), "{error}");
}

#[test]
#[ignore = "needs an RDMA device"]
fn an_mtu_below_the_routes_is_an_error_and_the_client_is_rejected() {
    let mut listener = listen();
    let (_near, client) = request(listener.local_address(), b"");
    let incoming = listener.wait(deadline()).unwrap();
    let mut far = Side::on(&incoming.open_device().unwrap());
    let queue_pair = far.builder().mtu(Mtu::Bytes256).reliable().unwrap();
    let error = incoming.accept(queue_pair, b"").unwrap_err();
    assert!(error.to_string().contains("MTU of a queue pair on this route"), "{error}");
    assert!(matches!(client.finish(deadline()), Err(Error::Rejected { .. })));
}
