//! If one rank is wrong or absent, none succeeds and none hangs.

use super::*;
use crate::Error;

/// The ranks that were told that lengths disagree. All must have failed.
fn complaints(outcomes: Vec<Result<()>>, case: &str) -> usize {
    let errors = outcomes.into_iter().map(|outcome| outcome.expect_err(case).to_string());
    errors.filter(|error| error.contains("ranks disagree on lengths")).count()
}

#[test]
fn one_rank_with_another_length_fails_all_even_if_it_picks_another_algorithm() {
    for (name, long, call) in CALLS {
        // 8 bytes is also the size of the length that ranks compare.
        let pairs = [(8, 9), (8, 0), (0, 8), (8, long), (long, 8), (long, long + 1), (long, 0)];
        for size in [2, 3, 6] {
            for (odd, (usual, other)) in (0..size).flat_map(|odd| pairs.map(|pair| (odd, pair))) {
                let length = |rank| if rank == odd { other } else { usual };
                let outcomes = mock::run(size, |mock| make(call, mock, 1, length(mock.rank())));
                let case = format!("{name}: rank {odd} of {size} has {other} bytes, not {usual}");
                assert_ne!(complaints(outcomes, &case), 0, "{case}");
            }
        }
    }
}

#[test]
fn lengths_that_differ_by_whole_chunks_are_noticed() {
    for (name, _, call) in CALLS.into_iter().filter(|(name, ..)| name.ends_with("reduce")) {
        let chunks = |rank| if rank == 2 { 2 } else { 1 };
        let outcomes =
            mock::run(3, |mock| make(call, mock, 0, chunks(mock.rank()) * reduce::CHUNK));
        assert_ne!(complaints(outcomes, name), 0);
    }
}

#[test]
fn no_rank_finishes_without_every_other() {
    let barrier: (_, _, Call) = ("barrier", 0, |mock, _| ring::barrier(mock));
    for (name, long, call) in CALLS.into_iter().chain([barrier]) {
        for (absent, length) in (0..5).flat_map(|absent| [0, 8, long].map(|n| (absent, n))) {
            let outcomes = mock::run(5, |mock| match mock.rank() {
                rank if rank == absent => Err(Error::Misuse("absent".into())),
                _ => make(call, mock, 3, length),
            });
            assert!(outcomes.iter().all(Result::is_err), "{name} of {length} without {absent}");
        }
    }
}

#[test]
fn wrong_counts_fail_all_ranks_even_if_their_sum_is_right() {
    for odd in 0..5 {
        let counts = |rank| if rank == odd { [2, 2, 3, 1, 2] } else { [2; 5] };
        let outcomes = mock::run(5, |mock| {
            let blocks = Blocks::of_lengths(counts(mock.rank()));
            ring::allgather_varying(mock, &[0; 2], &mut [0; 10], &blocks)
        });
        assert_eq!(complaints(outcomes, "allgather"), 1);

        let outcomes = mock::run(5, |mock| {
            let received = Blocks::of_lengths(counts(mock.rank()));
            let sent = Blocks::Even(2);
            alltoall::alltoall_varying(mock, &[0; 10], &sent, &mut [0; 10], &received)
        });
        assert_eq!(complaints(outcomes, "all-to-all"), 1);
    }
}
