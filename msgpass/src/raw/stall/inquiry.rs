//! Asking the peers, and drawing conclusions.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use farside_fabric::internal::job::{decode, encode};
use farside_fabric::internal::progress::{Step, wait};
use farside_fabric::internal::text::printable;

use super::board::{Answer, Doing, Question, Wait};
use super::deadlock;
use super::describe::{batches, concerned, describe, local_findings};
use crate::core::Member;
use crate::raw::close::undrained;
use crate::raw::{Engine, Subject};
use crate::stall::{Activity, Awaited, Finding, PeerReport, SHOWN, StallReport, Traffic};
use crate::{Deadline, NodeId};

/// The most peers that one report asks.
const ASKED: usize = 64;
/// The longest that it waits for their answers. A shorter wait allows itself less.
pub(super) const PATIENCE: Duration = Duration::from_secs(1);
/// How long a frame may take before its transport is blamed.
const IN_FLIGHT: Duration = Duration::from_millis(100);
/// A peer that stepped more recently than this is at work on its messages.
const RECENT: Duration = Duration::from_millis(10);

/// `None` for a peer that did not answer.
pub(super) type Answers = BTreeMap<Member, Option<Answer>>;

/// What can be said without asking anyone.
pub(in crate::raw) fn report_alone(engine: &mut Engine, subject: Subject<'_>) -> StallReport {
    let wait = describe(engine, subject);
    StallReport {
        node: engine.node(engine.us),
        endpoint: engine.membership.label().to_owned(),
        waited: Duration::ZERO,
        awaited: awaited(&wait),
        more_awaited: wait.more,
        findings: local_findings(engine, subject),
        peers: Vec::new(),
        ranks: concerned(engine, subject).1,
    }
}

/// For a wait that began at `since`. It steps the engine, so that wait may be over afterwards.
pub(in crate::raw) fn report(
    engine: &mut Engine,
    subject: Subject<'_>,
    since: Instant,
) -> StallReport {
    investigate(engine, subject, since, since.elapsed().min(PATIENCE))
}

/// For all the sends and receives that are pending.
pub(crate) fn report_on_request(engine: &mut Engine) -> StallReport {
    let mut pending: Vec<_> = engine.protocol.pending_collectives().collect();
    // A collective stands for its steps, so that the report can name it.
    let steps: BTreeSet<_> =
        batches(engine, Subject::All(&pending)).flat_map(|it| it.requests).copied().collect();
    pending.extend(engine.protocol.pending().map(|(id, _)| id).filter(|id| !steps.contains(id)));
    investigate(engine, Subject::All(&pending), Instant::now(), PATIENCE)
}

fn investigate(
    engine: &mut Engine,
    subject: Subject<'_>,
    since: Instant,
    time: Duration,
) -> StallReport {
    let ours = describe(engine, subject);
    let mut report = StallReport { waited: since.elapsed(), ..report_alone(engine, subject) };
    let mut asked = match subject {
        Subject::Drain(sends) => undrained(engine, sends),
        _ => concerned(engine, subject).0,
    };
    asked.truncate(ASKED);
    let sent: Vec<_> = asked.iter().map(|&it| traffic(engine, it).frames_sent).collect();
    let answers = ask_around(engine, &asked, &mut time.into());

    let undelivered = undelivered(engine, asked.iter().copied().zip(sent), &answers, time);
    // Frames that never arrive make any two waits look like a deadlock.
    let deadlock = undelivered.is_empty().then(|| find_cycle(engine, &ours, &answers)).flatten();
    report.findings.extend(undelivered.into_iter().chain(deadlock));
    report.findings.extend(other_collectives(engine, &ours, &answers).take(SHOWN));

    let beyond = answers.keys().filter(|member| !asked.contains(member));
    let peers = asked.iter().chain(beyond);
    report.peers = peers.map(|&member| peer_report(engine, member, &answers)).collect();
    report
}

/// Asks `first`, then those that they wait for, and so on.
fn ask_around(engine: &Engine, first: &[Member], deadline: &mut Deadline) -> Answers {
    let (mut answers, mut next) = (Answers::new(), first.to_vec());
    while !next.is_empty() {
        answers.extend(next.iter().copied().zip(ask(engine, &next, deadline)));
        let needed = waits(&answers).flat_map(|(_, wait)| wait.needs.iter().flatten());
        next = needed.filter_map(|&node| engine.protocol.sessions.member(node)).collect();
        next.retain(|member| *member != engine.us && !answers.contains_key(member));
        next.sort();
        next.dedup();
        next.truncate(ASKED.saturating_sub(answers.len()));
    }
    answers
}

fn ask(engine: &Engine, members: &[Member], deadline: &mut Deadline) -> Vec<Option<Answer>> {
    let nodes: Vec<_> = members.iter().map(|&member| engine.node(member)).collect();
    ask_nodes(engine, &nodes, &Question::Status, deadline)
}

pub(super) fn ask_nodes(
    engine: &Engine,
    nodes: &[NodeId],
    question: &Question,
    deadline: &mut Deadline,
) -> Vec<Option<Answer>> {
    let answers = engine.membership.query_status(nodes, &encode(question), deadline);
    answers.into_iter().map(|answer| decode(&answer?).ok()).collect()
}

