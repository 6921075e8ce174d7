//! Looking at a message before receiving it.

use std::panic::Location;

use bytemuck::Pod;

use super::Comm;
use crate::core::{Receipt, Site};
use crate::data::Seal;
use crate::{BufferMut, Result, Source, Status, TagFilter};

impl Comm {
    /// Waits for a message that [`recv`](Self::recv) would take, and leaves it queued.
    #[track_caller]
    #[doc(alias = "MPI_Probe")]
    pub fn probe(&self, from: impl Into<Source>, tag: impl Into<TagFilter>) -> Result<Status> {
        let found = self.look((from.into(), tag.into()), false, Some(Location::caller()))?;
        Ok(found.expect(WAITED).1)
    }

    /// As [`probe`](Self::probe), without waiting.
    #[doc(alias = "MPI_Iprobe")]
    pub fn try_probe(
        &self,
        from: impl Into<Source>,
        tag: impl Into<TagFilter>,
    ) -> Result<Option<Status>> {
        Ok(self.look((from.into(), tag.into()), false, None)?.map(|(_, status)| status))
    }

    /// As [`probe`](Self::probe), and keeps the message from every other receive, such as another
    /// thread's.
    #[track_caller]
    #[doc(alias = "MPI_Mprobe")]
    pub fn probe_matched(
        &self,
        from: impl Into<Source>,
        tag: impl Into<TagFilter>,
    ) -> Result<Probed<'_>> {
        let found = self.look((from.into(), tag.into()), true, Some(Location::caller()))?;
        Ok(found.map(|(message, status)| Probed { comm: self, message, status }).expect(WAITED))
    }

    /// As [`probe_matched`](Self::probe_matched), without waiting.
    #[doc(alias = "MPI_Improbe")]
    pub fn try_probe_matched(
        &self,
        from: impl Into<Source>,
        tag: impl Into<TagFilter>,
    ) -> Result<Option<Probed<'_>>> {
        let found = self.look((from.into(), tag.into()), true, None)?;
        Ok(found.map(|(message, status)| Probed { comm: self, message, status }))
    }

    /// With a site, it waits. The message from nobody has no receipt.
    fn look(
        &self,
        (from, tag): (Source, TagFilter),
        reserve: bool,
        site: Option<Site>,
    ) -> Result<Option<(Option<Receipt>, Status)>> {
        let Some(pattern) = self.communicator.pattern(from, tag) else {
            return Ok(Some((None, self.communicator.from_nobody(from, tag)?)));
        };
        let mut engine = self.lock()?;
        let found = match site {
            Some(site) => Some(engine.probe(pattern, reserve, site)?),
            None => {
                let moved = engine.steps();
                engine.look_for_message(pattern, reserve, moved)?
            }
        };
        found.map(|receipt| Ok((Some(receipt), self.communicator.received(receipt)?))).transpose()
    }
}

const WAITED: &str = "a probe that waits finds a message";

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
    message: Option<Receipt>,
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
    pub fn recv(mut self, buffer: &mut (impl BufferMut + ?Sized)) -> Result<Status> {
        let mut engine = self.comm.lock()?;
        if let Some(message) = self.message.take() {
            engine.receive_reserved(message, buffer.data_mut(Seal), Location::caller())?;
        }
        Ok(self.status)
    }

    /// Receives it into a new vector.
    #[track_caller]
    pub fn recv_vec<T: Pod + Send>(mut self) -> Result<Vec<T>> {
        let (mut engine, site) = (self.comm.lock()?, Location::caller());
        self.message.take().map_or(Ok(Vec::new()), |it| engine.receive_reserved_vec(it, site))
    }
}

impl Drop for Probed<'_> {
    fn drop(&mut self) {
        if let Some(message) = self.message.take() {
            self.comm.endpoint.raw.soon(move |engine| engine.protocol.unreserve(message));
        }
    }
}
