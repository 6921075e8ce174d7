//! A job that goes wrong ends, says why, and exits with a failure.
#![allow(clippy::exit, reason = "users' programs do")]

use std::os::unix::process::parent_id;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::time::Duration;
use std::{env, fs, process, thread};

use farside_msgpass::{Comm, Deadline, Endpoint, Error, Node, NodeId, Source, Tag};
use farside_sst::group::{Delivery, Group};
use farside_sst::{Schema, Table};
use nix::sys::signal::{SigHandler, Signal, signal};

use crate::job::{Start, die, fork, reap, run, run_each};
use crate::{Outcome, PATIENCE};

/// A file by which a node 0 tells a copy something once their job is over.
fn flag_of(pid: u32) -> PathBuf {
    env::temp_dir().join(format!("farside-test-flag-{pid}"))
}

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
                let flag = flag_of(parent_id());
                while fs::remove_file(&flag).is_err() {
                    thread::sleep(Duration::from_millis(10));
                }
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
        match (node.id().0, failure) {
            (2, _) => failure.happen(node),
            (0, Late) => {
                drop(node);
                Ok(fs::write(flag_of(process::id()), "")?)
            }
            _ => Ok(()),
        }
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
    job.exited_with(1)
        .said("exited with status 0 without leaving the job")
        .said("farside: node 1 (pid ");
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
fn a_copy_fails_the_job_even_if_the_program_ignores_sigchld_but_only_if_it_fails() {
    let cases = [Some(Failure::Kill), Some(Failure::Error), None];
    let [killed, failed, fine] = run_each(Start::Alone, cases, |failure| {
        // SAFETY: this installs no handler.
        unsafe { signal(Signal::SIGCHLD, SigHandler::SigIgn) }?;
        let node = Node::from_env_or_spawn(2)?;
        failure.filter(|_| node.id() == NodeId(1)).map_or(Ok(()), |failure| failure.happen(node))
    });
    killed.exited_with(1).said("farside: node 1 (pid ").said("SIGCHLD");
    failed.exited_with(1).said("farside: node 1 (pid ").said("ended with exit status: 1");
    fine.succeeded_quietly();
}

#[test]
fn a_crash_that_only_a_groups_own_thread_has_seen_fails_the_job() {
    // With two the survivor is a minority, and with three it has a new view that it never pulls.
    let jobs = run_each(Start::Alone, [2, 3], |size| {
        let node = Node::from_env_or_spawn(size)?;
        let _group = Group::create(&node, "group")?;
        node.barrier(PATIENCE)?;
        if node.id() == NodeId(1) {
            thread::sleep(Duration::from_millis(200));
            die();
        }
        thread::sleep(Duration::from_secs(1));
        Ok(())
    });
    for job in jobs {
        job.exited_with(137).said("farside: node 1 (pid ");
    }
}

#[test]
fn wait_for_copies_gives_each_failure_once() {
    let job = run(Start::Alone, || {
        let node = Node::from_env_or_spawn(4)?;
        if let id @ 1..=2 = node.id().0 {
            drop(node);
            process::exit(10 + id as i32);
        }
        let failures = (0..3).filter_map(|_| node.wait_for_copies(PATIENCE).err());
        failures.for_each(|error| println!("told that {error}"));
        Ok(())
    });
    job.exited_with(0).said("told that node 1 ended with").said("told that node 2 ended with");
    assert_eq!(job.output.matches("told that").count(), 2, "{}", job.output);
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
fn that_is_proved_among_more_workers_than_a_report_asks() {
    let quiet = [("FARSIDE_STALL_TIME", "never"), ("FARSIDE_TRANSPORT", "tcp")];
    let job = run(Start::Launched(70, &quiet), || {
        let world = Comm::world(&Node::from_env()?)?;
        if world.rank() != 0 {
            let error = world.recv_vec::<u8>(Source::Any, Tag(0)).unwrap_err();
            assert!(matches!(error, Error::Deadlock { .. }), "{error}");
        }
        Ok(())
    });
    job.exited_with(0);
}

#[test]
fn a_condition_that_a_signal_could_make_true_is_left_to_wait() {
    static IS_RAISED: AtomicBool = AtomicBool::new(false);
    extern "C" fn raise(_: i32) {
        IS_RAISED.store(true, Ordering::Relaxed);
    }
    let job = run(Start::Launched(3, &[("FARSIDE_STALL_TIME", "never")]), || {
        reap(fork(|| {
            // SAFETY: the handler only stores to an atomic.
            unsafe { signal(Signal::SIGALRM, SigHandler::Handler(raise)) }?;
            let node = Node::from_env()?;
            let world = Comm::world(&node)?;
            if world.rank() == 0 {
                return Ok(());
            }
            nix::unistd::alarm::set(2);
            match world.endpoint().wait_until(Deadline::NEVER, || IS_RAISED.load(Ordering::Relaxed))
            {
                // The other one's alarm came first.
                Ok(()) | Err(Error::PeerLost(_)) => Ok(()),
                Err(error) => Err(error.into()),
            }
        }))
    });
    job.exited_with(0);
}

#[test]
fn a_job_that_goes_well_says_nothing_and_its_copies_end_before_node_0_goes_on() {
    let job = run(Start::Alone, || {
        let node = Node::from_env_or_spawn(3)?;
        let is_a_copy = node.id() != NodeId(0);
        Comm::world(&node)?.barrier()?;
        drop(node);
        if is_a_copy {
            thread::sleep(Duration::from_millis(100));
        }
        println!("{}", if is_a_copy { "a copy ends" } else { "node 0 goes on" });
        Ok(())
    });
    job.succeeded_quietly();
    job.said("a copy ends\na copy ends\nnode 0 goes on\n");
}
