//! Getting memory from the driver, and giving it back.
//!
//! Where it can, a pool maps memory piece by piece into one long range of addresses, so that free
//! blocks merge across the pieces. Otherwise each growth is a segment, and no block spans two.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

#[cfg(feature = "verbs")]
use farside_verbs::{ProtectionDomain, Segment};

use super::blocks::{BlockId, Blocks, Lane, State};
use crate::Kind;
use crate::context::Shared;
use crate::driver::{ALIGNMENT, Address, Mapping, Refusal};
use crate::timeline::Epoch;

/// A piece is unmapped whole or not at all, so a longer one would be harder to give back.
const LONGEST_PIECE: usize = 64 << 20;
/// Unless one buffer needs more. A process has 128 TiB of addresses.
const LONGEST_RANGE: usize = 1 << 40;
/// Segments grow with the pool from the first of these to the second, unless one buffer needs more.
const SEGMENTS: Range<usize> = 256 << 10..256 << 20;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Growth {
    Mapped(Mapping),
    Segments,
    /// Each buffer is a segment, of just its size.
    Exact,
}

#[derive(Debug)]
pub(crate) struct Supply {
    kind: Kind,
    growth: Growth,
    limit: usize,
    pub(super) reserved: usize,
    /// The end of each segment or mapped piece, by its start.
    pieces: BTreeMap<Address, Address>,
    ranges: Vec<Range<Address>>,
    holes: BTreeSet<BlockId>,
    #[cfg(feature = "verbs")]
    domain: Option<ProtectionDomain>,
    /// By their start. Each owns its memory.
    #[cfg(feature = "verbs")]
    registrations: BTreeMap<Address, Segment>,
}

impl Supply {
    pub(crate) fn new(kind: Kind, growth: Growth, limit: usize) -> Self {
        let (pieces, ranges, holes) = Default::default();
        Self {
            kind,
            growth,
            limit,
            reserved: 0,
            pieces,
            ranges,
            holes,
            #[cfg(feature = "verbs")]
            domain: None,
            #[cfg(feature = "verbs")]
            registrations: BTreeMap::new(),
        }
    }

    /// Gives a free block of at least `size`, which the stream of `lane` may use.
    pub(super) fn grow(
        &mut self,
        context: &Arc<Shared>,
        blocks: &mut Blocks,
        (lane, size): (Lane, usize),
    ) -> Result<BlockId, Refusal> {
        let usual = match self.growth {
            Growth::Mapped(mapping) => {
                return self.map_more(context, blocks, (lane, size), mapping);
            }
            Growth::Segments => {
                (self.reserved / 4).next_power_of_two().clamp(SEGMENTS.start, SEGMENTS.end)
            }
            Growth::Exact => size,
        };
        let unit = ALIGNMENT;
        // Some hosts register only whole pages.
        #[cfg(feature = "verbs")]
        let unit = if self.domain.is_some() { crate::driver::pages::page_size()? } else { unit };
        let size = size.next_multiple_of(unit);
        self.check_limit(size)?;
        let roomy = usual.min((self.limit - self.reserved) / unit * unit).max(size);
        let memory = match self.add_segment(context, roomy) {
            Err(Refusal::Exhausted(_)) if roomy > size => self.add_segment(context, size),
            memory => memory,
        }?;
        let segment = blocks.add(memory);
        Ok(blocks.release(segment, Lane::CLEAN, Epoch::default()))
    }

    fn add_segment(
        &mut self,
        context: &Arc<Shared>,
        size: usize,
    ) -> Result<Range<Address>, Refusal> {
        let start = context.acquire(self.kind, size)?;
        #[cfg(feature = "verbs")]
        if let Some(domain) = &self.domain {
            let segment =
                super::segment::register(domain, context, self.kind, start..start + size)?;
            self.registrations.insert(start, segment);
        }
        self.pieces.insert(start, start + size);
        self.reserved += size;
        Ok(start..start + size)
    }

    fn map_more(
        &mut self,
        context: &Arc<Shared>,
        blocks: &mut Blocks,
        (lane, size): (Lane, usize),
        Mapping { granularity, capacity }: Mapping,
    ) -> Result<BlockId, Refusal> {
        if size > capacity {
            return Err(Refusal::Exhausted(format!("the device has {capacity} bytes in all")));
        }
        // What is free just below a hole counts towards the size.
        let lacking = |blocks: &Blocks, hole: BlockId| {
            let below = &blocks[blocks[hole].below];
            let is_ours = below.state == State::Free && [lane, Lane::CLEAN].contains(&below.lane);
            let lacking = size.saturating_sub(if is_ours { below.size } else { 0 });
            (lacking.next_multiple_of(granularity), is_ours)
        };
        let fitting =
            self.holes.iter().filter(|&&hole| lacking(blocks, hole).0 <= blocks[hole].size);
        let best = fitting.min_by_key(|&&hole| (lacking(blocks, hole).0, blocks[hole].address));
        let hole = match best.copied() {
            Some(hole) => hole,
            None => {
                // Addresses cost nothing, and live buffers may come to lie far apart.
                let length = capacity
                    .min(self.limit)
                    .saturating_mul(4)
                    .min(LONGEST_RANGE)
                    .max(size)
                    .next_multiple_of(granularity);
                let start = context.driver.reserve(length)?;
                self.ranges.push(start..start + length);
                let hole = blocks.add(start..start + length);
                self.holes.insert(hole);
                hole
            }
        };
        let ((more, joins_below), below) = (lacking(blocks, hole), blocks[hole].below);
        if more == 0 {
            return Ok(below);
        }
        self.check_limit(more)?;
        let start = blocks[hole].address;
        self.map(context, start..start + more, LONGEST_PIECE.next_multiple_of(granularity))?;

        self.holes.remove(&hole);
        if blocks[hole].size > more {
            self.holes.insert(blocks.split(hole, more));
        }
        // The block above might be another stream's, so it is left alone.
        let (mut id, mut taint) = (hole, (Lane::CLEAN, Epoch::default()));
        if joins_below {
            (id, taint) = (below, (blocks[below].lane, blocks[below].epoch));
            blocks.withdraw(below);
            blocks.absorb_above(below);
        }
        Ok(blocks.release_alone(id, taint))
    }

