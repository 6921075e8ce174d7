//! The transports of one endpoint.

use std::ops::{Index, IndexMut};

use super::{ActiveMessage, Delivery, Port, Protocol};

pub(crate) struct Route {
    pub(crate) name: String,
    pub(crate) transport: Box<dyn Port>,
}

/// A place in [`Transports`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct TransportIndex(pub(crate) u32);

/// The last of them leads to ourselves.
pub(crate) struct Transports {
    routes: Vec<Route>,
    /// How many to poll. The last is left out until it is used.
    polled: u32,
    /// The one to poll first, so that none starves the others.
    turn: u32,
}

impl Transports {
    pub(crate) fn new(routes: Vec<Route>) -> Self {
        Self { polled: routes.len() as u32 - 1, turn: 0, routes }
    }

    pub(crate) fn name(&self, index: TransportIndex) -> &str {
        &self.routes[index.0 as usize].name
    }

    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = &mut dyn Port> {
        self.routes.iter_mut().map(|route| -> &mut dyn Port { &mut *route.transport })
    }

    /// A transport, which is polled from now on.
    #[inline]
    pub(super) fn for_sending(&mut self, index: TransportIndex) -> &mut dyn Port {
        self.polled = self.polled.max(index.0 + 1);
        &mut self[index]
    }

    /// Polls each up to so many times, until one has something.
    #[inline(always)]
    pub(crate) fn deliver(
        &mut self,
        protocol: &mut Protocol,
        active: &mut ActiveMessage,
        polls: u32,
    ) -> Delivery {
        match self.polled {
            1 => self[TransportIndex(0)].deliver(protocol, active, TransportIndex(0), polls),
            _ => self.deliver_by_turns(protocol, active, polls),
        }
    }

    #[inline(never)]
    fn deliver_by_turns(
        &mut self,
        protocol: &mut Protocol,
        active: &mut ActiveMessage,
        polls: u32,
    ) -> Delivery {
        for _ in 0..polls.div_ceil(self.polled.max(1)) * self.polled {
            let index = TransportIndex(self.turn);
            self.turn = if index.0 + 1 < self.polled { index.0 + 1 } else { 0 };
            match self[index].deliver(protocol, active, index, 1) {
                Delivery::Nothing => {}
                delivery => return delivery,
            }
        }
        Delivery::Nothing
    }
}

impl Index<TransportIndex> for Transports {
    type Output = dyn Port;

    #[inline(always)]
    fn index(&self, index: TransportIndex) -> &dyn Port {
        &*self.routes[index.0 as usize].transport
    }
}

impl IndexMut<TransportIndex> for Transports {
    #[inline(always)]
    fn index_mut(&mut self, index: TransportIndex) -> &mut dyn Port {
        &mut *self.routes[index.0 as usize].transport
    }
}
