//! Checks that an armed transport wakes its sleeper.

use std::os::fd::AsFd;
use std::thread;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::frames::{flood, long};
use super::ledger::Lane;
use super::rig::{Rig, SHORT};
use super::rule::{Rule, Verdict};
use super::station::Station;
use super::watch::Timer;
use crate::Sleep;

const LONGEST_NAP: Duration = Duration::from_millis(20);

/// Whether a sleeper sits through its first short naps. A transport may rely on its descriptor only
/// after those.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Naps {
    Taken,
    Skipped,
}

pub(super) fn check(rig: &mut Rig) -> Verdict {
    // A node cannot send to itself in its sleep.
    let lanes: Vec<_> = rig.lanes().into_iter().filter(|lane| lane.from != lane.to).collect();
    let Some(&first) = lanes.first() else { return Ok(()) };

    rig.watch.stage("sending to a node that sleeps");
    for _ in 0..rig.kit.frames {
        woken_by_a_frame(rig, first, Naps::Skipped)?;
    }
    for lane in lanes {
        woken_by_a_frame(rig, lane, Naps::Taken)?;
    }

    rig.watch.stage("making room for a busy node that sleeps");
    let length = long(rig);
    for _ in 0..2 {
        if flood(rig, first, length)? {
            let has_room = |rig: &mut Rig| rig.submit(first, &[length]);
            sleep_until(rig, (first.from, Naps::Taken), "room", |_| Ok(()), has_room)?;
        }
        rig.settle()?;
    }
    Ok(())
}

fn woken_by_a_frame(rig: &mut Rig, lane: Lane, naps: Naps) -> Verdict {
    let sent = std::cell::Cell::new(false);
    let send = |rig: &mut Rig| {
        sent.set(sent.get() || rig.submit(lane, &[SHORT])?);
        Ok(())
    };
    sleep_until(rig, (lane.to, naps), "a frame", send, |rig| {
        Ok(sent.get() && rig.ledger.in_flight(lane) == 0)
    })
}

/// Has a station wait for `what` as an endpoint does, while the others poll and do `meanwhile`.
pub(super) fn sleep_until(
    rig: &mut Rig,
    (sleeper, naps): (usize, Naps),
    what: &str,
    mut meanwhile: impl FnMut(&mut Rig) -> Verdict,
    mut done: impl FnMut(&mut Rig) -> Verdict<bool>,
) -> Verdict {
    let patience = rig.kit.patience;
    let mut timer = Timer::new(patience);
    let mut naps_left = if naps == Naps::Taken { 2 } else { 0 };
    let overslept = loop {
        let station = &mut rig.stations[sleeper];
        station.poller.iter().for_each(|poller| poller.clear());
        // From the second time on there was no `disarm` before, as under an event loop.
        let sleep = station.call("arm", |transport| transport.arm());
        rig.run_dry(sleeper)?;
        if done(rig)? {
            rig.stations[sleeper].call("disarm", |transport| transport.disarm());
            return Ok(());
        }

        if let Sleep::AtMost(nap) = sleep
            && nap <= LONGEST_NAP
            && naps_left > 0
        {
            naps_left -= 1;
            thread::sleep(nap);
            continue;
        }

        // Any other nap would end by itself, so there is no need to sit through it.
        let naps = sleep < Sleep::AtMost(patience);
        rig.stations[sleeper].paused = true;
        rig.poll_all()?;
        let woken = rig.wait(|rig| {
            meanwhile(rig)?;
            Ok(naps || is_woken(&rig.stations[sleeper]))
        })?;
        rig.stations[sleeper].paused = false;
        if !woken || timer.has_run_out() {
            break (!woken).then_some(sleep);
        }
    };

    // The descriptor is to blame only if there was something to wake for.
    rig.stations[sleeper].call("disarm", |transport| transport.disarm());
    if !rig.wait(|rig| meanwhile(rig).and_then(|()| done(rig)))? {
        rig.settle()?;
        rig.transfers.check_none_pending(patience)?;
        return Rule::MakesRoom.broken(format!("`try_send` was busy for {patience:?}"));
    }
    let Some(sleep) = overslept else { return Ok(()) };
    let problem = match rig.stations[sleeper].poller {
        Some(_) => format!("its descriptor did not turn readable anew within {patience:?}"),
        None => "it has no descriptor".to_owned(),
    };
    Rule::Wakes
        .broken(format!("node {sleeper} armed with `{sleep:?}` and {what} came, but {problem}"))
}

fn is_woken(station: &Station) -> bool {
    station.poller.as_ref().is_some_and(|poller| {
        let mut descriptors = [PollFd::new(poller.as_fd(), PollFlags::POLLIN)];
        poll(&mut descriptors, PollTimeout::ZERO).is_ok_and(|ready| ready > 0)
    })
}
