//! Every byte ends where it belongs.

use super::*;

/// What `from` has for `to`. No two blocks are alike.
fn block(from: u32, to: u32, length: usize) -> Vec<u8> {
    let mut bytes = [from as u8, to as u8, 0xff].repeat(length.div_ceil(3));
    bytes.truncate(length);
    bytes
}

fn joined(size: u32, block: impl Fn(u32) -> Vec<u8>) -> Vec<u8> {
    (0..size).map(block).collect::<Vec<_>>().concat()
}

/// Empty, short and long, mixed differently for each `salt`.
fn varying(rank: u32, salt: u32) -> usize {
    [0, 5, gather::RELAYED + 1, 0, 0, gather::RELAYED, 2][(rank * (salt % 5) + salt) as usize % 7]
}

#[test]
fn broadcast_gather_and_scatter_work_from_every_root() {
    for size in SIZES {
        for root in 0..size {
            succeed(size, |mock| {
                let (rank, tree) = (mock.rank(), tree(mock, root));
                for length in [0, 3, gather::RELAYED, gather::RELAYED + 1] {
                    let mut data = block(rank, 0, length);
                    tree.broadcast(mock, &mut data)?;
                    assert_eq!(data, block(root, 0, length));

                    let mut all = if rank == root { for_all(mock, length) } else { Vec::new() };
                    gather::gather(mock, &tree, &block(rank, 0, length), &mut all)?;
                    assert!(rank != root || all == joined(size, |from| block(from, 0, length)));

                    gather::scatter(mock, &tree, &all, &mut data)?;
                    assert_eq!(data, block(rank, 0, length));
                }
                Ok(())
            });
        }
    }
}

#[test]
fn varying_blocks_are_gathered_and_scattered_from_every_root() {
    for size in SIZES {
        for root in 0..size {
            let length = |rank| varying(rank, size + root);
            let blocks = Blocks::of_lengths((0..size).map(length));
            let expected = joined(size, |from| block(from, 0, length(from)));
            succeed(size, |mock| {
                let (rank, tree) = (mock.rank(), tree(mock, root));
                let counted = (rank == root).then_some(&blocks);
                let ours = block(rank, 0, length(rank));

                let mut all = vec![0; if rank == root { expected.len() } else { 0 }];
                gather::gather_varying(mock, &tree, &ours, &mut all, counted)?;
                assert!(rank != root || all == expected);

                let mut returned = vec![0; ours.len()];
                gather::scatter_varying(mock, &tree, &all, &mut returned, counted)?;
                assert_eq!(returned, ours);

                let mut all = vec![0; expected.len()];
                ring::allgather_varying(mock, &ours, &mut all, &blocks)?;
                assert_eq!(all, expected);
                Ok(())
            });
        }
    }
}

#[test]
fn allgather_and_alltoall_work_for_any_number_of_ranks() {
    for size in SIZES.chain([33]) {
        succeed(size, |mock| {
            let rank = mock.rank();
            for length in [0, 3, alltoall::RELAYED, alltoall::RELAYED + 1] {
                let mut all = for_all(mock, length);
                ring::allgather(mock, &block(rank, 0, length), &mut all)?;
                assert_eq!(all, joined(size, |from| block(from, 0, length)));

                alltoall::alltoall(mock, &joined(size, |to| block(rank, to, length)), &mut all)?;
                assert_eq!(all, joined(size, |from| block(from, rank, length)));
            }

            let outgoing = joined(size, |to| block(rank, to, varying(rank, to)));
            let expected = joined(size, |from| block(from, rank, varying(from, rank)));
            let sent = Blocks::of_lengths((0..size).map(|to| varying(rank, to)));
            let received = Blocks::of_lengths((0..size).map(|from| varying(from, rank)));
            let mut incoming = vec![0; expected.len()];
            alltoall::alltoall_varying(mock, &outgoing, &sent, &mut incoming, &received)?;
            assert_eq!(incoming, expected);
            Ok(())
        });
    }
}
