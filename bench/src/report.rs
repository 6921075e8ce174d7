//! What the samples of one case come to.

use std::fmt;
use std::io::{self, Write};

use anyhow::Result;
use serde::Serialize;

use crate::cases::{Case, Figure};

/// Floors further apart than this belong to different placements of the two processes, as when a
/// hypervisor moves a core to another cache.
const SAME_MODE: f64 = 1.5;

/// Nanoseconds for one round of the case, and for one of the floor before and after it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sample {
    pub(crate) round: f64,
    pub(crate) floors: Option<(f64, f64)>,
}

#[derive(Debug, Default)]
pub(crate) struct Timings {
    /// In each round.
    pub(crate) messages: usize,
    pub(crate) batches: Vec<Sample>,
    /// Of rounds that were timed singly.
    pub(crate) p99: Option<Sample>,
}

/// A figure in the report's unit, and half the floor's round trip before and after it.
#[derive(Debug, Serialize)]
struct Taken(f64, Option<(f64, f64)>);

#[derive(Debug, Serialize)]
pub(crate) struct Report {
    case: &'static str,
    transport: String,
    size: usize,
    median: f64,
    unit: &'static str,
    /// Other latencies are half of one.
    whole_round_trip: bool,
    lower_quartile: f64,
    upper_quartile: f64,
    p99: Option<f64>,
    samples: usize,
    /// Samples that were not taken in the commonest mode throughout.
    dropped: usize,
    /// Half the floor's round trip.
    floor_ns: Option<f64>,
    /// For a latency: the median of each sample's round trip divided by that of its own floor.
    floor_ratio: Option<f64>,
    /// Every sample, dropped or not, for whoever compares runs.
    taken: Vec<Taken>,
    taken_p99: Option<Taken>,
}

impl Figure {
    pub(crate) fn is_latency(self) -> bool {
        self.unit() == "ns"
    }

    fn unit(self) -> &'static str {
        match self {
            Self::HalfRoundTrip | Self::WholeRoundTrip | Self::Call => "ns",
            Self::MessageRate => "msg/s",
            Self::Bandwidth => "B/s",
        }
    }

    fn of(self, round: f64, messages: usize, size: usize) -> f64 {
        match self {
            Self::HalfRoundTrip => round / 2.0,
            Self::WholeRoundTrip | Self::Call => round,
            Self::MessageRate => 1e9 * messages as f64 / round,
            Self::Bandwidth => 1e9 * (messages * size) as f64 / round,
        }
    }
}

impl Report {
    pub(crate) fn new(case: Case, transport: String, size: usize, timings: &Timings) -> Self {
        let all = &timings.batches;
        let usual = quantile(all.iter().filter_map(|s| Some(s.floors?.0)), 0.5);
        let is_usual = |floor: f64| usual.is_none_or(|u| (floor / u).max(u / floor) < SAME_MODE);
        let steady = |s: &&Sample| s.floors.is_none_or(|(a, b)| is_usual(a) && is_usual(b));
        let mut kept: Vec<_> = all.iter().filter(steady).copied().collect();
        if kept.is_empty() {
            // With a floor that never held still there is nothing to compare with.
            kept.extend(all.iter().map(|&sample| Sample { floors: None, ..sample }));
        }

        let kind = case.figure();
        let value = |sample: &Sample| kind.of(sample.round, timings.messages, size);
        let taken = |s: &Sample| Taken(value(s), s.floors.map(|(a, b)| (a / 2.0, b / 2.0)));
        let figure = |q| quantile(kept.iter().map(value), q).unwrap_or(f64::NAN);
        let is_round_trip = matches!(kind, Figure::HalfRoundTrip | Figure::WholeRoundTrip);
        let with_floor =
            kept.iter().filter_map(|s| s.floors.map(|(a, b)| (s.round, a.midpoint(b))));
        let ratios = with_floor.clone().map(|(round, floor)| round / floor);
        Self {
            case: case.name(),
            transport,
            size,
            median: figure(0.5),
            unit: kind.unit(),
            whole_round_trip: kind == Figure::WholeRoundTrip,
            lower_quartile: figure(0.25),
            upper_quartile: figure(0.75),
            p99: timings.p99.as_ref().map(value),
            samples: kept.len(),
            dropped: all.len() - kept.len(),
            floor_ns: quantile(with_floor.map(|(_, floor)| floor / 2.0), 0.5),
            floor_ratio: quantile(ratios, 0.5).filter(|_| is_round_trip),
            taken: all.iter().map(taken).collect(),
            taken_p99: timings.p99.as_ref().map(taken),
        }
    }

