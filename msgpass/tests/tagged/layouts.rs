//! Messages whose elements do not lie side by side.

use std::sync::mpsc::channel;

use farside_fabric::internal::testing::run_job;
use farside_fabric::on_every_driver;
use farside_msgpass::{
    Attempt, Comm, Driver, Endpoint, Error, HandlerId, Layout, Result, SelectionMut, SharedBuffer,
    Source, Tag,
};

use crate::{LONG, PATIENCE, expect, meet, meet_idly, pattern, run};

on_every_driver!(
    a_layout_goes_through_every_kind_of_call,
    messages_of_every_protocol_pass_between_different_layouts,
    active_messages_and_replies_are_sent_from_layouts,
);

type Picked = SelectionMut<Vec<u8>>;

/// No message has this byte.
const GAP: u8 = 0;

/// Blocks of so many bytes with gaps between them. Neither divides a frame.
#[derive(Clone, Copy, Debug)]
struct Comb(usize);

const NARROW: Comb = Comb(13);
const WIDE: Comb = Comb(1001);
/// One block, which does not start where its buffer does.
const SOLID: Comb = Comb(1 << 30);

impl Comb {
    const GAP: usize = 3;

    fn layout(self, length: usize) -> Layout {
        let (blocks, stride) = (length / self.0, self.0 + Self::GAP);
        let rest = Layout::contiguous(length % self.0).and_then(|it| it.shift(blocks * stride));
        let parts = [Layout::strided(blocks, self.0, stride).unwrap(), rest.unwrap()];
        Layout::concat(parts).unwrap().shift(Self::GAP).unwrap()
    }

    /// A buffer with a message in the layout's places, and a gap at either end.
    fn spread(self, message: &[u8]) -> Vec<u8> {
        let mut whole = vec![GAP; Self::GAP];
        for block in message.chunks(self.0) {
            whole.extend_from_slice(block);
            whole.extend_from_slice(&[GAP; Self::GAP]);
        }
        whole
    }

    fn filled(self, length: usize) -> Picked {
        self.layout(length).of_mut(self.spread(&pattern(length))).unwrap()
    }

    fn room(self, length: usize) -> Picked {
        let whole = vec![GAP; length + (length.div_ceil(self.0) + 1) * Self::GAP];
        self.layout(length).of_mut(whole).unwrap()
    }

    /// Checks that the first places hold `pattern(length)`, and that nothing else was written.
    #[track_caller]
    fn check(self, whole: &[u8], length: usize) {
        let mut expected = self.spread(&pattern(length));
        expected.extend(vec![GAP; whole.len() - expected.len()]);
        assert!(whole == expected, "{length} bytes are misplaced in {self:?}");
    }
}

const SENDS: [fn(&Comm, Picked) -> Result<()>; 6] = [
    |comm, picked| comm.send(1, Tag(0), &picked),
    |comm, picked| comm.send_synchronous(1, Tag(0), &picked),
    |comm, picked| comm.start_send(1, Tag(0), picked).map(drop),
    |comm, picked| comm.scope(|scope| scope.send(1, Tag(0), &picked).map(drop)),
    |comm, picked| comm.handle()?.send(1, Tag(0), picked).wait(PATIENCE).map(drop),
    |comm, picked| {
        let mut send = comm.persistent_send(1, Tag(0), picked);
        send.start().and_then(|()| send.wait()).map(drop)
    },
];

const RECEIVES: [fn(&Comm, Picked) -> Result<Picked>; 7] = [
    |comm, mut room| comm.recv(0, Tag(0), &mut room).map(|_| room),
    |comm, room| Ok(comm.start_recv(0, Tag(0), room)?.wait()?.0),
    |comm, mut room| comm.scope(|scope| scope.recv(0, Tag(0), &mut room).map(drop)).map(|()| room),
    |comm, room| Ok(comm.handle()?.recv(Source::Any, Tag(0), room).wait(PATIENCE)?.0),
    |comm, mut room| comm.probe_matched(0, Tag::ANY)?.recv(&mut room).map(|_| room),
    |comm, mut room| comm.probe(0, Tag(0)).and(comm.recv(0, Tag(0), &mut room)).map(|_| room),
    |comm, room| {
        let mut receive = comm.persistent_recv(0, Tag(0), room);
        receive.start().and_then(|()| receive.wait()).and(receive.into_buffer())
    },
];

fn a_layout_goes_through_every_kind_of_call(driver: Driver) {
    run(2, driver, |world, _| {
        for (length, from, to) in
            [(30, NARROW, Comb(1)), (20_000, WIDE, NARROW), (LONG, WIDE, Comb(777))]
        {
            // The message does not fill the receiver's layout.
            for (n, receive) in RECEIVES.iter().enumerate() {
                match world.rank().0 {
                    0 => SENDS[n % SENDS.len()](&world, from.filled(length)).unwrap(),
                    _ => to.check(receive(&world, to.room(length + 20)).unwrap().whole(), length),
                }
            }
        }
    });
}

