//! The state table.

use anyhow::{Result, ensure};
use farside_sst::{Counter, NodeId, Schema, Table, Value};

use super::Workload;
use crate::pair::{PATIENCE, Pair, Role};

/// A counter, and a value that makes up the rest. A value's size is part of its type.
pub(super) const SIZES: &[usize] = &[8, 64, 512, 4096];

pub(super) fn set_up(pair: &Pair, size: usize) -> Result<Box<dyn Workload>> {
    Ok(match size {
        8 => Box::new(PingPong::<0>::new(pair)?),
        64 => Box::new(PingPong::<7>::new(pair)?),
        512 => Box::new(PingPong::<63>::new(pair)?),
        _ => Box::new(PingPong::<511>::new(pair)?),
    })
}

struct PingPong<const WORDS: usize> {
    table: Table,
    step: Counter,
    value: Value<[u64; WORDS]>,
    other: NodeId,
    role: Role,
    rounds: u64,
}

impl<const WORDS: usize> PingPong<WORDS> {
    fn new(pair: &Pair) -> Result<Self> {
        let mut schema = Schema::new();
        let (step, value) = (schema.counter("step"), schema.value("value"));
        let table = Table::create(&pair.node, "bench", schema)?;
        Ok(Self { table, step, value, other: pair.other, role: pair.role, rounds: 0 })
    }

    #[inline]
    fn put(&mut self, round: u64) -> Result<()> {
        if WORDS > 0 {
            self.table.set(self.value, [round; WORDS]);
        }
        self.table.advance_to(self.step, round);
        Ok(self.table.put()?)
    }

    #[inline]
    fn see(&mut self, round: u64) -> Result<()> {
        let &mut Self { step, value, other, .. } = self;
        self.table.wait_until(PATIENCE, |rows| rows.get(other, step) >= round)?;
        let is_whole = WORDS == 0 || self.table.rows().get(other, value) == [round; WORDS];
        ensure!(is_whole, "round {round} is damaged");
        Ok(())
    }
}

impl<const WORDS: usize> Workload for PingPong<WORDS> {
    fn run(&mut self, rounds: u64) -> Result<()> {
        for round in self.rounds + 1..self.rounds + rounds + 1 {
            if self.role == Role::Leader {
                self.put(round)?;
            }
            self.see(round)?;
            if self.role == Role::Follower {
                self.put(round)?;
            }
        }
        self.rounds += rounds;
        Ok(())
    }

    fn transport(&self) -> String {
        self.table.transport(self.other).map(|driver| driver.to_string()).unwrap_or_default()
    }
}
