//! The states that a machine flips between, as when a hypervisor moves a core to another cache.
//! Figures from different modes cannot be compared, and the floor tells them apart.

use std::fmt;

use super::results::Sample;

/// The floors of one mode are within this factor of its usual floor.
const SPREAD: f64 = 1.5;
/// A second mode's floor is at least this factor from the first's.
const GAP: f64 = 2.0;
/// Rarer than this, or than three samples, a second mode is taken for interruptions.
const RAREST: f64 = 0.02;
/// A floor of more nanoseconds than this shows only that one of its processes was not running.
const SLOWEST: f64 = 10_000.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Mode {
    /// For samples that have no floor.
    Any,
    /// These have their usual floor, in nanoseconds.
    Only(f64),
    Fast(f64),
    Slow(f64),
}

#[derive(Debug, PartialEq)]
pub(super) struct Modes(Vec<Mode>);

impl Modes {
    pub(super) fn find(samples: impl IntoIterator<Item = Sample>) -> Self {
        let steady = samples.into_iter().filter_map(|sample| {
            sample.floors().filter(|&(before, after)| factor(before, after) < SPREAD)
        });
        let mut floors: Vec<_> = steady.map(|(before, after)| before.midpoint(after)).collect();
        floors.retain(|&floor| floor < SLOWEST);
        floors.sort_by(f64::total_cmp);
        let fewest = (RAREST * floors.len() as f64).max(3.0);

        let Some((first, _)) = densest(&floors) else { return Self(Vec::new()) };
        floors.retain(|&floor| factor(floor, first) >= GAP);
        Self(match densest(&floors).filter(|&(_, count)| count as f64 >= fewest) {
            Some((second, _)) => vec![Mode::Fast(first.min(second)), Mode::Slow(first.max(second))],
            None => vec![Mode::Only(first)],
        })
    }

    pub(super) fn all(&self) -> &[Mode] {
        &self.0
    }

    /// `None` if the machine flipped during the sample, or a floor was disturbed.
    pub(super) fn of(&self, sample: Sample) -> Option<Mode> {
        let Some((before, after)) = sample.floors() else { return Some(Mode::Any) };
        self.nearest(before).filter(|&mode| self.nearest(after) == Some(mode))
    }

    fn nearest(&self, floor: f64) -> Option<Mode> {
        let factors = self.0.iter().filter_map(|&mode| Some((mode, factor(floor, mode.floor()?))));
        let (mode, factor) = factors.min_by(|a, b| a.1.total_cmp(&b.1))?;
        (factor < SPREAD).then_some(mode)
    }
}

/// The median of the most floors that lie within `SPREAD` of each other, and their number.
fn densest(sorted: &[f64]) -> Option<(f64, usize)> {
    let runs = (0..sorted.len()).map(|start| {
        let count = sorted[start..].partition_point(|&floor| floor <= sorted[start] * SPREAD);
        (sorted[start + count / 2], count)
    });
    runs.max_by_key(|&(_, count)| count)
}

fn factor(a: f64, b: f64) -> f64 {
    (a / b).max(b / a)
}

impl Sample {
    pub(super) fn floors(self) -> Option<(f64, f64)> {
        self.1.map(|(before, after)| (before.into(), after.into()))
    }
}

impl Mode {
    pub(super) fn floor(self) -> Option<f64> {
        match self {
            Self::Any => None,
            Self::Only(floor) | Self::Fast(floor) | Self::Slow(floor) => Some(floor),
        }
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Any => "any",
            Self::Only(_) => "only",
            Self::Fast(_) => "fast",
            Self::Slow(_) => "slow",
        })
    }
}