fn messages_of_every_protocol_pass_between_different_layouts(driver: Driver) {
    let frame: usize = match driver {
        Driver::Shm => (8 << 10) + 56,
        Driver::Tcp => (64 << 10) + 64,
        _ => (4 << 10) + 64,
    };
    let mut lengths = vec![0, 1, frame - 8, frame - 7, frame, 32 << 10, (32 << 10) + 1];
    if driver != Driver::Rdma {
        lengths.extend([frame - 16, 2 * frame, 256 << 10, (256 << 10) + 1, (1 << 20) + 1]);
    }
    run(2, driver, |world, _| {
        for (n, &length) in lengths.iter().enumerate() {
            let ends = [(WIDE, Comb(333)), (SOLID, WIDE), (WIDE, SOLID)];
            for (m, (from, to)) in ends.into_iter().enumerate() {
                let is_awaited = (n + m) % 2 == 0;
                if world.rank() == 0 {
                    is_awaited.then(|| world.barrier().unwrap());
                    world.send(1, Tag(0), &from.filled(length)).unwrap();
                    continue;
                }
                (!is_awaited).then(|| world.probe(0, Tag(0)).unwrap());
                let receive = world.start_recv(0, Tag(0), to.room(length)).unwrap();
                is_awaited.then(|| world.barrier().unwrap());
                let (room, status) = receive.wait().unwrap();
                assert_eq!(status.byte_len(), length);
                to.check(room.whole(), length);
            }
        }
    });
}

fn active_messages_and_replies_are_sent_from_layouts(driver: Driver) {
    const REPLY: HandlerId = HandlerId(0);
    const DEFER: HandlerId = HandlerId(1);
    const ASK_BACK: HandlerId = HandlerId(2);
    const ANSWER: HandlerId = HandlerId(3);
    fn echo(payload: &[u8]) -> Picked {
        WIDE.layout(payload.len()).of_mut(WIDE.spread(payload)).unwrap()
    }

    run_job(2, driver, |node| {
        let (answers, answered) = channel();
        let endpoint = Endpoint::builder("layouts")
            .handler(REPLY, |message| {
                let payload = message.payload();
                message.reply(ANSWER, &echo(payload))
            })
            .handler(DEFER, |message| {
                let payload = message.payload();
                message.defer()?.send(ANSWER, &echo(payload))
            })
            .handler(ASK_BACK, |mut message| {
                let attempt =
                    message.try_send(message.source(), ANSWER, &echo(message.payload()))?;
                assert_eq!(attempt, Attempt::Taken);
                Ok(())
            })
            .handler(ANSWER, move |it| answers.send(it.payload().to_vec()).map_err(Error::other));
        let world = Comm::new(endpoint.create(&node).unwrap());
        world.set_deadline(PATIENCE);
        let (endpoint, other) = (world.endpoint(), node.peers()[0].id());
        // Only one rank asks: a handler's request is busy while another of its rank's is queued.
        for length in [0, 30, 70_000].into_iter().filter(|_| world.rank() == 0) {
            for handler in [ASK_BACK, REPLY, DEFER] {
                endpoint.send(other, handler, &Comb(333).filled(length)).unwrap();
            }
            endpoint.send(node.id(), REPLY, &Comb(333).filled(length)).unwrap();
            let future = world.handle().unwrap().send_active(other.0, REPLY, WIDE.filled(length));
            future.wait(PATIENCE).unwrap();
            let mut all = Vec::new();
            let have_come = || {
                all.extend(answered.try_iter());
                all.len() == 5
            };
            endpoint.wait_until(PATIENCE, have_come).unwrap();
            assert!(all.iter().all(|answer| *answer == pattern(length)));
        }
        meet(&node);
    });
}

#[test]
fn layouts_keep_their_order_past_the_credit_and_to_our_own_rank() {
    let lengths = || (0..60).map(|n| 30_000 + n);
    run(2, Driver::Shm, |world, node| {
        let start = |to: u32, length| world.start_send(to, Tag(0), WIDE.filled(length)).unwrap();
        let sends: Vec<_> = lengths().map(|length| start(0, length)).collect();
        meet(node);
        for from in (0..2).filter(|_| world.rank() == 0) {
            for length in lengths() {
                let mut room = Comb(333).room(length);
                world.recv_exact(from, Tag(0), &mut room).unwrap();
                Comb(333).check(room.whole(), length);
            }
        }
        world.wait_all(sends).unwrap();
    });
}

#[test]
fn a_message_that_is_given_back_from_a_layout_is_whole_and_in_its_place() {
    for driver in [Driver::Shm, Driver::Tcp] {
        run(2, driver, |world, _| {
            for length in [30, 20_000, LONG] {
                if world.rank() == 0 {
                    world.send(1, Tag(0), &WIDE.filled(length)).unwrap();
                    world.send(1, Tag(0), &pattern(1)).unwrap();
                    continue;
                }
                let room = |length| Comb(29).room(length);
                let too_short = world.recv(0, Tag(0), &mut room(length - 1));
                assert!(matches!(too_short, Err(Error::Misfit { .. })));
                let too_long = world.recv_exact(0, Tag(0), &mut room(length + 1));
                assert!(matches!(too_long, Err(Error::Misfit { .. })));
                let receive = world.start_recv(0, Tag(0), room(length + 1)).unwrap();
                world.wait_any(&[&receive]).unwrap();
                drop(receive);
                let future = world.handle().unwrap().recv(0, Tag(0), room(length));
                world.endpoint().progress().unwrap();
                drop(future);
                expect(&world, 0, length);
                expect(&world, 0, 1);
            }
        });
    }
}

