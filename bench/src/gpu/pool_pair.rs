//! The cost of an allocation and its free, in a pool that is full of other blocks.

use std::fmt;
use std::hint::black_box;

use anyhow::{Context as _, Result};
use clap::{Args, ValueEnum};
use farside_gpumem::{Context, Kind, Stream, bare};
use offset_allocator::Allocator;
use serde::Serialize;

use super::race::{self, Batch};
use crate::Sampling;

/// In each timed batch.
const PAIRS: usize = 4096;
/// The pool's alignment. The peer counts in these, since its offsets have 32 bits.
const UNIT: u32 = 256;
const SIMULATED_CAPACITY: usize = 64 << 30;

#[derive(Debug, Args)]
pub(crate) struct Options {
    /// Where the pool gets its memory
    #[arg(long, value_enum, default_value_t)]
    driver: Driver,

    /// How many other blocks are live, up to 1,000,000; several counts are compared
    #[arg(long, value_name = "N", value_delimiter = ',', default_value = "100,100000",
          value_parser = clap::value_parser!(u32).range(..=1_000_000))]
    live: Vec<u32>,

    /// Bytes in each timed allocation, up to 1 GiB [default: mixed, from 256 B to 64 KiB]
    #[arg(long, value_name = "BYTES", value_parser = clap::value_parser!(u32).range(1..=1 << 30))]
    size: Option<u32>,

    #[command(flatten)]
    sampling: Sampling,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, ValueEnum)]
enum Driver {
    /// No GPU: the pool is real, and a pair does not call its driver
    #[default]
    Simulated,
    /// The first GPU, with `cuMemAllocAsync` and `cuMemFreeAsync` in the race too
    Cuda,
}

#[derive(Debug, Serialize)]
struct Report {
    case: &'static str,
    driver: String,
    /// `None` for mixed sizes.
    size: Option<u32>,
    /// That among the most live blocks.
    median: f64,
    unit: &'static str,
    samples: u32,
    rows: Vec<Row>,
    /// The time among the most live blocks divided by that among the fewest.
    growth: Option<f64>,
    cuda: Option<CudaRow>,
}

#[derive(Debug, Serialize)]
struct Row {
    live: u32,
    median: f64,
    peer_median: f64,
    peer_ratio: f64,
}

/// The driver's own pool, which has no other blocks, at the median of our sizes.
#[derive(Debug, Serialize)]
struct CudaRow {
    size: u32,
    median: f64,
    /// Its time divided by ours among the most live blocks.
    speedup: f64,
}

pub(crate) fn run(Options { driver, mut live, size, sampling }: Options) -> Result<()> {
    let context = match driver {
        Driver::Simulated => super::simulated(SIMULATED_CAPACITY)?,
        Driver::Cuda => Context::cuda(0)?,
    };
    let stream = context.stream()?;
    let sizes: Vec<_> = mixed_sizes(1).map(|mixed| size.unwrap_or(mixed)).take(PAIRS).collect();
    let usual = *sizes.clone().select_nth_unstable(PAIRS / 2).1;
    live.sort_unstable();
    live.dedup();

    let mut batches = Vec::new();
    for &live in &live {
        batches.extend([ours(&context, &stream, live, &sizes)?, peer(live, &sizes)?]);
    }
    if driver == Driver::Cuda {
        batches.push(Box::new(|| {
            Ok(bare::async_pairs(&context, &stream, usual as usize, PAIRS as u64)?)
        }));
    }
    let times = race::run(&mut batches, sampling.samples)?;

    let (pairs, cuda) = times.as_chunks::<2>();
    let ([fewest, _], [most, _]) = (&pairs[0], &pairs[live.len() - 1]);
    let each = |times: &race::Times| times.median() / PAIRS as f64;
    let rows = live.iter().zip(pairs).map(|(&live, [ours, peer])| Row {
        live,
        median: each(ours),
        peer_median: each(peer),
        peer_ratio: ours.ratio_to(peer),
    });
    let cuda_row = |cuda| CudaRow { size: usual, median: each(cuda), speedup: cuda.ratio_to(most) };
    let report = Report {
        case: "pool-pair",
        driver: context.name(),
        size,
        median: each(most),
        unit: "ns",
        samples: sampling.samples,
        rows: rows.collect(),
        growth: (live.len() > 1).then(|| most.ratio_to(fewest)),
        cuda: cuda.first().map(cuda_row),
    };
    crate::report::print(&report, sampling.json)
}

fn ours<'a>(context: &Context, on: &'a Stream, live: u32, sizes: &'a [u32]) -> Result<Batch<'a>> {
    let pool = context.pool(Kind::Device).create()?;
    let allocate = move |size| Ok(pool.alloc_uninit_on::<u8>(on, size as usize)?);
    let others = fragment(live, &allocate, drop)?;
    Ok(Box::new(move || {
        black_box(&others);
        sizes.iter().try_for_each(|&size| allocate(size).map(|it| _ = black_box(it.as_ptr())))
    }))
}

fn peer(live: u32, sizes: &[u32]) -> Result<Batch<'_>> {
    let allocate = |peer: &mut Allocator, size: u32| {
        peer.allocate(size.div_ceil(UNIT)).context("offset-allocator is full")
    };
    let (mut peer, mut gaps) = (Allocator::with_max_allocs(1 << 31, 2 * live + 16), Vec::new());
    fragment(live, |size| allocate(&mut peer, size), |gap| gaps.push(gap))?;
    gaps.into_iter().for_each(|gap| peer.free(gap));
    Ok(Box::new(move || {
        sizes.iter().try_for_each(|&size| {
            let block = allocate(&mut peer, size)?;
            black_box(block.offset);
            peer.free(block);
            Ok(())
        })
    }))
}

/// Allocates twice `live` blocks and then frees every other one. Gives those that are left.
fn fragment<T>(
    live: u32,
    allocate: impl FnMut(u32) -> Result<T>,
    free: impl FnMut(T),
) -> Result<Vec<T>> {
    let mut blocks =
        mixed_sizes(2).take(2 * live as usize).map(allocate).collect::<Result<Vec<_>>>()?;
    let mut is_gap = [true, false].into_iter().cycle();
    blocks.extract_if(.., |_| is_gap.next() == Some(true)).for_each(free);
    Ok(blocks)
}

/// From 256 B to 64 KiB, with as many in each power of two.
fn mixed_sizes(seed: u64) -> impl Iterator<Item = u32> {
    let mut random = fastrand::Rng::with_seed(seed);
    std::iter::repeat_with(move || {
        let least = UNIT << random.u32(0..8);
        random.u32(least..2 * least)
    })
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { case, driver, samples, .. } = self;
        let size = self.size.map_or("mixed sizes".to_owned(), |size| format!("{size} B"));
        write!(f, "{case}, {size}, driver {driver} ({samples} samples):")?;
        for Row { live, median, peer_median, peer_ratio } in &self.rows {
            write!(f, "\n  among {live:>7} live blocks: {median:>6.1} ns, ")?;
            write!(f, "{peer_ratio:.2} times offset-allocator's {peer_median:.1} ns")?;
        }
        if let Some(growth) = self.growth {
            write!(
                f,
                "\n  among the most, it takes {growth:.2} times as long as among the fewest"
            )?;
        }
        if let Some(CudaRow { size, median, speedup }) = self.cuda {
            write!(f, "\n  cuMemAllocAsync and cuMemFreeAsync of {size} B: {median:.1} ns, ")?;
            write!(f, "{speedup:.1} times ours")?;
        }
        Ok(())
    }
}
