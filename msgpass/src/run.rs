//! A whole job in one call.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::OnceLock;
use std::thread;
use std::time::Duration;

use farside_fabric::internal::progress::RankThread;

use crate::{Comm, Error, FabricError, Node, NodeId, Result};

/// The most ranks that [`run`] gives a thread each.
const MOST_THREADS: u32 = 64;

/// Runs `program` as each rank of a job, and gives what the ranks in this process returned.
///
/// Under a launcher such as `mpirun`, this process is one rank, and the launcher decides how many
/// there are. Otherwise each of `size` ranks, at most 64, is a thread of this process. So it suits
/// a `#[test]` as well as a `main`, and any number of jobs can run at once. For ranks that are
/// processes with no launcher, see [`Node::from_env_or_spawn`].
///
/// When a rank fails or panics, the calls that wait for it fail too. This then gives the error that
/// came first, or resumes the panic that did. A deadlock ends with an error too, once no thread is
/// at work that a rank could have handed its communicator to.
///
/// ```
/// use farside_msgpass::Sum;
///
/// let totals = farside_msgpass::run(4, |world| world.allreduce_one(world.rank().0, Sum))?;
/// assert_eq!(totals, [6; 4]);
/// # Ok::<_, farside_msgpass::Error>(())
/// ```
#[doc(alias = "MPI_Init", alias = "mpiexec")]
pub fn run<T: Send>(size: u32, program: impl Fn(&Comm) -> Result<T> + Sync) -> Result<Vec<T>> {
    let (first_error, first_to_panic) = (OnceLock::new(), OnceLock::new());
    let fail = |error| drop(first_error.set(error));
    let rank = |node: Node| {
        let world = Comm::world(&node).map_err(fail).ok()?;
        // An error or a panic is noted before the others can see this rank leave.
        let outcome = catch_unwind(AssertUnwindSafe(|| program(&world))).unwrap_or_else(|panic| {
            first_to_panic.get_or_init(|| world.rank());
            resume_unwind(panic)
        });
        let result = outcome.map_err(fail).ok()?;
        world.close_by_its_deadline().map_err(fail).ok().map(|()| result)
    };
    let results = match Node::from_env() {
        Err(FabricError::NoLauncher) => {
            let mut ends = on_threads(local_nodes(size)?, rank)?;
            if let Some(first) = first_to_panic.get() {
                ends.swap(0, first.index());
            }
            ends.into_iter().map(|end| end.unwrap_or_else(|panic| resume_unwind(panic))).collect()
        }
        launched => vec![rank(launched?)],
    };
    first_error.into_inner().map_or_else(|| Ok(results.into_iter().flatten().collect()), Err)
}

fn local_nodes(size: u32) -> Result<Vec<Node>> {
    const PATIENCE: Duration = Duration::from_secs(60);
    if !(1..=MOST_THREADS).contains(&size) {
        return Err(Error::Misuse(format!(
            "with no launcher, `run` takes 1 to {MOST_THREADS} ranks, and not {size}"
        )));
    }
    let mut nodes: Vec<Node> = Vec::new();
    for id in (0..size).map(NodeId) {
        let node = Node::builder().alone(id)?;
        for lower in &nodes {
            node.add_node(lower.id(), lower.address(), PATIENCE)?;
        }
        nodes.push(node);
    }
    Ok(nodes)
}

fn on_threads<T: Send>(
    nodes: Vec<Node>,
    rank: impl Fn(Node) -> T + Sync,
) -> Result<Vec<thread::Result<T>>> {
    let _caller = RankThread::mark();
    thread::scope(|scope| {
        let spawn = |node: Node| {
            let builder = thread::Builder::new().name(format!("rank {}", node.id()));
            builder.spawn_scoped(scope, || {
                let _rank = RankThread::mark();
                rank(node)
            })
        };
        let threads = nodes.into_iter().map(spawn).collect::<Result<Vec<_>, _>>()?;
        Ok(threads.into_iter().map(|it| it.join()).collect())
    })
}
