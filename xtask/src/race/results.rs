//! The stored form of a race. Old files must stay readable: add variants and optional fields, and
//! never rename or remove one.

use std::collections::BTreeMap;
use std::fmt;
use std::io::Read;

use anyhow::{Context, Result, anyhow, ensure};
use serde::{Deserialize, Serialize};

const FORMAT: u32 = 1;
/// Some six million samples. At 2 ms each, that is a race of over three hours.
const MAX_BYTES: u64 = 256 << 20;

/// Only what was measured. Modes, statistics and verdicts are worked out afresh from it.
#[derive(Debug, Deserialize, Serialize)]
pub(super) struct Results {
    format: u32,
    /// Hardware and versions, for people.
    pub(super) about: BTreeMap<String, String>,
    pub(super) series: Vec<Series>,
}

#[derive(Debug, Deserialize, Serialize)]
pub(super) struct Series {
    #[serde(flatten)]
    pub(super) key: Key,
    pub(super) samples: Vec<Sample>,
    /// Each is the 99th percentile of one pass of single rounds.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) p99: Vec<Sample>,
    /// Why it has no samples, or no more.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) failure: Option<String>,
}

/// A figure, and the floor before and after it in nanoseconds.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub(super) struct Sample(pub(super) f32, pub(super) Option<(f32, f32)>);

/// Names a series. In this order, the contenders of one case follow each other.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub(super) struct Key {
    pub(super) transport: Transport,
    pub(super) case: Case,
    pub(super) processes: u32,
    pub(super) touched: bool,
    pub(super) by: Contender,
    pub(super) size: u32,
}

#[derive(Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Transport {
    Shm,
    Tcp,
    Rdma,
}

#[derive(Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Case {
    AmLatency,
    AmRate,
    TagLatency,
    TagRate,
    TagBandwidth,
    Allreduce,
    SstLatency,
    GroupLatency,
    GroupRate,
    CqPoll,
    /// The busy pair's latency. The same launch gives the cases below.
    Growth,
    StartUp,
    Memory,
    MemoryAfterAllToAll,
    EmptyPoll,
    IdleShare,
}

#[derive(Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Contender {
    /// With owned buffers, where there is a choice.
    Farside,
    OmpiOb1,
    FarsideBorrowed,
    OmpiUcx,
    FarsideLibrary,
    /// `ucx_perftest` on UCX's protocol layer.
    Ucp,
    /// `ucx_perftest` on a bare transport of UCX.
    Uct,
    /// `ibv_poll_cq`, called from C.
    C,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Unit {
    Nanoseconds,
    MessagesPerSecond,
    BytesPerSecond,
    Bytes,
    ShareOfACore,
}

impl Results {
    pub(super) fn new(about: BTreeMap<String, String>) -> Self {
        Self { format: FORMAT, about, series: Vec::new() }
    }

    pub(super) fn read(file: impl Read) -> Result<Self> {
        let mut bytes = Vec::new();
        file.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
        let most = MAX_BYTES >> 20;
        ensure!(
            bytes.len() as u64 <= MAX_BYTES,
            "it has over {most} MiB, the most that results may have"
        );
        // Without a byte-order mark, UTF-16 passes for UTF-8 with many zeros.
        let json = (str::from_utf8(&bytes).ok().filter(|text| !text.contains('\0')))
            .context("it is not UTF-8 text; give the results.json of a race, saved as UTF-8")?;
        Self::from_json(json.trim_start_matches('\u{feff}'))
    }

    pub(super) fn from_json(json: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Head {
            format: u32,
        }
        // The library quotes a name that it does not know as it is.
        let malformed = |error: serde_json::Error| {
            anyhow!("it is not the results.json of a race: {}", error.to_string().escape_debug())
        };
        let Head { format } = serde_json::from_str(json).map_err(malformed)?;
        ensure!(format <= FORMAT, "it has format {format}; read it with a later Farside");
        serde_json::from_str(json).map_err(malformed)
    }

    pub(super) fn entry(&mut self, key: Key) -> &mut Series {
        let at = self.series.iter().position(|series| series.key == key).unwrap_or_else(|| {
            self.series.push(Series { key, samples: Vec::new(), p99: Vec::new(), failure: None });
            self.series.len() - 1
        });
        &mut self.series[at]
    }
}

impl Key {
    /// Ours, untouched, between two processes on shared memory.
    pub(super) fn new(case: Case, size: u32) -> Self {
        let (transport, by) = (Transport::Shm, Contender::Farside);
        Self { transport, case, processes: 2, touched: false, by, size }
    }

    pub(super) fn by(self, by: Contender) -> Self {
        Self { by, ..self }
    }

    /// The case and its conditions, without the size or the contender.
    pub(super) fn title(self) -> String {
        let mut title = format!("{} on {}", self.case, self.transport);
        if self.processes != 2 {
            title += &format!(", {} ranks", self.processes);
        }
        title + if self.touched { ", touched" } else { "" }
    }
}

impl Case {
    pub(super) fn unit(self) -> Unit {
        match self {
            Self::AmRate | Self::TagRate | Self::GroupRate => Unit::MessagesPerSecond,
            Self::TagBandwidth => Unit::BytesPerSecond,
            Self::Memory | Self::MemoryAfterAllToAll => Unit::Bytes,
            Self::IdleShare => Unit::ShareOfACore,
            _ => Unit::Nanoseconds,
        }
    }
}

impl Unit {
    pub(super) fn more_is_better(self) -> bool {
        matches!(self, Self::MessagesPerSecond | Self::BytesPerSecond)
    }

    /// To three digits or so.
    pub(super) fn show(self, value: f64) -> String {
        let (step, names): (f64, &[_]) = match self {
            Self::Nanoseconds => (1e3, &["ns", "µs", "ms", "s"]),
            Self::MessagesPerSecond => (1e3, &["/s", "k/s", "M/s"]),
            Self::BytesPerSecond => (1e3, &["B/s", "kB/s", "MB/s", "GB/s"]),
            Self::Bytes => (1024.0, &["B", "KiB", "MiB"]),
            Self::ShareOfACore => return format!("{:.3}%", 100.0 * value),
        };
        let power = (1..names.len()).take_while(|&power| value >= step.powi(power as i32)).count();
        let scaled = value / step.powi(power as i32);
        let decimals = usize::from(scaled < 100.0) + usize::from(scaled < 10.0);
        format!("{scaled:.decimals$} {}", names[power])
    }
}

/// A size as a row's name has it: `8B`, `4KiB`.
pub(super) fn size_name(size: u32) -> String {
    match size.trailing_zeros() {
        20..32 => format!("{}MiB", size >> 20),
        10..20 => format!("{}KiB", size >> 10),
        _ => format!("{size}B"),
    }
}

macro_rules! display_as_stored {
    ($($name:ty),*) => {$(
        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.serialize(f)
            }
        }
    )*};
}

display_as_stored!(Transport, Case, Contender);
