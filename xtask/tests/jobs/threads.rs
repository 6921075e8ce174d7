//! Whether a wait is a deadlock depends on what the other threads of its process could still do.

use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{hint, thread};

use farside_msgpass::{Comm, Error, Node, Tag};

use crate::job::{Start, run_each};
use crate::{Outcome, PATIENCE};

/// With one thread, the harness has none of its own that waits with a time-out.
const TWO_RANKS: Start<'_> = Start::Launched(2, &[("RUST_TEST_THREADS", "1")]);
const STALL: Duration = Duration::from_millis(20);
/// Long enough for several searches for a deadlock.
const BUSY: Duration = Duration::from_millis(400);

/// Has each rank wait for the other with no deadline.
fn in_a_cycle(program: impl FnOnce(&Comm, &dyn Fn() -> Result<u32, Error>) -> Outcome) -> Outcome {
    let node = Node::from_env()?;
    let world = Comm::world(&node)?;
    world.endpoint().set_stall_time(STALL)?;
    program(&world, &|| Ok(world.recv_one(1 - world.rank().0, Tag(0))?.0))?;
    Ok(node.barrier(PATIENCE)?)
}

#[test]
fn a_cycle_is_no_deadlock_while_a_thread_that_has_made_no_call_yet_could_break_it() {
    let jobs = run_each(TWO_RANKS, ["computes", "sleeps", "waits with a time-out"], |helper| {
        in_a_cycle(|world, wait| {
            if world.rank() == 1 {
                return Ok(world.send_one(0, Tag(0), wait()? + 1)?);
            }
            let help = || {
                let start = Instant::now();
                while start.elapsed() < BUSY {
                    match helper {
                        "computes" => hint::spin_loop(),
                        "sleeps" => thread::sleep(BUSY),
                        _ => thread::park_timeout(BUSY),
                    }
                }
                world.send_one(1, Tag(0), 7_u32).unwrap();
            };
            thread::scope(|scope| {
                scope.spawn(help);
                assert_eq!(wait()?, 8);
                Ok(())
            })
        })
    });
    jobs.iter().for_each(|job| _ = job.exited_with(0));
}

#[test]
fn a_cycle_is_a_deadlock_once_all_other_threads_are_parked() {
    let cases = ["from the start", "after a call", "after computing"];
    let jobs = run_each(TWO_RANKS, cases, |parks| {
        in_a_cycle(|world, wait| {
            let (work, worker) = mpsc::channel::<()>();
            thread::scope(|scope| {
                scope.spawn(move || {
                    match parks {
                        "after a call" => _ = world.endpoint().progress().unwrap(),
                        "after computing" => thread::sleep(BUSY / 4),
                        _ => {}
                    }
                    worker.recv()
                });
                let outcome = wait();
                drop(work);
                assert!(matches!(outcome, Err(Error::Deadlock { .. })), "{outcome:?}");
                Ok(())
            })
        })
    });
    jobs.iter().for_each(|job| _ = job.exited_with(0));
}

#[test]
fn ranks_that_are_threads_end_their_own_deadlock() {
    let jobs = run_each(Start::OnOneThread, ["1", "2"], |size| {
        let outcome = farside_msgpass::run(size.parse()?, |world| {
            world.endpoint().set_stall_time(STALL)?;
            world.recv_one::<u8>((world.rank().0 + 1) % world.size(), Tag(0))
        });
        let error = outcome.unwrap_err().to_string();
        let cause = if size == "1" { "only this rank could send that" } else { "deadlock" };
        assert!(error.contains(cause), "{error}");
        Ok(())
    });
    jobs.iter().for_each(|job| _ = job.exited_with(0));
}
