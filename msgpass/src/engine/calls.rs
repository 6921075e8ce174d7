//! Starting operations, waiting for them, and what their outcomes mean.

use farside_fabric::internal::job::PeerLostExt;

use super::{Engine, Subject};
use crate::buffer::Keep;
use crate::matching::{Context, Member, Pattern, Topic};
use crate::protocol::{
    Envelope, Failure, InboundId, Misfit, Operation, OperationId, Outcome, Receipt, Site, Task,
};
use crate::{Deadline, Error, PeerLost, Rank, Result};

/// Operations on borrowed buffers. Those that are left when it drops are withdrawn.
pub(crate) struct Lent<'e, Ids: AsRef<[OperationId]>> {
    pub(crate) engine: &'e mut Engine,
    pub(crate) ids: Ids,
}

impl<Ids: AsRef<[OperationId]>> Drop for Lent<'_, Ids> {
    #[inline(always)]
    fn drop(&mut self) {
        let ids = self.ids.as_ref();
        if ids.iter().any(|&id| self.engine.protocol.operation(id).is_some()) {
            self.engine.withdraw_all(ids);
        }
    }
}

impl Engine {
    /// True if the message has left. If not, it needs an operation.
    #[inline(always)]
    pub(crate) fn send_at_once(
        &mut self,
        to: Member,
        envelope: Envelope,
        payload: &[u8],
    ) -> Result<bool> {
        if self.protocol.send_at_once(&mut self.routes, to, envelope, payload) {
            return Ok(true);
        }
        self.check_here(to).map(|()| false)
    }

    /// Fails if nothing more can be sent to a member.
    #[inline(never)]
    pub(crate) fn check_here(&mut self, member: Member) -> Result<()> {
        if self.protocol.sessions[member].link.is_open {
            return Ok(());
        }
        self.note_fault(member);
        Err(self.lost(member))
    }

    /// Waits for an operation that has just been started, and releases it whatever happens.
    #[inline(always)]
    pub(crate) fn run(&mut self, id: OperationId) -> Result<(Option<Receipt>, Option<Keep>)> {
        let lent = Lent { engine: self, ids: [id] };
        lent.engine.flush();
        lent.engine.wait_for_one(id)?;
        Ok((lent.engine.outcome(id)?, lent.engine.protocol.collect(id)))
    }

    /// Waits until it has an outcome.
    #[inline(always)]
    pub(crate) fn wait_for_one(&mut self, id: OperationId) -> Result<()> {
        let mut deadline = self.deadline;
        // The loop gives a flag and not an error, which would be copied about even when absent.
        let is_possible = self.wait(&mut deadline, Subject::All(&[id]), |engine, moved| {
            if engine.is_over(id, moved) {
                return Some(true);
            }
            let pattern = (!moved).then(|| engine.protocol.operation(id)?.unmatched())??;
            engine.only_we_could_send(pattern).then_some(false)
        })?;
        if is_possible { Ok(()) } else { Err(only_we_could_send()) }
    }

