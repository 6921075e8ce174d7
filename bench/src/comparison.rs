//! Timing variants of one case by turns, so that whatever disturbs one disturbs them all.

use std::fmt;

use anyhow::Result;
use serde::Serialize;

use crate::cases::{Compared, Workload};
use crate::pair::{Pair, Role};
use crate::payload::Touch;
use crate::pending::Pending;
use crate::report::quantile;
use crate::sampling::{Method, calibrate, time};

/// One way to do a round. The first of a comparison is what the others are held against.
pub(crate) struct Variant<'a> {
    name: &'static str,
    workload: Box<dyn Workload + 'a>,
    pending: Option<Pending>,
}

impl<'a> Variant<'a> {
    pub(crate) fn new(name: &'static str, workload: Box<dyn Workload + 'a>) -> Self {
        Self { name, workload, pending: None }
    }

    /// Keeps these receives posted during this variant's turns, and no others'.
    pub(crate) fn beside(self, pending: Pending) -> Self {
        Self { pending: Some(pending), ..self }
    }

    fn turn<T>(&mut self, work: impl FnOnce(&mut dyn Workload) -> Result<T>) -> Result<T> {
        match &self.pending {
            Some(pending) => pending.during(|| work(&mut *self.workload)),
            None => work(&mut *self.workload),
        }
    }
}

#[derive(Debug, Serialize)]
pub(crate) struct Report {
    case: &'static str,
    transport: String,
    size: usize,
    samples: u32,
    variants: Vec<Outcome>,
}

#[derive(Debug, Serialize)]
struct Outcome {
    name: &'static str,
    /// The median time of a whole round.
    round_ns: f64,
    /// The median of each sample's time divided by the first variant's in the same sample.
    ratio: f64,
    lower_quartile: f64,
    upper_quartile: f64,
}

/// Gives the report on the leader.
pub(crate) fn run(pair: &mut Pair, case: Compared, method: Method) -> Result<Option<Report>> {
    let world = pair.world()?;
    let mut variants = case.variants(pair, &world)?;
    let _pinned = pair.pin()?;
    let mut rounds = Vec::new();
    for variant in &mut variants {
        variant.workload.set_touch(method.touch);
        rounds.push(variant.turn(|workload| calibrate(pair, workload, method.batch))?);
    }

    let count = variants.len();
    let mut times = vec![Vec::new(); count];
    for sample in 0..method.samples as usize {
        // Each goes first as often as the others.
        for index in (0..count).map(|turn| (sample + turn) % count) {
            let round = variants[index].turn(|workload| time(pair, workload, rounds[index]))?;
            times[index].push(round);
        }
    }

    // Every byte is checked here, off the clock, whether or not the timed rounds did so.
    for variant in &mut variants {
        variant.workload.set_touch(Touch::Whole);
        variant.turn(|workload| time(pair, workload, 2))?;
    }
    pair.swap(0)?;
    Ok((pair.role == Role::Leader).then(|| {
        let outcomes = variants.iter().zip(&times);
        let outcomes = outcomes.map(|(variant, own)| Outcome::new(variant.name, own, &times[0]));
        let transport = variants[0].workload.transport();
        let (case, size) = (case.name(), case.size());
        Report { case, transport, size, samples: method.samples, variants: outcomes.collect() }
    }))
}

impl Outcome {
    fn new(name: &'static str, times: &[f64], baseline: &[f64]) -> Self {
        let ratios = times.iter().zip(baseline).map(|(time, baseline)| time / baseline);
        let [lower_quartile, ratio, upper_quartile] =
            [0.25, 0.5, 0.75].map(|q| quantile(ratios.clone(), q).unwrap_or(f64::NAN));
        let round_ns = quantile(times.iter().copied(), 0.5).unwrap_or(f64::NAN);
        Self { name, round_ns, ratio, lower_quartile, upper_quartile }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { case, transport, size, samples, variants } = self;
        write!(f, "{case}, {size} B on {transport}, {samples} samples by turns:")?;
        let width = variants.iter().map(|it| it.name.len()).max().unwrap_or(0);
        for (index, outcome) in variants.iter().enumerate() {
            let Outcome { name, round_ns, ratio, lower_quartile: low, upper_quartile: high } =
                outcome;
            write!(f, "\n  {name:width$} {round_ns:8.0} ns a round")?;
            if index > 0 {
                let baseline = variants[0].name;
                write!(f, ", {ratio:.2} times {baseline} (quartiles {low:.2} to {high:.2})")?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::Outcome;

    #[test]
    fn a_ratio_compares_times_of_the_same_sample() {
        let outcome = Outcome::new("loaded", &[150.0, 750.0, 900.0], &[100.0, 500.0, 100.0]);
        assert_eq!((outcome.round_ns, outcome.ratio), (750.0, 1.5));
    }
}
