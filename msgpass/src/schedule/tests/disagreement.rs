//! If one rank of a checked group is wrong or absent, none succeeds, and one finds out why.

use super::super::chunks::CHUNK;
use super::*;

/// The ranks that have found that lengths disagree.
fn complaints(outcomes: &[Outcome]) -> usize {
    let errors = outcomes.iter().filter_map(Outcome::error);
    errors.filter(|error| error.contains("ranks disagree on lengths")).count()
}

fn all_fail(outcomes: &[Outcome]) -> bool {
    !outcomes.iter().any(Outcome::has_succeeded) && complaints(outcomes) > 0
}

fn checked_jobs(size: u32, unit: usize) -> impl Iterator<Item = Job<'static>> {
    Job::every_way(size, unit).filter(|job| job.is_checked)
}

#[test]
fn one_rank_with_another_length_fails_all_even_if_it_picks_another_algorithm() {
    for call @ &Even { name, long, .. } in &CALLS {
        // 8 bytes is also the size of the length that ranks compare.
        let pairs = [(8, 16), (8, 0), (0, 8), (8, long), (long, 8), (long, long + 8), (long, 0)];
        for job in [2, 3, 6].into_iter().flat_map(|size| checked_jobs(size, 8)) {
            for (odd, (usual, other)) in (0..job.size).flat_map(|odd| pairs.map(|it| (odd, it))) {
                let outcomes =
                    call.run(job, 1, |rank| Some(if rank == odd { other } else { usual }));
                assert!(all_fail(&outcomes), "{name}: {odd} of {job:?} has {other}, not {usual}");
            }
        }
    }
}

#[test]
fn lengths_that_differ_by_whole_chunks_are_noticed() {
    for call in &CALLS[1..6] {
        let length = |rank| Some(if rank == 2 { 2 * CHUNK } else { CHUNK });
        assert!(all_fail(&call.run(Job::checked(3, 4096), 0, length)), "{}", call.name);
    }
}

#[test]
fn no_rank_finishes_without_every_other() {
    let barrier = even("barrier", 0, [Extent::None; 2], |it, _, _| plan::barrier(it));
    for call in CALLS.iter().chain([&barrier]) {
        for job in checked_jobs(5, 8) {
            for (absent, length) in (0..5).flat_map(|it| [0, 8, call.long].map(|n| (it, n))) {
                let outcomes = call.run(job, 3, |rank| (rank != absent).then_some(length));
                assert!(!outcomes.iter().any(Outcome::has_succeeded), "{} {length}", call.name);
            }
        }
    }
}

#[test]
fn wrong_counts_fail_all_ranks_even_if_their_sum_is_right() {
    for (job, odd) in checked_jobs(5, 8).flat_map(|job| (0..5).map(move |odd| (job, odd))) {
        let counts = |rank| Blocks::from(if rank == odd { &[2, 2, 3, 1, 2] } else { &[2; 5] });
        let buffers = |input, output| move |_| [vec![0; input], vec![0; output]];
        for outcomes in [
            job.run(buffers(16, 80), |it| plan::allgather_varying(it, &counts(it.rank))),
            job.run(buffers(80, 16), |it| plan::reduce_scatter_varying(it, &counts(it.rank))),
            job.run(buffers(16, 80), |it| plan::gather_varying(it, Rank(odd), &counts(odd))),
            job.run(buffers(80, 16), |it| plan::scatter_varying(it, Rank(odd), &counts(odd))),
            job.run(buffers(80, 80), |it| plan::alltoall_varying(it, &counts(9), &counts(it.rank))),
        ] {
            assert!(all_fail(&outcomes));
            assert_eq!(complaints(&outcomes), 1);
        }
    }
}

#[test]
fn in_an_unchecked_group_a_rank_that_only_sends_needs_no_other() {
    let job = Job { is_checked: false, is_eager: true, ..Job::checked(4, 8) };
    for call in &CALLS {
        let alone = match call.name {
            "broadcast" | "scatter" | "scatter_varying" | "scan" | "exscan" => 0,
            "reduce" | "gather" | "gather_varying" => 3,
            _ => continue,
        };
        for length in [0, 8, call.long] {
            let outcomes = call.run(job, 0, |rank| (rank == alone).then_some(length));
            assert!(outcomes[alone as usize].has_succeeded(), "{} of {length}", call.name);
        }
    }
}

#[test]
fn in_an_unchecked_group_a_message_of_the_wrong_length_is_an_error() {
    for job in Job::every_way(3, 8).filter(|job| !job.is_checked) {
        for (call, other) in CALLS.iter().flat_map(|call| [0, 16].map(|other| (call, other))) {
            let outcomes = call.run(job, 0, |rank| Some(if rank == 1 { other } else { 8 }));
            assert_ne!(complaints(&outcomes), 0, "{}", call.name);
        }
    }
}
