//! Seeing the last messages off.

use std::time::Duration;

use farside_fabric::internal::text::warn;

use super::{Engine, Subject};
use crate::matching::Member;
use crate::{Deadline, Error, Result};

/// Which sends a drain waits for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Sends {
    All,
    /// Those whose bytes the transport or the outbox has taken.
    Complete,
}

impl Engine {
    /// Waits until all that was sent has reached the members that are still there.
    pub(crate) fn drain(&mut self, mut deadline: Deadline) -> Result<()> {
        match self.drain_sends(Sends::All, &mut deadline) {
            Err(deadlock @ Error::Deadlock { .. }) => {
                self.drain_sends(Sends::Complete, &mut deadline).and(Err(deadlock))
            }
            drained => drained.and_then(|()| self.take_fault()),
        }
    }

    fn drain_sends(&mut self, sends: Sends, deadline: &mut Deadline) -> Result<()> {
        self.is_draining = true;
        let drained = self.wait(deadline, Subject::Drain(sends), |engine, _| {
            engine.members().all(|member| engine.has_drained(member, sends)).then_some(())
        });
        self.is_draining = false;
        drained
    }

    /// As [`drain`](Self::drain), when no receive can be posted any more.
    pub(crate) fn close(&mut self, deadline: Deadline) -> Result<()> {
        self.is_closed = true;
        self.protocol.start_leaving();
        self.refresh();
        if !std::thread::panicking() {
            self.refuse_messages_if_sending();
        }
        self.drain(deadline)
    }

    /// Two members that have sent each other what neither wants must not wait for ever.
    pub(super) fn refuse_messages_if_sending(&mut self) {
        if self.protocol.sessions.iter().any(|(_, session)| session.is_sending()) {
            self.protocol.close_every_context();
            self.flush();
        }
    }

    pub(crate) fn undrained(&mut self, sends: Sends) -> Vec<Member> {
        self.members().filter(|&member| !self.has_drained(member, sends)).collect()
    }

    fn has_drained(&mut self, member: Member, sends: Sends) -> bool {
        let session = &self.protocol.sessions[member];
        let is_sending = match sends {
            Sends::All => session.is_sending(),
            Sends::Complete => session.has_frames_queued(),
        };
        if !session.link.is_open || is_sending {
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
            warn(format_args!("while closing {}: {error}", self.membership.label()));
        }
        // A peer that hears that we have left frees what we were writing to.
        self.protocol.abort_writes(&mut self.routes);
    }
}
