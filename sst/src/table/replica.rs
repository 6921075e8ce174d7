//! One member's copy of a table: its own row, joined to a window that holds the others.

use std::os::fd::{AsFd, BorrowedFd};

use bytemuck::Pod;
use farside_fabric::Attempt;
use farside_fabric::internal::progress::{Poller, Progress, Sleeper};
use farside_fabric::internal::window::RawWindow;

use super::column::{Handle, Sealed};
use super::delivery::Syncs;
use super::predicates::Predicates;
use super::publisher::Publisher;
use crate::{
    Counter, Deadline, Error, FabricError, Flag, NodeId, PeerLost, Result, Schema, Selection,
    Sleep, Value, Vector,
};

/// The words in a cache line.
const LINE: usize = 8;

/// Peers are known by their position in the window.
#[derive(Debug)]
pub(super) struct Replica {
    pub(super) schema: Schema,
    pub(super) publisher: Publisher,
    pub(super) window: RawWindow,
    pub(super) id: NodeId,
    pub(super) frozen: Box<[bool]>,
    pub(super) syncs: Box<[Syncs]>,
    pub(super) predicates: Predicates,
    /// Whether a busy link may have held some writes up.
    behind: bool,
    /// A word of the one cache line that the last put wrote, if no wait has ended since. An answer
    /// of several lines takes so long that the peers would take a prefetched one back first.
    last_put: Option<usize>,
}

/// One peer's link, as the publisher writes to it.
pub(super) type Write<'a> = &'a mut dyn FnMut(usize, &[u64]) -> Result<Attempt, PeerLost>;

impl Replica {
    pub(super) fn new(id: NodeId, schema: Schema, window: RawWindow) -> Self {
        let peers = window.peers().len();
        Self {
            publisher: Publisher::new(&schema, peers),
            schema,
            window,
            id,
            frozen: vec![false; peers].into(),
            syncs: vec![Syncs::default(); peers].into(),
            predicates: Predicates::default(),
            behind: false,
            last_put: None,
        }
    }

    #[inline(always)]
    #[track_caller]
    pub(super) fn set<T: Pod>(&mut self, column: Value<T>, value: &T) {
        self.store(column.handle(), bytemuck::bytes_of(value));
    }

    #[track_caller]
    pub(super) fn set_elements<T: Pod>(&mut self, vector: Vector<Value<T>>, values: &[T]) {
        let (len, given) = (vector.len(), values.len());
        assert!(len == given, "a vector of {len} cannot be set to {given} values; slice it first");
        for (element, value) in vector.iter().zip(values) {
            self.set(element, value);
        }
    }

    #[inline(always)]
    #[track_caller]
    pub(super) fn advance(&mut self, counter: Counter, count: u64) {
        self.publisher.raise(counter.handle(), self.schema.cell(counter.handle()), count);
    }

    #[inline]
    #[track_caller]
    pub(super) fn set_flag(&mut self, flag: Flag, raised: bool) {
        self.store(flag.handle(), &u64::from(raised).to_ne_bytes());
    }

    #[inline(always)]
    #[track_caller]
    fn store(&mut self, entry: Handle, bytes: &[u8]) {
        self.publisher.set(entry, self.schema.cell(entry), bytes);
    }

    #[inline(always)]
    pub(super) fn put(&mut self) {
        self.window.refresh();
        self.behind = false;
        let (mut lowest, mut highest) = (usize::MAX, 0);
        for peer in 0..self.frozen.len() {
            if self.window.lost(peer).is_some() {
                continue;
            }
            let pushed = self.publisher.put_all(
                peer,
                #[inline(always)]
                |at, words: &[u64]| {
                    let attempt = self.window.push(peer, at, words);
                    (lowest, highest) = (lowest.min(at), highest.max(at + words.len() - 1));
                    attempt
                },
            );
            let sent = pushed.and_then(|()| self.window.commit(peer));
            // The window remembers a loss, for `failure` to report.
            self.behind |= sent.is_ok() && self.publisher.is_behind(peer);
        }
        self.publisher.restart_journal(self.behind);
        self.last_put = (lowest / LINE == highest / LINE).then_some(lowest);
    }

