//! Joining, leaving and meeting, with every node in this process.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::sync::atomic::{AtomicU32, Ordering};
use std::thread;
use std::time::Duration;

use farside_fabric::internal::{local_job, run_job};
use farside_fabric::{Departure, Driver, Error, Node, NodeId};

const PATIENCE: Duration = Duration::from_secs(60);
const PAUSE: Duration = Duration::from_millis(100);

fn alone(id: u32) -> Node {
    Node::builder().key("secret").alone(NodeId(id)).unwrap()
}

fn add(node: &Node, other: &Node) -> Result<(), String> {
    node.add_node(other.id(), other.address(), PATIENCE).map(drop).map_err(|e| e.to_string())
}

/// A loopback address of this process's own, with a port below those that the kernel hands out.
fn fixed_address() -> SocketAddr {
    static NEXT: AtomicU32 = AtomicU32::new(20_000);
    let ip = Ipv4Addr::from_bits(0x7f80_0000 | std::process::id());
    (ip, NEXT.fetch_add(1, Ordering::Relaxed) as u16).into()
}

fn all_join(ids: [u32; 3], join: impl Fn(NodeId) -> farside_fabric::Result<Node> + Sync) {
    thread::scope(|scope| {
        // The highest first, so that it dials nodes that are not listening yet.
        for id in ids.into_iter().rev() {
            let join = &join;
            scope.spawn(move || {
                let node = join(NodeId(id)).unwrap();
                let peers = node.peers().into_iter().map(|peer| peer.id().0);
                assert!(peers.eq(ids.into_iter().filter(|&other| other != id)));
                node.barrier(PATIENCE).unwrap();
            });
            thread::sleep(PAUSE / 4);
        }
    });
}

#[test]
fn nodes_join_from_an_address_map_in_any_order() {
    let ids = [3, 10, 700];
    let map = ids.map(|id| (NodeId(id), fixed_address()));
    all_join(ids, |id| Node::from_addresses(id, map));
}

#[test]
fn nodes_join_from_a_cluster_file() {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    writeln!(file, "key = 'from the file'\n[nodes]").unwrap();
    (0..3).for_each(|id| writeln!(file, "{id} = '{}'", fixed_address()).unwrap());
    all_join([0, 1, 2], |id| Node::from_cluster_file(id, file.path()));
}

