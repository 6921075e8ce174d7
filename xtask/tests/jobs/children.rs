//! Nothing that a rank does with child processes harms the job, or the child.

use std::fmt::Display;
use std::io::{self, Read};
use std::process::Command;
use std::{env, thread};

use farside_fabric::{RdmaLink, Window, on_every_driver};
use farside_msgpass::{Comm, Departure, Driver, Error, Node, NodeId, SharedBuffer, Sum, Tag};
use farside_sst::group::{Delivery, Group};
use farside_sst::{Schema, Table};
use nix::sys::wait::waitpid;
use nix::unistd::ForkResult;

use crate::job::{self, Start, die, exit_as_main, fork, reap, run, run_each};
use crate::{Outcome, PATIENCE};

const LONG: usize = 40_000;

on_every_driver!(a_forked_child_gets_errors_and_its_exit_touches_nothing_of_its_parents);

#[track_caller]
fn assert_refused<T>(outcome: Result<T, impl Display>) {
    let error = outcome.err().expect("a child's call fails").to_string();
    assert!(error.contains("this process is a forked child"), "{error}");
}

fn a_forked_child_gets_errors_and_its_exit_touches_nothing_of_its_parents(driver: Driver) {
    let job = run(Start::Launched(2, &[]), || {
        let node = Node::builder().transports([driver]).from_env()?;
        let (peer, other) = (node.peers()[0], 1 - node.id().0);
        let world = Comm::world(&node)?;
        let handle = world.handle()?;
        let mut window = Window::create(&node, "window", 1)?;
        let mut schema = Schema::new();
        let step = schema.counter("step");
        let mut table = Table::create(&node, "table", schema)?;
        table.run_in_background()?;
        let mut group = Group::builder("group").ring_bytes(16 << 10).create(&node)?;
        let link = (driver == Driver::Rdma).then(|| RdmaLink::create(&node, "link", peer, 8));
        let link = link.transpose()?;
        let registered =
            link.as_ref().map(|_| node.protection_domain()?.buffer(8).map_err(Into::into));
        let registered = registered.transpose().map_err(|it: farside_fabric::Error| it)?;

        // The peer has mapped it, so that dropping it would free its pages.
        let mut shared = SharedBuffer::<u64>::zeroed(LONG)?;
        shared.fill(7);
        let mut heard = vec![0_u64; LONG];
        world.send_recv((other, Tag(0), &shared), (other, Tag(0), &mut heard))?;
        let request = world.start_recv(other, Tag(1), vec![0_u64; LONG])?;
        let future = handle.recv_vec::<u8>(other, Tag(2));

        // SAFETY: as in `job::fork`.
        let ForkResult::Parent { child } = unsafe { nix::unistd::fork() }? else {
            assert_refused(world.send(other, Tag(2), b"from the child"));
            assert_refused(world.barrier());
            assert_refused(request.test());
            assert_refused(handle.send(other, Tag(2), vec![0_u8]).wait(PATIENCE));
            assert_refused(window.write(peer.id(), 0, &[9]));
            assert_refused(table.put());
            assert_refused(group.send(b"from the child", PATIENCE));
            assert_refused(group.sender().send(b"from the child", PATIENCE));
            assert_refused(node.barrier(PATIENCE));
            assert_refused(node.remove_node(peer.id()));
            assert_refused(Comm::from_peers(&node, "another", [peer]));
            link.iter().for_each(|link| assert_refused(link.write(0, b"child")));
            assert_eq!(node.peers(), [peer]);
            // All that the parent has is dropped here.
            return Ok(());
        };
        reap(child)?;

        world.send(other, Tag(1), &shared)?;
        assert!(request.wait()?.0 == [7; LONG]);
        world.send(other, Tag(2), b"from the parent")?;
        assert_eq!(future.wait(PATIENCE)?.0, b"from the parent");
        assert!(window.write(peer.id(), 0, &[1])?.is_taken());
        window.flush(peer.id(), PATIENCE)?;
        table.advance_to(step, 1);
        table.put()?;
        table.wait_until(PATIENCE, |rows| rows.min(step) == 1)?;
        group.send_confirmed(b"from the parent", PATIENCE)?;
        loop {
            if let Delivery::Message(message) = group.recv(PATIENCE)? {
                break assert_eq!(message.payload(), b"from the parent");
            }
        }
        if let Some((link, buffer)) = link.as_ref().zip(registered) {
            link.read(0, 8, buffer)?.wait(PATIENCE)?;
        }
        Ok(node.barrier(PATIENCE)?)
    });
    job.succeeded_quietly();
}

