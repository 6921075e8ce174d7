//! A reduction's order and grouping depend only on the number of ranks.

use std::ops::Range;

use super::super::chunks::CHUNK;
use super::super::recursive_halving::piece;
use super::mock::mix;
use super::*;

/// So large that a few elements are long data.
const UNIT: usize = 4096;
const COUNTS: [usize; 6] =
    [0, 1, SHORT_REDUCTION / UNIT, SHORT_REDUCTION / UNIT + 1, CHUNK / UNIT, 2 * CHUNK / UNIT + 1];

fn term(rank: u32, index: usize) -> u64 {
    u64::from(rank + 1) << 32 | index as u64
}

fn elements(indices: Range<usize>, value: impl Fn(usize) -> u64) -> Vec<u8> {
    let mut bytes = vec![0; indices.len() * UNIT];
    for (element, index) in bytes.chunks_mut(UNIT).zip(indices) {
        element[..8].copy_from_slice(&value(index).to_ne_bytes());
    }
    bytes
}

/// The first ranks pair up until a power of two is left, and then all do, again and again.
fn total(size: u32, index: usize) -> u64 {
    let mut terms: Vec<_> = (0..size).map(|rank| term(rank, index)).collect();
    while terms.len() > 1 {
        let pairs = terms.len() - terms.len().next_power_of_two() / 2;
        for at in 0..pairs {
            terms[at] = mix(terms[at], terms.remove(at + 1));
        }
    }
    terms[0]
}

/// That of the `span` ranks up to `rank`, or as many as there are.
fn prefix(rank: u32, span: u32, index: usize) -> u64 {
    match span / 2 {
        0 => term(rank, index),
        half if half > rank => prefix(rank, half, index),
        half => mix(prefix(rank - half, half, index), prefix(rank, half, index)),
    }
}

/// Runs every size and length, with `ours` giving a rank's elements.
fn every_case(test: impl Fn(Job, usize, Form, &dyn Fn(u32) -> Buffers)) {
    for size in SIZES {
        for (turn, job) in Job::every_way(size, UNIT).enumerate() {
            let form = [Form::InPlace, Form::Separate][(turn + size as usize) % 2];
            for count in COUNTS.into_iter().filter(|count| count * UNIT < CHUNK || size < 8) {
                let ours = |rank| elements(0..count, |index| term(rank, index));
                test(job, count, form, &|rank| match form {
                    Form::InPlace => [vec![], ours(rank)],
                    Form::Separate => [ours(rank), untouched(count * UNIT)],
                });
            }
        }
    }
}

#[test]
fn six_ranks_are_grouped_as_documented() {
    let [a, b, c, d, e, f] = [0, 1, 2, 3, 4, 5].map(|rank| term(rank, 0));
    assert_eq!(total(6, 0), mix(mix(mix(a, b), mix(c, d)), mix(e, f)));
}

#[test]
fn allreduce_and_reduce_group_alike_whatever_the_length_or_root() {
    every_case(|job, count, form, buffers| {
        let result = elements(0..count, |index| total(job.size, index));
        job.expect(buffers, |it| plan::allreduce(it, form), |_| result.clone());
        for root in (0..job.size).filter(|&root| count <= 1 || root == job.size / 2) {
            let kept = |rank| buffers(rank)[1].clone();
            let expected = |rank| if rank == root { result.clone() } else { kept(rank) };
            job.expect(buffers, |it| plan::reduce(it, Rank(root), form), expected);
        }
    });
}

#[test]
fn a_scan_depends_only_on_the_rank_and_an_exscan_gives_that_of_the_rank_before() {
    every_case(|job, count, form, buffers| {
        let scanned = |rank| elements(0..count, |index| prefix(rank, 32, index));
        job.expect(buffers, |it| plan::scan(it, form), scanned);
        let expected = |rank: u32| rank.checked_sub(1).map_or(buffers(0)[1].clone(), scanned);
        job.expect(buffers, |it| plan::exscan(it, form), expected);
    });
}

#[test]
fn a_reduce_scatter_gives_each_rank_its_block_of_an_allreduce() {
    for job @ Job { size, .. } in SIZES.flat_map(|size| Job::every_way(size, UNIT)) {
        let check = |counts: &[usize], plan: &dyn Fn(&mut Builder) -> Result<()>| {
            let start = |rank| counts[..rank as usize].iter().sum();
            let block = |rank| start(rank)..start(rank + 1);
            let all = |rank| elements(0..start(size), |index| term(rank, index));
            let buffers = |rank| [all(rank), untouched(block(rank).len() * UNIT)];
            job.expect(buffers, plan, |rank| elements(block(rank), |index| total(size, index)));
        };
        let long = piece(size) / UNIT + 1;
        for count in [0, 1, long].into_iter().filter(|&count| count < long || size < 8) {
            check(&vec![count; size as usize], &plan::reduce_scatter);
        }
        let counts: Vec<_> =
            (size..2 * size).map(|at| [1, 0, long, 2, 0][at as usize % 5]).collect();
        check(&counts, &|it| plan::reduce_scatter_varying(it, &Blocks::from(&counts)));
    }
}

#[test]
fn a_long_allreduce_sends_less_than_twice_its_data() {
    let length = 2 * CHUNK;
    let outcomes = CALLS[2].run(Job::checked(8, UNIT), 0, |_| Some(length));
    assert!(outcomes.iter().all(|it| it.has_succeeded() && it.bytes_sent < 2 * length));
}

#[test]
fn an_element_may_be_larger_than_a_chunk() {
    for call in &CALLS[1..6] {
        let outcomes = call.run(Job::checked(3, CHUNK + 8), 0, |_| Some(2 * (CHUNK + 8)));
        assert!(outcomes.iter().all(Outcome::has_succeeded), "{}", call.name);
    }
}
