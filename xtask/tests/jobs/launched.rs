//! `farside_msgpass::run` under a launcher.

use farside_msgpass::{Error, Sum};

use crate::PATIENCE;
use crate::job::{Start, run};

#[test]
fn each_process_is_one_rank_and_the_launcher_decides_how_many_there_are() {
    let job = run(Start::Launched(3, &[]), || {
        let results = farside_msgpass::run(100, |world| {
            world.set_deadline(PATIENCE);
            Ok((world.rank().0, world.allreduce_one(1, Sum)?))
        })?;
        println!("{results:?}");
        Ok(())
    });
    job.said("[(0, 3)]").said("[(1, 3)]").said("[(2, 3)]").succeeded_quietly();
}

#[test]
fn the_error_of_one_rank_fails_the_others() {
    let job = run(Start::Launched(2, &[]), || {
        let outcome = farside_msgpass::run(2, |world| match world.rank().0 {
            0 => world.with_deadline(PATIENCE).barrier(),
            _ => Err(Error::other("no input")),
        });
        Ok(outcome.map(drop)?)
    });
    job.exited_with(1).said("no input").said("node 1");
}

#[test]
fn a_launchers_variable_that_makes_no_sense_is_an_error_and_starts_no_threads() {
    let job = run(Start::Launched(1, &[("FARSIDE_SIZE", "many")]), || {
        Ok(farside_msgpass::run::<()>(2, |_| unreachable!()).map(drop)?)
    });
    job.exited_with(1).said("FARSIDE_SIZE");
}
