//! Joining a running group, and getting its state.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Duration;

use farside_fabric::on_every_driver;
use farside_sst::group::{Delivery, Group, StateWriter, View};
use farside_sst::{Driver, Error, Node, NodeId};

use crate::{
    MOMENT, PATIENCE, RING, assert_says, crash, found, ids, job, message, pattern, settings,
    together, view,
};

on_every_driver!(
    two_strangers_join_at_once_under_traffic_and_end_with_the_same_state,
    a_joiner_starts_afresh_when_its_donor_crashes_half_way,
    a_joiner_fails_however_its_state_writer_is_dropped_and_can_try_again,
    a_node_can_leave_and_join_again,
);

/// A node that is connected to `contact` alone.
fn stranger(id: u32, driver: Driver, contact: &Node) -> Node {
    let node = Node::builder().transports([driver]).alone(NodeId(id)).unwrap();
    node.add_node(contact.id(), contact.address(), PATIENCE).unwrap();
    node
}

/// With the default size of ring, which is not the group's.
fn join(node: &Node) -> Group {
    Group::join(node, "test").unwrap()
}

/// Pulls the view that admits a joiner, and the call for its state.
#[track_caller]
fn writer(donor: &mut Group) -> StateWriter {
    let view = view(donor);
    let Ok(Delivery::StateWanted(writer)) = donor.recv(PATIENCE) else { panic!("not the donor") };
    assert_eq!(Some(&writer.joiner()), view.members().last());
    assert_eq!((writer.position().view, writer.position().sequence), (view.id(), view.sequence()));
    writer
}

/// As [`writer`], whatever comes before it.
fn next_writer(donor: &mut Group) -> StateWriter {
    loop {
        if let Delivery::StateWanted(writer) = donor.recv(PATIENCE).unwrap() {
            return writer;
        }
    }
}

/// Pulls a joiner's state, and the view that it leads up to.
fn state(joiner: &mut Group) -> (Vec<Vec<u8>>, View) {
    let (mut chunks, mut start) = (Vec::new(), None);
    loop {
        match joiner.recv(PATIENCE).unwrap() {
            Delivery::StateStart(position) => (chunks, start) = (Vec::new(), Some(position)),
            Delivery::StateChunk(chunk) => chunks.push(chunk),
            Delivery::StateEnd => break,
            other => panic!("{other:?} came before the state's end"),
        }
    }
    let (start, view) = (start.unwrap(), view(joiner));
    assert_eq!((start.view, start.sequence), (view.id(), view.sequence()));
    (chunks, view)
}

fn two_strangers_join_at_once_under_traffic_and_end_with_the_same_state(driver: Driver) {
    const LAST: &[u8] = b"last";
    let chunks = if driver == Driver::Rdma { 10 } else { 100 };
    let initial = Vec::from_iter((0..chunks).map(|n| pattern(n, n as usize * 997 % (2 * RING))));
    let nodes = job::<2>(driver);
    let [first, second] = found(nodes.each_ref(), &settings());
    let with_state = AtomicUsize::new(0);

    // The state is the initial chunks, and then each message.
    let states =
        together([(0, Some(first)), (1, Some(second)), (2, None), (3, None)], |(id, it)| {
            let (mut group, mut log) =
                it.map(|group| (group, initial.clone())).unwrap_or_else(|| {
                    let mut group = join(&stranger(id, driver, &nodes[id as usize % 2]));
                    let (log, _) = state(&mut group);
                    (group, log)
                });
            with_state.fetch_add(1, Ordering::Relaxed);
            group.send(&pattern(id.into(), 20), PATIENCE).unwrap();
            thread::scope(|scope| {
                while log.iter().filter(|it| *it == LAST).count() < 4 {
                    match group.recv(PATIENCE).unwrap() {
                        Delivery::Message(message) => {
                            assert_eq!(chunks + message.sequence(), log.len() as u64);
                            log.push(message.payload().to_vec());
                            if message.source().id().0 == id && message.payload() != LAST {
                                let is_last = with_state.load(Ordering::Relaxed) == 4;
                                let next = pattern(message.sequence(), 20);
                                group.send(if is_last { LAST } else { &next }, PATIENCE).unwrap();
                            }
                        }
                        Delivery::StateWanted(mut writer) => {
                            let snapshot = log.clone();
                            scope.spawn(move || {
                                snapshot.iter().for_each(|it| writer.write(it, PATIENCE).unwrap());
                                writer.finish();
                            });
                        }
                        other => assert!(matches!(other, Delivery::View(_)), "{other:?}"),
                    }
                }
            });
            log
        });
    assert!(states.iter().all(|state| *state == states[0]));
}

