//! One aligned word by RDMA write, on `farside-verbs` alone. The loop is that of `ib_write_lat`.

use std::sync::atomic::Ordering::Acquire;

use anyhow::{Result, ensure};
use farside_fabric::{Node, NodeId};
use farside_verbs::{
    CompletionQueue, ExposedRegion, QueuePair, QueuePairAddress, RemoteAccess, RemoteRegion,
    Request,
};

use super::Workload;
use crate::pair::{Pair, Role};

pub(super) struct Write {
    queue_pair: QueuePair,
    completions: CompletionQueue,
    ours: ExposedRegion,
    theirs: RemoteRegion,
    node: Node,
    other: NodeId,
    role: Role,
    rounds: u64,
}

impl Write {
    pub(super) fn new(pair: &mut Pair) -> Result<Self> {
        let domain = pair.node.protection_domain()?;
        let mut completions = domain.device().completion_queue(128)?;
        let queue_pair =
            domain.queue_pair(&mut completions).remote_access(RemoteAccess::WRITE).reliable()?;
        let ours = domain.expose(8, RemoteAccess::WRITE)?;

        let theirs = RemoteRegion::from_bytes(&pair.swap_bytes(&ours.remote().to_bytes())?)?;
        let address = pair.swap_bytes(&queue_pair.address().to_bytes())?;
        let queue_pair = queue_pair.connect(&QueuePairAddress::from_bytes(&address)?)?;
        let (node, other, role) = (pair.node.clone(), pair.other, pair.role);
        Ok(Self { queue_pair, completions, ours, theirs, node, other, role, rounds: 0 })
    }

    #[inline]
    fn write(&mut self, round: u64) -> Result<()> {
        self.queue_pair.post(Request::write(&round.to_ne_bytes(), self.theirs))?;
        // This ends: a write to a peer that has gone fails once its retries are spent.
        loop {
            if let Some(completion) = self.completions.poll()? {
                return Ok(completion.status()?);
            }
        }
    }

    #[inline]
    fn see(&self, round: u64) -> Result<()> {
        while (0..1 << 24).all(|_| self.ours.words()[0].load(Acquire) == round - 1) {
            self.node.peer(self.other)?;
        }
        ensure!(self.ours.words()[0].load(Acquire) == round, "round {round} is damaged");
        Ok(())
    }
}

impl Workload for Write {
    fn run(&mut self, rounds: u64) -> Result<()> {
        for round in self.rounds + 1..self.rounds + rounds + 1 {
            if self.role == Role::Leader {
                self.write(round)?;
            }
            self.see(round)?;
            if self.role == Role::Follower {
                self.write(round)?;
            }
        }
        self.rounds += rounds;
        Ok(())
    }

    fn transport(&self) -> String {
        "rdma".to_owned()
    }
}
