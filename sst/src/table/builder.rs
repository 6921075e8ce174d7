//! Opening a table together with its members.

use std::time::Duration;

use farside_fabric::internal::process::flush_served;
use farside_fabric::internal::progress::BiasedLock;
use farside_fabric::internal::window::RawWindow;
use farside_fabric::{Window, WindowBuilder};

use super::replica::Replica;
use super::schema::difference;
use crate::{Deadline, Node, Peer, Result, Schema, Table};

/// Settings for a [`Table`].
#[derive(Clone, Debug)]
#[must_use]
pub struct TableBuilder {
    window: WindowBuilder,
    schema: Schema,
}

impl TableBuilder {
    pub(super) fn new(name: &str, schema: Schema) -> Self {
        Self { window: Window::builder(name, schema.window_words()), schema }
    }

    /// Shares the table with these peers, each of which must list us. By default, with all.
    pub fn peers(self, peers: impl IntoIterator<Item = Peer>) -> Self {
        Self { window: self.window.peers(peers), ..self }
    }

    /// How long to wait for the peers. By default, the node's join timeout.
    pub fn deadline(self, deadline: impl Into<Deadline>) -> Self {
        Self { window: self.window.deadline(deadline), ..self }
    }

    /// Opens the table, once every peer has called this with the same name and schema.
    pub fn create(self, node: &Node) -> Result<Table> {
        let window = RawWindow::create(self.window, node, "table", |wire_up| {
            let ours = self.schema.headings()?;
            let mismatch = wire_up.gather(&ours)?.into_iter().find_map(|(peer, theirs)| {
                Some(wire_up.mismatch(peer, difference(&ours, &theirs)?))
            });
            mismatch.map_or(Ok(()), Err)
        })?;
        let poller = window.poller().clone();
        let replica = BiasedLock::new(Replica::new(node.id(), self.schema, window));
        // A link drains without the help of its peer's application, or else the peer is lost.
        let hook = flush_served(&replica, |it, _| it.flush(Duration::ZERO.into()).is_ok());
        Ok(Table { progress_thread: None, _exit_hook: hook, replica, poller })
    }
}
