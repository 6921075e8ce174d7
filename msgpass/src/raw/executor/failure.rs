//! How a collective finds that it has failed, and tells the other ranks.

use farside_fabric::internal::job::PeerLostExt;

use super::Execution;
use crate::core::{Member, State};
use crate::raw::Engine;
use crate::{Error, PeerLost, Rank, Result};

impl Execution {
    /// Fails if one of its requests has, or if the collective has elsewhere.
    #[inline(always)]
    pub(super) fn check_batch(&self, engine: &mut Engine) -> Result<()> {
        if engine.protocol.failures == self.failures_before && engine.losses.count() == 0 {
            return self.check_abort(engine);
        }
        self.look_for_failure(engine)
    }

    #[cold]
    fn look_for_failure(&self, engine: &mut Engine) -> Result<()> {
        for &id in &self.batch {
            if engine.is_over(id, true)
                && engine.protocol.request(id).is_some_and(|it| it.state() == State::Failed)
            {
                return Err(engine.explain(id));
            }
        }
        self.check(engine)
    }

    /// Fails if a member has, or has said that the collective has.
    #[inline(always)]
    pub(super) fn check(&self, engine: &Engine) -> Result<()> {
        if engine.losses.count() > 0
            && let Some((_, lost, _)) = engine.losses.among(&self.communicator)
            && lost.is_crash()
        {
            return Err(lost.clone().into());
        }
        self.check_abort(engine)
    }

    #[inline(always)]
    pub(super) fn check_abort(&self, engine: &Engine) -> Result<()> {
        match engine.protocol.aborted(self.context(), self.round.sequence) {
            Some((by, reason)) => Err(self.aborted(engine, *by, reason)),
            None => Ok(()),
        }
    }

    #[cold]
    fn aborted(&self, engine: &Engine, by: Member, reason: &str) -> Error {
        let communicator = &*self.communicator;
        let is_ours = |lost: &PeerLost| {
            let member = engine.protocol.sessions.member(lost.peer().id());
            member.and_then(|member| communicator.rank_of(member)).is_some()
        };
        let blamed = || engine.crash_blamed_by(by).filter(is_ours);
        engine.crash_among(communicator).or_else(blamed).map(Error::from).unwrap_or_else(|| {
            let at = communicator.rank_of(by).unwrap_or(Rank(by.0));
            Error::Collective { call: self.call.to_string(), at, reason: reason.to_owned() }
        })
    }

    /// A rank that leaves, or refuses our message, has often done so because of an earlier failure.
    #[cold]
    pub(super) fn first_cause(&self, engine: &mut Engine, error: Error) -> Error {
        if !matches!(error, Error::PeerLost(_) | Error::Refused { .. }) {
            return error;
        }
        engine.steps();
        let crash = engine.crash_among(&self.communicator).map(Error::from);
        crash.or_else(|| self.check(engine).err()).unwrap_or(error)
    }

    /// Takes back its buffers, and tells the other ranks why, unless they know.
    #[cold]
    pub(in crate::raw) fn abort(&mut self, engine: &mut Engine, cause: Result<&str, &Error>) {
        self.lengths.clear();
        let batch = std::mem::take(&mut self.batch);
        let all_know = matches!(cause, Err(Error::Collective { .. }));
        let (why, us) = (cause.map_or_else(Error::to_string, str::to_owned), engine.us);
        // First, since a transport may panic. The requests have their own borrows.
        self.bound.clear();
        engine.withdraw_all(&batch);
        let others = self.communicator.members().filter(|&(member, _)| member != us && !all_know);
        engine.protocol.abort_round((self.context(), self.round.sequence), others, &why);
        engine.flush();
    }
}
