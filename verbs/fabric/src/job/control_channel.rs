//! Messages between nodes that have opened nothing together yet.

use std::net::SocketAddr;
use std::sync::Arc;

use crate::job::control::News;
use crate::progress::{Interest, Poller, Signal};
use crate::{Node, Peer, Result};

/// Sends and takes messages over the control mesh. They wait under their name until they are taken.
#[derive(Debug)]
pub struct ControlChannel {
    node: Node,
    news: Arc<Signal>,
}

impl ControlChannel {
    /// `poller` wakes whenever [`has_news`](Self::has_news) would say so.
    pub fn new(node: &Node, poller: &Poller) -> Result<Self> {
        let news = node.mesh().subscribe(News::Any)?;
        poller.watch(&*news, Interest::Read)?;
        Ok(Self { node: node.clone(), news })
    }

    /// Whether a message may have come, or a member come or gone, since the last call.
    #[inline]
    pub fn has_news(&self) -> bool {
        self.news.take()
    }

    /// A message to a peer that is gone is dropped.
    pub fn send(&self, to: Peer, name: &str, message: Vec<u8>) {
        if let Some(member) = self.node.mesh().member(to.id()).ok().filter(|it| it.peer() == to) {
            member.send(name, message);
        }
    }

    /// All that have come under `name`.
    pub fn take(&self, name: &str) -> Vec<(Peer, Vec<u8>)> {
        let mut messages = Vec::new();
        for member in self.node.mesh().members() {
            messages
                .extend(std::iter::from_fn(|| Some((member.peer(), member.take_message(name)?))));
        }
        messages
    }

    /// Where a live peer listens.
    pub fn address_of(&self, peer: Peer) -> Option<SocketAddr> {
        let member = self.node.mesh().member(peer.id()).ok()?;
        (member.peer() == peer && member.fate().is_none()).then_some(member.info.address)
    }
}