    /// Waits until all have succeeded, or one has failed. Those that are released are passed over.
    /// `check` may end the wait with an error of its own.
    #[inline]
    pub(crate) fn wait_for_all(
        &mut self,
        ids: &[OperationId],
        (deadline, subject): (&mut Deadline, Subject<'_>),
        mut check: impl FnMut(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let (mut rest, mut setbacks) = (ids, (0, 0));
        self.wait(deadline, subject, |engine, moved| {
            let now = (engine.protocol.failures, engine.losses.count());
            if std::mem::replace(&mut setbacks, now) != now {
                for &id in rest {
                    if let Some(Err(error)) = engine.is_over(id, true).then(|| engine.outcome(id)) {
                        return Some(Err(error));
                    }
                }
            }
            while let Some((&id, later)) = rest.split_first() {
                if !engine.protocol.operation(id).is_none_or(Operation::has_succeeded) {
                    return match engine.is_over(id, moved) {
                        true => Some(engine.outcome(id).map(drop)),
                        false => check(engine).err().map(Err),
                    };
                }
                rest = later;
            }
            Some(Ok(()))
        })?
    }

    /// The position of one that has an outcome.
    pub(crate) fn wait_for_any(&mut self, ids: &[OperationId]) -> Result<usize> {
        let (mut deadline, mut seen) = (self.deadline, None);
        self.wait(&mut deadline, Subject::Any(ids), |engine, moved| {
            let now = (engine.protocol.outcomes, engine.losses.count(), moved);
            let news = seen.replace(now) != Some(now);
            news.then(|| ids.iter().position(|&id| engine.is_over(id, moved)))?
        })
    }

    /// Whether it has an outcome or is released. A receive that can never match fails here.
    #[inline(always)]
    pub(crate) fn is_over(&mut self, id: OperationId, moving: bool) -> bool {
        let Some(operation @ Operation { outcome: None, .. }) = self.protocol.operation(id) else {
            return true;
        };
        let obstacle = match self.losses.count() {
            0 => None,
            _ => operation.unmatched().and_then(|pattern| self.obstacle(pattern, moving)),
        };
        obstacle.inspect(|&member| self.protocol.give_up(id, member)).is_some()
    }

    /// Whether nobody but the thread that is waiting could send such a message.
    #[inline(always)]
    fn only_we_could_send(&self, pattern: Pattern) -> bool {
        let is_alone = || self.rosters.get(&pattern.context).is_some_and(|r| r.size() == 1);
        pattern.from.map_or_else(is_alone, |from| from == self.us) && !self.promises.is_in_use()
    }

    pub(crate) fn wait_for_message(
        &mut self,
        pattern: Pattern,
        site: Site,
    ) -> Result<(InboundId, Receipt)> {
        let mut deadline = self.deadline;
        self.wait(&mut deadline, Subject::Probe(pattern, site), |engine, moved| {
            match engine.look_for_message(pattern, moved) {
                Ok(None) if !moved && engine.only_we_could_send(pattern) => {
                    Some(Err(only_we_could_send()))
                }
                found => found.transpose(),
            }
        })?
    }

    pub(crate) fn look_for_message(
        &mut self,
        pattern: Pattern,
        moving: bool,
    ) -> Result<Option<(InboundId, Receipt)>> {
        match (self.protocol.probe(pattern), self.obstacle(pattern, moving)) {
            (None, Some(member)) => Err(self.obstructed(member, Some(pattern))),
            (found, _) => Ok(found),
        }
    }

    /// A receive from anyone fails while a member is lost, but not ahead of what has arrived.
    #[inline(always)]
    pub(crate) fn catch_up_for(&mut self, pattern: Pattern) {
        if self.losses.count() > 0 && pattern.from.is_none() {
            self.steps();
        }
    }

    /// What an operation that is over came to: for a receive, which message it got.
    #[inline(always)]
    pub(crate) fn outcome(&self, id: OperationId) -> Result<Option<Receipt>> {
        match self.protocol.operation(id).and_then(|operation| operation.outcome.as_ref()) {
            Some(Outcome::Received(receipt)) => Ok(Some(*receipt)),
            Some(Outcome::Failed(failure)) => Err(self.explain(id, *failure)),
            _ => Ok(None),
        }
    }

    #[cold]
    fn explain(&self, id: OperationId, failure: Failure) -> Error {
        let task = self.protocol.operation(id).map(|operation| &operation.task);
        let or_crash = |member, error: Error| {
            let is_open = |lost: &PeerLost| !self.membership.is_removed(lost.peer().id());
            let crash = self.crash_blamed_by(member).filter(is_open);
            crash.map(|crash| crash.with_note(format!("then {error}")).into()).unwrap_or(error)
        };
        match failure {
            Failure::Lost(member) | Failure::Abandoned(member) => match task {
                Some(Task::Receive(receive)) => self.obstructed(member, Some(receive.pattern)),
                _ => self.lost(member),
            },
            Failure::Unfinished(receipt) => {
                self.protocol.report_unfinished(receipt);
                let note = "it had not finished sending this message".to_owned();
                self.loss_of(receipt.label.from).with_note(note).into()
            }
            Failure::Cancelled(member) => match self.losses.of(member) {
                Some(lost) => lost.clone().into(),
                None => or_crash(member, Error::Cancelled { node: self.node(member) }),
            },
            Failure::Refused(member) => {
                let what = match task {
                    Some(Task::Send(send)) => self.describe_payload(send),
                    _ => String::new(),
                };
                or_crash(member, Error::Refused { node: self.node(member), what })
            }
            Failure::Misfit(Receipt { label, length, .. }, misfit) => {
                let (from, problem) = (self.rank(label.context, label.from), misfit.to_string());
                match (label.topic, misfit) {
                    (Topic::Tag(tag), _) => Error::Misfit { from, tag, bytes: length, problem },
                    (_, Misfit::OtherType { sent, wanted }) => {
                        Error::types_differ(from, sent, wanted)
                    }
                    (_, Misfit::TooLong(room)) => Error::lengths_differ(from, length, room),
                    _ => Error::lengths_differ(from, length, 0),
                }
            }
        }
    }

    fn rank(&self, context: Context, member: Member) -> Rank {
        self.rosters.get(&context).and_then(|it| it.rank_of(member)).unwrap_or(Rank(member.0))
    }

    /// Fails a collective that waits for a rank whose call has another type, and so never matches.
    pub(super) fn check_types(&self, subject: Subject<'_>) -> Result<()> {
        let Subject::Collective(_, context, call) = subject else { return Ok(()) };
        let Some((from, sent)) = self.protocol.other_type(context, call.element) else {
            return Ok(());
        };
        Err(Error::types_differ(self.rank(context, from), sent, call.element))
    }

    /// After this, no transfer touches the operations' buffers.
    #[cold]
    pub(crate) fn withdraw_all(&mut self, ids: &[OperationId]) {
        /// A flush runs the user's transports and wakers, and a panic there must not stop this.
        struct Rest<'a>(&'a mut Engine, Option<&'a [OperationId]>);

        impl Drop for Rest<'_> {
            fn drop(&mut self) {
                if let Some(ids) = self.1 {
                    self.0.flush();
                    self.0.withdraw_all(ids);
                }
            }
        }

        // So that a message which one of them gives back does not go to the next.
        ids.iter().for_each(|&id| self.protocol.unpost(id));
        let mut rest = Rest(self, None);
        for (position, &id) in ids.iter().enumerate() {
            rest.1 = Some(&ids[position + 1..]);
            rest.0.protocol.withdraw(id, None);
            rest.0.flush();
        }
        rest.1 = None;
    }

    #[inline(always)]
    pub(crate) fn wait_until(
        &mut self,
        (mut deadline, site): (Deadline, Site),
        mut done: impl FnMut() -> bool,
    ) -> Result<()> {
        let obstacle = self.wait(&mut deadline, Subject::Condition(site), |engine, moved| {
            if engine.fault.is_some() || done() {
                return Some(None);
            }
            engine.obstacle_to_handlers(moved).map(Some)
        })?;
        match obstacle {
            None => self.take_fault(),
            Some(member) => Err(self.obstructed(member, None)),
        }
    }
}

#[cold]
fn only_we_could_send() -> Error {
    Error::Misuse("only this rank could send that, and it has not".to_owned())
}
