//! Tagged messages between ranks.

use std::fmt;

use bytemuck::Pod;

use crate::buffer::{Fixed, Growing};
use crate::protocol::{Pattern, Sink};
use crate::{Buffer, BufferMut, Deadline, Endpoint, Error, Node, Peer, Result};

/// A fixed group of processes, ranked by their node ids, that send each other tagged messages.
///
/// As in MPI, a receive takes the earliest message that matches its source and tag, so messages
/// from one rank with one tag never overtake each other.
#[derive(Debug)]
#[doc(alias = "MPI_Comm")]
pub struct Comm {
    endpoint: Endpoint,
    rank: Rank,
}

impl Comm {
    /// Connects every member of the job, each of which must make the same call.
    #[doc(alias = "MPI_COMM_WORLD")]
    pub fn world(node: &Node) -> Result<Self> {
        Endpoint::builder("world").create(node).map(Self::new)
    }

    /// Ranks the members of an endpoint, which may have handlers, chosen peers or transports.
    pub fn new(endpoint: Endpoint) -> Self {
        Self { rank: Rank(endpoint.own_position() as u32), endpoint }
    }

    /// Our rank.
    pub fn rank(&self) -> Rank {
        self.rank
    }

    /// The number of ranks.
    pub fn size(&self) -> u32 {
        self.endpoint.members().len() as u32
    }

    /// The peer that has a rank.
    pub fn peer(&self, rank: impl Into<Rank>) -> Result<Peer> {
        Ok(self.endpoint.members()[self.position(rank.into())?])
    }

    /// The endpoint underneath, for active messages.
    pub fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    /// Limits each later send and receive. See [`Endpoint::set_deadline`].
    pub fn set_deadline(&self, deadline: impl Into<Deadline>) -> Result<()> {
        self.endpoint.set_deadline(deadline)
    }

    /// Sends a message, and returns once `buffer` may be reused.
    ///
    /// This waits for the matching receive if the message is over 64 KiB, or if about 1 MiB of our
    /// messages is already waiting to be received there.
    #[inline]
    #[doc(alias = "MPI_Send")]
    pub fn send(
        &self,
        to: impl Into<Rank>,
        tag: Tag,
        buffer: &(impl Buffer + ?Sized),
    ) -> Result<()> {
        let to = self.position(to.into())?;
        self.endpoint.engine()?.send_tagged(to, tag, buffer.as_bytes())
    }

    /// Receives a message into the start of `buffer`.
    ///
    /// After an error, `buffer` may hold part of a message. A receive from [`Source::Any`] fails
    /// once any rank has failed, or all others have left.
    #[inline]
    #[doc(alias = "MPI_Recv")]
    pub fn recv(
        &self,
        from: impl Into<Source>,
        tag: Tag,
        buffer: &mut (impl BufferMut + ?Sized),
    ) -> Result<Status> {
        let elements = buffer.elements();
        self.receive(from.into(), tag, size_of_element(elements), &mut Fixed(elements))
    }

    /// As [`recv`](Self::recv), into a new vector of the message's length.
    pub fn recv_vec<T: Pod>(&self, from: impl Into<Source>, tag: Tag) -> Result<(Vec<T>, Status)> {
        let mut vector = Growing(Vec::new());
        let status = self.receive(from.into(), tag, size_of::<T>(), &mut vector)?;
        Ok((vector.0, status))
    }

    /// See [`Endpoint::close`].
    pub fn close(self, deadline: impl Into<Deadline>) -> Result<()> {
        self.endpoint.close(deadline)
    }

    #[inline]
    fn receive(&self, from: Source, tag: Tag, unit: usize, sink: &mut dyn Sink) -> Result<Status> {
        let from = match from {
            Source::Any => None,
            Source::Rank(rank) => Some(self.position(rank)?),
        };
        let message = self.endpoint.engine()?.receive(Pattern { from, tag }, sink)?;
        let count = message.length.checked_div(unit).unwrap_or(0);
        Ok(Status { source: Rank(message.from as u32), tag: message.tag, count })
    }

    #[inline]
    fn position(&self, rank: Rank) -> Result<usize> {
        match self.size() {
            size if rank.0 < size => Ok(rank.0 as usize),
            size => Err(Error::UnknownRank { rank, size }),
        }
    }
}

fn size_of_element<T>(_: &[T]) -> usize {
    size_of::<T>()
}

/// A place in a [`Comm`], from 0. Calls take a bare `u32` too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Rank(pub u32);

impl From<u32> for Rank {
    fn from(rank: u32) -> Self {
        Self(rank)
    }
}

impl PartialEq<u32> for Rank {
    fn eq(&self, rank: &u32) -> bool {
        self.0 == *rank
    }
}

impl fmt::Display for Rank {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Whom a receive accepts a message from. Calls take a [`Rank`] or a bare `u32` too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// Whichever rank's message arrived first.
    #[doc(alias = "MPI_ANY_SOURCE")]
    Any,
    /// One rank.
    Rank(Rank),
}

impl From<Rank> for Source {
    fn from(rank: Rank) -> Self {
        Self::Rank(rank)
    }
}

impl From<u32> for Source {
    fn from(rank: u32) -> Self {
        Self::Rank(Rank(rank))
    }
}

/// The application's label on a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Tag(pub u32);

impl fmt::Display for Tag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "tag {}", self.0)
    }
}

/// What a receive got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(alias = "MPI_Status")]
pub struct Status {
    source: Rank,
    tag: Tag,
    count: usize,
}

impl Status {
    /// The sender.
    pub fn source(&self) -> Rank {
        self.source
    }

    /// The message's tag.
    pub fn tag(&self) -> Tag {
        self.tag
    }

    /// The number of elements received.
    pub fn count(&self) -> usize {
        self.count
    }
}
