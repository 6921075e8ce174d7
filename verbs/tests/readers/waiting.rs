//! What every reader with a completion channel promises.

use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use farside_verbs::{Error, Token, Waitable};
use nix::poll::{PollFd, PollFlags, poll};

use crate::rig::{self, Rig};

crate::on_readers!(
    [classic: Classic, extended: Extended],
    [a_wait_ends_with_a_completion_or_its_deadline, an_armed_queue_wakes_its_descriptor,]
);

fn a_wait_ends_with_a_completion_or_its_deadline<R: Waitable>() {
    let mut rig = Rig::<R>::new(1, 1);
    let soon = Instant::now() + Duration::from_millis(5);
    assert!(matches!(rig.completions.wait(soon), Err(Error::TimedOut { .. })));
    rig.write(1);
    assert_eq!(rig.completions.wait(rig::deadline()).unwrap().token(), Token(1));
}

fn an_armed_queue_wakes_its_descriptor<R: Waitable>() {
    let mut rig = Rig::<R>::new(1, 1);
    let is_readable = |rig: &Rig<R>, milliseconds: u16| {
        poll(&mut [PollFd::new(rig.completions.as_fd(), PollFlags::POLLIN)], milliseconds) == Ok(1)
    };
    for token in 1..=2 {
        rig.completions.arm().unwrap();
        assert!(!is_readable(&rig, 0));
        rig.write(token);
        assert!(is_readable(&rig, 60_000));
        assert_eq!(rig.next_token(), token);
    }
}
