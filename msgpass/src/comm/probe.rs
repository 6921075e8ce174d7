//! Looking at a message before receiving it.

use std::panic::Location;

use bytemuck::Pod;

use super::{Comm, Source, Status, TagFilter};
use crate::buffer::{Keep, space_for, space_in, unpack};
use crate::protocol::{InboundId, Receipt, Site, Space, Tenure};
use crate::{BufferMut, Result};

impl Comm {
    /// Waits for a message that [`recv`](Self::recv) would take, and leaves it queued.
    #[track_caller]
    #[doc(alias = "MPI_Probe")]
    pub fn probe(&self, from: impl Into<Source>, tag: impl Into<TagFilter>) -> Result<Status> {
        let pattern = self.roster.pattern(from.into(), tag.into())?;
        let mut engine = self.endpoint.engine()?;
        engine.catch_up_for(pattern);
        self.roster.status(Some(engine.wait_for_message(pattern, Location::caller())?.1))
    }

    /// As [`probe`](Self::probe), without waiting.
    #[doc(alias = "MPI_Iprobe")]
    pub fn try_probe(
        &self,
        from: impl Into<Source>,
        tag: impl Into<TagFilter>,
    ) -> Result<Option<Status>> {
        let pattern = self.roster.pattern(from.into(), tag.into())?;
        let mut engine = self.endpoint.engine()?;
        let moved = engine.steps();
        let found = engine.look_for_message(pattern, moved)?;
        found.map(|(_, receipt)| self.roster.status(Some(receipt))).transpose()
    }

    /// As [`probe`](Self::probe), and keeps the message from every other receive.
    #[track_caller]
    #[doc(alias = "MPI_Mprobe")]
    pub fn probe_matched(
        &self,
        from: impl Into<Source>,
        tag: impl Into<TagFilter>,
    ) -> Result<Probed<'_>> {
        let pattern = self.roster.pattern(from.into(), tag.into())?;
        let mut engine = self.endpoint.engine()?;
        engine.catch_up_for(pattern);
        let message = engine.wait_for_message(pattern, Location::caller())?;
        let status = self.roster.status(Some(message.1))?;
        engine.protocol.reserve(message.0);
        Ok(Probed { comm: self, message: Some(message), status })
    }

    /// As [`probe_matched`](Self::probe_matched), without waiting.
    #[doc(alias = "MPI_Improbe")]
    pub fn try_probe_matched(
        &self,
        from: impl Into<Source>,
        tag: impl Into<TagFilter>,
    ) -> Result<Option<Probed<'_>>> {
        let pattern = self.roster.pattern(from.into(), tag.into())?;
        let mut engine = self.endpoint.engine()?;
        let moved = engine.steps();
        let Some(message) = engine.look_for_message(pattern, moved)? else { return Ok(None) };
        let status = self.roster.status(Some(message.1))?;
        engine.protocol.reserve(message.0);
        Ok(Some(Probed { comm: self, message: Some(message), status }))
    }
}

/// A message that only its holder can receive. Dropping it puts the message back in its place.
///
/// ```
/// use farside_msgpass::{Comm, Node, Source, Tag};
///
/// # fn main() -> farside_msgpass::Result<()> {
/// let node = Node::from_env_or_spawn(2)?;
/// let world = Comm::world(&node)?;
/// if world.rank() == 0 {
///     world.send(1, Tag(5), &[1.5_f64, 2.5])?;
/// } else {
///     let probed = world.probe_matched(Source::Any, Tag::ANY)?;
///     assert_eq!(probed.status().tag(), Tag(5));
///     assert_eq!(probed.recv_vec::<f64>()?, [1.5, 2.5]);
/// }
/// # Ok(node.wait_for_copies(std::time::Duration::from_secs(10))?)
/// # }
/// ```
#[derive(Debug)]
#[doc(alias = "MPI_Message")]
pub struct Probed<'a> {
    comm: &'a Comm,
    message: Option<(InboundId, Receipt)>,
    status: Status,
}

impl Probed<'_> {
    /// Its sender, its tag, and its length in bytes.
    pub fn status(&self) -> Status {
        self.status
    }

    /// Receives it into the start of `buffer`.
    #[track_caller]
    #[doc(alias = "MPI_Mrecv")]
    pub fn recv(self, buffer: &mut (impl BufferMut + ?Sized)) -> Result<Status> {
        // SAFETY: `receive` releases the operation.
        let space = unsafe { space_in(buffer, Tenure::Borrowed) };
        Ok(self.receive(space, Location::caller())?.0)
    }

    /// Receives it into a new vector.
    #[track_caller]
    pub fn recv_vec<T: Pod + Send>(self) -> Result<Vec<T>> {
        Ok(unpack(self.receive(space_for::<T>(), Location::caller())?.1))
    }

    fn receive(mut self, space: Space, site: Site) -> Result<(Status, Option<Keep>)> {
        let mut engine = self.comm.endpoint.engine()?;
        let message = self.message.take().expect("it is received once");
        let id = engine.protocol.post_reserved(message, space, site);
        Ok((self.status, engine.run(id)?.1))
    }
}

impl Drop for Probed<'_> {
    fn drop(&mut self) {
        if let Some((inbound, _)) = self.message.take() {
            self.comm.endpoint.soon(move |engine| engine.protocol.unreserve(inbound));
        }
    }
}
