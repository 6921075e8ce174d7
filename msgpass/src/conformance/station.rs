//! One node and its transport.

use std::collections::BTreeSet;

use farside_fabric::internal::progress::{Interest, Poller};

use super::rule::{Rule, Verdict};
use super::watch::Watch;
use crate::Node;
use crate::transport::Bulk;

/// Stations are known by their position, which is also their node's id.
pub(super) struct Station {
    /// `None` once it has been dropped.
    transport: Option<Box<dyn Bulk>>,
    pub(super) node: Node,
    /// The stations that it has been told to connect to, and not to disconnect from.
    pub(super) connected: BTreeSet<usize>,
    /// Whether waits leave it unpolled.
    pub(super) paused: bool,
    /// Watches the transport's descriptor, if it has one, just as an endpoint would.
    pub(super) poller: Option<Poller>,
    watch: Watch,
}

impl Station {
    pub(super) fn new(node: Node, transport: Box<dyn Bulk>, watch: Watch) -> Self {
        let connected = BTreeSet::new();
        Self { transport: Some(transport), node, connected, paused: false, poller: None, watch }
    }

    pub(super) fn call<R>(
        &mut self,
        method: &'static str,
        call: impl FnOnce(&mut dyn Bulk) -> R,
    ) -> R {
        let position = self.position();
        let transport = self.transport.as_deref_mut().expect("a closed station is not called");
        self.watch.call(method, position, || call(transport))
    }

    pub(super) fn watch_descriptor(&mut self) -> Verdict {
        let watched = self.call("descriptor", |transport| {
            transport.descriptor().map(|descriptor| {
                let poller = Poller::new()?;
                poller.watch(descriptor, Interest::Read).map(|()| poller)
            })
        });
        self.poller = watched.transpose().or_else(|error| Rule::Wakes.broken(error.to_string()))?;
        Ok(())
    }

    pub(super) fn is_polled(&self) -> bool {
        self.transport.is_some() && !self.paused
    }

    pub(super) fn close(&mut self) {
        self.connected.clear();
        let transport = self.transport.take();
        self.watch.call("drop", self.position(), || drop(transport));
    }

    fn position(&self) -> usize {
        self.node.id().0 as usize
    }
}
