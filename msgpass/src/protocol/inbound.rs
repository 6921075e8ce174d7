//! A matched message at its receiver, from its first frame until a receive has all of it.

use smallvec::SmallVec;

use super::credit::Credit;
use super::frame::Transfer;
use super::operation::{OperationId, Receipt};
use crate::buffer::{Keep, LoanMut};
use crate::transport::{Grant, Token};

slotmap::new_key_type! { pub(crate) struct InboundId; }

/// A short message needs no allocation even if it is early.
pub(super) type Bytes = SmallVec<[u8; 32]>;

#[derive(Debug)]
pub(super) struct Inbound {
    pub(super) receipt: Receipt,
    /// What its sender gets back when it is gone.
    pub(super) cost: Credit,
    pub(super) body: Body,
}

#[derive(Debug)]
pub(super) enum Body {
    Whole(Bytes),
    /// With its sender, which may have sent a key to it.
    Offered(Transfer, Bytes),
    Arriving(Box<Arrival>),
    /// Its sender exited first. It fails one receive, which so takes no later message for it.
    Unfinished,
}

#[derive(Debug)]
pub(super) struct Arrival {
    pub(super) transfer: Transfer,
    /// Once begun, a message goes on arriving even if its receive is withdrawn.
    pub(super) taker: Taker,
    pub(super) landing: Landing,
    /// The bytes before this have landed.
    pub(super) filled: usize,
    pub(super) reading: Option<Token>,
    /// What lets the sender write the bytes from this offset on.
    pub(super) push: Option<(Grant, usize)>,
    /// Cleared when a read has failed.
    pub(super) trusts_bulk: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Taker {
    /// It is queued, or a probe has reserved it.
    NotYet,
    Receive(OperationId),
    /// Its communicator or its collective is over.
    Never,
}

/// Where the bytes go.
#[derive(Debug)]
pub(super) enum Landing {
    /// Into the buffer of the receive that takes it.
    Direct(LoanMut),
    /// Into the buffer of a receive that was withdrawn, which the sender may be writing to.
    Parked(LoanMut, Keep),
    Held(Vec<u8>),
}

impl Arrival {
    pub(super) fn new(transfer: Transfer) -> Box<Self> {
        Box::new(Self {
            transfer,
            taker: Taker::NotYet,
            landing: Landing::Held(Vec::new()),
            filled: 0,
            reading: None,
            push: None,
            trusts_bulk: true,
        })
    }

    pub(super) fn append(&mut self, piece: &[u8]) {
        match &mut self.landing {
            Landing::Direct(loan) | Landing::Parked(loan, _) => loan.write(self.filled, piece),
            Landing::Held(bytes) => bytes.extend_from_slice(piece),
        }
        self.filled += piece.len();
    }

    /// Where a bulk transfer may put the bytes.
    pub(super) fn target(&self) -> Option<LoanMut> {
        match self.landing {
            Landing::Direct(loan) | Landing::Parked(loan, _) if self.trusts_bulk => Some(loan),
            _ => None,
        }
    }
}
