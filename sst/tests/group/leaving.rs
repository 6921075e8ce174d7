//! Members that leave or crash.

use farside_fabric::on_every_driver;
use farside_sst::Driver;
use farside_sst::Error;
use farside_sst::group::SendError;

use crate::{
    MOMENT, PATIENCE, RING, assert_says, crash, groups, ids, message, pattern, settings, together,
    view,
};

on_every_driver!(
    leavers_are_heard_out_and_do_not_count_against_the_majority,
    all_members_can_leave_at_once,
    a_majority_goes_on_and_a_minority_stops_after_its_last_delivery,
);

fn leavers_are_heard_out_and_do_not_count_against_the_majority(driver: Driver) {
    let [mut first, second, mut last] = groups(driver, &settings());
    first.send(b"by its owner", PATIENCE).unwrap();
    (0..8).for_each(|n| first.sender().send(&pattern(n, 1000), PATIENCE).unwrap());
    first.leave(PATIENCE).unwrap();
    drop(second);

    assert_eq!(message(&mut last).payload(), b"by its owner");
    (0..8).for_each(|n| assert!(message(&mut last).payload() == pattern(n, 1000)));
    assert_eq!([0; 2].map(|_| ids(&view(&mut last))), [vec![1, 2], vec![2]]);
    last.send(b"alone", PATIENCE).unwrap();
    let alone = message(&mut last);
    assert_eq!((alone.view(), alone.sequence()), (2, 9));
}

fn all_members_can_leave_at_once(driver: Driver) {
    for _ in 0..if driver == Driver::Rdma { 1 } else { 10 } {
        together(groups::<3>(driver, &settings()), |mut group| {
            group.send(b"farewell", PATIENCE).unwrap();
            group.leave(PATIENCE).unwrap();
        });
    }
}

#[test]
fn one_member_goes_on_when_all_the_others_leave_at_once() {
    for _ in 0..10 {
        let [a, b, mut last, c, d] = groups(Driver::Shm, &settings());
        together([a, b, c, d], |group| group.leave(PATIENCE).unwrap());
        while ids(&view(&mut last)) != [2] {}
        last.send_confirmed(b"alone", PATIENCE).unwrap();
    }
}

fn a_majority_goes_on_and_a_minority_stops_after_its_last_delivery(driver: Driver) {
    let [leader, mut second, mut last] = groups(driver, &settings());
    crash(leader);
    assert_eq!([&mut second, &mut last].map(|group| ids(&view(group))), [[1, 2]; 2]);
    last.send_confirmed(b"in time", PATIENCE).unwrap();
    crash(second);

    // The first may be accepted before the crash is known.
    last.send_confirmed(b"too late", PATIENCE).unwrap_err();
    let refused = last.send(b"too late", PATIENCE);
    assert!(matches!(refused, Err(SendError::NotAccepted(Error::Minority { .. }))), "{refused:?}");
    assert_eq!(message(&mut last).payload(), b"in time");
    let error = last.recv(PATIENCE).unwrap_err();
    assert_says(&error, "in a minority: only 1 of the 2 members of view 1 can be reached");
    assert_says(&error, "after node 1");
    assert!(matches!(last.leave(PATIENCE), Err(Error::Minority { .. })));
}

#[test]
fn a_member_whose_backlog_has_held_up_its_senders_can_leave() {
    let [group] = groups(Driver::Shm, &settings().backlog_bytes(RING));
    let sender = group.sender();
    assert!((0..100).any(|_| sender.send(&[0; RING], MOMENT).is_err()));
    group.leave(PATIENCE).unwrap();
}
