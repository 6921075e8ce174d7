//! Messages within one view.

use std::thread;
use std::time::Duration;

use farside_fabric::on_every_driver;
use farside_sst::group::{Group, SendError};
use farside_sst::{Driver, Error, Node, NodeId};

use crate::{
    MOMENT, PATIENCE, RING, assert_says, crash, found, groups, message, pattern, settings, together,
};

on_every_driver!(
    concurrent_senders_are_delivered_in_one_order,
    members_that_are_idle_or_computing_delay_no_one,
    messages_may_be_empty_or_larger_than_a_ring,
    a_member_that_does_not_pull_holds_senders_back_by_name_and_loses_nothing,
    other_threads_send_while_the_owner_waits,
);

fn concurrent_senders_are_delivered_in_one_order(driver: Driver) {
    assert_one_order(groups(driver, &settings()), if driver == Driver::Rdma { 40 } else { 1000 });
}

#[test]
fn shared_memory_and_tcp_carry_one_order() {
    let both = &[Driver::Shm, Driver::Tcp];
    assert_one_order(mixed([both, both, &[Driver::Tcp]]), 1000);
}

#[test]
#[ignore = "needs an RDMA device"]
fn three_links_on_three_drivers_carry_one_order() {
    use Driver::{Rdma, Shm, Tcp};
    assert_one_order(mixed([&[Shm, Rdma], &[Shm, Tcp], &[Rdma, Tcp]]), 40);
}

fn mixed(drivers: [&[Driver]; 3]) -> [Group; 3] {
    let start = |id| Node::builder().transports(drivers[id]).alone(NodeId(id as u32)).unwrap();
    let nodes = [0, 1, 2].map(start);
    for (from, to) in [(1, 0), (2, 0), (2, 1)] {
        nodes[from].add_node(nodes[to].id(), nodes[to].address(), PATIENCE).unwrap();
    }
    found(nodes.each_ref(), &settings())
}

fn assert_one_order(mut groups: [Group; 3], each: u64) {
    let payload = |n| pattern(n, n as usize % 300);
    let logs = together(groups.each_mut(), |group| {
        (0..each).for_each(|n| group.send(&payload(n), PATIENCE).unwrap());
        Vec::from_iter((0..3 * each).map(|_| message(group)))
    });
    assert!(logs[0] == logs[1] && logs[1] == logs[2]);
    assert!(logs[0].iter().map(|it| (it.view(), it.sequence())).eq((0..3 * each).map(|n| (0, n))));
    for sender in [0, 1, 2].map(NodeId) {
        let theirs = logs[0].iter().filter(|it| it.source().id() == sender);
        assert!(theirs.map(|it| it.payload().to_vec()).eq((0..each).map(payload)));
    }
}

fn members_that_are_idle_or_computing_delay_no_one(driver: Driver) {
    let [mut first, mut busy, mut last] = groups(driver, &settings());
    // Several rings' worth, while the others make no call at all.
    for n in 0..20 {
        busy.send(&pattern(n, 1000), PATIENCE).unwrap();
        assert!(message(&mut busy).payload() == pattern(n, 1000));
    }
    for group in [&mut first, &mut last] {
        (0..20).for_each(|n| assert!(message(group).payload() == pattern(n, 1000)));
        assert!(group.try_recv().unwrap().is_none());
    }
}

fn messages_may_be_empty_or_larger_than_a_ring(driver: Driver) {
    let longest = if driver == Driver::Rdma { 5 * RING } else { 100 * RING };
    let lengths = [0, 0, 1, RING - 17, RING - 16, RING, RING + 1, longest + 3, 0];
    together(groups::<2>(driver, &settings()).each_mut(), |group| {
        lengths.iter().for_each(|&length| group.send(&pattern(1, length), PATIENCE).unwrap());
        let mut expected = [lengths.iter(), lengths.iter()];
        for _ in 0..2 * lengths.len() {
            let message = message(group);
            let length = *expected[message.source().id().0 as usize].next().unwrap();
            assert!(message.payload() == pattern(1, length), "{length} bytes");
        }
    });
}

#[test]
fn a_message_over_the_limit_is_not_accepted() {
    let [mut group] = groups(Driver::Shm, &settings());
    let payload = vec![0; Group::MAX_MESSAGE + 1];
    for outcome in [group.send(&payload, PATIENCE), group.sender().send(&payload, PATIENCE)] {
        assert!(matches!(outcome, Err(SendError::NotAccepted(Error::TooLong { .. }))));
    }
    assert!(group.try_recv().unwrap().is_none());
}

