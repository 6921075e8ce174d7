//! Whole jobs inside one process, for the tests of this crate and its siblings.

use std::thread;
use std::time::Duration;

use crate::{Node, NodeBuilder, NodeId};

/// Nodes 0 to `size - 1`, connected over loopback.
pub fn local_job(size: u32, builder: &NodeBuilder) -> Vec<Node> {
    let start = |id| builder.clone().alone(NodeId(id)).expect("a node starts");
    let nodes: Vec<_> = (0..size).map(start).collect();
    for (position, node) in nodes.iter().enumerate() {
        for lower in &nodes[..position] {
            let deadline = Duration::from_secs(60);
            node.add_node(lower.id(), lower.address(), deadline).expect("a node joins");
        }
    }
    nodes
}

/// Runs `program` on a thread for each node of a job that may use only `transport`.
pub fn run_job<T: Send>(
    size: u32,
    transport: impl AsRef<str>,
    program: impl Fn(Node) -> T + Sync,
) -> Vec<T> {
    let nodes = local_job(size, &Node::builder().transports([transport]));
    thread::scope(|scope| {
        let threads: Vec<_> = nodes.into_iter().map(|n| scope.spawn(|| program(n))).collect();
        let finish = |thread: thread::ScopedJoinHandle<'_, T>| {
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        };
        threads.into_iter().map(finish).collect()
    })
}

/// Makes a test for each driver out of each of these functions of a [`Driver`](crate::Driver).
#[doc(hidden)]
#[macro_export]
macro_rules! on_every_driver {
    ($($test:ident),* $(,)?) => {
        $crate::on_every_driver!(shm, Shm, cfg(test); $($test),*);
        $crate::on_every_driver!(tcp, Tcp, cfg(test); $($test),*);
        $crate::on_every_driver!(rdma, Rdma, ignore = "needs an RDMA device"; $($test),*);
    };
    ($module:ident, $driver:ident, $attribute:meta; $($test:ident),*) => {
        mod $module {
            $(
                #[test]
                #[$attribute]
                fn $test() {
                    super::$test($crate::Driver::$driver);
                }
            )*
        }
    };
}
