//! Checks that frames arrive: whole, once and in order.

use std::thread;

use super::ledger::{Lane, noise};
use super::rig::{MOMENT, Rig, SHORT};
use super::rule::{Rule, STOPPAGES, Verdict};

/// A transport that takes this many frames, or bytes, is taken never to be busy.
const FLOOD_FRAMES: usize = 10_000;
const FLOOD_BYTES: usize = 16 << 20;

pub(super) fn check(rig: &mut Rig) -> Verdict {
    let lanes = rig.lanes();
    rig.watch.stage("connecting, and sending the first frames");
    lanes.iter().filter(|lane| lane.from <= lane.to).try_for_each(|&lane| rig.connect(lane))?;
    rig.stations.iter_mut().try_for_each(|station| station.watch_descriptor())?;

    one_at_a_time(rig, lanes[0])?;
    gathered(rig, lanes[0])?;
    every_size(rig, lanes[0])?;
    floods(rig, lanes[0])?;
    bursts(rig, lanes[0])?;
    crossing(rig, &lanes)?;
    packed(rig, lanes[0])
}

/// No queue can be full here and no frame too long, so a loss has neither for its cause.
fn one_at_a_time(rig: &mut Rig, lane: Lane) -> Verdict {
    rig.watch.stage("sending short frames one at a time");
    (0..rig.kit.frames).try_for_each(|count| rig.carry(lane, &[SHORT - count % 47]))
}

fn gathered(rig: &mut Rig, lane: Lane) -> Verdict {
    for lengths in [&[24, 40][..], &[16, 0], &[0, 16], &[1, 0, 7, 13, 0, 3], &[3; 16]] {
        rig.watch.stage(format!("sending a frame in parts of {lengths:?} bytes"));
        rig.carry(lane, lengths).map_err(|violation| {
            violation.blame(Rule::Gathers, &[Rule::Whole, Rule::Intact, Rule::NoFalseFailure])
        })?;
    }
    Ok(())
}

fn every_size(rig: &mut Rig, lane: Lane) -> Verdict {
    let limit = rig.limit;
    let around_powers = (8..=limit.ilog2()).flat_map(|n| [(1 << n) - 1, 1 << n, (1 << n) + 1]);
    let lengths = (1..=2 * SHORT + 1).chain(around_powers).filter(|&length| length < limit - 1);
    for length in lengths.chain([limit - 1, limit]) {
        rig.watch.stage(format!("sending a frame of {length} bytes, which `frame_limit` allows"));
        rig.carry(lane, &[length / 3, length - length / 3]).map_err(|violation| {
            let symptoms = if length > rig.ledger.longest { STOPPAGES } else { &[] };
            violation.blame(Rule::HonestLimit, symptoms)
        })?;
    }
    Ok(())
}

fn floods(rig: &mut Rig, lane: Lane) -> Verdict {
    for length in [SHORT, long(rig)] {
        rig.watch.stage(format!("sending frames of {length} bytes to a peer that does not poll"));
        flood(rig, lane, length)?;
        rig.settle().map_err(|violation| {
            let overflowed = rig.ledger.looks_like_overflow(lane);
            violation.blame(Rule::HonestBusy, if overflowed { &[Rule::NoLoss] } else { &[] })
        })?;
        rig.carry(lane, &[length])?;
    }
    Ok(())
}

/// A length that fills a queue quickly.
pub(super) fn long(rig: &Rig) -> usize {
    rig.limit.min(64 << 10)
}

/// Sends with the receiver unpolled. True if that ended because the sender stayed busy.
pub(super) fn flood(rig: &mut Rig, lane: Lane, length: usize) -> Verdict<bool> {
    for _ in 0..FLOOD_FRAMES.min(FLOOD_BYTES / length) {
        if !rig.submit(lane, &[length])? {
            thread::sleep(MOMENT);
            rig.run_dry(lane.from)?;
            if !rig.submit(lane, &[length])? {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

/// Frames can change places only while several are in flight.
fn bursts(rig: &mut Rig, lane: Lane) -> Verdict {
    // A prime, so that a fault with a round period strikes at a different place each time.
    const BURST: usize = 7;
    rig.watch.stage("sending short frames in bursts");
    for _ in 0..(2 * rig.kit.frames).div_ceil(BURST) {
        (0..BURST).try_for_each(|_| rig.send(lane, &[SHORT]))?;
        rig.settle()?;
    }
    Ok(())
}

/// Comes after `try_send` has passed the same checks, so only `try_send_with` can be at fault.
fn packed(rig: &mut Rig, lane: Lane) -> Verdict {
    let limit = rig.limit;
    rig.packs = true;
    let each_size = |rig: &mut Rig| {
        let lengths = [1, 8, 56, 57, SHORT, 1000, limit / 2, limit].map(|length| length.min(limit));
        lengths.into_iter().try_for_each(|length| {
            rig.watch.stage(format!("sending a frame of {length} bytes with `try_send_with`"));
            rig.carry(lane, &[length])
        })
    };
    let verdict = each_size(rig).and_then(|()| {
        rig.watch.stage("calling `try_send_with` for a peer that does not poll");
        flood(rig, lane, long(rig))?;
        // By turns, since frames may overtake each other if the two calls have a queue each.
        for count in 0..8 {
            rig.packs = count % 2 == 1;
            rig.send(lane, &[SHORT])?;
        }
        rig.settle()
    });
    rig.packs = false;
    let symptoms = [STOPPAGES, &[Rule::Whole, Rule::Intact]].concat();
    verdict.map_err(|violation| violation.blame(Rule::Packs, &symptoms))
}

/// Bursts on every lane at once, with polls that take only some of what is there.
fn crossing(rig: &mut Rig, lanes: &[Lane]) -> Verdict {
    rig.watch.stage("sending bursts between all nodes");
    for dice in noise(1, rig.kit.frames / 4 * 4).chunks_exact(4) {
        let [lane, burst, size, polled] = [0, 1, 2, 3].map(|die| usize::from(dice[die]));
        let lane = lanes[lane % lanes.len()];
        for count in 0..=burst % 8 {
            let length = if size % 8 == count { 16 + 19 * size } else { 16 + size };
            rig.send(lane, &[8, length.min(rig.limit) - 8])?;
        }
        for _ in 0..polled / 32 {
            rig.poll(polled % rig.stations.len())?;
        }
    }
    rig.settle()?;
    rig.linger()
}
