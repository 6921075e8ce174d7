//! Replays an allocation trace through a pool, to see how much it has to reserve.

mod limits;
mod plot;
mod rows;
mod text;
mod trace;

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::path::{Path, PathBuf};
use std::{fmt, fs};

use anyhow::{Context, Result, ensure};
use clap::Args;
use farside_gpumem::Kind;
use serde::Serialize;

use trace::{Action, Event};

/// The simulated device has room for the largest buffer beside the largest pool, so that running
/// short never flatters the pool.
const CAPACITY: usize = 2 * limits::DEVICE_BYTES;

#[derive(Debug, Args)]
pub(crate) struct Options {
    /// CSV of events (action,addr,size,stream) or of lifetimes (id,lower,upper,size)
    file: PathBuf,

    /// Draw live against reserved bytes
    #[arg(long, value_name = "FILE.svg", value_parser = svg_path)]
    plot: Option<PathBuf>,

    /// Print one line of JSON
    #[arg(long)]
    json: bool,
}

/// This also keeps a trace that is named in the wrong place from being overwritten.
fn svg_path(path: &str) -> Result<PathBuf> {
    ensure!(path.to_ascii_lowercase().ends_with(".svg"), "the plot's name must end in .svg");
    Ok(path.into())
}

/// Bytes after an event.
#[derive(Clone, Copy, Debug, Default)]
struct Level {
    live: usize,
    reserved: usize,
}

#[derive(Debug, Serialize)]
struct Report {
    case: &'static str,
    driver: &'static str,
    events: usize,
    streams: usize,
    peak_live: usize,
    peak_reserved: usize,
    #[serde(skip)]
    levels: Vec<Level>,
}

pub(crate) fn run(Options { file, plot, json }: &Options) -> Result<()> {
    let report = replay_file(file).with_context(|| name(file))?;
    if let Some(path) = plot {
        let svg = plot::draw(&file.file_name().unwrap_or_default().to_string_lossy(), &report)?;
        fs::write(path, svg).with_context(|| format!("cannot write {}", name(path)))?;
    }
    crate::report::print(&report, *json)
}

fn name(path: &Path) -> String {
    path.to_string_lossy().escape_debug().to_string()
}

fn replay_file(file: &Path) -> Result<Report> {
    let events = trace::parse(&text::read(fs::File::open(file)?)?)?;
    replay(&events)
}

/// A trace does not say when work ends, so the streams are given none.
fn replay(events: &[Event]) -> Result<Report> {
    let context = crate::gpu::simulated(CAPACITY)?;
    let pool = context.pool(Kind::Device).create()?;
    let usage = || context.ledger().report().of(Kind::Device);
    let (mut streams, mut live) = (HashMap::new(), HashMap::new());
    let mut levels = vec![Level::default()];

    for &Event { line, action, stream } in events {
        let stream = match streams.entry(stream) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(context.stream()?),
        };
        match action {
            Action::Allocate { size } => {
                live.insert(line, pool.alloc_uninit_on::<u8>(stream, size).context(line)?);
            }
            Action::Free { allocation } => drop(live.remove(&allocation)),
        }
        let usage = usage();
        ensure!(
            usage.reserved.now <= limits::DEVICE_BYTES,
            "{line}: the pool needs over {} GiB, the most that a replay may reserve; a trace is of \
             one device, with sizes in bytes",
            limits::DEVICE_BYTES >> 30
        );
        levels.push(Level { live: usage.live.now, reserved: usage.reserved.now });
    }

    Ok(Report {
        case: "replay",
        driver: "simulated",
        events: events.len(),
        streams: streams.len(),
        peak_live: usage().live.peak,
        peak_reserved: usage().reserved.peak,
        levels,
    })
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { case, driver, events, streams, peak_live, peak_reserved, .. } = *self;
        writeln!(f, "{case} through a pool with default settings, on the {driver} driver:")?;
        writeln!(f, "  events        {events:>14}")?;
        writeln!(f, "  streams       {streams:>14}")?;
        writeln!(f, "  peak live     {peak_live:>14} bytes")?;
        write!(f, "  peak reserved {peak_reserved:>14} bytes")?;
        if peak_live > 0 {
            write!(f, ", {:.3} times as much", peak_reserved as f64 / peak_live as f64)?;
        }
        if streams > 1 {
            write!(
                f,
                "\nThe streams were idle. Busy ones pass freed blocks on later, and may need more."
            )?;
        }
        Ok(())
    }
}
