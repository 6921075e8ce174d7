//! A pool's addresses, divided into blocks that are split and merged. No I/O.
//!
//! The bookkeeping is outside the memory, which the host may not be able to touch.

use std::iter::successors;
use std::ops::{Index, IndexMut, Range};
use std::panic::Location;

use super::classes::{Class, Classes};
use crate::driver::Address;
use crate::timeline::Epoch;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct BlockId(u32);

impl BlockId {
    /// A block that is never free, and stands beyond every end, so that links need no tests.
    pub(super) const NONE: Self = Self(0);
}

/// Free blocks that the same stream may still be using.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Lane(pub(super) u32);

impl Lane {
    /// Those that nothing is using.
    pub(super) const CLEAN: Self = Self(0);
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum State {
    Live,
    /// Its lane's stream may use it up to its epoch, which for a clean block is the first.
    Free,
    /// Freed, but nobody may have it until some work is complete.
    Deferred,
    /// Addresses with no memory behind them.
    Hole,
    /// This record describes nothing.
    Spare,
}

#[derive(Clone, Debug)]
pub(super) struct Block {
    pub(super) address: Address,
    pub(super) size: usize,
    pub(super) epoch: Epoch,
    /// While it is live: where it was allocated, and the size that was asked for.
    pub(super) site: &'static Location<'static>,
    pub(super) asked: usize,
    /// Its neighbours in memory, within one allocation or reserved range.
    pub(super) below: BlockId,
    pub(super) above: BlockId,
    /// Its neighbours in its class, while it is free.
    previous: BlockId,
    next: BlockId,
    pub(super) lane: Lane,
    class: Class,
    pub(super) state: State,
}

impl Block {
    pub(super) fn addresses(&self) -> Range<Address> {
        self.address..self.address + self.size
    }
}

#[derive(Debug)]
pub(super) struct Blocks {
    all: Vec<Block>,
    spare: Vec<BlockId>,
    lanes: Vec<Classes>,
}

impl Blocks {
    pub(super) fn new() -> Self {
        let none = BlockId::NONE;
        let nothing = Block {
            address: 0,
            size: 0,
            epoch: Epoch::default(),
            site: Location::caller(),
            asked: 0,
            below: none,
            above: none,
            previous: none,
            next: none,
            lane: Lane::CLEAN,
            class: Class::default(),
            state: State::Spare,
        };
        Self { all: vec![nothing], spare: Vec::new(), lanes: vec![Classes::new()] }
    }

    pub(super) fn add_lane(&mut self) -> Lane {
        self.lanes.push(Classes::new());
        Lane(self.lanes.len() as u32 - 1)
    }

