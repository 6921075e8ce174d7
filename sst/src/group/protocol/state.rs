//! Passing the application's state from a donor to a joiner, beside the ordered messages.

use super::link::Control;
use super::records::{Kind, Records};
use super::{Link, MemberId, Protocol, Pulled, Wire};
use crate::group::Position;

/// Whether we have the application's state.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Awaited {
    /// We are new, and have not been told where it comes from. A founder needs none.
    #[default]
    Nothing,
    /// From this donor, as of the start of that view.
    From(MemberId, u64),
    /// All of it has come from this donor, though it may not all have been pulled.
    Arrived(MemberId),
    /// This donor has given up.
    Refused(MemberId),
}

impl Awaited {
    /// `None` if the application can give its state to others.
    #[inline]
    pub(super) fn donor(self) -> Option<MemberId> {
        if let Self::From(donor, _) | Self::Refused(donor) = self { Some(donor) } else { None }
    }
}

impl<W: Wire> Protocol<W> {
    /// Starts afresh. The new state covers all that we have queued so far.
    pub(super) fn expect_state(&mut self, donor: MemberId, at: Position) {
        // The last donor's may have been completed since we reported.
        if !matches!(self.awaited, Awaited::Arrived(_)) {
            self.awaited = Awaited::From(donor, at.view);
            self.deliveries.clear();
            self.deliveries.state.push_back(Pulled::StateStart(at));
        }
    }

    pub(super) fn handle_chunk(&mut self, from: usize, view: u64, chunk: Vec<u8>) {
        let link = &mut self.links[from];
        if self.awaited == Awaited::From(link.id, view) && !self.is_discarding {
            self.deliveries.state.push_back(Pulled::StateChunk(chunk));
        } else {
            link.tell(&Control::StateTaken(Records::size_of(chunk.len())));
        }
    }

    pub(super) fn handle_end(&mut self, from: usize, view: u64, is_complete: bool) {
        let donor = self.links[from].id;
        if self.awaited == Awaited::From(donor, view) {
            self.awaited =
                if is_complete { Awaited::Arrived(donor) } else { Awaited::Refused(donor) };
            self.deliveries.state.extend(is_complete.then_some(Pulled::StateEnd));
        }
    }

    #[cold]
    pub(super) fn pull_state(&mut self) -> Option<Pulled> {
        let pulled = self.deliveries.state.pop_front()?;
        if let (Pulled::StateChunk(chunk), Awaited::From(donor, _)) = (&pulled, self.awaited)
            && let Some(link) = self.link_to(donor)
        {
            link.tell(&Control::StateTaken(Records::size_of(chunk.len())));
        }
        Some(pulled)
    }

    /// The donor that we wait for, and whether it has given up.
    #[inline]
    pub(in crate::group) fn donor(&self) -> Option<(MemberId, bool)> {
        self.awaited.donor().map(|donor| (donor, matches!(self.awaited, Awaited::Refused(_))))
    }

    /// False if the joiner has not taken enough of the earlier chunks. One that is gone takes all.
    pub(in crate::group) fn try_send_chunk(
        &mut self,
        (to, view): (MemberId, u64),
        chunk: &[u8],
    ) -> bool {
        let limit = self.limits.ring_bytes;
        let Some(link) = self.link_to(to) else { return true };
        if link.state_in_flight >= limit {
            return false;
        }
        link.state_in_flight += Records::size_of(chunk.len());
        link.outbox.push(Kind::Chunk, view, chunk);
        true
    }

    pub(in crate::group) fn end_snapshot(
        &mut self,
        (to, view): (MemberId, u64),
        is_complete: bool,
    ) {
        self.owed.retain(|&snapshot| snapshot != (to, view));
        if let Some(link) = self.link_to(to) {
            link.tell(&Control::StateEnd { view, is_complete });
        }
    }

    /// Only while it is a member.
    fn link_to(&mut self, id: MemberId) -> Option<&mut Link<W>> {
        self.links.iter_mut().find(|link| link.id == id && link.rank.is_some())
    }
}
