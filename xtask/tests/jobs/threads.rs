//! The manual's way to test a program of several ranks.

use std::thread;
use std::time::Duration;

use farside_msgpass::{Comm, Node, NodeId, Sum};

#[test]
fn this_is_the_example_of_the_manual() {
    crate::assert_in_manual("threads.rs", "reference/jobs.md");
}

// From the manual.
fn run(size: u32, program: impl Fn(Node) + Sync) {
    let nodes: Vec<_> = (0..size).map(|id| Node::builder().alone(NodeId(id)).unwrap()).collect();
    for (position, node) in nodes.iter().enumerate() {
        for lower in &nodes[..position] {
            node.add_node(lower.id(), lower.address(), Duration::from_secs(60)).unwrap();
        }
    }
    thread::scope(|scope| nodes.into_iter().for_each(|node| drop(scope.spawn(|| program(node)))));
}

#[test]
fn the_ranks_add_up() {
    run(3, |node| {
        let world = Comm::world(&node).unwrap();
        assert_eq!(world.allreduce_one(world.rank().0, Sum).unwrap(), 3);
    });
}
// Up to here.
