//! What the drains come to.

use std::fmt;

use serde::{Serialize, Serializer};

use super::readers::ENTRIES;
use crate::report::quantile;

pub(super) struct Samples {
    pub(super) name: &'static str,
    /// Nanoseconds for each completion, round by round, or why there are none.
    pub(super) times: Result<Vec<f64>, String>,
}

#[derive(Debug, Serialize)]
pub(super) struct Report {
    case: &'static str,
    device: String,
    /// That of the best reader.
    median: Option<f64>,
    unit: &'static str,
    best: Option<&'static str>,
    entries: u32,
    #[serde(flatten, serialize_with = "by_name")]
    rows: Vec<(&'static str, Row)>,
}

#[derive(Debug, Serialize)]
#[serde(untagged)]
enum Row {
    Timed {
        median: f64,
        lower_quartile: f64,
        upper_quartile: f64,
        /// The median of each round's time divided by C's in the same round.
        c_ratio: Option<f64>,
    },
    Skipped {
        skipped: String,
    },
}

impl Report {
    pub(super) fn new(device: &str, c: &Samples, readers: &[Samples]) -> Self {
        let rows: Vec<_> =
            [c].into_iter().chain(readers).map(|row| (row.name, Row::new(row, c))).collect();
        let medians = rows[1..].iter().filter_map(|(name, row)| match row {
            Row::Timed { median, .. } => Some((*name, *median)),
            Row::Skipped { .. } => None,
        });
        let (best, median) = medians.min_by(|a, b| a.1.total_cmp(&b.1)).unzip();
        let device = device.to_owned();
        Self { case: "cq-poll", device, median, unit: "ns", best, entries: ENTRIES, rows }
    }
}

impl Row {
    fn new(samples: &Samples, c: &Samples) -> Self {
        let times = match &samples.times {
            Ok(times) => times,
            Err(reason) => return Self::Skipped { skipped: reason.clone() },
        };
        let figure = |q| quantile(times.iter().copied(), q).unwrap_or(f64::NAN);
        let ratios = times.iter().zip(c.times.iter().flatten()).map(|(ours, c)| ours / c);
        Self::Timed {
            median: figure(0.5),
            lower_quartile: figure(0.25),
            upper_quartile: figure(0.75),
            c_ratio: quantile(ratios, 0.5),
        }
    }
}

fn by_name<S: Serializer>(rows: &[(&str, Row)], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(rows.iter().map(|(name, row)| (name, row)))
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { case, device, entries, .. } = self;
        write!(f, "{case} on {device}, for each of {entries} completions:")?;
        for (name, row) in &self.rows {
            write!(f, "\n  {name:<16}")?;
            match row {
                Row::Skipped { skipped } => write!(f, "skipped: {skipped}")?,
                Row::Timed { median, lower_quartile: low, upper_quartile: high, c_ratio } => {
                    write!(f, "{median:>6.1} ns")?;
                    if let Some(ratio) = c_ratio {
                        write!(f, ", {ratio:.2} times C")?;
                    }
                    write!(f, " (quartiles {low:.1} to {high:.1})")?;
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ratios_are_taken_within_a_round_and_the_best_is_never_c() {
        let timed = |name, times: [f64; 3]| Samples { name, times: Ok(times.into()) };
        let readers = [
            timed("slow", [90.0, 90.0, 90.0]),
            timed("fast", [20.0, 80.0, 15.0]),
            Samples { name: "absent", times: Err("no such device".to_owned()) },
        ];
        let report = Report::new("rxe0", &timed("c", [10.0, 20.0, 15.0]), &readers);
        let json = serde_json::to_value(report).unwrap();
        assert_eq!((&json["best"], &json["median"]), (&"fast".into(), &20.0.into()));
        assert_eq!(json["fast"]["c_ratio"], 2.0);
        assert_eq!(json["absent"]["skipped"], "no such device");
    }
}
