//! Calls that return only when their requests are over.

use std::ops::DerefMut;

use bytemuck::Pod;

use super::{Communicator, Engine, Locked, Subject};
use crate::core::{Allocate, Envelope, Kind, Pattern, Posting, Receipt, RequestId, Site, State};
use crate::data::{Aliased, Data, KeepAlive};
use crate::{Deadline, Result, Status};

/// What a receive needs to make a vector that fits its message.
pub(crate) fn allocating<T: Pod + Send>() -> (Data<'static>, Allocate) {
    // SAFETY: a request drops its data before it gives up what it keeps alive.
    (Data::empty::<T>(), |length| unsafe { Data::allocate::<T>(length) })
}

/// Withdraws a request unless it is forgotten.
struct Borrow<'e, E: DerefMut<Target = Engine>>(&'e mut E, RequestId);

impl<E: DerefMut<Target = Engine>> Drop for Borrow<'_, E> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.withdraw_one(self.1);
    }
}

impl Engine {
    /// Takes one delivery if a receive has no message. A panic withdraws it, and the caller must
    /// then leak its buffer, unless that is borrowed.
    #[inline(never)]
    pub(super) fn poll_for(&mut self, id: RequestId, polls: u32) {
        struct Interrupted<'e>(&'e mut Engine, RequestId);

        impl Drop for Interrupted<'_> {
            fn drop(&mut self) {
                let Self(engine, id) = self;
                let owns =
                    engine.protocol.request(*id).map(|it| it.kind) == Some(Kind::OwningReceive);
                // A buffer that is leaked needs nothing to keep it alive.
                engine.withdraw(*id, owns.then(|| Aliased::new(()).keep_alive()));
            }
        }

        if self.protocol.request(id).is_some_and(|it| it.state() == State::Started) {
            let guard = Interrupted(self, id);
            guard.0.poll(polls);
            std::mem::forget(guard);
        }
    }
}