    /// A wait has ended. If a put followed the last one, a put like it is about to follow this.
    #[inline(always)]
    pub(super) fn expect_put(&mut self) {
        if let Some(at) = self.last_put.take() {
            (0..self.frozen.len()).for_each(|peer| self.window.prefetch(peer, at));
        }
    }

    #[track_caller]
    pub(super) fn put_only(&mut self, selection: &Selection) -> Result<()> {
        selection.check(&self.schema, |id| id == self.id || self.window.position(id).is_some())?;
        let turns = selection.turns(&self.publisher);
        self.window.refresh();
        for peer in 0..self.frozen.len() {
            if selection.is_for(self.member(peer)) {
                self.send(peer, |publisher, write| {
                    publisher.put(peer, turns.iter().cloned(), write)
                });
            }
        }
        Ok(())
    }

    /// Lets the publisher write to one peer. True if the link took anything.
    pub(super) fn send(
        &mut self,
        peer: usize,
        writes: impl FnOnce(&mut Publisher, Write<'_>) -> Result<(), PeerLost>,
    ) -> bool {
        let mut moved = false;
        let pushed = writes(&mut self.publisher, &mut |at, words| {
            self.window.push(peer, at, words).inspect(|attempt| moved |= attempt.is_taken())
        });
        let sent = pushed.and_then(|()| self.window.commit(peer));
        self.behind |= sent.is_ok() && self.publisher.is_behind(peer);
        moved
    }

    /// Notices losses, and catches up with links that were busy. True if anything moved.
    #[inline]
    pub(super) fn catch_up(&mut self) -> bool {
        self.window.refresh();
        self.behind && self.send_backlogs()
    }

    #[inline(never)]
    fn send_backlogs(&mut self) -> bool {
        self.behind = false;
        let mut moved = false;
        for peer in 0..self.frozen.len() {
            if self.publisher.is_behind(peer) {
                moved |= self.send(peer, |publisher, write| publisher.catch_up(peer, write));
            }
        }
        moved
    }

    /// Catches up, and runs the triggers that are due. True if anything moved.
    #[inline]
    pub(super) fn progress(&mut self) -> bool {
        self.catch_up() | (!self.predicates.is_empty() && self.evaluate())
    }

    /// Whether a peer could still make a trigger change our own row.
    #[inline]
    pub(super) fn may_be_triggered(&self) -> bool {
        !self.predicates.is_empty() && self.window.losses() < self.frozen.len()
    }

    pub(super) fn freeze(&mut self, member: NodeId) -> Result<()> {
        if member == self.id {
            let cure = "a member cannot freeze its own row; drop the table to leave it";
            return Err(Error::Misuse(cure.to_owned()));
        }
        let peer = self.window.position(member).ok_or(FabricError::UnknownNode(member))?;
        // A member that has failed already is to be reported as such, and not as removed.
        self.window.refresh();
        self.frozen[peer] = true;
        Ok(self.window.fence(member)?)
    }

    /// Reports a trigger's panic, or a failure that no callback has dealt with.
    #[inline]
    pub(super) fn check(&mut self) -> Result<()> {
        let is_troubled = self.window.losses() > 0 || self.predicates.has_panicked();
        if is_troubled { self.report_trouble() } else { Ok(()) }
    }

    #[cold]
    fn report_trouble(&mut self) -> Result<()> {
        if self.window.losses() > 0 {
            self.announce_failures();
        }
        self.predicates.take_panic()?;
        self.failure().map_or(Ok(()), |lost| Err(lost.into()))
    }

    /// A member that has failed, and whose row is not frozen.
    #[inline]
    pub(super) fn failure(&self) -> Option<PeerLost> {
        self.window.obstacle().filter(|lost| lost.departure().is_failure() && !self.is_frozen(lost))
    }

    fn is_frozen(&self, lost: &PeerLost) -> bool {
        self.window.position(lost.peer().id()).is_some_and(|peer| self.frozen[peer])
    }

    pub(super) fn member(&self, peer: usize) -> NodeId {
        self.window.peer_at(peer).id()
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

impl Progress for Replica {
    fn wants_service(&self) -> bool {
        self.behind || !self.predicates.is_empty()
    }

    fn serve(&mut self) -> bool {
        self.progress()
    }

    fn poller(&self) -> &Poller {
        self.window.poller()
    }
}
