//! A job that goes wrong ends, says why, and exits with a failure.
#![allow(clippy::exit, reason = "users' programs do")]

use std::sync::mpsc;
use std::time::Duration;
use std::{env, process, thread};

use farside_msgpass::{Comm, Deadline, Endpoint, Error, Node, NodeId, Source, Tag};
use farside_sst::group::{Delivery, Group};
use farside_sst::{Schema, Table};
use nix::sys::signal::{SigHandler, Signal, signal};

use crate::job::{Start, die, fork, reap, run, run_each};
use crate::{Outcome, PATIENCE};

#[derive(Clone, Copy, Debug)]
enum Failure {
    Panic,
    Error,
    Exit,
    Kill,
    /// When node 0 has dropped its node, and stopped waiting in that drop.
    Late,
}

impl Failure {
    fn happen(self, node: Node) -> Outcome {
        match self {
            Self::Panic => panic!("as asked"),
            Self::Error => Err("as asked".into()),
            Self::Exit => process::exit(7),
            Self::Kill => die(),
            Self::Late => {
                drop(node);
                thread::sleep(Duration::from_secs(6));
                process::exit(9)
            }
        }
    }
}

#[test]
fn a_copy_that_fails_in_any_way_fails_the_job_and_is_named() {
    use Failure::*;
    let jobs = run_each(Start::Alone, [Panic, Error, Exit, Kill, Late], |failure| {
        let node = Node::from_env_or_spawn(3)?;
        if node.id() == NodeId(2) { failure.happen(node) } else { Ok(()) }
    });
    for (job, code) in jobs.iter().zip([101, 1, 7, 137, 9]) {
        job.exited_with(code).said("farside: node 2 (pid ");
        assert!(!job.output.contains("node 1 (pid"), "{}", job.output);
    }
    jobs[4].said("goes on without waiting for node 2");
}

#[test]
fn that_holds_when_node_0_exits_with_its_node_open_and_a_copy_waits_for_it() {
    let job = run(Start::Alone, || {
        let node = Node::from_env_or_spawn(2)?;
        let world = Comm::world(&node)?;
        if world.rank() == 0 {
            process::exit(0);
        }
        Ok(world.recv_vec::<u8>(0, Tag(0)).map(drop)?)
    });
    job.exited_with(1).said("exited without leaving the job").said("farside: node 1 (pid ");
}

#[test]
fn a_copy_that_leaves_and_then_fails_is_not_excused_by_its_leaving() {
    let job = run(Start::Alone, || {
        let node = Node::from_env_or_spawn(2)?;
        let world = Comm::world(&node)?;
        if world.rank() == 1 {
            return Err("as asked".into());
        }
        while world.recv_vec::<u8>(Source::Any, Tag(0)).is_ok() {}
        Ok(())
    });
    job.exited_with(1).said("farside: node 1 (pid ");
}

#[test]
fn a_copy_that_crashes_fails_the_job_even_if_the_program_ignores_sigchld() {
    let job = run(Start::Alone, || {
        // SAFETY: this installs no handler.
        unsafe { signal(Signal::SIGCHLD, SigHandler::SigIgn) }?;
        let node = Node::from_env_or_spawn(2)?;
        if node.id() == NodeId(1) {
            die();
        }
        Ok(node.wait_for_copies(PATIENCE)?)
    });
    job.exited_with(1).said("farside: node 1 (pid ");
}

#[test]
fn a_program_that_is_told_of_a_crash_and_goes_on_succeeds() {
    let cases = ["receive", "table", "group", "wait_for_copies"];
    let jobs = run_each(Start::Alone, cases, |told_by| {
        let node = Node::from_env_or_spawn(3)?;
        let world = Comm::world(&node)?;
        let mut table = Table::create(&node, "table", Schema::new())?;
        let mut group = (told_by == "group").then(|| Group::create(&node, "group")).transpose()?;
        node.barrier(PATIENCE)?;
        match (node.id().0, told_by) {
            (2, _) => {
                (0..2).try_for_each(|from| world.recv_vec::<u8>(from, Tag(0)).map(drop))?;
                die()
            }
            _ => world.send(2, Tag(0), b"")?,
        }
        match (told_by, &mut group) {
            ("receive", _) => drop(world.recv_vec::<u8>(2, Tag(0)).unwrap_err()),
            ("table", _) => {
                let (failed, failures) = mpsc::channel();
                table.on_failure(move |_, lost| failed.send(lost.peer()).unwrap());
                while failures.try_recv().is_err() {
                    thread::yield_now();
                    table.freeze(NodeId(1 - node.id().0))?;
                    drop(table.progress());
                }
            }
            (_, Some(group)) => {
                while !matches!(group.recv(PATIENCE)?, Delivery::View(it) if it.members().len() < 3)
                {
                }
            }
            _ => drop(node.wait_for_copies(PATIENCE)),
        }
        Ok(())
    });
    for job in jobs {
        job.exited_with(0).said("ended with signal: 9");
    }
}

#[test]
fn node_0s_error_shows_and_ends_the_job_whatever_the_copies_are_doing() {
    let jobs = run_each(Start::Alone, ["waiting", "computing", "polling"], |doing| {
        let node = Node::from_env_or_spawn(3)?;
        let world = Comm::world(&node)?;
        match doing {
            _ if world.rank() == 0 => return Err(Error::other("no input deck").into()),
            "waiting" => drop(world.recv_vec::<u8>(Source::Any, Tag(0))?),
            "computing" => thread::sleep(2 * PATIENCE),
            _ => {
                while world.try_probe(Source::Any, Tag(0))?.is_none() {
                    thread::sleep(Duration::from_millis(1));
                }
            }
        }
        Ok(())
    });
    for job in &jobs {
        job.exited_with(1).said("Error: no input deck\n");
    }
    jobs[1].said("was still running after the job had failed, and is killed");
}

#[test]
fn workers_whose_master_has_gone_do_not_wait_for_ever() {
    let quiet = [("FARSIDE_STALL_TIME", "never")];
    let jobs = run_each(Start::Launched(4, &quiet), ["receive", "condition"], |wait| {
        // The child has none of the harness's threads, which could make a condition true.
        reap(fork(|| {
            let node = Node::from_env()?;
            let world = Comm::new(Endpoint::builder("farm").create(&node)?);
            let outcome = match wait {
                _ if world.rank() == 0 => return Ok(()),
                "receive" => world.recv_vec::<u8>(Source::Any, Tag(0)).map(drop),
                _ => world.endpoint().wait_until(Deadline::NEVER, || false),
            };
            println!("{:?}", outcome.unwrap_err());
            Ok(())
        }))
    });
    for job in jobs {
        job.exited_with(0).said(" 0 has finished: node 0");
        assert_eq!(job.output.matches("deadlocked waiting for").count(), 3, "{}", job.output);
    }
}

#[test]
fn a_job_that_goes_well_says_nothing_and_its_copies_end_before_node_0_goes_on() {
    let job = run(Start::Alone, || {
        let node = Node::from_env_or_spawn(3)?;
        Comm::world(&node)?.barrier()?;
        drop(node);
        match env::var_os("FARSIDE_RANK") {
            Some(_) => println!("a copy ends"),
            None => println!("node 0 goes on"),
        }
        Ok(())
    });
    job.succeeded_quietly();
    assert_eq!(job.output.matches("a copy ends").count(), 2);
}
