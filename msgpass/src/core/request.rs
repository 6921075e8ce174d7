//! A send, a receive or a collective, from its start until its owner releases it.

use std::mem::ManuallyDrop;
use std::ops::{Index, IndexMut};
use std::panic::Location;

use super::envelope::{Envelope, Member, Order, Pattern};
use super::frame::Transfer;
use crate::data::{Data, Element, KeepAlive};
use crate::transport::{Grant, Token};

/// Where in the user's source a request was started.
pub(crate) type Site = &'static Location<'static>;

/// Makes the buffer of a receive to fit its message.
pub(crate) type Allocate = fn(usize) -> Option<(Data<'static>, KeepAlive)>;

/// A request's place in its table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Slot(pub(super) u32);

impl Slot {
    /// Past the end of every table.
    pub(super) const NONE: Self = Self(u32::MAX);

    #[inline(always)]
    pub(super) fn index(self) -> usize {
        self.0 as usize
    }
}

/// Tells a request from those that had its slot before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct RequestId {
    serial: u32,
    slot: u32,
}

impl RequestId {
    #[inline(always)]
    pub(super) fn slot(self) -> Slot {
        Slot(self.slot)
    }

    /// A small number that no other request has while this one lasts.
    #[inline(always)]
    pub(crate) fn index(self) -> usize {
        self.slot().index()
    }
}

impl From<RequestId> for Transfer {
    fn from(RequestId { serial, slot }: RequestId) -> Self {
        Self(u64::from(serial) << 32 | u64::from(slot))
    }
}

impl From<Transfer> for RequestId {
    fn from(Transfer(bits): Transfer) -> Self {
        Self { serial: (bits >> 32) as u32, slot: bits as u32 }
    }
}

impl Transfer {
    /// For a message whose frames are queued together. No request has this name.
    pub(super) const UNNAMED: Self = Self(u64::MAX);
}

/// All that a short message needs. The rest is [`Cold`].
#[derive(Debug)]
pub(crate) struct Request {
    /// What a receive accepts, until it has a message. Otherwise an envelope.
    pub(super) key: Pattern,
    /// Once a receive is complete, this is just its message.
    pub(super) data: Data<'static>,
    /// When it was started. Once a receive is complete, when its message arrived.
    pub(super) order: Order,
    pub(crate) site: Site,
    pub(super) cold: Option<Box<Cold>>,
    serial: u32,
    /// In the line of posted receives, or in the list of free slots.
    pub(super) next: Slot,
    pub(super) owner: Owner,
    pub(super) state: State,
    pub(crate) kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    /// It is complete when its buffer is free.
    Send,
    /// It is not complete before a receive has matched it.
    SynchronousSend,
    /// Its buffer goes back to its owner on demand, so no peer may write to it.
    BorrowingReceive,
    /// Its owner hands the buffer over if it withdraws the receive.
    OwningReceive,
    /// The executor of its schedule completes it.
    Collective,
}

impl Kind {
    pub(crate) fn is_send(self) -> bool {
        matches!(self, Self::Send | Self::SynchronousSend)
    }

