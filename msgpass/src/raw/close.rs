//! Seeing the last messages off.

use std::time::Duration;

use farside_fabric::internal::text::warn;

use super::wait::{Hold, wait};
use super::{Engine, Subject};
use crate::core::Member;
use crate::{Deadline, Error, Result};

/// Which sends a drain waits for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Sends {
    All,
    /// Those whose bytes the transport or the outbox has taken.
    Complete,
}

/// Waits until all that was sent has reached the members that are still there.
pub(super) fn drain(engine: &mut impl Hold, mut deadline: Deadline) -> Result<()> {
    match drain_sends(engine, Sends::All, &mut deadline) {
        Err(deadlock @ Error::Deadlock { .. }) => {
            drain_sends(engine, Sends::Complete, &mut deadline).and(Err(deadlock))
        }
        drained => drained.and_then(|()| engine.take_fault()),
    }
}

fn drain_sends(engine: &mut impl Hold, sends: Sends, deadline: &mut Deadline) -> Result<()> {
    let check = |engine: &mut Engine, _| {
        engine.members().all(|member| has_drained(engine, member, sends)).then_some(())
    };
    engine.drains += 1;
    let drained = check(engine, true)
        .map_or_else(|| wait(engine, deadline, Subject::Drain(sends), check), Ok);
    engine.drains -= 1;
    drained
}

/// As [`drain`], when no receive can be posted any more.
pub(super) fn close(mut engine: &mut Engine, deadline: Deadline) -> Result<()> {
    engine.is_closed = true;
    engine.protocol.start_leaving();
    engine.refresh();
    if !std::thread::panicking() {
        refuse_messages_if_sending(engine);
    }
    drain(&mut engine, deadline)
}

/// Two members that have sent each other what neither wants must not wait for ever.
pub(super) fn refuse_messages_if_sending(engine: &mut Engine) {
    if engine.protocol.sessions.iter().any(|(_, session)| session.is_sending()) {
        engine.protocol.close_every_context();
        engine.flush();
    }
}

pub(super) fn undrained(engine: &mut Engine, sends: Sends) -> Vec<Member> {
    engine.members().filter(|&member| !has_drained(engine, member, sends)).collect()
}

fn has_drained(engine: &mut Engine, member: Member, sends: Sends) -> bool {
    let session = &engine.protocol.sessions[member];
    let connection = &session.connection;
    let is_sending = match sends {
        Sends::All => session.is_sending(),
        Sends::Complete => session.has_frames_queued(),
    };
    if !connection.is_open() || is_sending {
        return !connection.is_open();
    }
    engine.transports[connection.transport].drained(connection.peer).unwrap_or_else(|error| {
        engine.broken(member, &error);
        true
    })
}

impl Drop for Engine {
    fn drop(&mut self) {
        const AFTER_A_PANIC: Duration = Duration::from_secs(1);
        let usual = self.closing_deadline;
        let deadline = if std::thread::panicking() { AFTER_A_PANIC.into() } else { usual };
        if !self.is_closed
            && let Err(error) = close(self, deadline)
        {
            warn(format_args!("while closing {}: {error}", self.membership.label()));
        }
        // A peer that hears that we have left frees what we were writing to.
        self.protocol.abort_writes(&mut self.transports);
    }
}