    pub(super) fn has_free(&self, lane: Lane) -> bool {
        !self.lanes[lane.0 as usize].is_empty()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (BlockId, &Block)> {
        (0..).map(BlockId).zip(&self.all).filter(|(_, block)| block.state != State::Spare)
    }

    /// A lane's blocks, in no particular order.
    pub(super) fn free_in(&self, lane: Lane) -> impl Iterator<Item = BlockId> {
        let classes = &self.lanes[lane.0 as usize];
        let used = successors(classes.above(Class::default()), |&it| classes.above(it));
        used.flat_map(move |class| self.chain(classes.first(class)))
    }

    fn largest_first(&self, lane: Lane) -> impl Iterator<Item = BlockId> {
        let classes = &self.lanes[lane.0 as usize];
        classes.descending().flat_map(move |class| self.chain(classes.first(class)))
    }

    /// The blocks of a class, from `first` on.
    fn chain(&self, first: BlockId) -> impl Iterator<Item = BlockId> {
        successors(Some(first), |&id| Some(self[id].next)).take_while(|&id| id != BlockId::NONE)
    }

    /// A block with no neighbours, which is a hole until it is [released](Self::release).
    pub(super) fn add(&mut self, addresses: Range<Address>) -> BlockId {
        let (address, size, none) = (addresses.start, addresses.len(), BlockId::NONE);
        let state = State::Hole;
        self.insert(Block { address, size, below: none, above: none, state, ..self.all[0].clone() })
    }

    /// A free block of at least `size` that may be used on the stream of `lane`.
    #[inline]
    pub(super) fn find(&self, lane: Lane, size: usize) -> Option<BlockId> {
        let own = self.find_in(lane, size);
        if lane == Lane::CLEAN || !self.has_free(Lane::CLEAN) {
            return own;
        }
        own.into_iter().chain(self.find_in(Lane::CLEAN, size)).min_by_key(|&id| self[id].size)
    }

    #[inline]
    fn find_in(&self, lane: Lane, size: usize) -> Option<BlockId> {
        /// Blocks of the size's own class may be too small, so only a few are looked at.
        const PROBES: usize = 4;
        let (classes, class) = (&self.lanes[lane.0 as usize], Class::of(size));
        let mut id = classes.first(class);
        for _ in 0..PROBES {
            match id {
                BlockId::NONE => break,
                _ if self[id].size >= size => return Some(id),
                _ => id = self[id].next,
            }
        }
        classes.above(class).map(|class| classes.first(class))
    }

    /// As [`find`](Self::find), joining a lane's blocks with clean ones. It looks around the `most`
    /// largest of each, and joins at most as many.
    pub(super) fn search(&mut self, lane: Lane, size: usize, most: usize) -> Option<BlockId> {
        let id = self.find_run(lane, size, most)?;
        let mut taint = (self[id].lane, self[id].epoch);
        self.withdraw(id);
        while self[id].size < size {
            let next = self[id].above;
            if self[next].lane == lane {
                taint = (lane, taint.1.max(self[next].epoch));
            }
            self.withdraw(next);
            self.absorb_above(id);
        }
        Some(self.release_alone(id, taint))
    }

    /// The first of some neighbours that the stream of `lane` may use, and that have `size` in all.
    fn find_run(&self, lane: Lane, size: usize, most: usize) -> Option<BlockId> {
        /// A run may start with a few blocks that are too small to be looked at.
        const BEHIND: usize = 4;
        let is_ours = |id: &BlockId| {
            self[*id].state == State::Free && [lane, Lane::CLEAN].contains(&self[*id].lane)
        };
        let first_of = |id| {
            let mut down = successors(Some(id), |&id| Some(self[id].below)).take(BEHIND);
            down.find(|&id| !is_ours(&self[id].below))
        };
        let fits = |&first: &BlockId| {
            let run = successors(Some(first), |&id| Some(self[id].above)).take_while(is_ours);
            let mut sum = 0;
            run.take(most).any(|id| {
                sum += self[id].size;
                sum >= size
            })
        };
        let lanes = [lane].into_iter().chain((lane != Lane::CLEAN).then_some(Lane::CLEAN));
        let largest = lanes.flat_map(|lane| self.largest_first(lane).take(most));
        let runs = largest.filter_map(|id| Some((id, first_of(id).filter(fits)?)));
        // Other streams can use clean blocks, and larger ones serve more sizes.
        let cost = |&(id, first): &(BlockId, BlockId)| {
            (id != first, self[id].lane != lane, self[id].class)
        };
        runs.min_by_key(cost).map(|(_, first)| first)
    }

    /// Makes the start of a free block live. It keeps its lane and epoch.
    #[inline]
    pub(super) fn take(&mut self, id: BlockId, size: usize) {
        self.unlink(id);
        if self[id].size > size {
            let rest = self.split(id, size);
            self.link(rest);
        }
        self[id].state = State::Live;
    }

    /// Makes a block free, and merges it with its neighbours in the same lane.
    #[inline]
    pub(super) fn release(&mut self, mut id: BlockId, lane: Lane, mut epoch: Epoch) -> BlockId {
        /// Clean scraps join too. Anything larger would be lost to other streams for no reason.
        const SCRAP: usize = 2 << 20;
        let mut joins = |blocks: &mut Self, other: BlockId| {
            let block = &blocks[other];
            let is_scrap = block.lane == Lane::CLEAN && block.size < SCRAP;
            if block.state != State::Free || block.lane != lane && !is_scrap {
                return false;
            }
            epoch = epoch.max(block.epoch);
            blocks.unlink(other);
            true
        };
        let (below, above) = (self[id].below, self[id].above);
        if joins(self, above) {
            self.absorb_above(id);
        }
        if joins(self, below) {
            self.absorb_above(below);
            id = below;
        }
        self.release_alone(id, (lane, epoch))
    }

    /// As [`release`](Self::release), with no merging.
    #[inline]
    pub(super) fn release_alone(&mut self, id: BlockId, (lane, epoch): (Lane, Epoch)) -> BlockId {
        let block = &mut self[id];
        (block.state, block.lane, block.epoch) = (State::Free, lane, epoch);
        self.link(id);
        id
    }

    /// Takes a free block out of its class. It is then a hole until it is released.
    pub(super) fn withdraw(&mut self, id: BlockId) {
        self.unlink(id);
        self[id].state = State::Hole;
    }

    /// Leaves `size` in a block that is in no class, and gives the rest, which is otherwise alike.
    #[inline]
    pub(super) fn split(&mut self, id: BlockId, size: usize) -> BlockId {
        let whole = &self[id];
        let (address, above) = (whole.address + size, whole.above);
        let rest =
            self.insert(Block { address, size: whole.size - size, below: id, ..whole.clone() });
        (self[id].size, self[id].above, self[above].below) = (size, rest, rest);
        rest
    }

    /// Neither is in a class.
    #[inline]
    pub(super) fn absorb_above(&mut self, id: BlockId) {
        let other = self[id].above;
        let Block { size, above, .. } = self[other];
        self[id].size += size;
        (self[id].above, self[above].below) = (above, id);
        self.forget(other);
    }

    /// It is in no class, and nothing links to it.
    #[inline]
    pub(super) fn forget(&mut self, id: BlockId) {
        self[id].state = State::Spare;
        self.spare.push(id);
    }

    #[inline]
    fn insert(&mut self, block: Block) -> BlockId {
        let Some(id) = self.spare.pop() else {
            self.all.push(block);
            return BlockId(
                u32::try_from(self.all.len() - 1).expect("under 2^32 blocks fit memory"),
            );
        };
        self[id] = block;
        id
    }

    #[inline]
    fn link(&mut self, id: BlockId) {
        let (class, lane) = (Class::of(self[id].size), self[id].lane.0 as usize);
        let next = self.lanes[lane].first(class);
        self.lanes[lane].set_first(class, id);
        let block = &mut self[id];
        (block.class, block.previous, block.next) = (class, BlockId::NONE, next);
        self[next].previous = id;
    }

    #[inline]
    fn unlink(&mut self, id: BlockId) {
        let Block { previous, next, lane, class, .. } = self[id];
        self[next].previous = previous;
        match previous {
            BlockId::NONE => self.lanes[lane.0 as usize].set_first(class, next),
            _ => self[previous].next = next,
        }
    }
}

impl Index<BlockId> for Blocks {
    type Output = Block;

