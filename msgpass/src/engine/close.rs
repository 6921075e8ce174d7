//! Seeing the last messages off.

use std::time::Duration;

use super::{Engine, Subject};
use crate::matching::Member;
use crate::{Deadline, Result};

impl Engine {
    /// Waits until all that was sent has reached the members that are still there.
    pub(crate) fn drain(&mut self, mut deadline: Deadline) -> Result<()> {
        self.is_draining = true;
        let drained = self.wait(&mut deadline, Subject::Drain, |engine, _| {
            engine.members().all(|member| engine.has_drained(member)).then_some(())
        });
        self.is_draining = false;
        drained.and_then(|()| self.take_fault())
    }

    /// As [`drain`](Self::drain), when no receive can be posted any more.
    pub(crate) fn close(&mut self, deadline: Deadline) -> Result<()> {
        self.is_closed = true;
        self.protocol.start_leaving();
        self.refresh();
        // Two members that have sent each other what neither wants must not wait for ever.
        let is_sending = self.protocol.sessions.iter().any(|(_, session)| session.is_sending());
        if is_sending && !std::thread::panicking() {
            self.protocol.close_every_context();
            self.flush();
        }
        self.drain(deadline)
    }

    pub(crate) fn undrained(&mut self) -> Vec<Member> {
        self.members().filter(|&member| !self.has_drained(member)).collect()
    }

    fn has_drained(&mut self, member: Member) -> bool {
        let session = &self.protocol.sessions[member];
        if !session.link.is_open || session.is_sending() {
            return !session.link.is_open;
        }
        match self.routes.all[session.link.route].transport.drained(session.link.peer) {
            Ok(drained) => drained,
            Err(error) => {
                self.broken(member, &error);
                true
            }
        }
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        const AFTER_A_PANIC: Duration = Duration::from_secs(1);
        let deadline = if std::thread::panicking() { AFTER_A_PANIC.into() } else { self.deadline };
        if !self.is_closed
            && let Err(error) = self.close(deadline)
        {
            tracing::warn!("while closing {}: {error}", self.presence.label());
        }
        // A peer that hears that we have left frees what we were writing to.
        self.protocol.abort_writes(&mut self.routes);
    }
}
