//! What a request has come to, and how its owner releases it.

use farside_fabric::internal::job::PeerLostExt;

use super::{Engine, Subject, nonblocking, stall};
use crate::core::{
    Context, Envelope, Failure, Kind, Member, Misfit, Owner, Pattern, Receipt, Request, RequestId,
    State,
};
use crate::data::KeepAlive;
use crate::stall::SHOWN;
use crate::{Error, PeerLost, Rank, Result};

impl Engine {
    /// Fails if nothing more can be sent to a member.
    #[inline]
    pub(crate) fn check_open(&mut self, member: Member) -> Result<()> {
        if self.protocol.sessions[member].connection.is_open() {
            return Ok(());
        }
        self.note_fault(member);
        Err(self.loss_of(member).into())
    }

    /// As [`check_open`](Self::check_open), for a send that could not leave at once.
    ///
    /// A caller that only sends has not polled for the credit that has come back. Without that, a
    /// short message would wait for its receive.
    pub(crate) fn prepare_send(&mut self, envelope: Envelope) -> Result<()> {
        if self.protocol.sessions[envelope.member()].is_low_on_credit(envelope) {
            self.steps();
        }
        self.check_open(envelope.member())
    }

    /// Whether it is over or released. A receive that can never match fails here.
    #[inline(always)]
    pub(crate) fn is_over(&mut self, id: RequestId, moving: bool) -> bool {
        self.protocol.request(id).is_none_or(Request::is_over)
            || self.losses.count() > 0 && self.fail_if_hopeless(id, moving)
    }

    #[cold]
    fn fail_if_hopeless(&mut self, id: RequestId, moving: bool) -> bool {
        let pattern = self.protocol.request(id).and_then(Request::unmatched);
        let obstacle = pattern.and_then(|pattern| self.obstacle(pattern, moving));
        obstacle.inspect(|&member| self.protocol.give_up(id, member)).is_some()
    }

    /// The message that a receive would take now.
    pub(crate) fn look_for_message(
        &mut self,
        pattern: Pattern,
        reserve: bool,
        moving: bool,
    ) -> Result<Option<Receipt>> {
        let found =
            if reserve { self.protocol.reserve(pattern) } else { self.protocol.probe(pattern) };
        match found.is_none().then(|| self.obstacle(pattern, moving)) {
            Some(Some(member)) => Err(self.obstructed(member, Some(pattern))),
            _ => Ok(found),
        }
    }

    /// A receive from anyone fails while a member is lost, but not ahead of what has arrived.
    #[inline(always)]
    pub(crate) fn catch_up_for(&mut self, pattern: Pattern) {
        if pattern.from().is_none() && self.losses.count() > 0 {
            self.steps();
        }
    }

    /// Of a request that is over and not released: its message, or why it failed.
    #[inline]
    pub(crate) fn outcome(&mut self, id: RequestId) -> Result<Receipt> {
        let request = self.protocol.request(id).expect("its owner has not released it");
        match request.state() {
            State::Complete => Ok(request.receipt()),
            _ => Err(self.explain(id)),
        }
    }

    #[cold]
    pub(super) fn explain(&mut self, id: RequestId) -> Error {
        let request = self.protocol.request(id).expect("its owner has not released it");
        let or_crash = |member, error: Error| {
            let is_open = |lost: &PeerLost| !self.membership.is_removed(lost.peer().id());
            let crash = self.crash_blamed_by(member).filter(is_open);
            crash.map(|crash| crash.with_note(format!("then {error}")).into()).unwrap_or(error)
        };
        match request.failure().expect("it has failed") {
            Failure::Lost(member) | Failure::Exposed(member) if request.kind.is_receive() => {
                self.obstructed(member, Some(request.pattern()))
            }
            Failure::Lost(member) | Failure::Exposed(member) => self.loss_of(member).into(),
            Failure::Unfinished(receipt) => {
                self.protocol.report_unfinished(receipt);
                let note = "it had not finished sending this message".to_owned();
                self.loss_of(receipt.envelope.member()).with_note(note).into()
            }
            Failure::Cancelled(member) => match self.losses.of(member) {
                Some(lost) => lost.clone().into(),
                None => or_crash(member, Error::Cancelled { node: self.node(member) }),
            },
            Failure::Refused(member) => {
                let what = stall::describe_payload(self, request.receipt());
                or_crash(member, Error::Refused { node: self.node(member), what })
            }
            Failure::Misfit(Receipt { envelope, length, .. }, misfit) => {
                let from = self.rank(envelope.context(), envelope.member());
                match misfit {
                    _ if envelope.is_tagged() => {
                        let (tag, problem) = (envelope.tag(), misfit.to_string());
                        Error::Misfit { from, tag, bytes: length, problem }
                    }
                    Misfit::OtherType { sent, wanted } => Error::types_differ(from, sent, wanted),
                    Misfit::TooLong(room) => Error::lengths_differ(from, length, room),
                    _ => Error::lengths_differ(from, length, 0),
                }
            }
            Failure::Collective => self.collectives.take_error(id),
        }
    }

