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

pub(super) fn check(rig: &mut Rig) -> Verdict {
    // A node cannot send to itself in its sleep.
    let lanes: Vec<_> = rig.lanes().into_iter().filter(|lane| lane.from != lane.to).collect();
    let Some(&first) = lanes.first() else { return Ok(()) };

    rig.watch.stage("sending to a node that sleeps");
    for _ in 0..rig.kit.frames {
        woken_by_a_frame(rig, first)?;
    }
    for lane in lanes {
        fall_asleep(rig, lane.to);
        woken_by_a_frame(rig, lane)?;
    }

    rig.watch.stage("making room for a busy node that sleeps");
    let length = long(rig);
    for _ in 0..2 {
        if flood(rig, first, length)? {
            fall_asleep(rig, first.from);
            sleep_until(rig, first.from, "room", |_| Ok(()), |rig| rig.offer(first, &[length]))?;
        }
        rig.settle()?;
    }
    Ok(())
}

/// Sits through a few short naps, since a transport may rely on its descriptor only after those.
fn fall_asleep(rig: &mut Rig, sleeper: usize) {
    const LONGEST: Duration = Duration::from_millis(20);
    for _ in 0..2 {
        match rig.stations[sleeper].call("arm", |transport| transport.arm()) {
            Sleep::AtMost(nap) if nap <= LONGEST => thread::sleep(nap),
            _ => return,
        }
    }
}

fn woken_by_a_frame(rig: &mut Rig, lane: Lane) -> Verdict {
    let sent = std::cell::Cell::new(false);
    let send = |rig: &mut Rig| {
        sent.set(sent.get() || rig.offer(lane, &[SHORT])?);
        Ok(())
    };
    sleep_until(rig, lane.to, "a frame", send, |rig| {
        Ok(sent.get() && rig.ledger.in_flight(lane) == 0)
    })
}

/// Has a station wait for `what` as an endpoint does, while the others poll and do `meanwhile`.
pub(super) fn sleep_until(
    rig: &mut Rig,
    sleeper: usize,
    what: &str,
    mut meanwhile: impl FnMut(&mut Rig) -> Verdict,
    mut done: impl FnMut(&mut Rig) -> Verdict<bool>,
) -> Verdict {
    let patience = rig.kit.patience;
    let mut timer = Timer::new(patience);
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

        // A nap would end by itself, so there is no need to sit through it.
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
