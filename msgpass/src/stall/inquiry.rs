//! Asking the peers, and drawing conclusions.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use farside_fabric::internal::job::{decode, encode};
use farside_fabric::internal::progress::{Step, wait};
use farside_fabric::internal::text::printable;

use super::board::{Doing, Question, Testimony, Wait};
use super::deadlock;
use super::describe::SHOWN;
use super::report::{Activity, Awaited, Finding, PeerReport, StallReport};
use crate::engine::{Engine, Subject};
use crate::matching::Member;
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
pub(super) type Testimonies = BTreeMap<Member, Option<Testimony>>;

impl Engine {
    /// What can be said without asking anyone.
    pub(crate) fn report_alone(&mut self, subject: Subject<'_>) -> StallReport {
        let wait = self.describe(subject);
        StallReport {
            node: self.node(self.us),
            endpoint: self.membership.label().to_owned(),
            waited: Duration::ZERO,
            awaited: awaited(&wait),
            more_awaited: wait.more,
            findings: self.local_findings(subject),
            peers: Vec::new(),
            ranks: self.concerned(subject).1,
        }
    }

    /// For a wait that began at `since`. It steps the engine, so that wait may be over afterwards.
    pub(crate) fn report(&mut self, subject: Subject<'_>, since: Instant) -> StallReport {
        self.investigate(subject, since, since.elapsed().min(PATIENCE))
    }

    pub(crate) fn report_on_request(&mut self, subject: Subject<'_>, now: Instant) -> StallReport {
        self.investigate(subject, now, PATIENCE)
    }

    fn investigate(&mut self, subject: Subject<'_>, since: Instant, time: Duration) -> StallReport {
        let ours = self.describe(subject);
        let mut report = StallReport { waited: since.elapsed(), ..self.report_alone(subject) };
        let mut concerned = match subject {
            Subject::Drain(sends) => self.undrained(sends),
            _ => self.concerned(subject).0,
        };
        concerned.truncate(ASKED);
        let sent: Vec<_> = concerned.iter().map(|&it| self.traffic(it).frames_sent).collect();
        let testimonies = self.ask_around(&concerned, &mut time.into());

        let undelivered = self.undelivered(concerned.iter().copied().zip(sent), &testimonies, time);
        // Frames that never arrive make any two waits look like a deadlock.
        let deadlock = undelivered.is_empty().then(|| self.deadlock(&ours, &testimonies)).flatten();
        report.findings.extend(undelivered.into_iter().chain(deadlock));
        report.findings.extend(self.other_collectives(&ours, &testimonies).take(SHOWN));

        let beyond = testimonies.keys().filter(|member| !concerned.contains(member));
        let peers = concerned.iter().chain(beyond);
        report.peers = peers.map(|&member| self.peer_report(member, &testimonies)).collect();
        report
    }

    /// Asks `first`, then those that they wait for, and so on.
    fn ask_around(&self, first: &[Member], deadline: &mut Deadline) -> Testimonies {
        let (mut testimonies, mut next) = (Testimonies::new(), first.to_vec());
        while !next.is_empty() {
            testimonies.extend(next.iter().copied().zip(self.ask(&next, deadline)));
            let needed = waits(&testimonies).flat_map(|(_, wait)| wait.needs.iter().flatten());
            next = needed.filter_map(|&node| self.protocol.sessions.member(node)).collect();
            next.retain(|member| *member != self.us && !testimonies.contains_key(member));
            next.sort();
            next.dedup();
            next.truncate(ASKED.saturating_sub(testimonies.len()));
        }
        testimonies
    }

    fn ask(&self, members: &[Member], deadline: &mut Deadline) -> Vec<Option<Testimony>> {
        let nodes: Vec<_> = members.iter().map(|&member| self.node(member)).collect();
        self.ask_nodes(&nodes, &Question::Status, deadline)
    }

    pub(super) fn ask_nodes(
        &self,
        nodes: &[NodeId],
        question: &Question,
        deadline: &mut Deadline,
    ) -> Vec<Option<Testimony>> {
        let answers = self.membership.query_status(nodes, &encode(question), deadline);
        answers.into_iter().map(|answer| decode(&answer?).ok()).collect()
    }

