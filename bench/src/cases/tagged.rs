//! Tagged messages.

use anyhow::{Result, ensure};
use farside_msgpass::{Comm, NodeId, Rank, Tag};

use super::{Workload, is_stamped, stamp};
use crate::pair::{Pair, Role};

pub(super) struct Tagged {
    world: Comm,
    other: NodeId,
    role: Role,
    outgoing: Vec<u8>,
    incoming: Vec<u8>,
    rounds: u64,
}

impl Tagged {
    pub(super) fn new(pair: &Pair, size: usize) -> Result<Self> {
        let (world, outgoing, incoming) = (Comm::world(&pair.node)?, vec![0; size], vec![0; size]);
        Ok(Self { world, other: pair.other, role: pair.role, outgoing, incoming, rounds: 0 })
    }
}

impl Workload for Tagged {
    fn run(&mut self, rounds: u64) -> Result<()> {
        let Self { world, outgoing, incoming, .. } = self;
        let other = Rank(1 - world.rank().0);
        for round in self.rounds + 1..self.rounds + rounds + 1 {
            stamp(outgoing, round);
            if self.role == Role::Leader {
                world.send(other, Tag(0), outgoing)?;
            }
            let count = world.recv(other, Tag(0), incoming)?.count();
            ensure!(
                is_stamped(&incoming[..count], outgoing.len(), round),
                "round {round} is damaged"
            );
            if self.role == Role::Follower {
                world.send(other, Tag(0), outgoing)?;
            }
        }
        self.rounds += rounds;
        Ok(())
    }

    fn transport(&self) -> String {
        self.world.endpoint().transport(self.other).unwrap_or_default().to_owned()
    }
}
