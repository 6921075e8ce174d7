//! Connecting a window together with its peers.

use super::Window;
use super::raw::RawWindow;
use crate::{Deadline, Node, Peer, Result};

/// Settings for a [`Window`].
#[derive(Clone, Debug)]
#[must_use]
pub struct WindowBuilder {
    pub(super) name: String,
    pub(super) words: usize,
    pub(super) peers: Option<Vec<Peer>>,
    pub(super) deadline: Option<Deadline>,
}

impl WindowBuilder {
    pub(super) fn new(name: &str, words: usize) -> Self {
        Self { name: name.to_owned(), words, peers: None, deadline: None }
    }

    /// Shares the window with these peers, each of which must list us. By default, with all.
    pub fn peers(mut self, peers: impl IntoIterator<Item = Peer>) -> Self {
        self.peers = Some(peers.into_iter().collect());
        self
    }

    /// How long to wait for the peers. By default, the node's join timeout.
    pub fn deadline(mut self, deadline: impl Into<Deadline>) -> Self {
        self.deadline = Some(deadline.into());
        self
    }

    /// Opens the window, once every peer has called this with the same name and size.
    pub fn create(self, node: &Node) -> Result<Window> {
        RawWindow::create(self, node, "window", |_| Ok(())).map(Window)
    }
}
