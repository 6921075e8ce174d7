//! Grids, graphs and hosts, and the collectives between neighbours.

use std::time::Duration;

use farside_fabric::internal::testing::run_job;
use farside_fabric::on_every_driver;
use farside_msgpass::topology::{Dimension, Shift};
use farside_msgpass::{Blocks, Comm, Driver, Error, Node, Rank, Result, Sum};

on_every_driver!(a_block_sent_to_one_side_of_a_grid_arrives_from_the_other);

fn run(size: u32, driver: Driver, program: impl Fn(Comm, &Node) + Sync) {
    run_job(size, driver, |node| {
        let world = Comm::world(&node).unwrap();
        world.set_deadline(Duration::from_secs(60));
        program(world, &node);
    });
}

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(outcome: Result<T>, cause: &str) {
    let error = outcome.unwrap_err();
    assert!(
        !matches!(error, Error::TimedOut { .. }) && error.to_string().contains(cause),
        "{error}"
    );
}

fn a_block_sent_to_one_side_of_a_grid_arrives_from_the_other(driver: Driver) {
    run(4, driver, |world, _| {
        let axes = [Dimension::periodic(2), Dimension::periodic(1), Dimension::open(2)];
        let (grid, rank) = (world.cartesian(&axes).unwrap(), world.rank().0);
        let (across, beside) = (rank ^ 2, rank ^ 1);
        let ends = if rank % 2 == 0 { [None, Some(beside)] } else { [Some(beside), None] };
        let sources = [Some(across), Some(across), Some(rank), Some(rank), ends[0], ends[1]];

        let mut around = [99; 6];
        grid.neighbor_allgather(&[rank], &mut around).unwrap();
        assert_eq!(around, sources.map(|source| source.unwrap_or(99)));

        for count in [1, 10_000] {
            let outgoing: Vec<_> = (0..6).flat_map(|side| vec![10 * rank + side; count]).collect();
            let mut incoming = vec![99; 6 * count];
            grid.neighbor_alltoall(&outgoing, &mut incoming).unwrap();
            for ((side, source), block) in (0..).zip(sources).zip(incoming.chunks(count)) {
                assert!(block == vec![source.map_or(99, |from| 10 * from + (side ^ 1)); count]);
            }
        }
    });
}

#[test]
fn a_grid_has_rows_and_columns_and_a_duplicate_keeps_it() {
    run(6, Driver::Shm, |world, _| {
        let comm = world.cartesian(&[Dimension::open(2), Dimension::periodic(3)]).unwrap();
        let (rank, grid) = (comm.rank().0, comm.grid().unwrap());
        assert_eq!(grid.coordinates(), [rank / 3, rank % 3]);
        let (source, destination) = match rank {
            0..3 => (Rank::NOBODY, Rank(rank + 3)),
            _ => (Rank(rank - 3), Rank::NOBODY),
        };
        assert_eq!(grid.shift(0, 1).unwrap(), Shift { source, destination });

        let row = comm.subgrid(&[false, true]).unwrap();
        assert_eq!(row.grid().unwrap().dimensions(), [Dimension::periodic(3)]);
        assert_eq!(row.grid().unwrap().coordinates(), [row.rank().0]);
        let mut sides = [0; 2];
        row.neighbor_allgather(&[rank], &mut sides).unwrap();
        assert_eq!(sides, [2, 1].map(|by| rank / 3 * 3 + (rank + by) % 3));

        let column = comm.subgrid(&[true, false]).unwrap();
        assert_eq!(column.allreduce_one(rank, Sum).unwrap(), 2 * (rank % 3) + 3);
        assert_eq!(comm.subgrid(&[false; 2]).unwrap().size(), 1);
        assert_eq!(comm.duplicate().unwrap().topology(), comm.topology());
        assert_eq!(comm.split(0, 0).unwrap().topology(), None);
    });
}

