//! The transports of one endpoint.

use crate::transport::Bulk;

pub(crate) struct Route {
    pub(crate) name: String,
    pub(crate) transport: Box<dyn Bulk>,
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
    pub(crate) fn for_sending(&mut self, route: usize) -> &mut dyn Bulk {
        if route >= self.polled {
            self.polled = route + 1;
        }
        &mut *self.all[route].transport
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
