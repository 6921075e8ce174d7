//! Every length and every kind of buffer.

use std::sync::Arc;

use farside_fabric::on_every_driver;
use farside_msgpass::{Comm, Driver, SharedBuffer, Status, Tag};
use memmap2::{Advice, MmapMut};

use crate::{LONG, PATIENCE, expect, meet, pattern, run};

on_every_driver!(
    sizes_around_every_threshold_arrive_whole_whether_expected_or_not,
    a_long_message_goes_in_bulk_between_any_two_kinds_of_buffer_except_on_tcp,
    a_message_that_does_not_fit_stays_queued,
);

const EAGER: usize = 32 << 10;
/// The same, from ordinary memory on shm and tcp.
const COPIED: usize = 256 << 10;
/// The bytes that may wait for their receives. Also one RDMA read, where memory may be locked.
const WINDOW: usize = 1 << 20;
/// What a receive has beyond its message, and must leave alone.
const SPARE: usize = 5;

#[derive(Clone, Copy, Debug)]
enum Kind {
    Borrowed,
    Owned,
    Made,
    BorrowedShared,
    OwnedShared,
}

const KINDS: [Kind; 5] =
    [Kind::Borrowed, Kind::Owned, Kind::Made, Kind::BorrowedShared, Kind::OwnedShared];

fn around(edges: impl IntoIterator<Item = usize>) -> impl Iterator<Item = usize> {
    edges.into_iter().flat_map(|edge| edge - 1..=edge + 1)
}

fn shared(bytes: &[u8]) -> SharedBuffer<u8> {
    let mut buffer = SharedBuffer::zeroed(bytes.len()).unwrap();
    buffer.copy_from_slice(bytes);
    buffer
}

fn send(world: &Comm, to: u32, kind: Kind, length: usize) {
    let message = pattern(length);
    match kind {
        Kind::Borrowed => world.send(to, Tag(0), &message[..]),
        Kind::Owned => world.start_send(to, Tag(0), message).unwrap().wait().map(drop),
        Kind::Made => world.start_send(to, Tag(0), Arc::from(message)).unwrap().wait().map(drop),
        Kind::BorrowedShared => world.send(to, Tag(0), &shared(&message)),
        Kind::OwnedShared => {
            world.start_send(to, Tag(0), shared(&message)).unwrap().wait().map(drop)
        }
    }
    .unwrap();
}

/// Calls `posted` between posting the receive and waiting for it, where the kind allows.
fn receive(world: &Comm, from: u32, kind: Kind, length: usize, posted: impl FnOnce()) {
    let mut space = vec![0_u8; length + SPARE];
    let check = |buffer: &[u8], status: Status| {
        assert_eq!(status.byte_len(), length);
        assert!(buffer[..length] == pattern(length), "{length} bytes into {kind:?}");
        assert!(buffer[length..].iter().all(|&byte| byte == 0), "{length} bytes into {kind:?}");
    };
    match kind {
        Kind::Borrowed => {
            let status = world.scope(|scope| {
                let request = scope.recv(from, Tag(0), &mut space[..])?;
                posted();
                Ok(request.wait()?.1)
            });
            check(&space, status.unwrap());
        }
        Kind::Owned => {
            let request = world.start_recv(from, Tag(0), space.into_boxed_slice()).unwrap();
            posted();
            let (buffer, status) = request.wait().unwrap();
            check(&buffer, status);
        }
        Kind::Made => {
            posted();
            expect(world, from, length);
        }
        Kind::BorrowedShared => {
            let mut buffer = shared(&space);
            posted();
            let status = world.recv(from, Tag(0), &mut buffer).unwrap();
            check(&buffer, status);
        }
        Kind::OwnedShared => {
            let request = world.start_recv(from, Tag(0), shared(&space)).unwrap();
            posted();
            let (buffer, status) = request.wait().unwrap();
            check(&buffer, status);
        }
    }
}

/// From rank 0 to rank 1.
fn transfer(world: &Comm, (from, into): (Kind, Kind), length: usize, is_expected: bool) {
    if world.rank() == 0 {
        expect(world, 1, 0);
        return send(world, 1, from, length);
    }
    let invite = || world.send(0, Tag(1), b"").unwrap();
    if is_expected {
        return receive(world, 0, into, length, invite);
    }
    invite();
    assert_eq!(world.probe(0, Tag(0)).unwrap().byte_len(), length);
    receive(world, 0, into, length, || ());
}

fn sizes_around_every_threshold_arrive_whole_whether_expected_or_not(driver: Driver) {
    const RING_CELL: usize = 56;
    let frame = 64
        + match driver {
            Driver::Shm => (8 << 10) - 8,
            Driver::Rdma => 4 << 10,
            _ => 64 << 10,
        };
    let edges = [1, RING_CELL - 8, frame - 24, frame - 16, frame - 8, EAGER, COPIED, WINDOW];
    run(2, driver, |world, _| {
        for (n, length) in around(edges).enumerate() {
            // Soft-RoCE is slow, so there the kinds take turns.
            let all = if driver == Driver::Rdma { &KINDS[n % 5..=n % 5] } else { &KINDS };
            for &kind in all {
                transfer(&world, (kind, kind), length, n % 2 == 0);
                if driver != Driver::Rdma || length < WINDOW - 1 {
                    transfer(&world, (kind, kind), length, n % 2 == 1);
                }
            }
        }
    });
}