    /// Compares the frames that each side had handed over with those that the other side has been
    /// given some time later. `peers` have the number that we had sent each before we asked.
    fn undelivered(
        &mut self,
        peers: impl Iterator<Item = (Member, u64)>,
        testimonies: &Testimonies,
        time: Duration,
    ) -> Vec<Finding> {
        let is_short_there = |testimony: &Testimony, sent| {
            testimony.frames_received < sent && !matches!(testimony.doing, Doing::Elsewhere(_))
        };
        let suspects: Vec<_> = peers
            .filter_map(|(member, sent)| Some((member, sent, testimonies[&member].as_ref()?)))
            .filter(|&(member, sent, testimony)| {
                let is_short_here = self.traffic(member).frames_received < testimony.frames_sent;
                is_short_here || is_short_there(testimony, sent)
            })
            .collect();
        if suspects.is_empty() {
            return Vec::new();
        }
        wait(self, &mut IN_FLIGHT.min(time).into(), |engine| Step::<()>::from(engine.step()));
        // What waits in the transport because we are behind is not the transport's fault.
        if self.steps() && self.steps() {
            return Vec::new();
        }

        let members: Vec<_> = suspects.iter().map(|&(member, ..)| member).collect();
        let (us, mut findings) = (self.node(self.us), Vec::new());
        for ((member, sent, then), now) in
            suspects.into_iter().zip(self.ask(&members, &mut time.into()))
        {
            let (them, received) = (self.node(member), self.traffic(member).frames_received);
            let mut blame = |(from, to), handed, delivered| {
                let transport = self.transport_name(member);
                findings.push(Finding::Undelivered { from, to, transport, handed, delivered });
            };
            if received < then.frames_sent && self.losses.of(member).is_none() {
                blame((them, us), then.frames_sent, received);
            }
            // One that is busy with other frames may just not have got to ours.
            let is_stuck =
                |now: &Testimony| now.is_asleep && now.frames_received == then.frames_received;
            if let Some(now) = now.filter(|now| is_short_there(now, sent) && is_stuck(now)) {
                blame((us, them), sent, now.frames_received);
            }
        }
        findings
    }

    fn deadlock(&self, ours: &Wait, testimonies: &Testimonies) -> Option<Finding> {
        let all = waits(testimonies).chain([(self.us, ours)]);
        let needs = all.map(|(member, wait)| (self.node(member), &wait.needs[..])).collect();
        // A wait that is only asked about is not blocking its thread.
        let knot = deadlock::find(self.node(self.us), &needs).filter(|_| self.board.is_waiting());
        knot.map(|knot| Finding::Deadlock { cycle: knot.cycle })
    }

    pub(super) fn other_collectives<'a>(
        &'a self,
        ours: &'a Wait,
        testimonies: &'a Testimonies,
    ) -> impl Iterator<Item = Finding> {
        waits(testimonies).filter_map(move |(member, wait)| {
            let (ours, theirs) = (ours.collective.as_ref()?, wait.collective.as_ref()?);
            let (node, elsewhere) = (self.node(member), theirs.communicator != ours.communicator);
            let (ours, theirs) = match elsewhere {
                false if theirs.sequence != ours.sequence || theirs.what == ours.what => {
                    return None;
                }
                false => (ours.what.clone(), theirs.what.clone()),
                true => {
                    [ours, theirs].map(|it| format!("{} on `{}`", it.what, it.communicator)).into()
                }
            };
            Some(Finding::DifferentCollective { node, ours, theirs: printable(&theirs) })
        })
    }

    pub(super) fn peer_report(&self, member: Member, testimonies: &Testimonies) -> PeerReport {
        let testimony = testimonies[&member].as_ref();
        let lost =
            self.losses.of(member).cloned().or_else(|| self.membership.lost(self.node(member)));
        let activity = match (lost, testimony.map(|testimony| &testimony.doing)) {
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
            node: self.node(member),
            transport: self.transport_name(member),
            activity,
            here: self.traffic(member),
            sent_there: testimony.map(|testimony| testimony.frames_sent),
            received_there: testimony.map(|testimony| testimony.frames_received),
        }
    }

    fn traffic(&self, member: Member) -> super::Traffic {
        self.protocol.sessions[member].link.counters.read()
    }

    fn transport_name(&self, member: Member) -> String {
        self.routes.all[self.protocol.sessions[member].link.route].name.clone()
    }
}

fn waits(testimonies: &Testimonies) -> impl Iterator<Item = (Member, &Wait)> {
    testimonies.iter().filter_map(|(&member, testimony)| match &testimony.as_ref()?.doing {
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
