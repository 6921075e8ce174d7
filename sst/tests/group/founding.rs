//! Starting a group, and the mistakes that can be made in it.

use farside_sst::group::Group;
use farside_sst::{Driver, Error, FabricError};

use crate::{MOMENT, PATIENCE, RING, assert_says, found, job, message, settings, together};

#[test]
fn a_group_of_one_delivers_its_own_messages_and_leaves() {
    let [node] = job(Driver::Shm);
    let [mut group] = found([&node], &settings());
    (0..1000_u32).for_each(|n| group.send_confirmed(&n.to_le_bytes(), PATIENCE).unwrap());
    (0..1000_u32).for_each(|n| assert_eq!(message(&mut group).payload(), n.to_le_bytes()));
    assert_says(&group.recv(MOMENT).unwrap_err(), "timed out waiting for a delivery in group");
    group.leave(PATIENCE).unwrap();
}

#[test]
fn founders_that_disagree_on_the_ring_all_fail_and_can_try_again() {
    let [first, second] = job(Driver::Shm);
    let create = |(node, ring)| settings().ring_bytes(ring).create(node).unwrap_err();
    for error in together([(&first, RING), (&second, 2 * RING)], create) {
        ["4096", "8192"].iter().for_each(|size| assert_says(&error, size));
    }
    found([&first, &second], &settings());
}

#[test]
fn founders_that_disagree_on_who_they_are_all_fail() {
    let nodes = job::<3>(Driver::Shm);
    let create = |(id, with): (usize, &[usize])| {
        let peers = with.iter().map(|&other| nodes[other].as_peer());
        settings().peers(peers).create(&nodes[id]).unwrap_err()
    };
    for error in together([(0, &[1, 2][..]), (1, &[0]), (2, &[0])], create) {
        assert_says(&error, "takes the founders to be");
    }
}

#[test]
fn a_founder_that_never_comes_is_named() {
    let [node, _absent] = job(Driver::Shm);
    let error = settings().deadline(MOMENT).create(&node).unwrap_err();
    assert!(matches!(error, Error::TimedOut { .. }), "{error}");
    assert_says(&error, "node 1");
}

#[test]
fn a_bad_ring_size_or_name_is_refused() {
    let [node] = job(Driver::Shm);
    for bytes in [0, RING / 2, RING + 8, 512 << 20] {
        let error = settings().ring_bytes(bytes).create(&node).unwrap_err();
        assert_says(&error, &format!("a power of two from 4 KiB to 256 MiB, not {bytes} bytes"));
    }
    assert_says(&Group::create(&node, &"n".repeat(181)).unwrap_err(), "at most 180 bytes");
}

#[test]
fn a_name_is_in_use_until_its_group_is_left() {
    let nodes = job::<2>(Driver::Shm);
    for _ in 0..3 {
        let mut groups = found(nodes.each_ref(), &settings());
        for outcome in [settings().create(&nodes[0]), settings().join(&nodes[0])] {
            assert!(
                matches!(outcome, Err(Error::Fabric(FabricError::NameInUse(_)))),
                "{outcome:?}"
            );
        }
        groups[0].send(b"unharmed", PATIENCE).unwrap();
        assert_eq!(message(&mut groups[1]).payload(), b"unharmed");
    }
}

#[test]
fn two_groups_on_the_same_nodes_keep_apart() {
    let nodes = job::<2>(Driver::Shm);
    let names = ["short".to_owned(), "n".repeat(180)];
    let mut groups = names.each_ref().map(|name| found(nodes.each_ref(), &Group::builder(name)));
    for (name, [sender, _]) in names.iter().zip(&mut groups) {
        sender.send(name.as_bytes(), PATIENCE).unwrap();
    }
    for (name, [_, receiver]) in names.iter().zip(&mut groups) {
        assert_eq!(message(receiver).payload(), name.as_bytes());
        assert!(receiver.try_recv().unwrap().is_none());
    }
}
