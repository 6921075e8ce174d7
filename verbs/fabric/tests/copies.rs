//! A local launch. Each test starts this program again, to run that same test as node 0.

use std::net::Ipv4Addr;
use std::process::Command;
use std::time::Duration;
use std::{env, thread};

use farside_fabric::{Error, Node, NodeId};
use nix::sys::signal::{Signal, raise};

const AS_NODE: &str = "RUN_TEST_AS_NODE";

/// Runs `program` in a process of its own, and so in its copies, and waits for them all.
fn launch(program: impl FnOnce(u32)) {
    if let Ok(launcher) = env::var(AS_NODE) {
        return program(launcher.parse().unwrap());
    }
    let mut command = Command::new(env::current_exe().unwrap());
    command.args([thread::current().name().unwrap(), "--exact"]);
    let output = command.env(AS_NODE, std::process::id().to_string()).output().unwrap();
    assert!(output.status.success(), "{output:?}");
}

#[test]
fn a_copy_that_stops_just_as_node_0_leaves_is_ended() {
    launch(|_| {
        let node = Node::builder().peer_timeout(Duration::from_secs(4)).from_env_or_spawn(2);
        let node = node.unwrap();
        if node.id() == NodeId(1) {
            raise(Signal::SIGSTOP).unwrap();
        }
        let late = node.barrier(Duration::from_secs(1));
        assert!(matches!(late, Err(Error::TimedOut { .. } | Error::PeerLost(_))));
    });
}

#[test]
fn a_fixed_port_is_node_0s_alone() {
    launch(|launcher| {
        let address = (Ipv4Addr::from_bits(0x7f80_0000 | launcher), 20_000).into();
        let node = Node::builder().listen(address).from_env_or_spawn(2).unwrap();
        assert_eq!(node.address() == address, node.id() == NodeId(0));
        assert_eq!((node.local_rank(), node.local_size()), (node.id().0, 2));
        node.wait_for_copies(Duration::from_secs(60)).unwrap();
    });
}
