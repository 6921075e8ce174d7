//! Sends and receives that return when they are complete.

use std::panic::Location;

use bytemuck::Pod;

use super::{Comm, Rank, Source, Status, Tag, TagFilter};
use crate::buffer::{Keep, Loan, element_of, space_for, space_in, unpack};
use crate::engine::Engine;
use crate::matching::{Pattern, Topic};
use crate::protocol::{Envelope, Mode, Site, Space, Tenure};
use crate::{Buffer, BufferMut, Result, endpoint};

impl Comm {
    /// Sends a message, and returns once `buffer` may be reused.
    ///
    /// This may wait for the matching receive if the message is over 32 KiB, or if about 1 MiB of
    /// our messages is already waiting to be received there. A send to our own rank never waits.
    #[inline]
    #[track_caller]
    #[doc(alias = "MPI_Send")]
    pub fn send(
        &self,
        to: impl Into<Rank>,
        tag: Tag,
        buffer: &(impl Buffer + ?Sized),
    ) -> Result<()> {
        let (to, context) = self.roster.member(to.into())?;
        let envelope = Envelope::Matched(context, Topic::Tag(tag), element_of(buffer));
        endpoint::send(&mut *self.endpoint.engine()?, to, envelope, buffer, Location::caller())
    }

    /// As [`send`](Self::send), but returns only once a receive has matched the message.
    #[track_caller]
    #[doc(alias = "MPI_Ssend", alias = "ssend")]
    pub fn send_synchronous(
        &self,
        to: impl Into<Rank>,
        tag: Tag,
        buffer: &(impl Buffer + ?Sized),
    ) -> Result<()> {
        let (to, context) = self.roster.member(to.into())?;
        let envelope = Envelope::Matched(context, Topic::Tag(tag), element_of(buffer));
        let mut engine = self.endpoint.engine()?;
        engine.check_here(to)?;
        // SAFETY: `run` releases the operation.
        let loan = unsafe { Loan::new(buffer) };
        let id = engine.protocol.send(to, envelope, loan, Mode::Synchronous, Location::caller());
        engine.run(id).map(drop)
    }

    /// Receives a message into the start of `buffer`.
    ///
    /// After an error, `buffer` may hold part of a message. A receive from [`Source::Any`] that
    /// finds no message fails once all other ranks have left, or while one has failed and is not
    /// yet [removed](crate::Node::remove_node).
    #[inline]
    #[track_caller]
    #[doc(alias = "MPI_Recv")]
    pub fn recv(
        &self,
        from: impl Into<Source>,
        tag: impl Into<TagFilter>,
        buffer: &mut (impl BufferMut + ?Sized),
    ) -> Result<Status> {
        // SAFETY: `receive_at_once` keeps nothing, and `receive` releases the operation.
        let space = unsafe { space_in(buffer, Tenure::Borrowed) };
        let pattern = self.roster.pattern(from.into(), tag.into())?;
        let engine = &mut *self.endpoint.engine()?;
        match engine.receive_at_once(pattern, space) {
            None => Ok(self.receive(engine, pattern, space, Location::caller())?.0),
            Some(caught) => self.roster.status(Some(caught.receipt)),
        }
    }

    /// As [`recv`](Self::recv), into a new vector of the message's length.
    #[track_caller]
    pub fn recv_vec<T: Pod + Send>(
        &self,
        from: impl Into<Source>,
        tag: impl Into<TagFilter>,
    ) -> Result<(Vec<T>, Status)> {
        let pattern = self.roster.pattern(from.into(), tag.into())?;
        let engine = &mut *self.endpoint.engine()?;
        let (status, made) = self.receive(engine, pattern, space_for::<T>(), Location::caller())?;
        Ok((unpack(made), status))
    }

    /// Sends one message while it receives another, so that a ring of these never deadlocks.
    #[track_caller]
    #[doc(alias = "MPI_Sendrecv")]
    pub fn send_recv(
        &self,
        (to, send_tag, outgoing): (impl Into<Rank>, Tag, &(impl Buffer + ?Sized)),
        (from, recv_tag, incoming): (
            impl Into<Source>,
            impl Into<TagFilter>,
            &mut (impl BufferMut + ?Sized),
        ),
    ) -> Result<Status> {
        let site = Location::caller();
        self.scope(|scope| {
            let receive = scope.start_recv(from.into(), recv_tag.into(), incoming, site)?;
            _ = scope.start_send((to.into(), send_tag), outgoing, Mode::Standard, site)?;
            scope.wait()?;
            Ok(receive.wait()?.1)
        })
    }

    fn receive(
        &self,
        engine: &mut Engine,
        pattern: Pattern,
        space: Space,
        site: Site,
    ) -> Result<(Status, Option<Keep>)> {
        engine.catch_up_for(pattern);
        let id = engine.protocol.post(pattern, space, site);
        let (receipt, made) = engine.run(id)?;
        Ok((self.roster.status(receipt)?, made))
    }
}