fn a_long_message_goes_in_bulk_between_any_two_kinds_of_buffer_except_on_tcp(driver: Driver) {
    run(2, driver, |world, _| {
        let other = world.peer(1 - world.rank().0).unwrap().id();
        let copied = || [world.endpoint().traffic(other).unwrap().bulk_bytes];
        for kinds in KINDS.into_iter().flat_map(|from| KINDS.map(|into| (from, into))) {
            let before = copied();
            let is_shared = matches!(kinds.0, Kind::BorrowedShared | Kind::OwnedShared);
            let length = if is_shared || driver == Driver::Rdma { EAGER + 1 } else { COPIED + 1 };
            transfer(&world, kinds, length, true);
            let ours = [copied()[0] - before[0]];
            if world.rank() == 0 {
                world.send(1, Tag(2), &ours).unwrap();
                continue;
            }
            let theirs = world.recv_vec::<u64>(0, Tag(2)).unwrap().0;
            let in_bulk = if driver == Driver::Tcp { 0 } else { length as u64 };
            assert_eq!(ours[0] + theirs[0], in_bulk, "{kinds:?}");
            let is_owned = !matches!(kinds.1, Kind::Borrowed | Kind::BorrowedShared);
            assert_eq!(theirs[0] > 0, driver == Driver::Shm && is_owned, "{kinds:?}");
        }
    });
}

#[test]
fn a_status_counts_elements_of_the_receives_type() {
    run(2, Driver::Shm, |world, _| {
        let points = [[1.5_f32, -2.0, 3.25]; 4];
        if world.rank() == 0 {
            world.send(1, Tag(u32::MAX), &points).unwrap();
            world.send(1, Tag(1), &points).unwrap();
            return world.send(1, Tag(2), &[0_u64; 0]).unwrap();
        }
        let mut space = [[0.0_f32; 3]; 6];
        let status = world.recv(0, Tag::ANY, &mut space).unwrap();
        assert_eq!((status.source().0, status.tag(), status.byte_len()), (0, Tag(u32::MAX), 48));
        assert_eq!((status.count::<[f32; 3]>(), status.count::<f32>()), (4, 12));
        assert_eq!(space[..4], points);
        assert_eq!(world.recv_vec::<f32>(0, Tag(1)).unwrap().0, points.as_flattened());
        assert_eq!(world.recv(0, Tag(2), &mut [(); 3]).unwrap().count::<()>(), 0);
    });
}

fn a_message_that_does_not_fit_stays_queued(driver: Driver) {
    run(2, driver, |world, _| {
        for length in [7, 20_001, LONG + 1] {
            if world.rank() == 0 {
                world.send(1, Tag(3), &pattern(length)).unwrap();
                continue;
            }
            let small = world.recv(0, Tag(3), &mut [0_u8; 4]).unwrap_err().to_string();
            let start = format!("the message of {length} bytes from rank 0 with tag 3");
            assert_eq!(small, format!("{start} does not fit a buffer of 4 bytes"));
            let ragged = world.recv_vec::<u32>(0, Tag(3)).unwrap_err().to_string();
            assert_eq!(ragged, format!("{start} is not a whole number of 4-byte elements"));
            assert_eq!(world.recv_vec::<u8>(0, Tag(3)).unwrap().0, pattern(length));
        }
    });
}

#[test]
fn a_rank_can_send_itself_any_size_from_and_into_any_buffer() {
    run(1, Driver::Shm, |world, _| {
        for (length, kind) in around([1, EAGER, WINDOW]).flat_map(|n| KINDS.map(|kind| (n, kind))) {
            receive(&world, 0, kind, length, || send(&world, 0, kind, length));
            send(&world, 0, kind, length);
            world.probe(0, Tag(0)).unwrap();
            receive(&world, 0, kind, length, || ());
        }
    });
}

#[test]
fn a_message_may_be_over_4_gib() {
    const LENGTH: usize = (4 << 30) + 4097;
    const MARKS: [usize; 6] = [0, (1 << 31) - 1, 1 << 31, (1 << 32) - 1, 1 << 32, LENGTH - 1];
    run(2, Driver::Shm, |world, node| {
        world.set_deadline(10 * PATIENCE);
        // The sender's pages take no memory, except the marked ones. Huge pages only save time.
        let mut buffer = MmapMut::map_anon(LENGTH).unwrap();
        let _ = buffer.advise(Advice::HugePage);
        if world.rank() == 0 {
            MARKS.into_iter().zip(1..).for_each(|(at, mark)| buffer[at] = mark);
            world.send(1, Tag(0), &buffer[..]).unwrap();
        } else {
            assert_eq!(world.recv(0, Tag(0), &mut buffer[..]).unwrap().byte_len(), LENGTH);
            assert_eq!(MARKS.map(|at| buffer[at]), [1, 2, 3, 4, 5, 6]);
        }
        meet(node);
    });
}
