//! Whole jobs inside a test, for this crate and its siblings.

use std::sync::{Mutex, OnceLock};
use std::thread;
use std::time::Duration;

use crate::connect::WireUp;
use crate::job::local_job;
use crate::{Error, Node, NodeBuilder, NodeId, Peer, Result, lock};

const PATIENCE: Duration = Duration::from_secs(60);

/// A peer that is in no job, for a simulation.
pub fn imagined_peer(id: NodeId) -> Peer {
    Peer::new(id, 0)
}

/// Runs `program` on a thread for each node of a job that may use only `transport`.
///
/// If a launcher started this test program, the nodes are dealt out among its processes, and only
/// this one's results are returned. Each must then run the same tests, with `--test-threads 1`.
pub fn run_job<T: Send>(
    size: u32,
    transport: impl AsRef<str>,
    program: impl Fn(Node) -> T + Sync,
) -> Vec<T> {
    static LAUNCHED: OnceLock<Option<Mutex<Node>>> = OnceLock::new();
    let launched = LAUNCHED.get_or_init(|| match Node::from_env() {
        Err(Error::NoLauncher) => None,
        joined => Some(Mutex::new(joined.expect("the launcher's processes meet"))),
    });
    let builder = Node::builder().transports([transport]);
    let nodes = match launched {
        None => local_job(size, &builder),
        Some(process) => share_of_job(&lock(process), size, &builder).expect("the nodes join"),
    };
    thread::scope(|scope| {
        let threads: Vec<_> = nodes.into_iter().map(|n| scope.spawn(|| program(n))).collect();
        let finish = |thread: thread::ScopedJoinHandle<'_, T>| {
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        };
        threads.into_iter().map(finish).collect()
    })
}

fn share_of_job(process: &Node, size: u32, builder: &NodeBuilder) -> Result<Vec<Node>> {
    let builder = builder.clone().listen((process.address().ip(), 0).into());
    let ids = (process.id().0..size).step_by(process.peers().len() + 1);
    let nodes = ids.map(|id| builder.clone().alone(NodeId(id))).collect::<Result<Vec<_>>>()?;
    let ours: Vec<_> = nodes.iter().map(|node| (node.id(), node.address())).collect();

    let test = thread::current().name().unwrap_or_default().to_owned();
    WireUp::run(process, ("test", &test), None, Some(PATIENCE.into()), |wire_up| {
        let theirs = wire_up.gather(&ours)?.into_iter().flat_map(|(_, theirs)| theirs);
        for (id, address) in theirs.chain(ours.iter().copied()) {
            for node in nodes.iter().filter(|node| node.id() != id) {
                node.add_node(id, address, PATIENCE)?;
            }
        }
        Ok::<_, Error>(())
    })?;
    Ok(nodes)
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
