//! Checks what happens when peers go: `drained`, `disconnect` and dropping.

use std::thread;

use super::frames::long;
use super::ledger::Lane;
use super::rig::{MOMENT, Rig, SHORT};
use super::rule::{Rule, STOPPAGES, Verdict};

pub(super) fn check(rig: &mut Rig) -> Verdict {
    let lane = rig.lanes()[0];
    rig.watch.stage("leaving the sender alone as soon as `drained` is true");
    drain(rig, lane)?;
    collect(rig, lane)?;

    cut_off(rig, lane)?;
    if lane.from == lane.to {
        return Ok(());
    }
    abandoned_attempts(rig, lane)?;

    rig.watch.stage("disconnecting as soon as `drained` is true");
    drain(rig, lane)?;
    rig.disconnect(lane);
    collect(rig, lane)?;
    rig.watch.stage("connecting again after `disconnect`");
    rig.reconnect(lane)
}

/// This leaves a station short, so it comes last.
pub(super) fn check_closing(rig: &mut Rig) -> Verdict {
    let Some(lane) = rig.lanes().pop().filter(|lane| lane.from != lane.to) else { return Ok(()) };
    rig.watch.stage("dropping a transport as soon as `drained` is true");
    drain(rig, lane)?;
    rig.stations[lane.from].close();
    collect(rig, lane)?;
    // An error is in order here, but not a panic or a wait.
    if rig.is_connected(lane.back()) {
        rig.submit(lane.back(), &[SHORT])?;
    }
    others_go_on(rig)
}

/// The receiver disconnects in mid-stream, while frames from others wait for it too.
fn cut_off(rig: &mut Rig, lane: Lane) -> Verdict {
    rig.watch.stage("disconnecting a peer whose frames have not all been polled");
    let incoming: Vec<_> = rig.lanes().into_iter().filter(|other| other.to == lane.to).collect();
    for &other in incoming.iter().cycle().take(4 * incoming.len()) {
        rig.submit(other, &[SHORT])?;
    }
    thread::sleep(MOMENT);
    rig.poll(lane.to)?;
    rig.disconnect(lane.back());
    if rig.is_connected(lane) {
        rig.submit(lane, &[SHORT])?;
    }
    others_go_on(rig)?;

    rig.watch.stage("connecting again after `disconnect`, with old frames unpolled");
    rig.reconnect(lane)?;
    rig.submit(lane, &[SHORT])?;
    rig.reconnect(lane)
}

/// An endpoint gives up on a transport at whichever step the other side declines.
fn abandoned_attempts(rig: &mut Rig, lane: Lane) -> Verdict {
    rig.watch.stage("disconnecting a peer that is not fully connected, and connecting again");
    for lane in [lane, lane.back()] {
        rig.disconnect(lane);
        rig.disconnect(lane.back());
        rig.disconnect(lane);

        let (_, theirs) = (rig.address(lane)?, rig.address(lane.back())?);
        rig.dial(lane, &theirs)?;
        rig.disconnect(lane.back());
        rig.linger()?;
        rig.reconnect(lane)?;
    }
    others_go_on(rig)
}

fn others_go_on(rig: &mut Rig) -> Verdict {
    let mut lanes = rig.lanes();
    lanes.retain(|&lane| rig.is_connected(lane) && rig.is_connected(lane.back()));
    (rig.linger().and_then(|()| rig.settle()))
        .and_then(|()| lanes.into_iter().try_for_each(|lane| rig.carry(lane, &[SHORT])))
        .map_err(|violation| violation.blame(Rule::OthersGoOn, STOPPAGES))
}

/// Sends a burst, and returns the moment that the sender calls it drained.
fn drain(rig: &mut Rig, lane: Lane) -> Verdict {
    let length = long(rig);
    rig.send(lane, &[length])?;
    for _ in 0..16 {
        rig.submit(lane, &[length])?;
    }
    let mut asked = 0;
    let drained = rig.wait(|rig| {
        // It may take the receiver's polls, but the fewer there are, the more is left to find.
        asked += 1;
        rig.stations[lane.to].paused = asked < 16;
        rig.call(lane, "drained", |transport, peer| transport.drained(peer)).or_else(|error| {
            Rule::NoFalseFailure.broken(format!("`drained` {lane} failed: {error}"))
        })
    })?;
    rig.stations[lane.to].paused = false;
    if drained {
        return Ok(());
    }
    rig.settle()?;
    Rule::HonestDrained.broken(format!("every frame {lane} has arrived, but `drained` stays false"))
}

/// An endpoint gives up on a peer that has left as soon as a poll finds nothing.
fn collect(rig: &mut Rig, lane: Lane) -> Verdict {
    // A device may acknowledge a frame just before it reports it.
    thread::sleep(MOMENT);
    rig.run_dry(lane.to)?;
    match rig.ledger.in_flight(lane) {
        0 => Ok(()),
        missing => Rule::HonestDrained.broken(format!(
            "`drained` was true, but polls ran dry with {missing} frames {lane} still to come"
        )),
    }
}