#[test]
fn a_node_that_never_arrives_is_named() {
    let map = [0, 1].map(|id| (NodeId(id), fixed_address()));
    for (id, message) in [(0, "waiting for node 1 to join"), (1, "waiting for node 0 to answer")] {
        let builder = Node::builder().join_timeout(PAUSE);
        let error = builder.from_addresses(NodeId(id), map).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
}

#[test]
fn a_node_listens_on_loopback_and_needs_a_key_to_go_beyond() {
    let node = Node::builder().key("").alone(NodeId(0)).unwrap();
    assert!(node.address().ip().is_loopback());
    let everywhere = SocketAddr::from((Ipv4Addr::UNSPECIFIED, 0));
    let refusal = Node::builder().key("").listen(everywhere).alone(NodeId(0));
    assert!(matches!(refusal, Err(Error::KeyRequired(_))));
    let refusal = node.add_node(NodeId(1), everywhere, PATIENCE);
    assert!(matches!(refusal, Err(Error::KeyRequired(_))));
}

#[test]
fn a_wrong_key_a_taken_id_a_wrong_address_and_a_busy_port_are_named() {
    let (host, member) = (alone(0), alone(1));
    add(&member, &host).unwrap();

    let outsider = Node::builder().key("guess").alone(NodeId(2)).unwrap();
    assert!(add(&outsider, &host).unwrap_err().contains("the job keys differ"));
    assert!(add(&alone(1), &host).unwrap_err().contains("already has a node 1"));
    let misdialled = alone(3).add_node(NodeId(9), host.address(), PATIENCE).unwrap_err();
    assert!(misdialled.to_string().contains("that is the address of node 0"));
    let busy = Node::builder().listen(host.address()).alone(NodeId(4)).unwrap_err();
    assert!(busy.to_string().contains(&format!("cannot listen on {}", host.address())));
    assert_eq!(host.peers(), [member.as_peer()]);
}

#[test]
fn strangers_and_idle_connections_harm_nothing() {
    let host = alone(0);
    let connect = || TcpStream::connect(host.address()).unwrap();
    let _idle: Vec<_> = (0..200).map(|_| connect()).collect();
    let noise: Vec<u8> =
        (0..2000_u32).map(|n| (n.wrapping_mul(2_654_435_761) >> 9) as u8).collect();
    let framed = [&100_u32.to_le_bytes(), &noise[..100]].concat();
    for bytes in [b"GET / HTTP/1.1\r\n\r\n", &[0xff; 8][..], &[0; 64], &noise[1..], &framed] {
        let mut stranger = connect();
        stranger.set_read_timeout(Some(PATIENCE)).unwrap();
        stranger.write_all(bytes).unwrap();
        if let Err(error) = stranger.read_to_end(&mut Vec::new()) {
            assert_eq!(error.kind(), std::io::ErrorKind::ConnectionReset);
        }
    }
    let member = alone(1);
    add(&member, &host).unwrap();
    assert_eq!(host.peers(), [member.as_peer()]);
}

#[test]
fn two_nodes_may_add_each_other_at_once() {
    for _ in 0..50 {
        let (first, second) = (alone(0), alone(1));
        thread::scope(|scope| {
            for (node, other) in [(&first, &second), (&second, &first)] {
                scope.spawn(move || {
                    add(node, other).unwrap();
                    node.sync(other.id(), PATIENCE).unwrap();
                });
            }
        });
    }
}

#[test]
fn nobody_passes_a_barrier_before_all_have_reached_it() {
    let arrivals = AtomicU32::new(0);
    run_job(5, Driver::Shm, |node| {
        for round in 1..=50 {
            arrivals.fetch_add(1, Ordering::SeqCst);
            node.barrier(PATIENCE).unwrap();
            assert!(arrivals.load(Ordering::SeqCst) >= 5 * round);
        }
    });
}

#[test]
fn a_sync_that_timed_out_resumes_and_never_stands_in_for_a_barrier() {
    let nodes = local_job(2, &Node::builder());
    for _ in 0..2 {
        let late = nodes[0].sync(NodeId(1), PAUSE).unwrap_err();
        assert_eq!(late.to_string(), "timed out waiting for node 1 to call `sync`");
    }
    assert!(matches!(nodes[1].barrier(PAUSE), Err(Error::TimedOut { .. })));
    nodes[1].sync(NodeId(0), PATIENCE).unwrap();
    nodes[0].sync(NodeId(1), PATIENCE).unwrap();
    assert!(matches!(nodes[1].sync(NodeId(0), PAUSE), Err(Error::TimedOut { .. })));
}

#[test]
fn a_barrier_fails_on_a_member_that_left_until_it_is_removed() {
    let mut nodes = local_job(2, &Node::builder());
    let gone = nodes.pop().unwrap().as_peer();
    let Err(Error::PeerLost(lost)) = nodes[0].barrier(PATIENCE) else { panic!("it passed") };
    assert_eq!((lost.peer(), lost.departure()), (gone, Departure::Left));
    nodes[0].remove_node(gone.id()).unwrap();
    nodes[0].barrier(PATIENCE).unwrap();
}

#[test]
fn a_removed_node_is_told_and_its_id_can_rejoin_as_a_new_peer() {
    let (host, first) = (alone(0), alone(1));
    add(&first, &host).unwrap();
    host.remove_node(first.id()).unwrap();
    let Err(Error::PeerLost(lost)) = first.sync(host.id(), PATIENCE) else { panic!("it passed") };
    assert_eq!(lost.departure(), Departure::Removed);
    assert!(matches!(host.peer(first.id()), Err(Error::UnknownNode(_))));

    let second = alone(1);
    add(&second, &host).unwrap();
    assert_eq!(host.peer(NodeId(1)).unwrap(), second.as_peer());
    assert_ne!(second.as_peer(), first.as_peer());
}

#[test]
fn a_job_past_the_limit_is_refused() {
    let map = (0..=Node::MAX_NODES).map(|id| (NodeId(id), (Ipv4Addr::LOCALHOST, 1).into()));
    let error = Node::from_addresses(NodeId(0), map).unwrap_err();
    assert_eq!(error.to_string(), "a job has 1 to 4096 nodes, not 4097");
}
