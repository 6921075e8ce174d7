//! What the samples come to: statistics within a mode, and a verdict for each row.

use std::collections::BTreeMap;
use std::fmt;

use super::modes::{Mode, Modes};
use super::results::{Key, Results, Sample, Series};
use super::targets::Row;

/// With fewer samples than this, a series was not seen in a mode.
const FEWEST: usize = 3;

pub(super) struct Score<'a> {
    pub(super) results: &'a Results,
    /// Of two with one key, the first.
    pub(super) series: BTreeMap<Key, &'a Series>,
    pub(super) modes: Modes,
}

/// Of one series in one mode.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Summary {
    pub(super) count: usize,
    pub(super) median: f64,
    pub(super) quartiles: (f64, f64),
    /// The median over passes.
    pub(super) p99: Option<f64>,
    /// For a time: the median of each sample divided by its own floor.
    pub(super) floors: Option<f64>,
}

/// Of one row in one mode.
#[derive(Debug)]
pub(super) struct Outcome {
    pub(super) ours: Option<Summary>,
    pub(super) best_peer: Option<(Key, Summary)>,
    pub(super) peer_ratio: Option<f64>,
    pub(super) verdict: Verdict,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Verdict {
    Met,
    Missed,
    /// We or a peer have too few samples in this mode.
    NotSeen,
    /// The same, because a program failed.
    Failed,
    NoTarget,
}

impl<'a> Score<'a> {
    pub(super) fn new(results: &'a Results) -> Self {
        let samples = results.series.iter().flat_map(|series| series.samples.iter().copied());
        let series = results.series.iter().rev().map(|series| (series.key, series)).collect();
        Self { results, series, modes: Modes::find(samples) }
    }

    /// Those that a series may have samples in.
    pub(super) fn modes_of(&self, key: Key) -> &[Mode] {
        let mut samples = self.series.get(&key).into_iter().flat_map(|series| &series.samples);
        let has_floors = samples.any(|sample| sample.floors().is_some());
        if has_floors && !self.modes.all().is_empty() { self.modes.all() } else { &[Mode::Any] }
    }

    pub(super) fn summary(&self, key: Key, mode: Mode) -> Option<Summary> {
        let series = self.series.get(&key)?;
        let within = |samples: &[Sample]| -> Vec<_> {
            samples.iter().copied().filter(|&sample| self.modes.of(sample) == Some(mode)).collect()
        };
        let (samples, passes) = (within(&series.samples), within(&series.p99));
        // Samples with no floor come one to a launch, and some launches are long.
        if samples.len() < FEWEST && mode != Mode::Any {
            return None;
        }
        let figure = |q| quantile(samples.iter().map(|sample| sample.0.into()), q);
        let floors = samples.iter().filter_map(|sample| {
            sample.floors().map(|(before, after)| f64::from(sample.0) / before.midpoint(after))
        });
        Some(Summary {
            count: samples.len(),
            median: figure(0.5)?,
            quartiles: (figure(0.25)?, figure(0.75)?),
            p99: quantile(passes.iter().map(|pass| pass.0.into()), 0.5),
            floors: quantile(floors, 0.5).filter(|_| !key.case.unit().more_is_better()),
        })
    }

    /// A target is missed by losing to any peer, and met only if all of them were seen.
    pub(super) fn outcome(&self, row: &Row, mode: Mode) -> Outcome {
        let sign = if row.ours.case.unit().more_is_better() { -1.0 } else { 1.0 };
        let ours = self.summary(row.ours, mode);
        let peers = row.peers.iter().filter_map(|&key| Some((key, self.summary(key, mode)?)));
        let best_peer = peers.min_by(|a, b| (sign * a.1.median).total_cmp(&(sign * b.1.median)));
        let peer_ratio = ours.zip(best_peer).map(|(ours, (_, peer))| ours.median / peer.median);

        let targets = [
            (row.peer_limit, peer_ratio),
            (row.floor_limit, ours.and_then(|ours| ours.floors)),
            (row.own_limit, ours.map(|ours| ours.median)),
        ];
        let held: Vec<_> = targets
            .into_iter()
            .filter_map(|(limit, figure)| limit.map(|l| figure.map(|f| sign * f <= sign * l)))
            .collect();
        let unseen: Vec<_> = row.keys().filter(|&key| self.summary(key, mode).is_none()).collect();
        let has_failed = |&key: &Key| self.series.get(&key).is_some_and(|s| s.failure.is_some());
        let verdict = if held.contains(&Some(false)) {
            Verdict::Missed
        } else if unseen.iter().any(has_failed) {
            Verdict::Failed
        } else if !unseen.is_empty() || held.contains(&None) {
            Verdict::NotSeen
        } else if held.is_empty() {
            Verdict::NoTarget
        } else {
            Verdict::Met
        };
        Outcome { ours, best_peer, peer_ratio, verdict }
    }
}

/// Between two values, it interpolates.
fn quantile(values: impl Iterator<Item = f64>, q: f64) -> Option<f64> {
    let mut sorted: Vec<_> = values.collect();
    sorted.sort_by(f64::total_cmp);
    let place = sorted.len().checked_sub(1)? as f64 * q;
    let (below, above) = (sorted[place.floor() as usize], sorted[place.ceil() as usize]);
    Some(below + (above - below) * place.fract())
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Met => "met",
            Self::Missed => "MISSED",
            Self::NotSeen => "not seen",
            Self::Failed => "FAILED",
            Self::NoTarget => "",
        })
    }
}