impl Locked<'_> {
    /// For a message that could not leave at once.
    #[inline(never)]
    pub(crate) fn send(mut self, what: (Kind, Envelope), data: Data<'_>, site: Site) -> Result<()> {
        self.prepare_send(what.1)?;
        // SAFETY: `finish` releases the request.
        let id = self.protocol.send(what, unsafe { data.extend() }, site);
        self.finish(id).map(drop)
    }

    #[inline(always)]
    pub(crate) fn receive(
        mut self,
        (communicator, pattern): (&Communicator, Pattern),
        data: Data<'_>,
        site: Site,
    ) -> Result<Status> {
        self.catch_up_for(pattern);
        // SAFETY: the request is released below, by its collection, the borrow or `receive_later`.
        let data = unsafe { data.extend() };
        let (id, posting) = self.protocol.post((Kind::BorrowingReceive, pattern), data, site);
        if posting == Posting::Waits {
            let borrow = Borrow(&mut self, id);
            borrow.0.poll(1);
            std::mem::forget(borrow);
            if let Some(receipt) = self.protocol.try_collect(id) {
                return communicator.received(receipt);
            }
        }
        self.receive_later(communicator, id, posting)
    }

    #[inline(never)]
    fn receive_later(
        mut self,
        on: &Communicator,
        id: RequestId,
        posting: Posting,
    ) -> Result<Status> {
        let borrow = Borrow(&mut self, id);
        match posting {
            Posting::Waits => borrow.0.spin(),
            Posting::Matched => borrow.0.flush(),
        }
        std::mem::forget(borrow);
        match self.protocol.try_collect(id) {
            Some(receipt) => on.received(receipt),
            None => on.received(self.finish(id)?.0),
        }
    }

    /// As [`receive`](Self::receive), but a message that does not fill `data` is given back.
    pub(crate) fn receive_exactly(
        &mut self,
        pattern: Pattern,
        data: Data<'_>,
        site: Site,
    ) -> Result<Result<Receipt, Receipt>> {
        self.catch_up_for(pattern);
        // SAFETY: the request is released below, by its collection or by the borrow.
        let (length, data) = (data.len(), unsafe { data.extend() });
        let (id, _) = self.protocol.post((Kind::BorrowingReceive, pattern), data, site);
        let borrow = Borrow(self, id);
        borrow.0.flush();
        borrow.0.wait_for_one(id, None)?;
        let receipt = borrow.0.outcome(id)?;
        if receipt.length != length {
            return Ok(Err(receipt));
        }
        std::mem::forget(borrow);
        self.release_complete(id);
        Ok(Ok(receipt))
    }

    pub(crate) fn receive_vec<T: Pod + Send>(
        &mut self,
        pattern: Pattern,
        site: Site,
    ) -> Result<(Vec<T>, Receipt)> {
        self.catch_up_for(pattern);
        let id = self.protocol.post_allocating(pattern, allocating::<T>(), site);
        self.finish_vec(id)
    }

    pub(crate) fn receive_reserved(
        &mut self,
        it: Receipt,
        data: Data<'_>,
        site: Site,
    ) -> Result<()> {
        // SAFETY: `finish` releases the request.
        let id = self.protocol.post_reserved(it, (unsafe { data.extend() }, None), site);
        self.finish(id).map(drop)
    }

    pub(crate) fn receive_reserved_vec<T: Pod + Send>(
        &mut self,
        receipt: Receipt,
        site: Site,
    ) -> Result<Vec<T>> {
        let (empty, allocate) = allocating::<T>();
        let id = self.protocol.post_reserved(receipt, (empty, Some(allocate)), site);
        self.finish_vec(id).map(|(vector, _)| vector)
    }

    /// An empty message may have needed no vector.
    fn finish_vec<T: 'static>(&mut self, id: RequestId) -> Result<(Vec<T>, Receipt)> {
        let (receipt, vector) = self.finish(id)?;
        Ok((vector.map(KeepAlive::into_inner).unwrap_or_default(), receipt))
    }

    /// Waits for a request that has just been started, and releases it whatever happens.
    #[inline(never)]
    fn finish(&mut self, id: RequestId) -> Result<(Receipt, Option<KeepAlive>)> {
        let borrow = Borrow(self, id);
        borrow.0.flush();
        borrow.0.wait_for_one(id, None)?;
        let receipt = borrow.0.outcome(id)?;
        std::mem::forget(borrow);
        Ok((receipt, self.collect(id)))
    }

    /// Waits until it is over.
    #[inline]
    pub(crate) fn wait_for_one(
        &mut self,
        id: RequestId,
        mut until: Option<Deadline>,
    ) -> Result<()> {
        let is_over = |engine: &mut Engine, moved| engine.is_over(id, moved).then_some(());
        self.wait(&mut until, Subject::All(&[id]), is_over)
    }

    /// Waits until all are complete, or one has failed. Those that are released are passed over.
    pub(crate) fn wait_for_all(&mut self, ids: &[RequestId]) -> Result<()> {
        let (mut rest, mut setbacks) = (ids, (0, 0));
        // The loop gives an id and not an error, which would be copied about even when absent.
        let failed = self.wait(&mut None, Subject::All(ids), |engine, moved| {
            let has_failed = |engine: &mut Engine, id, moved| {
                engine.is_over(id, moved)
                    && engine.protocol.request(id).is_some_and(|it| it.state() == State::Failed)
            };
            let now = (engine.protocol.failures, engine.losses.count());
            if std::mem::replace(&mut setbacks, now) != now
                && let Some(&id) = rest.iter().find(|&&id| has_failed(engine, id, true))
            {
                return Some(Some(id));
            }
            while let Some((&id, later)) = rest.split_first() {
                if engine.protocol.request(id).is_some_and(|it| it.state() != State::Complete) {
                    return has_failed(engine, id, moved).then_some(Some(id));
                }
                rest = later;
            }
            Some(None)
        })?;
        failed.map_or(Ok(()), |id| self.outcome(id).map(drop))
    }

    /// The position of one that is over.
    pub(crate) fn wait_for_any(&mut self, ids: &[RequestId]) -> Result<usize> {
        let mut seen = None;
        self.wait(&mut None, Subject::Any(ids), |engine, moved| {
            let now = (engine.protocol.outcomes, engine.losses.count(), moved);
            let has_news = seen.replace(now) != Some(now);
            has_news.then(|| ids.iter().position(|&id| engine.is_over(id, moved)))?
        })
    }

    /// Waits for a message that a receive would take, and reserves it if asked to.
    pub(crate) fn probe(&mut self, pattern: Pattern, reserve: bool, site: Site) -> Result<Receipt> {
        self.catch_up_for(pattern);
        self.wait(&mut None, Subject::Probe(pattern, site), |engine, moved| {
            engine.look_for_message(pattern, reserve, moved).transpose()
        })?
    }

    #[inline(always)]
    pub(crate) fn wait_until(
        &mut self,
        (deadline, site): (Deadline, Site),
        mut done: impl FnMut() -> bool,
    ) -> Result<()> {
        let obstacle =
            self.wait(&mut Some(deadline), Subject::Condition(site), |engine, moved| {
                if engine.fault.is_some() || done() {
                    return Some(None);
                }
                engine.obstacle_to_handlers(moved).map(Some)
            })?;
        match obstacle {
            None => self.take_fault(),
            Some(member) => Err(self.obstructed(member, None)),
        }
    }
}
