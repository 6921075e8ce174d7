//! What a process holds, and whether that stays level.

use std::{fmt, fs};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

/// What is counted, and how far it may drift: allocators keep some of what is freed, and the C
/// library keeps the stacks of threads that have ended.
const GAUGES: [(&str, u64); 4] =
    [("descriptors", 2), ("threads", 1), ("mappings", 24), ("KiB resident", 12 << 10)];

/// In the order of [`GAUGES`].
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub(super) struct Usage([u64; 4]);

impl Usage {
    pub(super) fn of_this_process() -> Result<Self> {
        let status = fs::read_to_string("/proc/self/status")?;
        let field = |name| {
            let line = status.lines().find_map(|line| line.strip_prefix(name));
            let number = line.and_then(|line| line.split_whitespace().next()?.parse().ok());
            number.with_context(|| format!("/proc/self/status has no {name}"))
        };
        let descriptors = fs::read_dir("/proc/self/fd")?.count() as u64;
        let mappings = fs::read_to_string("/proc/self/maps")?.lines().count() as u64;
        Ok(Self([descriptors, field("Threads:")?, mappings, field("VmRSS:")?]))
    }
}

/// Usage early and late in a run.
#[derive(Debug)]
pub(super) struct Drift {
    early: Usage,
    late: Usage,
}

impl Drift {
    /// Takes the median of the first third of the samples, and that of the last. There is at least
    /// one sample. A tie goes to the side of no growth, so that one passing peak is no leak.
    pub(super) fn of(samples: &[Usage]) -> Self {
        let third = samples.len().div_ceil(3);
        let nth = |samples: &[Usage], n| {
            Usage(std::array::from_fn(|gauge| {
                let mut values = Vec::from_iter(samples.iter().map(|usage| usage.0[gauge]));
                *values.select_nth_unstable(n).1
            }))
        };
        let (early, late) = (&samples[..third], &samples[samples.len() - third..]);
        Self { early: nth(early, third / 2), late: nth(late, (third - 1) / 2) }
    }

    pub(super) fn check(&self) -> Result<()> {
        for (((name, slack), early), late) in GAUGES.iter().zip(self.early.0).zip(self.late.0) {
            ensure!(late <= early + slack, "a leak: from {early} to {late} {name}");
        }
        Ok(())
    }
}

impl fmt::Display for Drift {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let gauges = GAUGES.iter().zip(self.early.0).zip(self.late.0);
        let gauges = gauges.map(|(((name, _), early), late)| format!("{early} to {late} {name}"));
        f.write_str(&Vec::from_iter(gauges).join(", "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(gauge: usize, excess: impl Fn(u64) -> u64) -> Result<()> {
        let level = Usage::of_this_process().unwrap();
        let sample = |number| {
            let mut usage = level;
            usage.0[gauge] += excess(number);
            usage
        };
        Drift::of(&Vec::from_iter((0..60).map(sample))).check()
    }

    #[test]
    fn steady_growth_is_a_leak_and_passing_peaks_are_not() {
        for (gauge, step) in [1, 1, 1, 512].into_iter().enumerate() {
            let leak = check(gauge, |number| number * step).unwrap_err().to_string();
            assert!(leak.ends_with(GAUGES[gauge].0), "{leak}");
            check(gauge, |number| if number % 4 == 3 { number << 20 } else { 0 }).unwrap();
        }
    }
}