/// Compares the frames that each side had handed over with those that the other side has been
/// given some time later. `peers` have the number that we had sent each before we asked.
fn undelivered(
    engine: &mut Engine,
    peers: impl Iterator<Item = (Member, u64)>,
    answers: &Answers,
    time: Duration,
) -> Vec<Finding> {
    let is_short_there = |answer: &Answer, sent| {
        answer.frames_received < sent && !matches!(answer.doing, Doing::Elsewhere(_))
    };
    let suspects: Vec<_> = peers
        .filter_map(|(member, sent)| Some((member, sent, answers[&member].as_ref()?)))
        .filter(|&(member, sent, answer)| {
            let is_short_here = traffic(engine, member).frames_received < answer.frames_sent;
            is_short_here || is_short_there(answer, sent)
        })
        .collect();
    if suspects.is_empty() {
        return Vec::new();
    }
    wait(engine, &mut IN_FLIGHT.min(time).into(), |engine| Step::<()>::from(engine.step(1)));
    // What waits in the transport because we are behind is not the transport's fault.
    if engine.steps() && engine.steps() {
        return Vec::new();
    }

    let members: Vec<_> = suspects.iter().map(|&(member, ..)| member).collect();
    let (us, mut findings) = (engine.node(engine.us), Vec::new());
    for ((member, sent, then), now) in
        suspects.into_iter().zip(ask(engine, &members, &mut time.into()))
    {
        let (them, received) = (engine.node(member), traffic(engine, member).frames_received);
        let mut blame = |(from, to), handed, delivered| {
            let transport = transport_name(engine, member);
            findings.push(Finding::Undelivered { from, to, transport, handed, delivered });
        };
        if received < then.frames_sent && engine.losses.of(member).is_none() {
            blame((them, us), then.frames_sent, received);
        }
        // One that is busy with other frames may just not have got to ours.
        let is_stuck = |now: &Answer| now.is_asleep && now.frames_received == then.frames_received;
        if let Some(now) = now.filter(|now| is_short_there(now, sent) && is_stuck(now)) {
            blame((us, them), sent, now.frames_received);
        }
    }
    findings
}

fn find_cycle(engine: &Engine, ours: &Wait, answers: &Answers) -> Option<Finding> {
    let all = waits(answers).chain([(engine.us, ours)]);
    let needs = all.map(|(member, wait)| (engine.node(member), &wait.needs[..])).collect();
    // A wait that is only asked about is not blocking its thread.
    let knot = deadlock::find(engine.node(engine.us), &needs).filter(|_| engine.board.is_waiting());
    knot.map(|knot| Finding::Deadlock { cycle: knot.cycle })
}

pub(super) fn other_collectives<'a>(
    engine: &'a Engine,
    ours: &'a Wait,
    answers: &'a Answers,
) -> impl Iterator<Item = Finding> {
    waits(answers).filter_map(move |(member, wait)| {
        let (ours, theirs) = (ours.collective.as_ref()?, wait.collective.as_ref()?);
        let (node, elsewhere) = (engine.node(member), theirs.communicator != ours.communicator);
        let (ours, theirs) = match elsewhere {
            false if theirs.sequence != ours.sequence || theirs.what == ours.what => {
                return None;
            }
            false => (ours.what.clone(), theirs.what.clone()),
            true => [ours, theirs].map(|it| format!("{} on `{}`", it.what, it.communicator)).into(),
        };
        Some(Finding::DifferentCollective { node, ours, theirs: printable(&theirs) })
    })
}

pub(super) fn peer_report(engine: &Engine, member: Member, answers: &Answers) -> PeerReport {
    let answer = answers[&member].as_ref();
    let lost =
        engine.losses.of(member).cloned().or_else(|| engine.membership.lost(engine.node(member)));
    let activity = match (lost, answer.map(|answer| &answer.doing)) {
        (Some(lost), _) if lost.departure().is_failure() => Activity::Dead(lost),
        (Some(lost), _) => Activity::Finished(lost),
        (None, None) => Activity::Silent,
        (None, Some(Doing::Waiting(wait, waited))) => {
            Activity::Waiting { awaited: awaited(wait), waited: *waited }
        }
        (None, Some(&Doing::Elsewhere(time))) if time > RECENT => Activity::Elsewhere(time),
        (None, Some(_)) => Activity::Listening,
    };
    PeerReport {
        node: engine.node(member),
        transport: transport_name(engine, member),
        activity,
        here: traffic(engine, member),
        sent_there: answer.map(|answer| answer.frames_sent),
        received_there: answer.map(|answer| answer.frames_received),
    }
}

fn traffic(engine: &Engine, member: Member) -> Traffic {
    engine.protocol.sessions[member].connection.counters.read()
}

fn transport_name(engine: &Engine, member: Member) -> String {
    engine.transports.name(engine.protocol.sessions[member].connection.transport).to_owned()
}

fn waits(answers: &Answers) -> impl Iterator<Item = (Member, &Wait)> {
    answers.iter().filter_map(|(&member, answer)| match &answer.as_ref()?.doing {
        Doing::Waiting(wait, _) => Some((member, wait)),
        _ => None,
    })
}

fn awaited(wait: &Wait) -> Vec<Awaited> {
    let item = |(what, from, site): &(String, Option<NodeId>, String)| Awaited {
        what: printable(what),
        from: *from,
        site: Some(printable(site)).filter(|site| !site.is_empty()),
    };
    wait.items.iter().map(item).collect()
}
