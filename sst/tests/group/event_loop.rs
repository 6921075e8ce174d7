//! A group's descriptor.

use std::os::fd::AsFd;
use std::time::Duration;

use farside_sst::group::{Delivery, Group};
use farside_sst::{Driver, Error, Sleep};
use nix::poll::{PollFd, PollFlags, ppoll};

use crate::{MOMENT, PATIENCE, crash, groups, settings};

fn turns_readable(group: &Group, within: Duration) -> bool {
    let mut watched = [PollFd::new(group.as_fd(), PollFlags::POLLIN)];
    ppoll(&mut watched, Some(within.into()), None).unwrap() == 1
}

#[test]
fn the_descriptor_turns_readable_for_a_delivery_and_only_then() {
    let mut pair = groups::<2>(Driver::Shm, &settings());
    // The listener's own messages wake it too, also when it sends them after arming.
    for sender in [1, 0, 1, 0] {
        assert_eq!(pair[0].arm().unwrap(), Sleep::UntilWoken);
        assert!(!turns_readable(&pair[0], MOMENT));

        pair[sender].send(b"news", PATIENCE).unwrap();
        assert!(turns_readable(&pair[0], PATIENCE));
        assert_eq!(pair[0].arm().unwrap(), Sleep::AtMost(Duration::ZERO));
        assert!(matches!(pair[0].try_recv().unwrap(), Some(Delivery::Message(_))));
    }
}

#[test]
fn the_descriptor_turns_readable_when_the_group_stops() {
    let [mut survivor, victim] = groups(Driver::Shm, &settings());
    assert_eq!(survivor.arm().unwrap(), Sleep::UntilWoken);
    crash(victim);
    assert!(turns_readable(&survivor, PATIENCE));
    assert!(matches!(survivor.try_recv(), Err(Error::Minority { .. })));
}
