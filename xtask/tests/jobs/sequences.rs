//! One job after another in the same processes.

use std::net::Ipv4Addr;
use std::time::Duration;
use std::{env, process, thread};

use farside_msgpass::{Comm, Node, NodeId, Sum};

use crate::job::{Start, die, run, run_each};
use crate::{Outcome, PATIENCE};

/// Each job adds up its own number, and by turns each rank is the last to leave.
fn count_through_jobs() -> Outcome {
    for round in 0..9 {
        let node = Node::from_env_or_spawn(3)?;
        assert_eq!(Comm::world(&node)?.allreduce_one(round, Sum)?, 3 * round);
        if node.id().0 == round % 3 {
            thread::sleep(Duration::from_millis(50));
        }
        if round == 4 {
            node.wait_for_copies(PATIENCE)?;
        }
    }
    Ok(())
}

#[test]
fn copies_go_on_to_the_next_job() {
    run(Start::Alone, count_through_jobs).succeeded_quietly();
}

#[test]
fn so_do_launched_ranks() {
    run(Start::Launched(3, &[]), count_through_jobs).succeeded_quietly();
}

#[test]
fn so_do_ranks_whose_root_listens_at_one_address_with_or_without_a_key() {
    for (port, key) in [(20_001, "secret"), (20_002, "")] {
        let root = format!("{}:{port}", Ipv4Addr::from_bits(0x7f80_0000 | process::id()));
        let variables = [("FARSIDE_ROOT", &*root), ("FARSIDE_KEY", key)];
        run(Start::Launched(3, &variables), count_through_jobs).succeeded_quietly();
    }
}

#[test]
fn copies_that_end_with_their_job_are_replaced_by_any_number() {
    let job = run(Start::Alone, || {
        for size in [2, 4, 1, 3] {
            let node = Node::from_env_or_spawn(size)?;
            let count = Comm::world(&node)?.allreduce_one(1, Sum)?;
            if node.id() != NodeId(0) {
                break;
            }
            assert_eq!(count, size);
        }
        Ok(())
    });
    job.succeeded_quietly();
}

#[test]
fn a_program_can_try_again_after_a_crash_that_it_was_told_of() {
    let job = run(Start::Alone, || {
        for size in [2, 3] {
            let node = Node::from_env_or_spawn(size)?;
            let world = Comm::world(&node)?;
            if (world.rank().0, world.size()) == (1, 2) {
                die();
            }
            if let Ok(count) = world.allreduce_one(1, Sum) {
                println!("{count} ranks");
                break;
            }
        }
        Ok(())
    });
    job.exited_with(0).said("3 ranks");
}

#[test]
fn a_copy_that_was_removed_from_one_job_still_fails_the_next() {
    let job = run(Start::Alone, || {
        let first = Node::from_env_or_spawn(2)?;
        if first.id() == NodeId(0) {
            first.sync(NodeId(1), PATIENCE)?;
            first.remove_node(NodeId(1))?;
        } else {
            first.sync(NodeId(0), PATIENCE)?;
        }
        drop(first);
        let second = Node::from_env_or_spawn(2)?;
        if second.id() == NodeId(0) { Ok(()) } else { Err("as asked".into()) }
    });
    job.exited_with(1).said("farside: node 1 (pid ");
}

#[test]
fn a_next_job_that_cannot_be_says_why_on_both_sides() {
    let [resized, skipped] = run_each(Start::Alone, ["resized", "skipped"], |next| {
        drop(Node::from_env_or_spawn(2)?);
        if next == "resized" || env::var_os("FARSIDE_RANK").is_some() {
            Node::from_env_or_spawn(3)?;
        }
        Ok(())
    });
    resized.exited_with(1).said("give every job the same size");
    skipped.exited_with(1).said("node 0 has ended, and so will not start this job");
}

#[test]
fn of_two_tests_in_one_process_one_has_its_job_and_the_other_is_refused_with_the_cure() {
    let job = run(Start::Alone, || {
        // The copy runs them in the other order.
        let mut tests = [("first", 1_u32), ("second", 2)];
        tests.rotate_left(env::var_os("FARSIDE_RANK").iter().count());
        for (name, value) in tests {
            let test = move || {
                let sum = Node::from_env_or_spawn(2).map_err(Into::into);
                let sum = sum.and_then(|node| Comm::world(&node)?.allreduce_one(value, Sum));
                println!("{name}: {sum:?}");
            };
            thread::Builder::new().name(name.to_owned()).spawn(test)?.join().unwrap();
        }
        Ok(())
    });
    job.exited_with(0).said("give each a process of its own");
    assert_eq!(job.output.matches("first: Ok(2)").count(), 2, "{}", job.output);
    assert_eq!(job.output.matches("second: Err(").count(), 2, "{}", job.output);
}
