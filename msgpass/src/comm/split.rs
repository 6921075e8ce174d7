//! New communicators from an old one.

use std::fs;
use std::sync::Arc;

use bytemuck::Pod;
use nix::unistd::gethostname;

use super::Comm;
use crate::collective::{Call, separate};
use crate::core::Context;
use crate::raw::{Communicator, ContextGuard};
use crate::schedule::plan;
use crate::topology::Topology;
use crate::{Error, Result};

/// What one rank asks of a new communicator.
pub(super) struct Part {
    /// Unless there is one, all ranks stay together.
    pub(super) color: Option<u32>,
    pub(super) key: i64,
    pub(super) is_checked: bool,
    pub(super) topology: Option<Topology>,
    /// Stands for the arguments that all ranks must pass alike.
    pub(super) digest: u64,
}

/// # New communicators
///
/// These are [collectives](#collectives). The new communicator has messages and collectives of its
/// own, and shares this one's endpoint. It is unchecked if this one is.
impl Comm {
    /// The same ranks, with the same topology.
    #[track_caller]
    #[doc(alias = "MPI_Comm_dup")]
    pub fn duplicate(&self) -> Result<Self> {
        self.divide("duplicate", Ok(self.whole(self.communicator.topology.clone())))
    }

    /// As [`duplicate`](Self::duplicate), but its collectives do not check their arguments across
    /// ranks, as MPI's do not. That halves the steps of a short call with a root.
    ///
    /// A rank returns as soon as its own part is done, so a broadcast, gather, scatter, reduce or
    /// scan is not also a barrier, and `Ok` here says nothing of other ranks. Lengths that differ
    /// never corrupt memory. They are an error where a message does not fit; but they may also give
    /// wrong results, or a wait that ends only at the deadline or as a deadlock.
    #[track_caller]
    pub fn duplicate_unchecked(&self) -> Result<Self> {
        let part = Part { is_checked: false, ..self.whole(self.communicator.topology.clone()) };
        self.divide("duplicate_unchecked", Ok(part))
    }

    /// The ranks that give the same `color`, with no topology. They are ranked by `key`, and then
    /// as they are here.
    ///
    /// ```
    /// # use farside_msgpass::{Comm, Node};
    /// # let node = Node::from_env_or_spawn(4)?;
    /// # let world = Comm::world(&node)?;
    /// let row = world.split(world.rank().0 / 2, 0)?;
    /// assert_eq!((row.size(), row.rank().0), (2, world.rank().0 % 2));
    /// # node.wait_for_copies(std::time::Duration::from_secs(10))?;
    /// # Ok::<_, farside_msgpass::Error>(())
    /// ```
    #[track_caller]
    #[doc(alias = "MPI_Comm_split")]
    pub fn split(&self, color: u32, key: impl Into<i64>) -> Result<Self> {
        self.divide("split", Ok(Part { color: Some(color), key: key.into(), ..self.whole(None) }))
    }

    /// The ranks on our host, in their order here. A host is one running kernel, as for
    /// [`Node::local_rank`](crate::Node::local_rank).
    #[track_caller]
    #[doc(alias = "MPI_Comm_split_type", alias = "MPI_COMM_TYPE_SHARED")]
    pub fn split_by_host(&self) -> Result<Self> {
        const NAME: &str = "split_by_host";
        let hosts = match host() {
            Ok(host) => self.allgather_one(NAME, host),
            Err(error) => Err(self.fail(NAME, error)),
        };
        let part = hosts.map(|hosts| {
            let first =
                hosts.iter().take_while(|&host| *host != hosts[self.rank().index()]).count();
            Part { color: Some(first as u32), ..self.whole(None) }
        });
        self.divide(NAME, part)
    }

    /// All ranks, in their order.
    pub(super) fn whole(&self, topology: Option<Topology>) -> Part {
        Part { color: None, key: 0, is_checked: self.is_checked(), topology, digest: 0 }
    }

    /// An error in `part` fails the call on every rank.
    #[track_caller]
    pub(super) fn divide(&self, name: &'static str, part: Result<Part>) -> Result<Self> {
        let mut engine = self.lock()?;
        // Each rank picks its own number, and it is open before anyone learns of it.
        let commands = self.endpoint.raw.commands.clone();
        let guard =
            engine.protocol.open_context().map(|context| ContextGuard { context, commands });
        let (sequence, us) = (engine.protocol.next_round(self.communicator.context), engine.us);
        drop(engine);

        let (part, guard) = match (part, guard.ok_or_else(too_many_communicators)) {
            (Ok(part), Ok(guard)) => (part, guard),
            (Err(error), _) | (_, Err(error)) => return Err(self.fail(name, error)),
        };
        let color = part.color.map_or(0, i64::from);
        let ours = [color, part.key, guard.context.0.into(), part.digest.cast_signed()];
        let all = self.allgather_one(name, ours)?;
        if let Some(other) = all.iter().position(|&[.., digest]| digest != all[0][3]) {
            return Err(Error::Misuse(format!(
                "ranks 0 and {other} passed different arguments to `{name}`"
            )));
        }

        let mut members: Vec<_> = (self.communicator.members().zip(all))
            .filter(|&(_, [theirs, ..])| theirs == color)
            .map(|((member, _), [_, key, context, _])| (key, (member, Context(context as u32))))
            .collect();
        members.sort_by_key(|&(key, _)| key);
        let members = members.into_iter().map(|(_, member)| member).collect();
        let name = match part.color {
            Some(color) => format!("{}/{name} {sequence}, color {color}", self.communicator.name),
            None => format!("{}/{name} {sequence}", self.communicator.name),
        };
        let mut communicator = Communicator::new(name, members, us, self.endpoint.members().len());
        (communicator.is_checked, communicator.topology) = (part.is_checked, part.topology);
        let communicator = Arc::new(communicator);
        self.lock()?.communicators.insert(communicator.context, communicator.clone());
        Ok(Self {
            communicator,
            context: Arc::new(guard),
            endpoint: self.endpoint.through(self.endpoint.raw.share()?),
        })
    }

    /// Every rank's value. No rank gets past this alone, even if the communicator is unchecked.
    #[track_caller]
    fn allgather_one<T: Pod>(&self, name: &'static str, ours: T) -> Result<Vec<T>> {
        let mut all = vec![ours; self.size() as usize];
        self.run(separate(Call::of::<()>(name), ([ours], &mut all), plan::allgather))?;
        Ok(all)
    }
}

#[cold]
fn too_many_communicators() -> Error {
    Error::Misuse(format!("an endpoint makes at most {} communicators", Context::LAST.0))
}

/// The id that the kernel drew at boot, or the host's name where a sandbox hides that.
fn host() -> Result<[u8; 64]> {
    let id = match fs::read("/proc/sys/kernel/random/boot_id") {
        Ok(id) => id,
        Err(_) => gethostname().map_err(Error::other)?.into_encoded_bytes(),
    };
    Ok(std::array::from_fn(|index| id.get(index).copied().unwrap_or(0)))
}
