//! Seeded programs on many streams, against a model of what each buffer holds.

use std::collections::BTreeMap;
use std::ops::Range;

use farside_gpumem::{Buffer, Context, Error, Kind, Pool, Result, Settings, Simulator, Stream};

use crate::rig::{KIB, assert_empty, assert_unharmed, settings};

const SEEDS: u64 = 12;
const STEPS: usize = 800;
const GRANULARITY: usize = 4 * KIB;

/// A buffer, and what it will hold once its work is done.
struct Modelled {
    buffer: Buffer<u8>,
    contents: Vec<u8>,
    /// The stream that may be given its bare pointer, because no other has had it.
    home: Option<Stream>,
}

struct Program {
    random: fastrand::Rng,
    simulator: Simulator,
    context: Context,
    limit: usize,
    pools: [Pool; 3],
    streams: Vec<Stream>,
    live: Vec<Modelled>,
    refusals: usize,
}

impl Program {
    fn step(&mut self) -> Result<()> {
        let stream = self.streams[self.random.usize(..self.streams.len())].clone();
        let pool = self.pools[self.random.usize(..self.pools.len())].clone();
        match self.random.u8(..100) {
            0..28 => self.allocate(&pool, &stream)?,
            28..84 if !self.live.is_empty() => {
                let chosen = self.live.swap_remove(self.random.usize(..self.live.len()));
                // The fuller the pools are, the likelier is a free.
                if self.random.usize(..40) >= 8 + self.live.len() {
                    let chosen = self.work_on(chosen, &stream)?;
                    self.live.push(chosen);
                }
            }
            28..91 => self.simulator.advance(&stream, self.random.usize(1..10))?,
            91..93 => stream.wait_for(&self.streams[0])?,
            93 => stream.synchronize()?,
            94..97 => pool.trim(self.random.usize(..64 * KIB))?,
            97 => pool.release()?,
            _ => *self.streams.last_mut().unwrap() = self.context.stream()?,
        }
        self.streams.rotate_left(1);
        assert!(pool.usage().reserved <= self.limit);
        Ok(())
    }

    fn allocate(&mut self, pool: &Pool, stream: &Stream) -> Result<()> {
        let longest = 1 << self.random.u32(4..16);
        let (len, way) = (self.random.usize(..longest), self.random.u8(..8));
        let outcome = match way {
            0 => pool.alloc(len),
            1 => self.context.alloc(Kind::ALL[self.random.usize(..Kind::ALL.len())], len),
            2 | 3 => pool.alloc_uninit(len),
            4 | 5 => pool.alloc_on(stream, len),
            _ => pool.alloc_uninit_on(stream, len),
        };
        let mut buffer = match outcome {
            Err(Error::OutOfMemory(report)) => {
                assert!(report.live > 0, "{report}");
                self.refusals += 1;
                return Ok(());
            }
            outcome => outcome?,
        };
        let (mut value, mut home) = (0, (way >= 4).then(|| stream.clone()));
        if let 2 | 3 | 6 | 7 = way {
            value = self.random.u8(1..);
            match self.random.u8(..4) {
                0 => buffer.fill(value)?,
                1 => home.take().map_or(stream, |_| &self.streams[0]).fill(&mut buffer, value)?,
                _ => stream.fill(&mut buffer, value)?,
            }
        }
        self.live.push(Modelled { buffer, contents: vec![value; len], home });
        self.check_layout();
        Ok(())
    }

    fn work_on(&mut self, mut it: Modelled, stream: &Stream) -> Result<Modelled> {
        let (part, value) = (self.range(it.buffer.len()), self.random.u8(..));
        let (kind, home) = (it.buffer.kind(), it.home.take());
        match (self.random.u8(..10), home) {
            (0..3, Some(home)) => {
                // Only the free knows of this kernel, so it is the buffer's last use.
                self.simulator.launch(&home, it.buffer.as_ptr(), it.buffer.len())?;
                it.buffer = self.context.alloc(Kind::Host, 0)?;
                it.contents.clear();
            }
            (0..3, _) => {
                stream.fill(it.buffer.slice_mut(part.clone())?, value)?;
                it.contents[part].fill(value);
            }
            (3..7, _) if !self.live.is_empty() => {
                let from = &self.live[self.random.usize(..self.live.len())];
                let len = part.len().min(from.buffer.len());
                let part = part.start..part.start + len;
                let (mut to, source) =
                    (it.buffer.slice_mut(part.clone())?, from.buffer.slice(..len)?);
                if value < 32 { to.copy_from(source) } else { stream.copy(to, source) }?;
                it.contents[part].copy_from_slice(&from.contents[..len]);
                let source = from.buffer.as_ptr();
                self.live
                    .iter_mut()
                    .filter(|it| it.buffer.as_ptr() == source)
                    .for_each(|it| it.home = None);
            }
            (7, _) if kind.needs_device() => match value % 8 {
                0 => std::mem::forget(stream.lend_mut(&mut it.buffer)?),
                1..4 => drop(stream.lend_mut(&mut it.buffer)?),
                _ => drop(stream.lend(&it.buffer)?),
            },
            (8, _) if kind.is_host_visible() => {
                it.buffer.host_mut()?[part.clone()].fill(value);
                it.contents[part].fill(value);
            }
            _ => assert!(it.buffer.to_vec()? == it.contents, "{:?} is spoilt", it.buffer),
        }
        Ok(it)
    }