fn a_joiner_starts_afresh_when_its_donor_crashes_half_way(driver: Driver) {
    let nodes = job::<3>(driver);
    let [mut donor, mut heir] = found([&nodes[0], &nodes[1]], &settings());
    let mut joiner = join(&nodes[2]);
    let mut first = writer(&mut donor);
    first.write(b"void", PATIENCE).unwrap();
    assert!(matches!(joiner.recv(PATIENCE), Ok(Delivery::StateStart(_))));
    assert!(matches!(joiner.recv(PATIENCE), Ok(Delivery::StateChunk(chunk)) if chunk == b"void"));
    assert_says(&joiner.recv(MOMENT).unwrap_err(), "node 0 has yet to send the state");
    heir.send_confirmed(b"between", PATIENCE).unwrap();
    crash(donor);
    assert!(matches!(first.write(b"more", PATIENCE), Err(Error::Left { .. })));

    assert_eq!(ids(&view(&mut heir)), [0, 1, 2]);
    assert_eq!(message(&mut heir).payload(), b"between");
    let mut second = writer(&mut heir);
    second.write(b"whole", PATIENCE).unwrap();
    second.finish();
    let (chunks, view) = state(&mut joiner);
    assert_eq!((chunks, view.sequence(), ids(&view)), (vec![b"whole".to_vec()], 1, vec![1, 2]));
}

/// Pulls what a joiner gets of a state that never ends, and then its error.
#[track_caller]
fn failure(joiner: &mut Group) -> Error {
    loop {
        match joiner.recv(PATIENCE) {
            Ok(Delivery::StateStart(_) | Delivery::StateChunk(_)) => {}
            Ok(other) => panic!("{other:?} came without the state"),
            Err(error) => return error,
        }
    }
}

fn a_joiner_fails_however_its_state_writer_is_dropped_and_can_try_again(driver: Driver) {
    let ways: [fn(StateWriter); 5] = [
        drop,
        |mut writer| writer.write(b"half", PATIENCE).unwrap(),
        |mut writer| while writer.write(&[0; RING], MOMENT).is_ok() {},
        |writer| thread::spawn(|| drop(writer)).join().unwrap(),
        crash,
    ];
    let nodes = job::<2>(driver);
    let [mut donor] = found([&nodes[0]], &settings());
    for give_up in ways {
        let mut joiner = join(&nodes[1]);
        give_up(writer(&mut donor));
        let error = failure(&mut joiner);
        assert_says(&error, "node 0 gave up sending the state of group `test`");
        assert!(matches!(joiner.try_recv(), Err(Error::NoState { .. })));
        joiner.leave(PATIENCE).unwrap();
        assert_eq!(ids(&view(&mut donor)), [0]);
    }

    let mut joiner = join(&nodes[1]);
    writer(&mut donor).finish();
    assert!(state(&mut joiner).0.is_empty());
}

#[test]
fn a_joiner_that_got_no_state_never_gives_one() {
    let nodes = job::<3>(Driver::Shm);
    let [mut donor] = found([&nodes[0]], &settings());
    let mut first = join(&nodes[1]);
    drop(writer(&mut donor));
    assert!(matches!(failure(&mut first), Error::NoState { .. }));

    let mut second = join(&nodes[2]);
    donor.leave(PATIENCE).unwrap();
    assert!(matches!(failure(&mut second), Error::Excluded { .. }));
}

#[test]
fn a_joiner_gets_the_state_of_another_member_when_its_donor_leaves_without_pulling() {
    let nodes = job::<3>(Driver::Shm);
    let [donor, mut heir] = found([&nodes[0], &nodes[1]], &settings());
    let mut joiner = join(&nodes[2]);
    drop(donor);
    let mut writer = next_writer(&mut heir);
    writer.write(b"whole", PATIENCE).unwrap();
    writer.finish();
    assert_eq!(state(&mut joiner).0, [b"whole"]);
}