fn a_member_that_does_not_pull_holds_senders_back_by_name_and_loses_nothing(driver: Driver) {
    const LENGTH: usize = 500;
    let [mut sender, mut slow] = groups(driver, &settings().backlog_bytes(2 * RING));
    let (mut accepted, mut pulled) = (0, 0);
    // Until the slow member's backlog is full, a time-out only means that the machine is busy.
    let error = loop {
        while sender.try_recv().unwrap().is_some() {
            pulled += 1;
        }
        match sender.send(&pattern(accepted, LENGTH), MOMENT) {
            Ok(()) => accepted += 1,
            Err(SendError::NotAccepted(error)) if pulled * (LENGTH + 20) > 2 * RING => break error,
            Err(error) => assert!(matches!(error, SendError::NotAccepted(Error::TimedOut { .. }))),
        }
        assert!(accepted as usize * LENGTH <= 5 * RING, "{accepted} messages are held somewhere");
    };
    assert_says(&error, "room for a message in group `test`; it is held up by node 1");

    together([(&mut sender, pulled as u64), (&mut slow, 0)], |(group, next)| {
        (next..accepted).for_each(|n| assert!(message(group).payload() == pattern(n, LENGTH)));
    });
    sender.send(b"and no more", PATIENCE).unwrap();
    assert_eq!(message(&mut slow).payload(), b"and no more");
}

#[test]
fn a_member_that_holds_itself_back_is_told_so() {
    let [mut group] = groups(Driver::Shm, &settings().backlog_bytes(RING));
    let error = (0..100).find_map(|_| group.send(&[0; 500], MOMENT).err()).unwrap();
    assert_says(&error.into(), "this member has over 4096 bytes of deliveries that it has not");
}

/// Two members, of which the second acknowledges nothing more until it pulls a message. The first
/// has a message in doubt.
fn held_up() -> [Group; 2] {
    let [mut sender, mut slow] = groups(Driver::Shm, &settings().backlog_bytes(RING));
    slow.send_confirmed(&[0; RING], PATIENCE).unwrap();
    message(&mut sender);
    let outcome = sender.send_confirmed(b"accepted", MOMENT);
    assert!(matches!(outcome, Err(SendError::Unknown(Error::TimedOut { .. }))), "{outcome:?}");
    [sender, slow]
}

#[test]
fn a_message_in_doubt_is_delivered_once_and_one_that_was_not_accepted_never() {
    let [mut sender, mut slow] = held_up();
    let refused = sender.send_confirmed(&[1; RING], MOMENT);
    assert!(matches!(refused, Err(SendError::NotAccepted(Error::TimedOut { .. }))), "{refused:?}");

    message(&mut slow);
    sender.send_confirmed(b"last", PATIENCE).unwrap();
    for group in [&mut sender, &mut slow] {
        assert_eq!(message(group).payload(), b"accepted");
        assert_eq!(message(group).payload(), b"last");
    }
}

#[test]
fn a_member_that_stops_ends_the_sends_that_wait() {
    let [group, slow] = held_up();
    let sender = group.sender();
    sender.send(&[1; RING], Duration::ZERO).unwrap();
    let full = sender.send(b"", Duration::ZERO);
    assert!(matches!(full, Err(SendError::NotAccepted(Error::TimedOut { .. }))), "{full:?}");

    thread::scope(|scope| {
        let waiting = scope.spawn(|| sender.send(b"", PATIENCE));
        crash(slow);
        let outcome = waiting.join().unwrap();
        assert!(matches!(outcome, Err(SendError::NotAccepted(Error::Minority { .. }))));
    });
}

fn other_threads_send_while_the_owner_waits(driver: Driver) {
    let each = if driver == Driver::Rdma { 30 } else { 250 };
    let mut groups = groups::<2>(driver, &settings());
    let sender = groups[0].sender();
    thread::scope(|scope| {
        for id in 0..3 {
            let sender = sender.clone();
            let send = move |n| sender.send(&[[id, n]; 100].concat(), PATIENCE).unwrap();
            scope.spawn(move || (0..each).for_each(send));
        }
        for group in &mut groups {
            let mut next = [0; 3];
            while next != [each; 3] {
                let [id, n] = *message(group).payload().first_chunk().unwrap();
                assert_eq!(n, next[usize::from(id)]);
                next[usize::from(id)] += 1;
            }
        }
    });
    drop(groups);
    assert!(matches!(sender.send(b"", PATIENCE), Err(SendError::NotAccepted(Error::Left { .. }))));
}

#[test]
fn a_senders_message_goes_out_when_the_owners_own_call_makes_room() {
    let [mut group] = groups(Driver::Shm, &settings().backlog_bytes(RING));
    for _ in 0..20 {
        // The first fills the backlog, so the second awaits delivery, and the third has no room.
        group.send(&[1; RING], PATIENCE).unwrap();
        group.send(&[2], PATIENCE).unwrap();
        group.sender().send(&[3; RING], PATIENCE).unwrap();
        assert!(group.send(&[0; RING], Duration::ZERO).is_err());

        assert_eq!(message(&mut group).payload(), [1; RING]);
        group.send(&[4], PATIENCE).unwrap();
        let mut rest = [0; 3].map(|_| message(&mut group).payload()[0]);
        rest.sort_unstable();
        assert_eq!(rest, [2, 3, 4]);
    }
}
