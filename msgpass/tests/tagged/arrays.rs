//! The arrays and views of `ndarray` as buffers.

use farside_msgpass::{Driver, Layout, Sum, Tag, collective};
use ndarray::{Array, Array3, ArrayView3, ArrayViewMut3, Axis, ShapeBuilder, arr0, array, s};

use crate::{PATIENCE, run};

/// All of it takes several frames.
fn numbered() -> Array3<u32> {
    Array::from_iter(1..=12 * 20 * 15).into_shape_with_order((12, 20, 15)).unwrap()
}

const VIEWS: [fn(ArrayViewMut3<'_, u32>) -> ArrayViewMut3<'_, u32>; 9] = [
    |whole| whole,
    |whole| whole.slice_move(s![3..5, .., ..]),
    |whole| whole.slice_move(s![1..11, 1..19, 7..8]),
    |whole| whole.reversed_axes(),
    |whole| whole.slice_move(s![..;-1, ..;-1, ..;-1]),
    |whole| whole.slice_move(s![1..;3, 2..;-2, ..]),
    |whole| whole.slice_move(s![..;-5, .., 1..;2]).permuted_axes([1, 2, 0]),
    |whole| whole.slice_move(s![2..3;-1, 4..5, 6..7]),
    |whole| whole.slice_move(s![..;-1, 4..4, ..]),
];

fn in_order(view: ArrayView3<'_, u32>) -> Vec<u32> {
    view.iter().copied().collect()
}

#[test]
fn a_view_is_sent_and_received_in_row_major_order_and_nothing_beside_it_changes() {
    run(2, Driver::Shm, |world, _| {
        for (n, view) in VIEWS.into_iter().enumerate() {
            let mut whole = numbered();
            if world.rank() == 0 {
                world.send(1, Tag(0), &view(whole.view_mut()).view()).unwrap();
                let (echo, _) = world.recv_vec::<u32>(1, Tag(0)).unwrap();
                assert!(echo == in_order(view(whole.view_mut()).view()), "view {n}");
                continue;
            }
            let (mut got, mut expected) = (Array3::zeros(whole.dim()), Array3::zeros(whole.dim()));
            world.recv_exact(0, Tag(0), &mut view(got.view_mut())).unwrap();
            view(expected.view_mut()).assign(&view(whole.view_mut()));
            assert!(got == expected, "view {n}");
            world.send(0, Tag(0), &*view(got.view_mut())).unwrap();
        }
    });
}

#[test]
fn a_broadcast_view_repeats_its_elements_and_a_shared_array_is_copied_before_it_is_written() {
    run(1, Driver::Shm, |world, _| {
        let row = array![1_u32, 2, 3];
        world.send(0, Tag(0), &row.broadcast((2, 3)).unwrap()).unwrap();
        world.send(0, Tag(0), &row.broadcast((2, 3)).unwrap().t()).unwrap();
        world.send(0, Tag(0), &arr0(9_u32)).unwrap();
        assert_eq!(world.recv_vec::<u32>(0, Tag(0)).unwrap().0, [1, 2, 3, 1, 2, 3]);

        let original = Array::<u32, _>::zeros((2, 3).f()).into_shared();
        let mut copy = original.clone();
        world.recv(0, Tag(0), &mut copy).unwrap();
        assert_eq!((original.sum(), copy.to_owned()), (0, array![[1, 1, 2], [2, 3, 3]]));
        assert_eq!(world.recv_one::<u32>(0, Tag(0)).unwrap().0, 9);

        assert!(Layout::contiguous(1).unwrap().of(copy.view()).is_err());
    });
}

#[test]
fn a_request_or_a_future_owns_an_array_in_any_order() {
    run(2, Driver::Shm, |world, _| {
        let (other, handle) = (1 - world.rank().0, world.handle().unwrap());
        let mut outgoing = numbered().slice_move(s![1.., ..;2, ..]).into_dyn();
        outgoing.invert_axis(Axis(2));
        let room = || Array::<u32, _>::zeros(outgoing.raw_dim().f());

        let request = world.start_recv(other, Tag(0), room()).unwrap();
        let future = handle.recv(other, Tag(0), room());
        world.start_send(other, Tag(0), outgoing.clone()).unwrap().wait().unwrap();
        handle.send(other, Tag(0), outgoing.clone()).wait(PATIENCE).unwrap();
        assert!(request.wait().unwrap().0 == outgoing);
        assert!(future.wait(PATIENCE).unwrap().0 == outgoing);
    });
}

#[test]
fn views_that_interleave_are_used_at_once_by_messages_and_collectives() {
    run(2, Driver::Shm, |world, _| {
        let (rank, other) = (world.rank().0, 1 - world.rank().0);
        let mut matrix = array![[rank, 9, 1, 9], [rank + 2, 9, 2, 9]];
        let (ours, mut theirs, sums, mut both) =
            matrix.multi_slice_mut((s![.., 0], s![..;-1, 1], s![.., 2], s![.., 3]));
        world
            .scope(|scope| {
                _ = scope.recv(other, Tag(0), &mut theirs)?;
                _ = scope.send(other, Tag(0), &ours)?;
                _ = scope.start(collective::allreduce(sums, Sum))?;
                world.allgather(&ours.slice(s![1..]), &mut both)
            })
            .unwrap();
        assert_eq!(matrix, array![[rank, other + 2, 2, 2], [rank + 2, other, 4, 3]]);
    });
}
