//! A sum of `f64`s in place, among all the processes.

use anyhow::Result;
use farside_msgpass::Sum;

use super::Workload;
use super::tagged::Ends;
use crate::pair::Pair;
use crate::payload::{Touch, damaged};

pub(super) struct Allreduce {
    ends: Ends,
    /// What no round writes stays zero, so repeated sums never overflow.
    data: Vec<f64>,
    rounds: u64,
}

impl Allreduce {
    pub(super) fn new(pair: &mut Pair, size: usize) -> Result<Self> {
        Ok(Self { ends: Ends::new(pair)?, data: vec![0.0; size / size_of::<f64>()], rounds: 0 })
    }
}

impl Workload for Allreduce {
    fn run(&mut self, rounds: u64) -> Result<()> {
        let Self { ends: Ends { world, touch, .. }, data, .. } = self;
        let (rank, ranks) = (f64::from(world.rank().0), f64::from(world.size()));
        let sum_of_ranks = ranks * (ranks - 1.0) / 2.0;
        for round in self.rounds + 1..self.rounds + rounds + 1 {
            let (ours, sum) = (round as f64 + rank, round as f64 * ranks + sum_of_ranks);
            match touch {
                Touch::Stamp => data[0] = ours,
                Touch::Whole => write_ramp(data, ours),
            }
            world.allreduce(data, Sum)?;
            if data[0] != sum || *touch == Touch::Whole && !is_ramp(data, sum, ranks) {
                return Err(damaged(round));
            }
        }
        self.rounds += rounds;
        Ok(())
    }

    fn set_touch(&mut self, touch: Touch) {
        self.ends.touch = touch;
    }

    fn transport(&self) -> String {
        self.ends.transport()
    }
}

/// Whole numbers, whose sum is exact in any order.
#[inline(never)]
fn write_ramp(data: &mut [f64], start: f64) {
    for (element, index) in data.iter_mut().zip(0_i32..) {
        *element = start + f64::from(index);
    }
}

#[inline(never)]
fn is_ramp(data: &[f64], start: f64, slope: f64) -> bool {
    let mut wrong = 0;
    for (element, index) in data.iter().zip(0_i32..) {
        wrong |= element.to_bits() ^ (start + slope * f64::from(index)).to_bits();
    }
    wrong == 0
}