#[test]
fn a_graph_may_repeat_edges_and_loop() {
    run(3, Driver::Shm, |world, _| {
        let rank = world.rank().0;
        let (previous, next) = ((rank + 2) % 3, (rank + 1) % 3);
        let sources = [Rank(rank), Rank(previous), Rank::NOBODY, Rank(previous)];
        let graph = world.graph(&sources, &[next, rank, next].map(Rank)).unwrap();
        assert_eq!(graph.topology().unwrap().sources(), sources);

        let (outgoing, mut incoming) = ([0, 1, 2, 3].map(|it| 10 * rank + it), [99; 4]);
        graph
            .neighbor_alltoall_varying(&outgoing, &[1, 1, 2], &mut incoming, &[1, 1, 0, 2])
            .unwrap();
        assert_eq!(incoming, [10 * rank + 1, 10 * previous, 10 * previous + 2, 10 * previous + 3]);

        let (blocks, mut all) = (Blocks::new(&[1; 4], &[4, 0, 1, 3]), [99; 5]);
        graph.neighbor_allgather_varying(&[rank], &mut all, blocks).unwrap();
        assert_eq!(all, [previous, 99, 99, previous, rank]);
    });
}

#[test]
fn a_neighborhood_collective_waits_only_for_neighbors() {
    run(3, Driver::Shm, |world, _| {
        let rank = world.rank().0;
        let neighbors = if rank < 2 { vec![Rank(1 - rank)] } else { vec![] };
        let graph = world.graph(&neighbors, &neighbors).unwrap();
        if rank == 2 {
            world.barrier().unwrap();
        }
        let mut heard = vec![9; neighbors.len()];
        graph.neighbor_allgather(&[rank], &mut heard).unwrap();
        assert_eq!(neighbors, heard);
        if rank < 2 {
            world.barrier().unwrap();
        }
    });
}

#[test]
fn a_mistake_in_a_topology_fails_it_on_every_rank_even_if_unchecked() {
    run(4, Driver::Shm, |world, _| {
        let is_odd = world.rank() == 2;
        for comm in [&world, &world.duplicate_unchecked().unwrap()] {
            let grid = |sizes: [u32; 2]| comm.cartesian(&sizes.map(Dimension::open));
            assert_fails(grid(if is_odd { [2, 3] } else { [2, 2] }), "does not have 4 points");
            assert_fails(
                grid(if is_odd { [4, 1] } else { [2, 2] }),
                "ranks 0 and 2 passed different",
            );
            let square = grid([2, 2]).unwrap();
            assert_fails(square.subgrid(&[true, is_odd]), "different arguments to `subgrid`");
            assert_fails(square.subgrid(&[true]), "1 flags for 2 dimensions");
            assert_fails(comm.subgrid(&[]), "not a grid");

            let only_odd = |rank| if is_odd { vec![Rank(rank)] } else { vec![] };
            assert_fails(comm.graph(&[], &only_odd(0)), "edges from rank 2 to rank 0");
            assert_fails(comm.graph(&only_odd(1), &[]), "edges from rank 1 to rank 2");
            assert_fails(comm.graph(&only_odd(4), &[]), "there is no rank 4");
            comm.barrier().unwrap();
        }
    });
}

#[test]
fn bad_arguments_between_neighbors_are_errors() {
    run(2, Driver::Shm, |world, _| {
        assert_fails(world.neighbor_allgather(&[0], &mut [0]), "has no neighbours");
        let ring = world.cartesian(&[Dimension::periodic(2)]).unwrap();
        assert_fails(ring.neighbor_alltoall(&[0; 3], &mut [0; 2]), "blocks for 2 destinations");
        assert_fails(
            ring.neighbor_allgather_varying(&[0], &mut [0], &[1]),
            "1 counts for 2 sources",
        );
        assert_fails(ring.neighbor_allgather(&[0], &mut [0; 4]), "sent 4 bytes, not 8");

        let grid = ring.grid().unwrap();
        assert_fails(grid.shift(1, 1), "no dimension 1");
        assert_fails(grid.rank_at(&[0, 0]), "2 coordinates for 1 dimensions");
        assert_fails(grid.coordinates_of(2), "there is no rank 2");

        let alone = world.split(world.rank().0, 0).unwrap();
        let alone = alone.cartesian(&[Dimension::periodic(1)]).unwrap();
        assert_fails(alone.neighbor_allgather(&[0], &mut [0; 4]), "sent 4 bytes, not 8");
    });
}

#[test]
fn a_split_by_host_has_the_ranks_of_our_host_whatever_the_transport() {
    run(3, Driver::Tcp, |world, node| {
        let host = world.split_by_host().unwrap();
        assert_eq!((host.rank().0, host.size()), (node.local_rank(), node.local_size()));
        host.barrier().unwrap();
    });
}