#[test]
fn a_joiner_stops_when_the_last_member_with_the_state_leaves() {
    let nodes = job::<2>(Driver::Shm);
    let [donor] = found([&nodes[0]], &settings());
    let mut joiner = join(&nodes[1]);
    donor.leave(PATIENCE).unwrap();
    let error = (0..2).find_map(|_| joiner.recv(PATIENCE).err()).unwrap();
    assert!(matches!(error, Error::Excluded { .. }), "{error}");
}

#[test]
fn a_donor_waits_for_a_joiner_that_does_not_pull_until_it_has_gone() {
    let nodes = job::<2>(Driver::Shm);
    let [mut donor] = found([&nodes[0]], &settings());
    let joiner = join(&nodes[1]);
    let mut writer = writer(&mut donor);
    let error = (0..4).find_map(|_| writer.write(&[0; RING], MOMENT).err()).unwrap();
    assert_says(&error, "the joiner to take more of the state");
    joiner.leave(PATIENCE).unwrap();
    (0..10).for_each(|_| writer.write(&[0; RING], PATIENCE).unwrap());
}

fn a_node_can_leave_and_join_again(driver: Driver) {
    let nodes = job::<2>(driver);
    let [mut host, mut guest] = found(nodes.each_ref(), &settings());
    for stay in 1..=if driver == Driver::Rdma { 1 } else { 10 } {
        guest.leave(PATIENCE).unwrap();
        guest = join(&nodes[1]);
        assert_eq!(ids(&view(&mut host)), [0]);
        writer(&mut host).finish();
        assert_eq!(state(&mut guest).1.id(), 2 * stay);
        guest.send(b"back", PATIENCE).unwrap();
        assert_eq!(message(&mut host), message(&mut guest));
    }
}

#[test]
fn a_node_that_crashed_can_join_again_at_once() {
    let nodes = job::<3>(Driver::Shm);
    let [mut donor, _other, mut victim] = found(nodes.each_ref(), &settings());
    for _ in 0..10 {
        crash(victim);
        victim = join(&nodes[2]);
        next_writer(&mut donor).finish();
        assert_eq!(ids(&state(&mut victim).1), [0, 1, 2]);
    }
}

#[test]
fn joining_a_group_that_does_not_exist_says_so_and_harms_no_later_one() {
    let nodes = job::<2>(Driver::Shm);
    let error = settings().deadline(MOMENT).join(&nodes[1]).unwrap_err();
    assert_says(&error, "a member of group `test`; none of this node's peers answers as one");

    let [mut founder] = found([&nodes[0]], &settings());
    let _joiner = join(&nodes[1]);
    assert_eq!(ids(&view(&mut founder)), [0, 1]);
}

#[test]
fn a_joiner_that_shares_no_driver_with_a_member_is_told_and_disturbs_nobody() {
    let [node] = job(Driver::Shm);
    let [mut group] = found([&node], &settings());
    let error = settings().join(&stranger(1, Driver::Tcp, &node)).unwrap_err();
    assert_says(&error, "no transport reaches node 0");
    group.send(b"still here", PATIENCE).unwrap();
    assert_eq!(message(&mut group).view(), 0);
}

#[test]
fn a_joiner_whose_deadline_passes_at_any_point_leaves_a_group_of_one_running() {
    let nodes = job::<2>(Driver::Shm);
    let [mut founder] = found([&nodes[0]], &settings());
    // Each try gets a little further, until three have been admitted.
    let (mut patience, mut admitted) = (Duration::from_micros(100), 0);
    while admitted < 3 {
        match settings().deadline(patience).join(&nodes[1]) {
            Ok(joiner) => {
                joiner.leave(PATIENCE).unwrap();
                admitted += 1;
            }
            Err(error) => assert!(matches!(error, Error::TimedOut { .. }), "{error}"),
        }
        founder.send_confirmed(b"still here", PATIENCE).unwrap();
        patience += patience / 8;
    }
}