    pub(super) fn rank(&self, context: Context, member: Member) -> Rank {
        self.communicators.get(&context).and_then(|it| it.rank_of(member)).unwrap_or(Rank(member.0))
    }

    /// Fails a quiet wait for what can never come: a message that only this thread could send, or
    /// one from a rank whose collective has another type.
    pub(super) fn check_possible(&self, subject: Subject<'_>) -> Result<()> {
        let is_ours = |pattern: Pattern| match pattern.from() {
            Some(from) => from == self.us,
            None => self.communicators.get(&pattern.context()).is_some_and(|it| it.size() == 1),
        };
        let is_ours_to_send = match subject {
            Subject::Probe(pattern, _) => is_ours(pattern),
            Subject::All(ids) => {
                ids.iter().filter_map(|&id| self.protocol.request(id)?.unmatched()).any(is_ours)
            }
            _ => false,
        };
        if is_ours_to_send && self.has_only_this_caller() {
            return Err(Error::Misuse("only this rank could send that, and it has not".to_owned()));
        }
        stall::batches(self, subject).take(SHOWN).try_for_each(|batch| {
            let (round, ours) = ((batch.context, batch.sequence), batch.call.element);
            self.protocol.other_type(round, ours).map_or(Ok(()), |(from, sent)| {
                Err(Error::types_differ(self.rank(batch.context, from), sent, ours))
            })
        })
    }

    /// Releases a request that is complete. Gives the buffer that it kept alive, if any.
    pub(crate) fn collect(&mut self, id: RequestId) -> Option<KeepAlive> {
        if self.protocol.request(id)?.kind == Kind::Collective {
            let execution = nonblocking::release(self, id)?;
            self.collectives.recycle(execution);
            return None;
        }
        self.protocol.collect(id)
    }

    /// The same for one that keeps no buffer alive, if it is not released yet.
    #[inline(always)]
    pub(crate) fn release_complete(&mut self, id: RequestId) {
        if self.collectives.has(id) || self.protocol.try_collect(id).is_none() {
            drop(self.collect(id));
        }
    }

    /// Releases a request in any state, as if it had never been started, as far as that can be.
    /// A collective that is not over fails at the other ranks.
    ///
    /// A receive that is exposed to its sender must be given its buffer. No transfer touches any
    /// other buffer after this.
    pub(crate) fn withdraw(&mut self, id: RequestId, buffer: Option<KeepAlive>) {
        if self.protocol.request(id).is_some_and(|request| request.kind == Kind::Collective) {
            self.collect(id);
        }
        self.protocol.withdraw(id, buffer);
        self.flush();
    }

    /// For an owner that loses interest. A send goes on, and anything else is withdrawn.
    pub(crate) fn abandon(&mut self, id: RequestId, buffer: Option<KeepAlive>) {
        match self.protocol.request(id) {
            Some(send) if send.kind.is_send() && !send.is_over() => {
                self.protocol.hand_over(id, Owner::NOBODY, buffer);
            }
            _ => self.withdraw(id, buffer),
        }
    }

    #[cold]
    #[inline(never)]
    pub(super) fn withdraw_one(&mut self, id: RequestId) {
        self.withdraw(id, None);
    }

    /// Withdraws requests of which none is exposed.
    #[cold]
    pub(crate) fn withdraw_all(&mut self, ids: &[RequestId]) {
        /// A flush runs the user's transports and wakers, and a panic there must not stop this.
        struct Rest<'a>(&'a mut Engine, Option<&'a [RequestId]>);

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
            rest.0.withdraw(id, None);
        }
        rest.1 = None;
    }
}
