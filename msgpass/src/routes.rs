//! The transports of one endpoint.

use std::ops::{Deref, DerefMut};

use crate::transport::{Bulk, Shm, Transport, TransportError};
use crate::{Attempt, Peer};

pub(crate) struct Route {
    pub(crate) name: String,
    pub(crate) transport: Carrier,
}

/// Any transport. Shared memory is told apart because it is fast enough for an indirect call, and
/// for parts of unknown length, to be a large share of a message's cost.
#[allow(clippy::large_enum_variant, reason = "an endpoint has a few, and a box is one more load")]
pub(crate) enum Carrier {
    Shm(Shm),
    Other(Box<dyn Bulk>),
}

impl Carrier {
    #[cfg(test)]
    pub(crate) fn boxed(self) -> Box<dyn Bulk> {
        match self {
            Self::Shm(shm) => Box::new(shm),
            Self::Other(other) => other,
        }
    }

    #[inline(always)]
    pub(crate) fn try_send<const PARTS: usize>(
        &mut self,
        peer: Peer,
        parts: [&[u8]; PARTS],
    ) -> Result<Attempt, TransportError> {
        match self {
            Self::Shm(shm) => Transport::try_send(shm, peer, &parts),
            // A copy, so that the other arm's parts can stay in registers.
            Self::Other(other) => other.try_send(peer, &{ parts }),
        }
    }
}

impl Deref for Carrier {
    type Target = dyn Bulk;

    fn deref(&self) -> &dyn Bulk {
        match self {
            Self::Shm(shm) => shm,
            Self::Other(other) => &**other,
        }
    }
}

impl DerefMut for Carrier {
    fn deref_mut(&mut self) -> &mut dyn Bulk {
        match self {
            Self::Shm(shm) => shm,
            Self::Other(other) => &mut **other,
        }
    }
}

/// Routes, of which the last leads to ourselves.
pub(crate) struct Routes {
    pub(crate) all: Vec<Route>,
    /// How many to poll. The last is left out until it is used.
    polled: usize,
    /// The one to poll next, so that none starves the others.
    turn: usize,
}

impl Routes {
    pub(crate) fn new(all: Vec<Route>) -> Self {
        Self { polled: all.len() - 1, turn: 0, all }
    }

    #[inline(always)]
    pub(crate) fn for_sending(&mut self, route: usize) -> &mut Carrier {
        if route >= self.polled {
            self.polled = route + 1;
        }
        &mut self.all[route].transport
    }

    #[inline(always)]
    pub(crate) fn polled(&self) -> usize {
        self.polled
    }

    /// The position of the next one to poll.
    #[inline(always)]
    pub(crate) fn next_turn(&mut self) -> usize {
        let route = self.turn;
        self.turn = if route + 1 < self.polled { route + 1 } else { 0 };
        route
    }
}