    /// All of it or none.
    fn map(
        &mut self,
        context: &Arc<Shared>,
        memory: Range<Address>,
        step: usize,
    ) -> Result<(), Refusal> {
        for start in memory.clone().step_by(step) {
            let piece = start..memory.end.min(start + step);
            // SAFETY: it is part of a hole in a range that we reserved.
            if let Err(refusal) = unsafe { context.driver.map(piece.clone()) } {
                (memory.start..start)
                    .step_by(step)
                    .for_each(|mapped| self.give_back(context, mapped));
                return Err(refusal);
            }
            context.ledger.reserve(piece.clone(), self.kind);
            self.reserved += piece.len();
            self.pieces.insert(start, piece.end);
        }
        Ok(())
    }

    fn check_limit(&self, more: usize) -> Result<(), Refusal> {
        match more <= self.limit - self.reserved {
            true => Ok(()),
            false => Err(Refusal::Exhausted(format!("the pool's limit is {} bytes", self.limit))),
        }
    }

    /// Gives back pieces that are wholly free and clean, until at most `keep` bytes are reserved.
    pub(super) fn trim(&mut self, context: &Arc<Shared>, blocks: &mut Blocks, keep: usize) {
        let mut clean: Vec<_> = blocks.free_in(Lane::CLEAN).collect();
        clean.sort_by_key(|&id| std::cmp::Reverse(blocks[id].address));
        for id in clean {
            let free = blocks[id].addresses();
            let inside = self.pieces.range(free.clone()).rev().filter(|it| *it.1 <= free.end);
            let mut gone = None::<Range<Address>>;
            for (start, end) in inside.map(|(&start, &end)| (start, end)).collect::<Vec<_>>() {
                if self.reserved > keep {
                    self.give_back(context, start);
                    gone = Some(start..gone.map_or(end, |above| above.end));
                }
            }
            gone.inspect(|gone| self.make_hole(blocks, id, gone.clone()));
        }
    }

    /// `gone` is part of the free block `id`.
    fn make_hole(&mut self, blocks: &mut Blocks, id: BlockId, gone: Range<Address>) {
        let (free, clean) = (blocks[id].addresses(), (Lane::CLEAN, Epoch::default()));
        blocks.withdraw(id);
        if !matches!(self.growth, Growth::Mapped(_)) {
            return blocks.forget(id);
        }
        let mut hole = id;
        if free.start < gone.start {
            hole = blocks.split(id, gone.start - free.start);
            blocks.release_alone(id, clean);
        }
        if gone.end < free.end {
            let rest = blocks.split(hole, gone.len());
            blocks.release_alone(rest, clean);
        }
        if self.holes.remove(&blocks[hole].above) {
            blocks.absorb_above(hole);
        }
        match blocks[hole].below {
            below if self.holes.contains(&below) => blocks.absorb_above(below),
            _ => drop(self.holes.insert(hole)),
        }
    }

    /// Nothing uses the piece that starts there.
    fn give_back(&mut self, context: &Arc<Shared>, start: Address) {
        let end = self.pieces.remove(&start).expect("a piece is given back once");
        self.reserved -= end - start;
        #[cfg(feature = "verbs")]
        if self.registrations.remove(&start).is_some() {
            return;
        }
        if !matches!(self.growth, Growth::Mapped(_)) {
            // SAFETY: it came from `acquire`, and nothing uses it.
            return unsafe { context.release(self.kind, start..end) };
        }
        context.ledger.unreserve(start..end, self.kind);
        // SAFETY: it was mapped as one piece, and nothing uses it.
        if let Err(error) = unsafe { context.driver.unmap(start..end) } {
            tracing::warn!("{error}");
        }
    }

    /// For a pool that is being dropped, and has been trimmed.
    pub(super) fn unreserve(&mut self, context: &Arc<Shared>) {
        for range in
            self.ranges.drain(..).filter(|it| self.pieces.range(it.clone()).next().is_none())
        {
            // SAFETY: we reserved it, and nothing is mapped there.
            if let Err(error) = unsafe { context.driver.unreserve(range) } {
                tracing::warn!("{error}");
            }
        }
    }
}

#[cfg(feature = "verbs")]
impl Supply {
    /// A registration cannot grow, so such a pool has segments.
    pub(crate) fn registered_in(mut self, domain: Option<ProtectionDomain>) -> Self {
        if domain.is_some() && matches!(self.growth, Growth::Mapped(_)) {
            self.growth = Growth::Segments;
        }
        Self { domain, ..self }
    }

    /// Dropping a registration frees its memory, which a stream may still be using.
    pub(super) fn leak_segments(&mut self) {
        std::mem::forget(std::mem::take(&mut self.registrations));
    }

    /// The one that holds `address`, and its start.
    pub(super) fn segment_at(&self, address: Address) -> Option<(Address, Segment)> {
        let (&start, segment) = self.registrations.range(..=address).next_back()?;
        Some((start, segment.clone()))
    }
}
