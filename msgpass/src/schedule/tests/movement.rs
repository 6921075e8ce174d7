//! Every byte ends where it belongs.

use super::*;

/// Empty, short and long, mixed differently for each `salt`.
fn varying(rank: u32, salt: u32) -> usize {
    [0, 5, SHORT_GATHER + 1, 0, 0, SHORT_GATHER, 2][(rank * (salt % 5) + salt) as usize % 7]
}

/// Lays blocks out in one of three ways: by counts alone, after a gap, or backwards with gaps.
fn lay_out(way: u32, size: u32, block: impl Fn(u32) -> Vec<u8>) -> (Blocks<'static>, Vec<u8>) {
    let counts: Vec<_> = (0..size).map(|rank| block(rank).len()).collect();
    let (mut buffer, mut displacements) = (untouched((way % 3) as usize), vec![0; size as usize]);
    for turn in 0..size {
        let rank = if way % 3 == 2 { size - 1 - turn } else { turn };
        displacements[rank as usize] = buffer.len();
        buffer.extend_from_slice(&block(rank));
        buffer.extend_from_slice(&untouched(usize::from(way % 3 == 2)));
    }
    (if way.is_multiple_of(3) { counts.into() } else { Blocks::new(counts, displacements) }, buffer)
}

#[test]
fn broadcast_gather_and_scatter_work_from_every_root() {
    for job in SIZES.flat_map(|size| Job::every_way(size, 1)) {
        for length in [0, 3, SHORT_GATHER, SHORT_GATHER + 1] {
            let ours = |rank| block(rank, 0, length);
            let all = joined(job.size, ours);
            for root in 0..job.size {
                let at_root = |rank, all: &[u8]| if rank == root { all.into() } else { vec![] };
                let broadcast = |it: &mut Builder| plan::broadcast(it, Rank(root));
                job.expect(|rank| [vec![], ours(rank)], broadcast, |_| ours(root));
                job.expect(
                    |rank| [ours(rank), at_root(rank, &untouched(all.len()))],
                    |it| plan::gather(it, Rank(root)),
                    |rank| at_root(rank, &all),
                );
                let scatter = |it: &mut Builder| plan::scatter(it, Rank(root));
                job.expect(|rank| [at_root(rank, &all), untouched(length)], scatter, ours);
            }
        }
    }
}

#[test]
fn varying_blocks_are_gathered_and_scattered_from_every_root_and_gaps_are_left() {
    for job in SIZES.flat_map(|size| Job::every_way(size, 1)) {
        for root in 0..job.size {
            let ours = |rank| block(rank, 0, varying(rank, job.size + root));
            let ((blocks, all), none) = (lay_out(root, job.size, ours), Blocks::from(&[]));
            let blocks = |rank| if rank == root { &blocks } else { &none };
            let at_root = |rank, all: &[u8]| if rank == root { all.into() } else { vec![] };
            job.expect(
                |rank| [ours(rank), at_root(rank, &untouched(all.len()))],
                |it| plan::gather_varying(it, Rank(root), blocks(it.rank)),
                |rank| at_root(rank, &all),
            );
            job.expect(
                |rank| [at_root(rank, &all), untouched(ours(rank).len())],
                |it| plan::scatter_varying(it, Rank(root), blocks(it.rank)),
                ours,
            );
        }
    }
}

#[test]
fn allgather_and_alltoall_work_for_any_number_of_ranks() {
    for job in SIZES.chain([33]).flat_map(|size| Job::every_way(size, 1)) {
        for length in [0, 3, SHORT_ALLTOALL, SHORT_ALLTOALL + 1] {
            let room = || untouched(job.size as usize * length);
            let all_for = |to| joined(job.size, |from| block(from, to, length));
            job.expect(|rank| [block(rank, 0, length), room()], plan::allgather, |_| all_for(0));
            let outgoing = |rank| joined(job.size, |to| block(rank, to, length));
            job.expect(|rank| [outgoing(rank), room()], plan::alltoall, all_for);
        }
    }
}

#[test]
fn each_rank_may_lay_out_its_varying_blocks_its_own_way() {
    for job @ Job { size, .. } in SIZES.flat_map(|size| Job::every_way(size, 1)) {
        for salt in 0..5 {
            let ours = |rank| block(rank, 0, varying(rank, salt));
            let all = [0, 1, 2].map(|way| lay_out(way, size, ours));
            let all = |rank| &all[(rank + salt) as usize % 3];
            job.expect(
                |rank| [ours(rank), untouched(all(rank).1.len())],
                |it| plan::allgather_varying(it, &all(it.rank).0),
                |rank| all(rank).1.clone(),
            );
        }

        let between = |from, to| block(from, to, varying(from, to));
        let outgoing = |rank| lay_out(rank, size, |to| between(rank, to));
        let incoming = |rank| lay_out(rank / 2, size, |from| between(from, rank));
        job.expect(
            |rank| [outgoing(rank).1, untouched(incoming(rank).1.len())],
            |it| plan::alltoall_varying(it, &outgoing(it.rank).0, &incoming(it.rank).0),
            |rank| incoming(rank).1,
        );
    }
}

#[test]
fn blocks_that_are_only_read_may_overlap() {
    let blocks = Blocks::new(&[2, 0, 3], &[1, usize::MAX, 0]);
    let expected = [&[2, 3][..], &[], &[1, 2, 3]];
    Job::checked(3, 1).expect(
        |rank| [vec![1, 2, 3], untouched(expected[rank as usize].len())],
        |it| plan::scatter_varying(it, Rank(0), &blocks),
        |rank| expected[rank as usize].into(),
    );
}

#[test]
fn elements_may_have_no_size() {
    for job in Job::every_way(3, 0) {
        for call in &CALLS {
            let plan = |it: &mut Builder| (call.plan)(it, Rank(1), &Blocks::from(&[5; 3]));
            job.expect(|_| Buffers::default(), plan, |_| vec![]);
        }
    }
}
