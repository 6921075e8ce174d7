//! Sends and receives that return when they are complete.

use std::panic::Location;

use bytemuck::Pod;

use super::Comm;
use crate::core::{Kind, Topic};
use crate::data::Seal;
use crate::raw::Engine;
use crate::{Buffer, BufferMut, Error, Rank, Result, Source, Status, Tag, TagFilter};

impl Comm {
    /// Sends a message, and returns once `buffer` may be reused.
    ///
    /// This may wait for the matching receive if the message is over 32 KiB, or if about 1 MiB of
    /// our messages is already waiting to be received there. Otherwise it does not wait for the
    /// receiver to make any call. A send to our own rank never waits.
    #[inline(always)]
    #[track_caller]
    #[doc(alias = "MPI_Send")]
    pub fn send(
        &self,
        to: impl Into<Rank>,
        tag: Tag,
        buffer: &(impl Buffer + ?Sized),
    ) -> Result<()> {
        let to = to.into();
        let Some(envelope) = self.communicator.envelope(to, Topic::Tag(tag)) else {
            return self.communicator.to_nobody(to);
        };
        let mut engine = self.lock()?;
        let Engine { protocol, transports, .. } = &mut *engine;
        if protocol.try_send_eager(transports, envelope, &buffer.data(Seal)) {
            return Ok(());
        }
        engine.send((Kind::Send, envelope), buffer.data(Seal), Location::caller())
    }

    /// Sends one value, as a message of one element.
    #[inline]
    #[track_caller]
    #[doc(alias = "MPI_Send")]
    pub fn send_one<T: Pod>(&self, to: impl Into<Rank>, tag: Tag, value: T) -> Result<()> {
        self.send(to, tag, &[value])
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
        let (to, data) = (to.into(), buffer.data(Seal));
        let Some(envelope) = self.communicator.envelope(to, Topic::Tag(tag)) else {
            return self.communicator.to_nobody(to);
        };
        self.lock()?.send((Kind::SynchronousSend, envelope), data, Location::caller())
    }

    /// Receives a message into the start of `buffer`.
    ///
    /// After an error, `buffer` may hold part of a message. A receive from [`Source::Any`] that
    /// finds no message fails once all other ranks have left, or while one has failed and is not
    /// yet [removed](crate::Node::remove_node).
    #[inline(always)]
    #[track_caller]
    #[doc(alias = "MPI_Recv")]
    pub fn recv(
        &self,
        from: impl Into<Source>,
        tag: impl Into<TagFilter>,
        buffer: &mut (impl BufferMut + ?Sized),
    ) -> Result<Status> {
        let (from, tag) = (from.into(), tag.into());
        let Some(pattern) = self.communicator.pattern(from, tag) else {
            return self.communicator.from_nobody(from, tag);
        };
        self.lock()?.receive(
            (&self.communicator, pattern),
            buffer.data_mut(Seal),
            Location::caller(),
        )
    }

    /// As [`recv`](Self::recv), for a message that must fill `buffer`. A shorter one is an error
    /// too, and stays queued.
    #[track_caller]
    #[doc(alias = "MPI_Recv")]
    pub fn recv_exact(
        &self,
        from: impl Into<Source>,
        tag: impl Into<TagFilter>,
        buffer: &mut (impl BufferMut + ?Sized),
    ) -> Result<Status> {
        let (from, tag) = (from.into(), tag.into());
        let Some(pattern) = self.communicator.pattern(from, tag) else {
            return self.communicator.from_nobody(from, tag);
        };
        let data = buffer.data_mut(Seal);
        let room = data.len();
        let status = match self.lock()?.receive_exactly(pattern, data, Location::caller())? {
            Ok(receipt) => return self.communicator.received(receipt),
            Err(short) => self.communicator.received(short)?,
        };
        let problem = format!("does not fill a buffer of {room} bytes");
        Err(Error::Misfit { from: status.source, tag: status.tag, bytes: status.bytes, problem })
    }

    /// Receives a message of exactly one element. That from [`Rank::NOBODY`] is zero.
    ///
    /// ```
    /// # use farside_msgpass::{Source, Tag};
    /// farside_msgpass::run(2, |world| {
    ///     world.send_one(1 - world.rank().0, Tag(0), 2.5_f64)?;
    ///     let (value, _status) = world.recv_one::<f64>(Source::Any, Tag(0))?;
    ///     Ok(assert_eq!(value, 2.5))
    /// })?;
    /// # Ok::<_, farside_msgpass::Error>(())
    /// ```
    #[track_caller]
    #[doc(alias = "MPI_Recv")]
    pub fn recv_one<T: Pod>(
        &self,
        from: impl Into<Source>,
        tag: impl Into<TagFilter>,
    ) -> Result<(T, Status)> {
        let mut value = [T::zeroed()];
        self.recv_exact(from, tag, &mut value).map(|status| (value[0], status))
    }

    /// As [`recv`](Self::recv), into a new vector of the message's length.
    #[track_caller]
    pub fn recv_vec<T: Pod + Send>(
        &self,
        from: impl Into<Source>,
        tag: impl Into<TagFilter>,
    ) -> Result<(Vec<T>, Status)> {
        let (from, tag) = (from.into(), tag.into());
        let Some(pattern) = self.communicator.pattern(from, tag) else {
            return Ok((Vec::new(), self.communicator.from_nobody(from, tag)?));
        };
        let (vector, receipt) = self.lock()?.receive_vec(pattern, Location::caller())?;
        Ok((vector, self.communicator.received(receipt)?))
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
            _ = scope.start_send((Kind::Send, to.into(), send_tag), outgoing, site)?;
            scope.wait()?;
            Ok(receive.wait()?.1)
        })
    }
}