#[test]
fn a_receive_that_is_dropped_halfway_through_a_layout_leaves_the_whole_message() {
    const LENGTH: usize = 4 * LONG;
    run(2, Driver::Shm, |world, node| {
        if world.rank() == 0 {
            let send = world.start_send(1, Tag(0), WIDE.filled(LENGTH)).unwrap();
            (0..2).for_each(|_| meet_idly(node));
            // This fills the ring, which holds only a part.
            assert!(!send.test().unwrap());
            (0..2).for_each(|_| meet_idly(node));
            return drop(send.wait().unwrap());
        }
        meet_idly(node);
        world.probe(0, Tag(0)).unwrap();
        let receive = world.start_recv(0, Tag(0), Comb(333).room(LENGTH)).unwrap();
        (0..2).for_each(|_| meet_idly(node));
        assert!(!receive.test().unwrap());
        drop(receive);
        meet_idly(node);
        expect(&world, 0, LENGTH);
    });
}

#[test]
fn a_layout_picks_from_a_shared_buffer() {
    run(2, Driver::Shm, |world, _| {
        for (from, to) in [(SOLID, SOLID), (WIDE, SOLID), (SOLID, WIDE)] {
            let comb = if world.rank() == 0 { from } else { to };
            let picked = if world.rank() == 0 { from.filled(LONG) } else { to.room(LONG) };
            let mut shared = SharedBuffer::zeroed(picked.whole().len()).unwrap();
            shared.copy_from_slice(picked.whole());
            let picked = comb.layout(LONG).of_mut(shared).unwrap();
            let request = match world.rank().0 {
                0 => world.start_send(1, Tag(0), picked),
                _ => world.start_recv(0, Tag(0), picked),
            };
            comb.check(request.unwrap().wait().unwrap().0.whole(), LONG);
        }
    });
}

#[test]
fn each_face_of_a_cube_lands_on_the_opposite_one_of_another() {
    const SIDE: usize = 40;
    let face = |axis: usize, at: usize| {
        let mut ranges = [1..SIDE - 1, 1..SIDE - 1, 1..SIDE - 1];
        ranges[axis] = at..at + 1;
        Layout::subarray(&[SIDE; 3], &ranges).unwrap()
    };
    let cube = |rank| Vec::from_iter((0..SIDE.pow(3)).map(|n| n as f64 + f64::from(rank) / 2.0));
    run(2, Driver::Shm, |world, _| {
        let other = 1 - world.rank().0;
        let (ours, theirs) = (cube(world.rank().0), cube(other));
        let (mut halo, mut expected) = (ours.clone(), ours.clone());
        for axis in 0..3 {
            let outgoing = face(axis, SIDE - 2).of(&ours).unwrap();
            let mut incoming = face(axis, 0).of_mut(&mut halo).unwrap();
            let status =
                world.send_recv((other, Tag(0), &outgoing), (other, Tag(0), &mut incoming));
            assert_eq!(status.unwrap().count::<f64>(), (SIDE - 2).pow(2));

            let stride = |turn| SIDE.pow(2 - (axis as u32 + turn) % 3);
            for (i, j) in (1..SIDE - 1).flat_map(|i| (1..SIDE - 1).map(move |j| (i, j))) {
                let place = i * stride(1) + j * stride(2);
                expected[place] = theirs[place + (SIDE - 2) * stride(0)];
            }
            assert!(halo == expected, "along axis {axis}");
        }
    });
}

#[test]
fn a_layout_keeps_its_elements_type_and_may_repeat_one_only_to_send_it() {
    run(1, Driver::Shm, |world, _| {
        let (thrice, mut numbers) = (Layout::indexed([2..3, 0..3, 2..3]).unwrap(), [1_u32, 2, 3]);
        world.send(0, Tag(0), &thrice.of(&numbers).unwrap()).unwrap();
        let mut floats = Layout::strided(5, 1, 2).unwrap().of_mut([0_f32; 9]).unwrap();
        assert!(matches!(world.recv(0, Tag(0), &mut floats), Err(Error::Misfit { .. })));
        assert_eq!(floats.into_inner(), [0.0; 9]);
        assert_eq!(world.recv_vec::<u32>(0, Tag(0)).unwrap().0, [3, 1, 2, 3, 3]);

        let error = thrice.of_mut(&mut numbers).unwrap_err().to_string();
        assert!(error.contains("names an element twice"), "{error}");
        let error = thrice.of(&numbers[..2]).unwrap_err().to_string();
        assert!(error.contains("of 3 elements, and this one has 2"), "{error}");
        let error = thrice.of(thrice.of(numbers).unwrap()).unwrap_err().to_string();
        assert!(error.contains("side by side"), "{error}");
    });
}
