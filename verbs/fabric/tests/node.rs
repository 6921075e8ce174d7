//! Joining, leaving and wire-up, with every node in this process.

use std::env;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicU32, Ordering};
use std::thread;
use std::time::Duration;

use farside_fabric::internal::connect::WireUp;
use farside_fabric::internal::job::encode;
use farside_fabric::internal::testing::{local_job, run_job};
use farside_fabric::{Departure, Driver, Error, Node, NodeId, Window};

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
                let place = ids.iter().position(|&other| other == id).unwrap() as u32;
                assert_eq!((node.local_rank(), node.local_size()), (place, 3));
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

/// A free port on an address that others use too, below those that the kernel hands out.
fn free_port(host: &str) -> String {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    let port =
        || 21_000 + (16 * std::process::id() + NEXT.fetch_add(1, Ordering::Relaxed)) % 11_000;
    let mut addresses = std::iter::repeat_with(|| format!("{host}:{}", port())).take(100);
    addresses.find(|address| TcpListener::bind(address).is_ok()).expect("a free port")
}

#[test]
fn nodes_join_from_a_cluster_file_that_windows_saved_with_a_host_name() {
    join_from_file([free_port("localhost"), free_port("localhost"), fixed_address().to_string()]);
}

#[test]
#[ignore = "needs IPv6, which the lab has and many containers lack"]
fn nodes_join_from_a_cluster_file_that_mixes_ipv6_and_ipv4() {
    join_from_file([free_port("[::1]"), fixed_address().to_string(), free_port("[::1]")]);
}

fn join_from_file([first, second, third]: [String; 3]) {
    let text = format!(
        "\u{feff}key = 'from the file'\r\n[nodes]\r\n\
         0 = '{first}'\r\n1 = '{second}'\r\n2 = '{third}'\r\n"
    );
    let file = file_with(text.as_bytes());
    all_join([0, 1, 2], |id| {
        let node = Node::builder().transports([Driver::Tcp]).from_cluster_file(id, file.path())?;
        Window::create(&node, "data goes the same way", 1)?;
        Ok(node)
    });
}

fn file_with(bytes: &[u8]) -> tempfile::NamedTempFile {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    file
}

#[test]
fn a_cluster_file_that_cannot_work_says_why() {
    let clean = "[nodes]\n0 = '127.0.0.1:7000'\n1 = '127.0.0.1:7001'\n";
    let utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (bytes, message) in [
        (utf16(clean), "save it as UTF-8"),
        (utf16(&format!("\u{feff}{clean}")), "save it as UTF-8"),
        (clean.replace("1 =", "0 =").into_bytes(), "line 3: `0` is listed twice"),
        (clean.replace("7001", "7000").into(), "nodes 0 and 1 are both at 127.0.0.1:7000"),
        (clean.replace("0 =", "2 =").into(), "node 0 has no address; the job has nodes 1, 2"),
    ] {
        let error = Node::from_cluster_file(NodeId(0), file_with(&bytes).path()).unwrap_err();
        assert!(error.to_string().contains(message), "{error}");
    }
}

#[test]
#[ignore = "needs the lab, which also runs it across two guests"]
fn a_node_counts_only_the_members_on_its_own_host() {
    let hosts = env::var("LAB_HOSTS").map_or(1, |hosts| hosts.parse().unwrap());
    run_job(2 * hosts, Driver::Tcp, |node| {
        // The nodes are dealt out to the hosts in turn.
        assert_eq!((node.local_rank(), node.local_size()), (node.id().0 / hosts, 2));
    });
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
    let busy = busy.to_string();
    assert!(busy.contains(&host.address().to_string()) && busy.contains("another port"), "{busy}");
    assert_eq!(host.peers(), [member.as_peer()]);
}

/// Plays a later release, which is possible because the greeting's layout can never change.
fn greet_as_versions_7_to_9(mut stream: TcpStream) {
    let greeting = encode(&(*b"farside\0", 7..=9_u16, [0_u8; 32]));
    stream.write_all(&[&(greeting.len() as u32).to_le_bytes()[..], &greeting].concat()).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    let mut theirs = Vec::new();
    stream.read_to_end(&mut theirs).unwrap();
    assert!(theirs[4..].starts_with(b"farside\0"), "it must greet us, so that we can tell too");
}

