//! The schedules alone, against plain reference results.

mod disagreement;
mod mock;
mod movement;
mod neighbors;
mod reductions;
mod rules;

use super::plan::{self, SHORT_ALLTOALL, SHORT_GATHER, SHORT_REDUCTION};
use super::{Blocks, Builder, Form, Operand, Span, Step};
use crate::{Error, Rank, Result};
use mock::{Buffers, Job, Outcome};

const SIZES: std::ops::RangeInclusive<u32> = 1..=17;

/// What a buffer holds where nothing has been written.
const UNTOUCHED: u8 = 0xee;

/// How many blocks a buffer has.
#[derive(Clone, Copy)]
enum Extent {
    None,
    One,
    All,
}

/// A collective whose blocks are equally long.
struct Even {
    name: &'static str,
    /// Too many bytes for its algorithm for short data, if it has one.
    long: usize,
    buffers: [Extent; 2],
    plan: fn(&mut Builder, Rank, &Blocks) -> Result<()>,
}

const fn even(
    name: &'static str,
    short: usize,
    buffers: [Extent; 2],
    plan: fn(&mut Builder, Rank, &Blocks) -> Result<()>,
) -> Even {
    Even { name, long: short + 8, buffers, plan }
}

const CALLS: [Even; 15] = {
    use Extent::{All, None, One};
    use Form::InPlace;
    [
        even("broadcast", 3000, [None, One], |it, root, _| plan::broadcast(it, root)),
        even("reduce", SHORT_REDUCTION, [None, One], |it, root, _| plan::reduce(it, root, InPlace)),
        even("allreduce", SHORT_REDUCTION, [None, One], |it, _, _| plan::allreduce(it, InPlace)),
        even("scan", SHORT_REDUCTION, [None, One], |it, _, _| plan::scan(it, InPlace)),
        even("exscan", SHORT_REDUCTION, [None, One], |it, _, _| plan::exscan(it, InPlace)),
        even("reduce_scatter", 128 << 10, [All, One], |it, _, _| plan::reduce_scatter(it)),
        even("gather", SHORT_GATHER, [One, All], |it, root, _| plan::gather(it, root)),
        even("scatter", SHORT_GATHER, [All, One], |it, root, _| plan::scatter(it, root)),
        even("allgather", 3000, [One, All], |it, _, _| plan::allgather(it)),
        even("alltoall", SHORT_ALLTOALL, [All, All], |it, _, _| plan::alltoall(it)),
        even("gather_varying", 3000, [One, All], plan::gather_varying),
        even("scatter_varying", 3000, [All, One], plan::scatter_varying),
        even("allgather_varying", 3000, [One, All], |it, _, all| plan::allgather_varying(it, all)),
        even("alltoall_varying", 3000, [All, All], |it, _, all| {
            plan::alltoall_varying(it, all, all)
        }),
        even("reduce_scatter_varying", 3000, [All, One], |it, _, all| {
            plan::reduce_scatter_varying(it, all)
        }),
    ]
};

impl Even {
    /// Each rank's blocks have `length(rank)` bytes. One with no length does not make the call.
    fn run(&self, job: Job, root: u32, length: impl Fn(u32) -> Option<usize>) -> Vec<Outcome> {
        let buffers = |rank| {
            let blocks = self.buffers.map(|room| [0, 1, job.size as usize][room as usize]);
            blocks.map(|blocks| vec![0; blocks * length(rank).unwrap_or(0)])
        };
        job.run(buffers, |builder| {
            let length = length(builder.rank).ok_or(Error::Misuse("absent".into()))?;
            (self.plan)(builder, Rank(root), &vec![length / job.unit; job.size as usize].into())
        })
    }
}

/// What `from` has for `to`. No two blocks are alike.
fn block(from: u32, to: u32, length: usize) -> Vec<u8> {
    let mut bytes = [from as u8, to as u8, 0xff].repeat(length.div_ceil(3));
    bytes.truncate(length);
    bytes
}

fn joined(size: u32, block: impl Fn(u32) -> Vec<u8>) -> Vec<u8> {
    (0..size).map(block).collect::<Vec<_>>().concat()
}

fn untouched(length: usize) -> Vec<u8> {
    vec![UNTOUCHED; length]
}

#[test]
fn short_and_empty_data_take_logarithmically_many_steps() {
    let depth_of = |outcomes: Vec<Outcome>| {
        assert!(outcomes.iter().all(Outcome::has_succeeded));
        outcomes.iter().map(|outcome| outcome.depth).max().unwrap()
    };
    for (size, depth) in [(1, 0), (2, 1), (7, 3), (16, 4), (65, 7)] {
        for job in Job::every_way(size, 8).filter(|job| !job.is_eager) {
            assert_eq!(depth_of(job.run(|_| Buffers::default(), plan::barrier)), depth);
            for call in CALLS.iter().filter(|call| !call.name.ends_with("varying")) {
                let most = match call.name {
                    "allgather" | "alltoall" | "scan" => depth,
                    "allreduce" | "reduce_scatter" => depth + usize::from(!size.is_power_of_two()),
                    "exscan" => depth + 1,
                    _ if job.is_checked => 2 * depth,
                    _ => depth,
                };
                for length in [0, 8] {
                    let taken = depth_of(call.run(job, size / 3, |_| Some(length)));
                    assert!(taken <= most, "{} of {length} on {job:?} took {taken}", call.name);
                }
            }
        }
    }
}

#[test]
fn two_ranks_reduce_one_element_in_four_steps() {
    let outcomes = CALLS[2].run(Job::checked(2, 8), 0, |_| Some(8));
    for Outcome { steps, .. } in outcomes {
        use Step::{Receive, Reduce, Send, Wait};
        assert!(
            matches!(steps[..], [Send { .. }, Receive { .. }, Wait, Reduce { .. }]),
            "{steps:?}"
        );
    }
}
