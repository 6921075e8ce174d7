//! New communicators from an old one.

use std::sync::Arc;

use super::{Comm, Lease, Roster};
use crate::buffer::Element;
use crate::collective::{Call, allgather};
use crate::matching::Context;
use crate::{Error, Result};

impl Comm {
    /// The same ranks, with messages and collectives of their own. All ranks must call it.
    ///
    /// The two share an endpoint, so they are used by one thread at a time between them.
    #[track_caller]
    #[doc(alias = "MPI_Comm_dup")]
    pub fn duplicate(&self) -> Result<Self> {
        self.divide("duplicate", 0, 0)
    }

    /// As [`duplicate`](Self::duplicate), for the ranks that give the same `color`. They are ranked
    /// by `key`, and then as they are here.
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
        self.divide("split", color, key.into())
    }

    #[track_caller]
    fn divide(&self, name: &'static str, color: u32, key: i64) -> Result<Self> {
        let mut engine = self.endpoint.engine()?;
        // Each rank picks its own number, and it is open before anyone learns of it.
        let inbox = self.endpoint.facts.inbox.clone();
        let lease = engine.protocol.open_context().map(|context| Lease { context, inbox });
        let (sequence, us) = (engine.protocol.round(self.roster.context), engine.us);
        drop(engine);

        let mut all = vec![[0_i64; 3]; self.size() as usize];
        let call = Call { name, root: None, reduction: "", unit: 0, element: Element::OPAQUE };
        let lease = self.collective(call, |exchange| {
            let lease = lease.ok_or_else(|| {
                Error::Misuse(format!(
                    "an endpoint makes at most {} communicators",
                    Context::LAST.0
                ))
            })?;
            let ours = [color.into(), key, lease.context.0.into()];
            allgather(exchange, bytemuck::bytes_of(&ours), bytemuck::cast_slice_mut(&mut all))?;
            Ok(lease)
        })?;

        let mut members: Vec<_> = (self.roster.members().zip(all))
            .filter(|(_, [theirs, ..])| *theirs == i64::from(color))
            .map(|((member, _), [_, key, context])| (key, (member, Context(context as u32))))
            .collect();
        members.sort_by_key(|&(key, _)| key);
        let members = members.into_iter().map(|(_, member)| member).collect();
        let name = match name {
            "split" => format!("{}/split {sequence}, color {color}", self.roster.name),
            _ => format!("{}/{name} {sequence}", self.roster.name),
        };
        let roster = Arc::new(Roster::new(name, members, us, self.endpoint.members().len()));
        self.endpoint.engine()?.rosters.insert(roster.context, roster.clone());
        Ok(Self { roster, lease: Arc::new(lease), endpoint: self.endpoint.share() })
    }
}