#[test]
fn a_protocol_version_that_is_too_new_is_named_whichever_side_dials() {
    const MESSAGE: &str = "it speaks protocol versions 7..=9 and this node speaks 3..=3";
    let newer = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let refusal = thread::scope(|scope| {
        scope.spawn(|| greet_as_versions_7_to_9(newer.accept().unwrap().0));
        alone(1).add_node(NodeId(0), newer.local_addr().unwrap(), PATIENCE).unwrap_err()
    });
    assert!(refusal.to_string().contains(MESSAGE), "{refusal}");

    let map = [0, 1].map(|id| (NodeId(id), fixed_address()));
    let builder = Node::builder().join_timeout(Duration::from_secs(2));
    let waiting = thread::spawn(move || builder.from_addresses(NodeId(0), map).unwrap_err());
    while !waiting.is_finished() {
        match TcpStream::connect(map[0].1) {
            Ok(stream) => {
                greet_as_versions_7_to_9(stream);
                break;
            }
            Err(_) => thread::sleep(PAUSE / 10),
        }
    }
    let late = waiting.join().unwrap().to_string();
    assert!(late.contains("node 1 to join") && late.contains(MESSAGE), "{late}");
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

#[test]
fn a_name_or_a_control_message_past_its_limit_is_refused_without_waiting_for_a_peer() {
    let nodes = local_job(2, &Node::builder());
    let error = Window::create(&nodes[0], &"n".repeat(256), 1).unwrap_err();
    assert_eq!(error.to_string(), "a name has at most 255 bytes");
    Window::create(&alone(0), &"n".repeat(255), 1).unwrap();

    let description = "d".repeat(8 << 20);
    let opened = WireUp::run(&nodes[0], ("table", "wordy"), None, None, |wire_up| {
        wire_up.gather(&description)
    });
    let error = opened.unwrap_err().to_string();
    assert_eq!(error, "table `wordy` takes over 8388608 bytes to describe");
}

#[test]
fn a_transport_that_nothing_provides_is_an_error_and_no_other_stands_in() {
    let node = Node::builder().transports(["roce", "tcp"]).alone(NodeId(0)).unwrap();
    let error = Window::create(&node, "window", 1).unwrap_err().to_string();
    assert!(error.contains("no transport is named roce; there are shm, rdma, tcp"), "{error}");
}

#[test]
fn a_key_shows_in_no_error_and_in_nothing_that_can_be_logged() {
    const KEY: &str = "open sesame";
    let builder = Node::builder().key(KEY);
    let node = builder.clone().alone(NodeId(0)).unwrap();
    let refusal = add(&node, &alone(1)).unwrap_err();
    let window = Window::create(&node, "window", 1).unwrap();
    let said = format!("{builder:?} {node:?} {window:?} {refusal}");
    assert!(!said.contains(KEY) && said.contains("Key(..)"), "{said}");
}

#[test]
fn names_and_reasons_from_a_peer_stay_text() {
    const HOSTILE: &str = "\x1b[2J\x07\r";
    let errors = run_job(2, Driver::Shm, |node| {
        let opened =
            WireUp::run(&node, ("table", HOSTILE), None, None, |wire_up| match node.id() {
                NodeId(0) => Err(Error::Misuse(HOSTILE.to_owned())),
                _ => wire_up.gather(&()),
            });
        let mismatch = WireUp::run(&node, ("table", "other"), None, None, |wire_up| {
            let (peer, theirs) = wire_up.gather(&HOSTILE.to_owned())?.remove(0);
            Err::<(), _>(wire_up.mismatch(peer, theirs))
        });
        format!("{}; {}", opened.unwrap_err(), mismatch.unwrap_err())
    });
    let error = &errors[1];
    assert_eq!(error.matches(r"\u{1b}[2J\u{7}\r").count(), 3, "{error:?}");
    assert!(!error.contains(char::is_control), "{error:?}");
}
