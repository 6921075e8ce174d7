//! A local launch. Each test starts this program again, to run that same test as node 0.

use std::net::Ipv4Addr;
use std::process::{Command, Output};
use std::time::Duration;
use std::{env, fs, thread};

use farside_fabric::{Node, NodeId};
use nix::sys::signal::{Signal, raise};

const AS_NODE: &str = "RUN_TEST_AS_NODE";

/// Runs `program` in a process of its own, and so in its copies, and waits for them all.
fn launch(program: impl FnOnce(u32)) -> Option<Output> {
    if let Ok(launcher) = env::var(AS_NODE) {
        program(launcher.parse().unwrap());
        return None;
    }
    let mut command = Command::new(env::current_exe().unwrap());
    command.args([thread::current().name().unwrap(), "--exact"]);
    Some(command.env(AS_NODE, std::process::id().to_string()).output().unwrap())
}

fn a_child_is_stopped() -> bool {
    let children = fs::read_to_string("/proc/thread-self/children").unwrap();
    let stat = |pid| fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    children.split_whitespace().any(|pid| stat(pid).contains(") T "))
}

#[test]
fn a_copy_that_stops_just_as_node_0_leaves_is_ended_and_fails_the_job() {
    let output = launch(|_| {
        let node = Node::builder().peer_timeout(Duration::from_secs(4)).from_env_or_spawn(2);
        let node = node.unwrap();
        if node.id() == NodeId(1) {
            raise(Signal::SIGSTOP).unwrap();
        }
        while !a_child_is_stopped() {
            thread::sleep(Duration::from_millis(5));
        }
    });
    let Some(Output { status, stderr, .. }) = output else { return };
    let stderr = String::from_utf8(stderr).unwrap();
    assert!(status.code() == Some(1) && stderr.contains("was stopped"), "{status}: {stderr}");
}

#[test]
fn a_fixed_port_is_node_0s_alone() {
    let output = launch(|launcher| {
        let address = (Ipv4Addr::from_bits(0x7f80_0000 | launcher), 20_000).into();
        let node = Node::builder().listen(address).from_env_or_spawn(2).unwrap();
        assert_eq!(node.address() == address, node.id() == NodeId(0));
        assert_eq!((node.local_rank(), node.local_size()), (node.id().0, 2));
        node.wait_for_copies(Duration::from_secs(60)).unwrap();
    });
    output.inspect(|output| assert!(output.status.success(), "{output:?}"));
}