#[test]
fn a_child_that_lives_on_does_not_hide_its_parents_death() {
    let patient = [("FARSIDE_PEER_TIMEOUT", "never")];
    let job = run(Start::Launched(2, &patient), || {
        // The rank is a child too, so that every process that the test started succeeds.
        let rank = fork(|| {
            let node = Node::from_env()?;
            let world = Comm::world(&node)?;
            if world.rank() == 1 {
                let survivor = world.recv_vec::<u32>(0, Tag(0))?.0[0];
                fork(|| {
                    while std::fs::exists(format!("/proc/{survivor}/exe"))? {
                        thread::sleep(PATIENCE / 10_000);
                    }
                    Ok(())
                });
                die();
            }
            world.send(1, Tag(0), &[std::process::id()])?;
            let Err(Error::PeerLost(lost)) = world.recv_vec::<u8>(1, Tag(0)) else { panic!() };
            assert_eq!(lost.departure(), Departure::Exited);
            println!("noticed");
            Ok(())
        });
        Ok(waitpid(rank, None).map(drop)?)
    });
    job.exited_with(0).said("noticed");
}

#[test]
fn nor_does_it_keep_the_roots_port_from_the_next_job() {
    let root = format!("{}:20000", std::net::Ipv4Addr::from_bits(0x7f80_0000 | std::process::id()));
    let job = run(Start::Launched(2, &[("FARSIDE_ROOT", &root)]), || {
        let node = Node::from_env()?;
        let (mut parent_lives, writer) = io::pipe()?;
        let mut writer = Some(writer);
        let child = fork(|| {
            writer = None;
            Ok(parent_lives.read_to_end(&mut Vec::new()).map(drop)?)
        });
        drop(node);
        Node::from_env()?.barrier(PATIENCE)?;
        drop(writer);
        reap(child)
    });
    job.succeeded_quietly();
}

#[test]
fn a_program_that_a_rank_starts_inherits_no_descriptor_of_farsides() {
    let job = run(Start::Alone, || {
        let list = || Command::new("ls").arg("/proc/self/fd").output().map(|it| it.stdout);
        let before = list()?;
        let node = Node::from_env_or_spawn(2)?;
        let world = Comm::world(&node)?;
        let (_handle, _buffer) = (world.handle()?, SharedBuffer::<u8>::zeroed(1)?);
        assert_eq!(String::from_utf8(list()?)?, String::from_utf8(before)?);
        Ok(world.barrier()?)
    });
    job.succeeded_quietly();
}

/// The child has the very variables of its parent, a rank of another job.
fn start_a_job_from_each_rank(start: Start<'_>) {
    const INNER: &str = "RUN_TEST_AS_INNER_JOB";
    let count = |size| -> Outcome {
        let node = Node::from_env_or_spawn(size)?;
        assert_eq!(Comm::world(&node)?.allreduce_one(1_u32, Sum)?, size);
        Ok(())
    };
    let jobs = run_each(start, ["exec", "fork"], |how| {
        if env::var_os(INNER).is_some() {
            return count(3);
        }
        let node = Node::from_env_or_spawn(2)?;
        let world = Comm::world(&node)?;
        if how == "exec" {
            assert!(job::command(0).env(INNER, "1").status()?.success());
        } else {
            reap(fork(|| {
                assert!(matches!(Node::from_env(), Err(farside_fabric::Error::NoLauncher)));
                // SAFETY: this process has one thread.
                unsafe { env::set_var(INNER, "1") };
                exit_as_main(count(3))
            }))?;
        }
        assert_eq!(world.allreduce_one(node.id().0, Sum)?, 1);
        assert_eq!(
            node.peers().iter().map(|it| it.id()).collect::<Vec<_>>(),
            [NodeId(1 - node.id().0)]
        );
        Ok(())
    });
    jobs.iter().for_each(|job| job.succeeded_quietly());
}

#[test]
fn a_child_of_a_launched_rank_can_have_a_job_of_its_own() {
    start_a_job_from_each_rank(Start::Launched(2, &[]));
}

#[test]
fn a_child_of_node_0_or_of_a_copy_can_have_a_job_of_its_own() {
    start_a_job_from_each_rank(Start::Alone);
}

#[test]
fn a_program_that_forks_first_has_one_job_among_the_children() {
    let job = run(Start::Alone, || {
        reap(fork(|| {
            for _ in 0..2 {
                let node = Node::from_env_or_spawn(3)?;
                println!("{} ranks", Comm::world(&node)?.allreduce_one(1, Sum)?);
            }
            Ok(())
        }))
    });
    job.succeeded_quietly();
    assert_eq!(job.output.matches("3 ranks").count(), 6, "{}", job.output);
}

#[test]
fn a_childs_job_whose_copies_would_fork_again_for_ever_is_refused_with_the_cure() {
    let job = run(Start::Alone, || {
        let _node = Node::from_env_or_spawn(2)?;
        reap(fork(|| Ok(Node::from_env_or_spawn(2).map(drop)?)))
    });
    job.exited_with(1).said("would go on nesting");
}

#[test]
fn another_program_that_a_copy_starts_before_it_joins_is_not_taken_for_it() {
    let job = run(Start::Alone, || {
        let is_helper = env::args().any(|argument| argument == "--quiet");
        assert!(is_helper || job::command(0).arg("--quiet").status()?.success());
        let size = if is_helper { 3 } else { 2 };
        let node = Node::from_env_or_spawn(size)?;
        assert_eq!(Comm::world(&node)?.allreduce_one(1, Sum)?, size);
        Ok(())
    });
    job.succeeded_quietly();
}