    fn range(&mut self, len: usize) -> Range<usize> {
        let start = self.random.usize(..=len / 2);
        start..self.random.usize(start..=len)
    }

    /// Live buffers lie apart, and the ledger has just them.
    fn check_layout(&self) {
        let spans: BTreeMap<_, _> =
            self.live.iter().map(|it| (it.buffer.as_ptr().addr(), it.buffer.len())).collect();
        assert_eq!(spans.len(), self.live.len());
        assert!(spans.iter().zip(spans.keys().skip(1)).all(|((at, len), next)| at + len <= *next));
        let report = self.context.ledger().report();
        let live: usize = Kind::ALL.iter().map(|&kind| report.of(kind).live.now).sum();
        assert_eq!(live, spans.values().sum::<usize>());
    }
}

/// Gives the number of allocations for which memory ran out.
fn run(device: impl Fn() -> Simulator, settings: Settings, limit: usize) -> Result<usize> {
    let mut refusals = 0;
    for seed in 0..SEEDS {
        println!("seed {seed}");
        let simulator = device();
        let context = simulator.context_with(settings.clone())?;
        let pool = |kind| context.pool(kind).limit(limit).create();
        let mut program = Program {
            random: fastrand::Rng::with_seed(seed),
            simulator: simulator.clone(),
            context: context.clone(),
            limit,
            pools: [pool(Kind::Device)?, pool(Kind::Device)?, pool(Kind::Pinned)?],
            streams: (0..2 + seed % 4).map(|_| context.stream()).collect::<Result<_>>()?,
            live: Vec::new(),
            refusals: 0,
        };
        (0..STEPS).try_for_each(|_| program.step())?;
        for Modelled { buffer, contents, .. } in program.live.drain(..) {
            assert!(buffer.to_vec()? == contents, "{buffer:?} is spoilt");
        }
        program.pools.iter().try_for_each(Pool::release)?;
        assert_empty(&context);
        refusals += program.refusals;
        drop((program, context));
        assert_unharmed(&simulator);
    }
    Ok(refusals)
}

fn mapping(capacity: usize) -> impl Fn() -> Simulator {
    move || Simulator::new(capacity).with_granularity(GRANULARITY)
}

fn segments(capacity: usize) -> impl Fn() -> Simulator {
    move || Simulator::new(capacity).without_mapping()
}

#[test]
fn no_buffer_is_spoilt_where_pools_map_memory() -> Result<()> {
    run(mapping(1 << 30), settings(), usize::MAX).map(|refusals| assert_eq!(refusals, 0))
}

#[test]
fn no_buffer_is_spoilt_where_pools_have_segments() -> Result<()> {
    run(segments(1 << 30), settings(), usize::MAX).map(|refusals| assert_eq!(refusals, 0))
}

#[test]
fn no_buffer_is_spoilt_under_a_tight_limit() -> Result<()> {
    assert!(run(mapping(1 << 30), settings(), 40 * KIB)? > 0);
    assert!(run(segments(1 << 30), settings(), 40 * KIB)? > 0);
    Ok(())
}

#[test]
fn no_buffer_is_spoilt_on_a_device_that_is_too_small() -> Result<()> {
    assert!(run(mapping(64 * KIB), settings(), usize::MAX)? > 0);
    assert!(run(segments(64 * KIB), settings(), usize::MAX)? > 0);
    Ok(())
}

#[test]
fn no_buffer_is_spoilt_with_the_settings_reversed() -> Result<()> {
    assert_eq!(run(mapping(1 << 30), settings().pools(false), usize::MAX)?, 0);
    assert!(run(mapping(1 << 30), settings().managed(true).prefetch(true), 40 * KIB)? > 0);
    Ok(())
}