    #[inline]
    fn index(&self, id: BlockId) -> &Block {
        &self.all[id.0 as usize]
    }
}

impl IndexMut<BlockId> for Blocks {
    #[inline]
    fn index_mut(&mut self, id: BlockId) -> &mut Block {
        &mut self.all[id.0 as usize]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const UNIT: usize = 4 << 20;

    /// Frees a row of blocks, each so many units long and in a lane, and gives the first.
    fn free_row(blocks: &mut Blocks, row: &[(usize, Lane)]) -> BlockId {
        let first = blocks.add(0..usize::MAX);
        row.iter().fold(first, |id, &(units, lane)| {
            let rest = blocks.split(id, units * UNIT);
            blocks.release(id, lane, Epoch::default());
            rest
        });
        first
    }

    #[test]
    fn a_search_joins_a_large_block_with_its_neighbours_among_any_number_of_small_ones() {
        let mut blocks = Blocks::new();
        let lane = blocks.add_lane();
        let first = free_row(&mut blocks, &[(1, lane), (8, Lane::CLEAN), (1, lane)]);
        (0..1000).for_each(|_| _ = free_row(&mut blocks, &[(2, lane)]));
        assert_eq!(blocks.search(lane, 11 * UNIT, 4), None);
        assert_eq!(blocks.search(lane, 10 * UNIT, 4), Some(first));
    }

    #[test]
    fn a_search_looks_at_no_more_blocks_than_it_is_allowed() {
        let mut blocks = Blocks::new();
        let lane = blocks.add_lane();
        let first = free_row(&mut blocks, &[(2, lane), (2, Lane::CLEAN)]);
        for larger in [lane, Lane::CLEAN].repeat(10) {
            free_row(&mut blocks, &[(3, larger)]);
        }
        assert_eq!(blocks.search(lane, 4 * UNIT, 10), None);
        assert_eq!(blocks.search(lane, 4 * UNIT, 11), Some(first));
    }
}
