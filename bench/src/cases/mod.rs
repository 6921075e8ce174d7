//! What is measured. Each case uses the public, safe API, and checks what arrives.

mod active;
mod collectives;
mod faces;
mod group;
mod stream;
mod table;
mod tagged;
mod write;

use anyhow::{Result, bail, ensure};
use farside_msgpass::Comm;
use farside_sst::group::Group;

use self::active::{Active, Replies};
use self::collectives::{Allreduce, Barrier};
pub(crate) use self::faces::Axis;
use self::faces::Faces;
use self::group::{Multicast, Pace};
pub(crate) use self::tagged::Buffers;
use crate::comparison::Variant;
use crate::floor::Floor;
use crate::pair::Pair;
use crate::payload::Touch;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Case {
    Floor,
    AmLatency,
    AmRate,
    TagLatency { buffers: Buffers, queued: u32 },
    TagRate(Buffers),
    TagBandwidth(Buffers),
    Allreduce,
    SstLatency,
    GroupLatency,
    GroupRate,
    WriteLatency,
}

/// A case that has variants, which are timed by turns.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Compared {
    PendingReceives { size: usize, buffers: Buffers },
    Allreduce { size: usize },
    Barrier,
    Face(Axis),
}

/// What a case makes of the time of a round.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Figure {
    HalfRoundTrip,
    WholeRoundTrip,
    Call,
    MessageRate,
    Bandwidth,
}

/// One process's part in a case.
pub(crate) trait Workload {
    /// Runs this many round trips, windows or calls, or sends this many messages and waits for the
    /// last to arrive.
    fn run(&mut self, rounds: u64) -> Result<()>;

    /// Holds for later rounds. Some cases have nothing to choose: they always check every byte.
    fn set_touch(&mut self, _: Touch) {}

    fn messages_per_round(&self) -> usize {
        1
    }

    fn transport(&self) -> String;
}

impl Case {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Floor => "floor",
            Self::AmLatency => "am-latency",
            Self::AmRate => "am-rate",
            Self::TagLatency { .. } => "tag-latency",
            Self::TagRate(_) => "tag-rate",
            Self::TagBandwidth(_) => "tag-bandwidth",
            Self::Allreduce => "allreduce",
            Self::SstLatency => "sst-latency",
            Self::GroupLatency => "group-latency",
            Self::GroupRate => "group-rate",
            Self::WriteLatency => "write-latency",
        }
    }

    pub(crate) fn figure(self) -> Figure {
        match self {
            Self::AmRate | Self::TagRate(_) | Self::GroupRate => Figure::MessageRate,
            Self::TagBandwidth(_) => Figure::Bandwidth,
            Self::Allreduce => Figure::Call,
            Self::GroupLatency => Figure::WholeRoundTrip,
            _ => Figure::HalfRoundTrip,
        }
    }

    pub(crate) fn check_size(self, size: usize) -> Result<()> {
        let sizes = match self {
            Self::Floor | Self::WriteLatency => &[8],
            Self::SstLatency => table::SIZES,
            Self::GroupLatency | Self::GroupRate if size > Group::MAX_MESSAGE => {
                bail!("{} takes a --size of up to {}", self.name(), Group::MAX_MESSAGE)
            }
            Self::Allreduce if size == 0 || !size.is_multiple_of(size_of::<f64>()) => {
                bail!("allreduce sums f64s, so it takes a --size of 8, 16, 24 and so on")
            }
            _ => return Ok(()),
        };
        ensure!(sizes.contains(&size), "{} takes a --size of {sizes:?}", self.name());
        Ok(())
    }

    pub(crate) fn set_up(self, pair: &mut Pair, size: usize) -> Result<Box<dyn Workload>> {
        Ok(match self {
            Self::Floor => Box::new(Floor::new(pair)?),
            Self::AmLatency => Box::new(Active::new(pair, size, Replies::Each)?),
            Self::AmRate => Box::new(Active::new(pair, size, Replies::Last)?),
            Self::TagLatency { buffers, queued } => tagged::set_up(pair, size, buffers, queued)?,
            Self::TagRate(buffers) | Self::TagBandwidth(buffers) => {
                stream::set_up(pair, size, buffers)?
            }
            Self::Allreduce => Box::new(Allreduce::blocking(pair, size)?),
            Self::SstLatency => table::set_up(pair, size)?,
            Self::GroupLatency => Box::new(Multicast::new(pair, size, Pace::OneAtATime)?),
            Self::GroupRate => Box::new(Multicast::new(pair, size, Pace::Flood)?),
            Self::WriteLatency => Box::new(write::Write::new(pair)?),
        })
    }
}

impl Compared {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::PendingReceives { .. } => "pending-receives",
            Self::Allreduce { .. } => "allreduce",
            Self::Barrier => "barrier",
            Self::Face(Axis::X) => "face-x",
            Self::Face(Axis::Y) => "face-y",
            Self::Face(Axis::Z) => "face-z",
        }
    }

    pub(crate) fn size(self) -> usize {
        match self {
            Self::PendingReceives { size, .. } | Self::Allreduce { size } => size,
            Self::Barrier => 0,
            Self::Face(_) => faces::BYTES,
        }
    }

    /// `world` is the pair's, and outlives the persistent requests among them.
    pub(crate) fn variants<'a>(self, pair: &mut Pair, world: &'a Comm) -> Result<Vec<Variant<'a>>> {
        match self {
            Self::PendingReceives { size, buffers } => {
                tagged::pending_receives(pair, size, buffers)
            }
            Self::Allreduce { size } => Allreduce::variants(pair, world, size),
            Self::Barrier => Barrier::variants(pair, world),
            Self::Face(axis) => Faces::variants(pair, axis),
        }
    }
}
