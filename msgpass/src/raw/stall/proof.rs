//! Proving a deadlock, and ending the waits in it.
//!
//! The peers' answers are from different moments. They still make one state of the whole if each
//! peer had been given exactly the frames that each other had sent it (Chandy and Lamport's
//! consistent cut). If in that state all wait for each other, and have nothing else to do, they
//! always will. Only a verdict ends such a wait with no frame, so all are asked once more whether
//! one has.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use farside_fabric::internal::progress::is_only_thread;

use super::board::{Answer, Doing, Frames, Question, Verdict, Wait};
use super::deadlock;
use super::describe::{concerned, describe};
use super::inquiry::{Answers, PATIENCE, ask_nodes, other_collectives, peer_report, report_alone};
use crate::raw::{Engine, Subject};
use crate::stall::{Finding, SHOWN, StallReport};
use crate::{Error, NodeId};

/// For a wait with no deadline: adds what a proof needs, if only a peer could end it.
pub(in crate::raw) fn vouch_for(engine: &Engine, subject: Subject<'_>, wait: &mut Wait) {
    if !engine.protocol.is_at_rest()
        || engine.losses.is_anyone_leaving()
        || engine.protocol.sessions.iter().any(|(_, session)| session.has_deferred_replies())
        || !engine.has_only_this_caller()
    {
        return;
    }
    // A condition may also be about a signal. So it counts only once some member has gone, and
    // then as it does when all have.
    if matches!(subject, Subject::Condition(_)) && engine.losses.count() > 0 && is_only_thread() {
        let others = engine.protocol.sessions.iter().filter(|(member, _)| *member != engine.us);
        let present = others.filter(|(member, _)| engine.losses.of(*member).is_none());
        wait.needs = vec![present.map(|(member, _)| engine.node(member)).collect()];
    }
    let frames = engine.protocol.sessions.iter().map(|(member, session)| {
        let traffic = session.connection.counters.read();
        (engine.node(member), Frames { sent: traffic.frames_sent, given: traffic.frames_received })
    });
    wait.frames = Some(frames.filter(|(_, frames)| *frames != Frames::default()).collect());
}

/// Asks as few peers as it takes to find that one is free, or that none is.
pub(in crate::raw) fn prove_deadlock(
    engine: &Engine,
    ours: &Wait,
    since: Instant,
) -> Option<Verdict> {
    let us = engine.node(engine.us);
    let mut waits = BTreeMap::from([(us, (ours.clone(), since.elapsed()))]);
    let knot = loop {
        let needs = waits.iter().map(|(&node, (wait, _))| (node, wait.proved_needs())).collect();
        let mut unasked = deadlock::suspects(us, &needs)?;
        unasked.retain(|node| !waits.contains_key(node));
        if unasked.is_empty() {
            break deadlock::find(us, &needs).filter(|knot| knot.nodes.contains(&us))?;
        }
        let next: Vec<_> = unasked.into_iter().take(4 * waits.len()).collect();
        let answers = ask_nodes(engine, &next, &Question::Status, &mut PATIENCE.into());
        waits.extend(next.into_iter().zip(answers).map(|(node, answer)| match answer {
            Some(Answer { doing: Doing::Waiting(wait, waited), .. }) => (node, (wait, waited)),
            _ => (node, Default::default()),
        }));
    };

    waits.retain(|node, _| knot.nodes.contains(node));
    let frames = |at: NodeId, with| waits[&at].0.frames.as_ref()?.get(&with).copied();
    let is_consistent = |(&at, (wait, _)): (&NodeId, &(Wait, _))| {
        let inside = wait.frames.iter().flatten().filter(|(with, _)| waits.contains_key(with));
        inside.into_iter().all(|(&with, ours)| frames(with, at) == Some(ours.mirrored()))
    };
    if !waits.iter().all(is_consistent) || !are_unchanged(engine, &waits) {
        return None;
    }
    // One that is closing has nothing more to say, and its leaving ends the others' waits.
    let is_anyone_closing = waits.values().any(|(wait, _)| wait.is_closing);
    let ended = waits.iter().filter(|(_, (wait, _))| wait.is_closing || !is_anyone_closing);
    let summary = |node: &NodeId| {
        let (wait, waited) = &waits[node];
        (*node, Wait { needs: Vec::new(), frames: None, ..wait.clone() }, *waited)
    };
    Some(Verdict {
        ended: ended.map(|(&node, (wait, _))| (node, wait.serial)).collect(),
        waits: knot.cycle.iter().take(SHOWN).map(summary).collect(),
        cycle: knot.cycle,
    })
}

/// Whether the peers are still in these waits.
fn are_unchanged(engine: &Engine, waits: &BTreeMap<NodeId, (Wait, Duration)>) -> bool {
    let peers: Vec<_> = waits.keys().copied().filter(|&it| it != engine.node(engine.us)).collect();
    let answers = ask_nodes(engine, &peers, &Question::Status, &mut PATIENCE.into());
    peers.iter().zip(answers).all(|(node, answer)| {
        let Some(Answer { doing: Doing::Waiting(now, _), .. }) = answer else {
            return false;
        };
        (now.serial, &now.frames) == (waits[node].0.serial, &waits[node].0.frames)
    })
}

/// Tells the others whose waits it ends, and gives our error if ours is among them.
///
/// Each of them does this before it goes on, so none sees another leave before it knows why.
pub(in crate::raw) fn end_deadlock(
    engine: &mut Engine,
    (subject, since): (Subject<'_>, Instant),
    verdict: Verdict,
) -> Option<Error> {
    let us = engine.node(engine.us);
    let others: Vec<_> = verdict.ended.keys().copied().filter(|&node| node != us).collect();
    ask_nodes(engine, &others, &Question::End(verdict.clone()), &mut PATIENCE.into());
    let is_ours = verdict.ended.contains_key(&us);
    is_ours.then(|| Error::Deadlock { report: report_of(engine, subject, since, verdict).into() })
}

fn report_of(
    engine: &mut Engine,
    subject: Subject<'_>,
    since: Instant,
    verdict: Verdict,
) -> StallReport {
    let answer = |(node, wait, waited): (NodeId, Wait, Duration)| {
        let member = engine.protocol.sessions.member(node).filter(|&it| it != engine.us)?;
        let ours = engine.protocol.sessions[member].connection.counters.read();
        let (frames_sent, frames_received) = (ours.frames_received, ours.frames_sent);
        let doing = Doing::Waiting(wait, waited);
        Some((member, Some(Answer { frames_sent, frames_received, doing, is_asleep: true })))
    };
    let mut answers: Answers = verdict.waits.into_iter().filter_map(answer).collect();
    let gone =
        concerned(engine, subject).0.into_iter().filter(|&it| engine.losses.of(it).is_some());
    answers.extend(gone.take(SHOWN).map(|member| (member, None)));

    let ours = describe(engine, subject);
    let mut report = StallReport { waited: since.elapsed(), ..report_alone(engine, subject) };
    report.findings.push(Finding::Deadlock { cycle: verdict.cycle });
    report.findings.extend(other_collectives(engine, &ours, &answers));
    report.peers = answers.keys().map(|&it| peer_report(engine, it, &answers)).collect();
    report
}