    pub(crate) fn named(self, case: &'static str) -> Self {
        Self { case, ..self }
    }
}

/// For people, or as one line of JSON.
pub(crate) fn print(report: &(impl Serialize + fmt::Display), json: bool) -> Result<()> {
    let text = if json { serde_json::to_string(report)? } else { report.to_string() };
    Ok(writeln!(io::stdout(), "{text}")?)
}

pub(crate) fn quantile(values: impl IntoIterator<Item = f64>, q: f64) -> Option<f64> {
    let mut sorted: Vec<_> = values.into_iter().collect();
    sorted.sort_by(f64::total_cmp);
    sorted.get((sorted.len() as f64 * q) as usize).copied()
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { case, transport, size, median, unit, samples, dropped, .. } = self;
        let (low, high) = (self.lower_quartile, self.upper_quartile);
        write!(f, "{case}, {size} B on {transport}: {median:.0} {unit}")?;
        if self.whole_round_trip {
            write!(f, " for a whole round trip")?;
        }
        match (self.floor_ratio, self.floor_ns) {
            (Some(ratio), Some(floor)) if self.whole_round_trip => {
                write!(f, ", {ratio:.2} times the floor's of {:.0} ns", 2.0 * floor)?;
            }
            (Some(ratio), Some(floor)) => {
                write!(f, ", {ratio:.2} times the floor of {floor:.0} ns")?;
            }
            (None, Some(floor)) => write!(f, ", at a floor of {floor:.0} ns")?,
            _ => {}
        }
        write!(f, " (quartiles {low:.0} to {high:.0}; ")?;
        if let Some(p99) = self.p99 {
            write!(f, "p99 {p99:.0}; ")?;
        }
        write!(f, "{samples} samples, {dropped} dropped)")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cases::Buffers;

    fn report(case: Case, messages: usize, batches: &[Sample]) -> Report {
        let timings = Timings { messages, batches: batches.into(), p99: None };
        Report::new(case, "shm".to_owned(), 64, &timings)
    }

    #[test]
    fn rates_count_every_message_of_a_window() {
        let window = [Sample { round: 1000.0, floors: None }];
        assert_eq!(report(Case::TagRate(Buffers::Owned), 10, &window).median, 1e7);
        assert_eq!(report(Case::TagBandwidth(Buffers::Owned), 10, &window).median, 64e7);
    }

    #[test]
    fn only_samples_taken_wholly_in_the_commonest_mode_count() {
        let samples = [
            (180.0, 140.0, 160.0),
            (300.0, 160.0, 500.0),
            (600.0, 500.0, 500.0),
            (190.0, 150.0, 150.0),
            (170.0, 150.0, 150.0),
        ]
        .map(|(round, before, after)| Sample { round, floors: Some((before, after)) });
        let report = report(Case::AmLatency, 1, &samples);
        assert_eq!((report.samples, report.dropped, report.median), (3, 2, 90.0));
        assert_eq!((report.floor_ns, report.floor_ratio), (Some(75.0), Some(1.2)));
    }

    #[test]
    fn a_groups_latency_is_a_whole_round_trip_and_is_compared_with_one() {
        let sample = Sample { round: 300.0, floors: Some((150.0, 150.0)) };
        let line = report(Case::GroupLatency, 1, &[sample]).to_string();
        let figures = "300 ns for a whole round trip, 2.00 times the floor's of 150 ns";
        assert!(line.contains(figures), "{line}");
    }
}
