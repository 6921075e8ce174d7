//! A whole job in one call.

use std::{fs, io, panic, thread};

use farside_msgpass::{Comm, Error, Result, Sum, Tag};

use crate::{LONG, PATIENCE, pattern};

fn run<T: Send>(size: u32, program: impl Fn(&Comm) -> Result<T> + Sync) -> Result<Vec<T>> {
    farside_msgpass::run(size, |world| {
        world.set_deadline(PATIENCE);
        program(world)
    })
}

#[test]
fn jobs_that_run_at_once_each_give_their_own_results_in_the_order_of_the_ranks() {
    thread::scope(|scope| {
        for size in [1, 2, 2, 5] {
            scope.spawn(move || {
                let results =
                    run(size, |world| Ok((world.rank().0, world.allreduce_one(size, Sum)?)));
                assert!(results.unwrap().into_iter().eq((0..size).map(|rank| (rank, size * size))));
            });
        }
    });
}

#[test]
fn a_job_of_no_ranks_or_of_too_many_is_refused() {
    for size in [0, 65, u32::MAX] {
        let error = run::<()>(size, |_| unreachable!()).unwrap_err().to_string();
        assert!(error.ends_with(&format!("takes 1 to 64 ranks, and not {size}")), "{error}");
    }
}

#[test]
fn a_job_gives_the_error_that_came_first_and_not_those_that_it_caused() {
    let outcome = run(4, |world| match world.rank().0 {
        0 => world.barrier(),
        1 => world.recv_vec::<u8>(2, Tag(0)).map(drop),
        2 => world.send(1, Tag(0), &fs::read("/no/such/file")?),
        _ => world.send(2, Tag(0), &pattern(LONG)),
    });
    let Err(Error::Other(error)) = outcome else { panic!("{outcome:?}") };
    assert_eq!(error.downcast_ref::<io::Error>().unwrap().kind(), io::ErrorKind::NotFound);
}

#[test]
fn a_job_resumes_the_panic_of_a_rank() {
    let job = || {
        run(3, |world| match world.rank().0 {
            1 => panic::resume_unwind(Box::new("a bug")),
            _ => world.barrier(),
        })
    };
    assert_eq!(panic::catch_unwind(job).unwrap_err().downcast_ref(), Some(&"a bug"));
}

#[test]
fn a_job_resumes_the_panic_that_came_first_and_not_one_that_it_caused() {
    let job = || {
        run(3, |world| match world.rank().0 {
            1 => panic::resume_unwind(Box::new("a bug")),
            _ => world.barrier().or_else(|_| panic::resume_unwind(Box::new("its effect"))),
        })
    };
    assert_eq!(panic::catch_unwind(job).unwrap_err().downcast_ref(), Some(&"a bug"));
}

#[test]
fn what_a_rank_has_sent_arrives_after_it_has_returned() {
    let lengths = run(2, |world| match world.rank().0 {
        0 => world.start_send(1, Tag(0), pattern(LONG)).map(|_| 0),
        _ => Ok(world.recv_vec::<u8>(0, Tag(0))?.0.len()),
    });
    assert_eq!(lengths.unwrap(), [0, LONG]);
}

#[test]
fn a_job_of_one_rank_receives_from_behind_a_flood_of_its_own() {
    let outcome = run(1, |world| {
        (0..100_000).try_for_each(|_| world.send_one(0, Tag(0), 0_u8))?;
        world.send_one(0, Tag(1), 7_u8)?;
        Ok(world.recv_one::<u8>(0, Tag(1))?.0)
    });
    assert_eq!(outcome.unwrap(), [7]);
}
