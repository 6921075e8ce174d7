//! The rules of the contract, and the report that one is broken.

use std::fmt;

/// A promise that a transport makes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Rule {
    /// Transports on one host start, and accept each other. Usually the address leaves something
    /// out, or `disconnect` leaves something behind that stops the next `connect`.
    Connects,
    /// Every call returns without waiting. Usually a descriptor was left in blocking mode, or
    /// `try_send` loops until there is room.
    NeverBlocks,
    /// No call panics. Usually it unwraps a peer that is not connected, or trusts a length.
    NeverPanics,
    /// A frame that was taken comes out of the peer's `poll`, with no further send. Usually a
    /// doorbell is not rung, no receive is posted, or `poll` looks at the wrong queue.
    Delivers,
    /// No frame goes missing. Usually an index wraps wrongly, or a lossy link does not resend.
    NoLoss,
    /// No frame arrives twice. Usually a slot is not released, or a resend is not recognised.
    NoDuplicates,
    /// Frames from one peer arrive in the order sent. Usually some take a second path or queue.
    InOrder,
    /// A frame arrives with the length that was sent. Usually a receive buffer is shorter than
    /// `frame_limit`, or a short read or write was taken for a whole one.
    Whole,
    /// A frame arrives with the bytes that were sent, and none is made up. Usually a buffer is
    /// reused too soon, or `try_send` keeps a pointer to its parts.
    Intact,
    /// A frame reaches the peer that it was sent to, under the name of the peer that sent it.
    /// Usually a position in a table is mistaken for a node's id.
    RightPeer,
    /// A frame is all of its parts, in order. Usually an empty part is taken for the last.
    Gathers,
    /// `frame_limit` is at least 64, and a frame of that length gets through. Usually it does not
    /// allow for the transport's own header.
    HonestLimit,
    /// `Taken` means that the frame will arrive, and `Busy` that it will not. Usually a full queue
    /// or `EAGAIN` is ignored.
    HonestBusy,
    /// A busy peer has room again once both sides have polled. Usually credits or send buffers are
    /// not given back.
    MakesRoom,
    /// No error is reported for a peer that is connected and well. Usually `EAGAIN` is passed on.
    NoFalseFailure,
    /// After `arm` has allowed a long sleep, a frame, room or a finished transfer makes the
    /// descriptor readable anew. Usually a one-shot interrupt is not requested again, or only
    /// frames signal it.
    Wakes,
    /// `drained` turns true, and only when the peer would get every frame without the sender.
    /// Usually it counts frames that still sit in a queue on the sender's side.
    HonestDrained,
    /// `Event::Failed` comes after the peer's last frame. Usually `poll` looks for a hang-up first.
    FailsLast,
    /// Nothing from a connection is reported after `disconnect`, even once that peer is connected
    /// again. Usually its frames are still in a queue that all peers share.
    Forgets,
    /// Losing one peer disturbs no other. Usually a shared queue is cleared, or positions shift.
    OthersGoOn,
    /// Some bulk transfer is planned, and each kind that is planned can succeed. Otherwise there
    /// is nothing to check, and every long message would quietly travel as frames.
    BulkWorks,
    /// A pending transfer gets one `Event::Finished`, with its own peer and token, and an aborted
    /// one gets none. Usually the request is not signaled, or its failure is swallowed.
    BulkFinishes,
    /// When a transfer is reported as done, the right bytes are in place. Usually the offset is
    /// ignored, or posting is mistaken for completion.
    BulkIntact,
    /// A transfer changes only its destination, and only with write access. Usually a length is
    /// rounded up to a word or a page.
    BulkInBounds,
    /// `register` appends to the key; and a key that makes no sense, or a range that reaches
    /// outside its memory, is an error. Usually the key holds no length, or a sum overflows.
    BulkChecksKeys,
    /// Memory is left alone once its transfer is over, also by `abort` or `disconnect`. Usually
    /// the request is forgotten while the device still has it.
    BulkStops,
    /// Frames go on flowing after a transfer has failed. Usually both share a queue pair, which
    /// the failure has put in its error state.
    BulkFailsAlone,
    /// `try_send_with` calls `fill` once, with as many bytes as were asked for, and sends those.
    /// Usually it lends its whole buffer, or sends before `fill` has run.
    Packs,
}

impl Rule {
    fn promise(self) -> &'static str {
        match self {
            Self::Connects => "transports on one host start and connect",
            Self::NeverBlocks => "no call waits",
            Self::NeverPanics => "no call panics",
            Self::Delivers => "a frame that was taken comes out of the peer's poll",
            Self::NoLoss => "no frame goes missing",
            Self::NoDuplicates => "no frame arrives twice",
            Self::InOrder => "frames arrive in the order sent",
            Self::Whole => "a frame keeps its length",
            Self::Intact => "a frame keeps its bytes",
            Self::RightPeer => "a frame reaches its receiver under its sender's name",
            Self::Gathers => "a frame is all of its parts, in order",
            Self::HonestLimit => "frame_limit is at least 64, and such a frame gets through",
            Self::HonestBusy => "a taken frame arrives, and a busy one does not",
            Self::MakesRoom => "a busy peer has room again once both sides have polled",
            Self::NoFalseFailure => "a healthy peer is not reported as failed",
            Self::Wakes => "an armed descriptor turns readable when there is work",
            Self::HonestDrained => "drained turns true when the peer has every frame",
            Self::FailsLast => "a peer's failure comes after its last frame",
            Self::Forgets => "nothing from a connection is reported after disconnect",
            Self::OthersGoOn => "losing one peer disturbs no other",
            Self::BulkWorks => "bulk transfers are planned, and can succeed",
            Self::BulkFinishes => "each pending transfer is reported once",
            Self::BulkIntact => "a finished transfer has put the right bytes in place",
            Self::BulkInBounds => "a transfer changes only what it may",
            Self::BulkChecksKeys => "keys are appended, and a bad key or range is an error",
            Self::BulkStops => "memory is left alone once its transfer is over",
            Self::BulkFailsAlone => "frames go on flowing after a failed transfer",
            Self::Packs => "try_send_with sends what one call of fill wrote",
        }
    }

    pub(super) fn broken<T>(self, evidence: impl Into<String>) -> Verdict<T> {
        Err(Violation { rule: self, evidence: evidence.into(), stage: String::new() })
    }
}

/// The first broken rule that the kit came upon. `Debug` prints the same sentence as `Display`.
#[derive(Clone, thiserror::Error)]
#[error("the transport breaks rule {rule:?} ({}): while {stage}, {evidence}", rule.promise())]
pub struct Violation {
    rule: Rule,
    evidence: String,
    stage: String,
}

impl Violation {
    /// The rule, whose documentation gives the usual cause.
    pub fn rule(&self) -> Rule {
        self.rule
    }

    /// What the kit saw, in words.
    pub fn evidence(&self) -> &str {
        &self.evidence
    }

    /// Names `cause` instead, if the rule so far is one of its `symptoms`.
    pub(super) fn blame(self, cause: Rule, symptoms: &[Rule]) -> Self {
        if symptoms.contains(&self.rule) { Self { rule: cause, ..self } } else { self }
    }

    pub(super) fn during(self, stage: String) -> Self {
        Self { stage, ..self }
    }
}

// `unwrap` and a failing `main` show this one.
impl fmt::Debug for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

pub(crate) type Verdict<T = ()> = Result<T, Violation>;

/// The ways in which a frame fails to get through at all.
pub(crate) const STOPPAGES: &[Rule] =
    &[Rule::Delivers, Rule::NoLoss, Rule::MakesRoom, Rule::NoFalseFailure];
