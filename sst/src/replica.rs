//! One member's copy of a table: its own row, joined to a window that holds the others.

use std::os::fd::{AsFd, BorrowedFd};

use farside_fabric::Window;
use farside_fabric::internal::{Poller, Serve, Sleeper, Step, name_nodes, wait};

use crate::publisher::Publisher;
use crate::{Deadline, Error, NodeId, PeerLost, Result, Schema, Sleep};

/// Peers are known by their position in the window.
#[derive(Debug)]
pub(crate) struct Replica {
    pub(crate) schema: Schema,
    pub(crate) publisher: Publisher,
    pub(crate) window: Window,
    pub(crate) id: NodeId,
    pub(crate) frozen: Box<[bool]>,
    /// Whether a busy link has held some writes up.
    behind: bool,
}

impl Replica {
    pub(crate) fn new(id: NodeId, schema: Schema, window: Window) -> Self {
        let peers = window.peers().len();
        let (publisher, frozen) = (Publisher::new(&schema, peers), vec![false; peers].into());
        Self { schema, publisher, window, id, frozen, behind: false }
    }

    /// Sends each peer what is due to it, as far as its link allows. True if any link took a write.
    #[inline]
    pub(crate) fn send(&mut self) -> bool {
        let mut moved = false;
        self.behind = false;
        for peer in 0..self.frozen.len() {
            let sent = self.window.batch(peer, |batch| {
                self.publisher.send(peer, |at, words| {
                    batch.write(at, words).inspect(|attempt| moved |= attempt.is_taken())
                })
            });
            // The window remembers a loss, for `failure` to report.
            self.behind |= sent.is_ok() && self.publisher.backlog(peer) > 0;
        }
        moved
    }

    /// Notices losses, and catches up with links that were busy. True if anything moved.
    #[inline]
    pub(crate) fn progress(&mut self) -> bool {
        self.window.refresh();
        self.behind && self.send()
    }

    /// A member that has failed, and whose row is not frozen.
    #[inline]
    pub(crate) fn failure(&self) -> Option<PeerLost> {
        self.window.obstacle().filter(|lost| lost.departure().is_failure() && !self.is_frozen(lost))
    }

    fn is_frozen(&self, lost: &PeerLost) -> bool {
        self.window.position(lost.peer().id()).is_some_and(|peer| self.frozen[peer])
    }

    /// Waits until all that was put has landed at every member that is not lost.
    pub(crate) fn flush(&mut self, mut deadline: Deadline) -> Result<()> {
        let mut pending: Vec<_> = self.window.peers().enumerate().collect();
        let flushed = wait(self, &mut deadline, |replica| {
            let moved = replica.progress();
            pending.retain(|&(peer, _)| {
                let landed = replica.window.poll_flush(peer);
                landed.is_ok_and(|landed| !landed || replica.publisher.backlog(peer) > 0)
            });
            if pending.is_empty() { Step::Done(()) } else { Step::from(moved) }
        });
        flushed.ok_or_else(|| {
            let pending = name_nodes(pending.iter().map(|(_, peer)| peer.id()));
            Error::timed_out(format!("puts to {} to land at {pending}", self.window.label()))
        })
    }
}

impl Drop for Replica {
    fn drop(&mut self) {
        if self.behind {
            // A link drains without the help of its peer's application, or else the peer is lost.
            let _ = self.flush(Deadline::NEVER);
        }
    }
}

impl Sleeper for Replica {
    fn arm(&mut self) -> Sleep {
        Sleeper::arm(&mut self.window)
    }

    fn disarm(&mut self) {
        self.window.disarm();
    }

    fn descriptor(&self) -> BorrowedFd<'_> {
        self.window.as_fd()
    }
}

impl Serve for Replica {
    fn wants_service(&self) -> bool {
        self.behind
    }

    fn serve(&mut self) -> bool {
        self.progress()
    }

    fn poller(&self) -> &Poller {
        self.window.poller()
    }
}