    pub(crate) fn is_receive(self) -> bool {
        matches!(self, Self::BorrowingReceive | Self::OwningReceive)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum State {
    /// A receive that has matched nothing, a send that its receiver knows nothing of, or a
    /// collective.
    Started,
    /// A receive whose message is on its way.
    Matched,
    /// A send whose request to send has left.
    Announced,
    /// A send that a receive has matched, and is fetching in bulk.
    Cleared,
    /// A send that has begun to leave as fragments.
    Streaming,
    Complete,
    Failed,
    /// The slot holds no request.
    Free,
}

/// Who learns that a request is over.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Owner(u32);

impl Owner {
    /// It asks.
    pub(crate) const CALLER: Self = Self(0);
    /// The request is released as soon as it is over.
    pub(crate) const NOBODY: Self = Self(1);
    /// With this and those below, the request is listed as finished.
    pub(crate) const FUTURE: Self = Self(2);

    /// The collective of which it is a step.
    pub(crate) fn collective(id: RequestId) -> Self {
        Self(id.slot + 3)
    }
}

/// What only a request that is long, owned by the library, or in trouble needs.
#[derive(Debug, Default)]
pub(super) struct Cold {
    pub(super) keep_alive: Option<KeepAlive>,
    pub(super) failure: Option<Failure>,
    /// The bytes of a streaming send that have left.
    pub(super) sent: usize,
    pub(super) rendezvous: Option<Rendezvous>,
    /// The message that a receive has matched.
    pub(super) arriving: Option<(Member, Transfer)>,
    /// After a matched probe, or a cancellation that came late, a receive wants one message only.
    pub(super) is_reserved: bool,
    pub(super) allocate: Option<Allocate>,
}

/// A send's part in bulk transfers.
#[derive(Debug, Default)]
pub(super) struct Rendezvous {
    pub(super) grant: Option<Grant>,
    pub(super) key: Vec<u8>,
    pub(super) writing: Option<Token>,
    /// The receiver has the bytes from here on, because we wrote them.
    pub(super) written_from: Option<usize>,
    /// What came while we were writing.
    pub(super) clearance: Option<Clearance>,
}

/// What a [`Header::ClearToSend`](super::frame::Header::ClearToSend) says.
#[derive(Clone, Copy, Debug)]
pub(super) struct Clearance {
    pub(super) offset: usize,
    pub(super) bulk: bool,
}

/// Which message it was.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Receipt {
    pub(crate) envelope: Envelope,
    pub(crate) element: Element,
    pub(crate) length: usize,
    pub(super) order: Order,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Failure {
    Lost(Member),
    /// The peer is lost, and may yet write to the buffer, which must never be freed.
    Exposed(Member),
    /// The peer exited without finishing this message, and later ones may follow.
    Unfinished(Receipt),
    /// The message stays queued.
    Misfit(Receipt, Misfit),
    Refused(Member),
    /// The sender gave up on the one message that the receive wanted.
    Cancelled(Member),
    /// The executor knows why.
    Collective,
}

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub(crate) enum Misfit {
    #[error("does not fit a buffer of {0} bytes")]
    TooLong(usize),
    #[error("is not a whole number of {0}-byte elements")]
    Ragged(usize),
    #[error("holds {sent}, not {wanted}; receive it as the type that was sent, or as bytes")]
    OtherType { sent: Element, wanted: Element },
    #[error("is more than memory holds")]
    NoMemory,
}

impl Request {
    #[inline(always)]
    pub(crate) fn state(&self) -> State {
        self.state
    }

    #[inline(always)]
    pub(crate) fn is_over(&self) -> bool {
        matches!(self.state, State::Complete | State::Failed)
    }

    pub(crate) fn failure(&self) -> Option<Failure> {
        self.cold.as_ref()?.failure
    }

    /// Of a send, or of a receive that is complete.
    #[inline(always)]
    pub(crate) fn receipt(&self) -> Receipt {
        let Self { key, ref data, order, .. } = *self;
        Receipt { envelope: key.envelope(), element: data.element(), length: data.len(), order }
    }

    /// Of a receive that is not complete.
    pub(crate) fn pattern(&self) -> Pattern {
        self.key
    }

    /// The pattern of a receive that has not matched a message.
    #[inline]
    pub(crate) fn unmatched(&self) -> Option<Pattern> {
        (self.kind.is_receive() && self.state == State::Started).then_some(self.key)
    }

    pub(super) fn cold(&mut self) -> &mut Cold {
        self.cold.get_or_insert_default()
    }

    pub(super) fn rendezvous(&mut self) -> Option<&mut Rendezvous> {
        self.cold.as_mut()?.rendezvous.as_mut()
    }

    /// Makes a receive ready for a message.
    pub(super) fn fit(&mut self, receipt: Receipt) -> Result<(), Misfit> {
        let Receipt { envelope, element, length, .. } = receipt;
        let wanted = self.data.element();
        // An empty message has nothing to misread, but a collective's vouches for its sender's call.
        if !wanted.agrees_with(element) && (length > 0 || !envelope.is_tagged()) {
            return Err(Misfit::OtherType { sent: element, wanted });
        }
        if !self.data.is_whole(length) {
            return Err(Misfit::Ragged(self.data.unit()));
        }
        match self.cold.as_deref_mut() {
            Some(Cold { allocate: Some(allocate), keep_alive, .. }) => {
                let (data, vector) = allocate(length).ok_or(Misfit::NoMemory)?;
                self.data = data;
                *keep_alive = Some(vector);
                Ok(())
            }
            _ if length > self.data.len() => Err(Misfit::TooLong(self.data.len())),
            _ => Ok(()),
        }
    }

    /// Notes which message a receive has in its buffer.
    #[inline(always)]
    pub(super) fn note(&mut self, Receipt { envelope, element, length, order }: Receipt) {
        (self.key, self.order) = (envelope.exactly(), order);
        self.data.shrink_to(length, element);
    }
}

/// The requests of one endpoint. Each is built and dropped where it lies.
#[derive(Debug)]
pub(super) struct Requests {
    slots: Vec<Request>,
    free: Slot,
    /// The last slot that was in use when the table was too long, and so kept it so.
    obstacle: Slot,
}

impl Requests {
    /// A table that is no longer than this is not worth making shorter.
    const KEPT: usize = 4096;

    pub(super) fn new() -> Self {
        Self { slots: Vec::new(), free: Slot::NONE, obstacle: Slot::NONE }
    }

    #[inline(always)]
    pub(super) fn insert(
        &mut self,
        (kind, key): (Kind, Pattern),
        data: Data<'static>,
        order: Order,
        site: Site,
    ) -> RequestId {
        // With nothing to drop in a panic, it stays in registers.
        let data = ManuallyDrop::new(data);
        if self.is_full() {
            self.grow();
        }
        let (slot, serial) = (self.free, order.0 as u32);
        let request = &mut self.slots[slot.index()];
        self.free = std::mem::replace(&mut request.next, Slot::NONE);
        // A free slot has nothing to drop.
        std::mem::forget(std::mem::replace(&mut request.data, ManuallyDrop::into_inner(data)));
        (request.key, request.order, request.site, request.serial) = (key, order, site, serial);
        (request.owner, request.state, request.kind) = (Owner::CALLER, State::Started, kind);
        RequestId { serial, slot: slot.0 }
    }

    #[inline(always)]
    fn is_full(&self) -> bool {
        self.free.index() >= self.slots.len()
    }

    #[cold]
    fn grow(&mut self) {
        self.free = Slot(u32::try_from(self.slots.len()).expect("memory runs out first"));
        self.slots.push(Request {
            key: Pattern::default(),
            data: Data::empty::<u8>(),
            order: Order::default(),
            site: Location::caller(),
            cold: None,
            serial: 0,
            next: Slot::NONE,
            owner: Owner::CALLER,
            state: State::Free,
            kind: Kind::Send,
        });
    }

    #[inline(always)]
    pub(super) fn get(&self, id: RequestId) -> Option<&Request> {
        let request = self.slots.get(id.slot().index())?;
        (request.serial == id.serial && request.state != State::Free).then_some(request)
    }

    #[inline(always)]
    pub(super) fn get_mut(&mut self, id: RequestId) -> Option<&mut Request> {
        let request = self.slots.get_mut(id.slot().index())?;
        (request.serial == id.serial && request.state != State::Free).then_some(request)
    }

    /// `None` for [`Slot::NONE`].
    #[inline(always)]
    pub(super) fn at(&mut self, slot: Slot) -> Option<&mut Request> {
        self.slots.get_mut(slot.index())
    }

    pub(super) fn id_at(&self, slot: Slot) -> RequestId {
        RequestId { serial: self[slot].serial, slot: slot.0 }
    }

    /// The collective that has this as the owner of its steps.
    pub(super) fn id_of(&self, owner: Owner) -> Option<RequestId> {
        owner.0.checked_sub(3).map(|slot| self.id_at(Slot(slot)))
    }

    /// Gives the buffer that it kept alive, if any.
    pub(super) fn remove(&mut self, slot: Slot) -> Option<KeepAlive> {
        let request = &mut self.slots[slot.index()];
        (request.state, request.next) = (State::Free, std::mem::replace(&mut self.free, slot));
        request.data.clear();
        request.cold.take()?.keep_alive
    }

    /// Removes a send or receive if it is complete and has nothing to drop. Gives its message.
    #[inline(always)]
    pub(super) fn remove_if_plain(&mut self, id: RequestId) -> Option<Receipt> {
        let request = self.slots.get_mut(id.slot().index())?;
        let is_complete = request.serial == id.serial && request.state == State::Complete;
        if !(is_complete && request.cold.is_none() && request.data.is_contiguous()) {
            return None;
        }
        let receipt = request.receipt();
        request.data.clear();
        (request.state, request.next) = (State::Free, std::mem::replace(&mut self.free, id.slot()));
        Some(receipt)
    }

    /// Gives back the memory of the free slots at the end, if they are most of a long table.
    pub(super) fn trim(&mut self) {
        let kept = (self.slots.len() / 4).max(Self::KEPT);
        let is_free = |request: &Request| request.state == State::Free;
        let is_long = self.slots.len() > 2 * kept;
        let obstacle = is_long.then(|| self.slots[kept..].iter().rposition(|it| !is_free(it)));
        self.obstacle = obstacle.flatten().map_or(Slot::NONE, |it| Slot((kept + it) as u32));
        if obstacle == Some(None) {
            self.slots.truncate(kept);
            self.slots.shrink_to_fit();
            self.free = Slot::NONE;
            for (index, request) in (0..kept as u32).zip(&mut self.slots).rev() {
                if is_free(request) {
                    request.next = std::mem::replace(&mut self.free, Slot(index));
                }
            }
            self.trim();
        }
    }

    /// Whether the request that stood in the way of the last [`trim`](Self::trim) is released.
    pub(super) fn is_obstacle_gone(&self) -> bool {
        self.slots.get(self.obstacle.index()).is_some_and(|it| it.state == State::Free)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (RequestId, &Request)> {
        let live = (0..).zip(&self.slots).filter(|(_, request)| request.state != State::Free);
        live.map(|(slot, request)| (RequestId { serial: request.serial, slot }, request))
    }
}

impl Index<Slot> for Requests {
    type Output = Request;

    #[inline(always)]
    fn index(&self, slot: Slot) -> &Request {
        &self.slots[slot.index()]
    }
}

impl IndexMut<Slot> for Requests {
    #[inline(always)]
    fn index_mut(&mut self, slot: Slot) -> &mut Request {
        &mut self.slots[slot.index()]
    }
}

const RELEASED: &str = "a request is used only until it is released";

impl Index<RequestId> for Requests {
    type Output = Request;

    #[inline(always)]
    fn index(&self, id: RequestId) -> &Request {
        self.get(id).expect(RELEASED)
    }
}

impl IndexMut<RequestId> for Requests {
    #[inline(always)]
    fn index_mut(&mut self, id: RequestId) -> &mut Request {
        self.get_mut(id).expect(RELEASED)
    }
}
