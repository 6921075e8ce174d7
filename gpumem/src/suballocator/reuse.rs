//! When a freed block may be given out again, and to whom.
//!
//! A device block that one stream has used goes to that stream's lane, where the same stream can
//! have it at once: its new work is behind the old. Everybody else waits until the work is complete.
//! Nobody asks about that until an allocation finds nothing free.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use super::blocks::{BlockId, Blocks, Lane, State};
use crate::Result;
use crate::timeline::{Epoch, Mark, Timeline};

#[derive(Debug, Default)]
pub(super) struct Reuse {
    /// From the lane after the clean one.
    streams: Vec<Occupant>,
    /// The one that was looked up last.
    recent: usize,
    /// Where each is in `streams`, by its timeline's address.
    places: HashMap<usize, usize>,
    /// All whose lanes have free blocks, and perhaps others.
    holding: BTreeSet<usize>,
    /// All that have neither free blocks nor live buffers, and perhaps others.
    vacant: BTreeSet<usize>,
    /// Blocks that several streams have used, or that the host could touch.
    deferred: Vec<(BlockId, Vec<Mark>)>,
}

#[derive(Debug)]
struct Occupant {
    timeline: Arc<Timeline>,
    /// Buffers that were allocated on it and are alive.
    live: usize,
    /// No block in its lane has a later epoch.
    latest: Epoch,
    /// Every block in its lane has a later epoch.
    swept: Epoch,
    /// Whether it is in `holding`.
    is_holding: bool,
}

impl Reuse {
    #[inline]
    pub(super) fn lane_of(&mut self, timeline: &Arc<Timeline>, blocks: &mut Blocks) -> Lane {
        if !self.streams.get(self.recent).is_some_and(|it| Arc::ptr_eq(&it.timeline, timeline)) {
            self.recent = self.look_up(timeline, blocks);
        }
        lane_at(self.recent)
    }

    /// A lane that holds nothing is given to the next stream that needs one.
    #[inline(never)]
    fn look_up(&mut self, timeline: &Arc<Timeline>, blocks: &mut Blocks) -> usize {
        let address = |timeline: &Arc<Timeline>| Arc::as_ptr(timeline).addr();
        if let Some(&known) = self.places.get(&address(timeline)) {
            return known;
        }
        let (timeline, (live, latest, swept, is_holding)) = (timeline.clone(), Default::default());
        let occupant = Occupant { timeline, live, latest, swept, is_holding };
        let is_vacant = |&n: &usize| self.streams[n].live == 0 && !blocks.has_free(lane_at(n));
        let place = match std::iter::from_fn(|| self.vacant.pop_first()).find(is_vacant) {
            Some(place) => {
                let former = std::mem::replace(&mut self.streams[place], occupant);
                self.places.remove(&address(&former.timeline));
                place
            }
            None => {
                self.streams.push(occupant);
                blocks.add_lane().0 as usize - 1
            }
        };
        self.places.insert(address(&self.streams[place].timeline), place);
        // Its allocation may yet fail.
        self.vacant.insert(place);
        place
    }

    /// For a stream whose lane is given a free block.
    #[cold]
    fn note_holding(&mut self, place: usize) {
        self.streams[place].is_holding = true;
        self.holding.insert(place);
    }

    /// `None` for the clean lane.
    #[inline]
    pub(super) fn timeline(&self, lane: Lane) -> Option<&Arc<Timeline>> {
        self.streams.get((lane.0 as usize).wrapping_sub(1)).map(|occupant| &occupant.timeline)
    }

    #[inline]
    pub(super) fn count_in(&mut self, home: Lane) {
        if let Some(occupant) = self.streams.get_mut((home.0 as usize).wrapping_sub(1)) {
            occupant.live += 1;
        }
    }

    /// Frees a block that was allocated on the stream of `home`, and used up to `marks` besides.
    #[inline]
    pub(super) fn free(
        &mut self,
        blocks: &mut Blocks,
        (id, home): (BlockId, Lane),
        marks: Vec<Mark>,
        is_host_visible: bool,
    ) {
        match self.streams.get_mut((home.0 as usize).wrapping_sub(1)) {
            Some(occupant) if marks.is_empty() && !is_host_visible => {
                occupant.live -= 1;
                occupant.latest = occupant.timeline.now();
                blocks.release(id, home, occupant.latest);
                if !occupant.is_holding {
                    self.note_holding(home.0 as usize - 1);
                }
            }
            None if marks.is_empty() => drop(blocks.release(id, Lane::CLEAN, Epoch::default())),
            _ => self.free_used(blocks, (id, home), marks, is_host_visible),
        }
    }

    #[inline(never)]
    fn free_used(
        &mut self,
        blocks: &mut Blocks,
        (id, home): (BlockId, Lane),
        mut marks: Vec<Mark>,
        is_host_visible: bool,
    ) {
        marks.retain(|mark| !mark.is_known_complete());
        if let Some(occupant) = self.streams.get_mut((home.0 as usize).wrapping_sub(1)) {
            occupant.live -= 1;
            if occupant.live == 0 {
                self.vacant.insert(home.0 as usize - 1);
            }
            marks.retain(|mark| !Arc::ptr_eq(&mark.timeline, &occupant.timeline));
            marks.push(occupant.timeline.mark());
        }
        match &marks[..] {
            [] => drop(blocks.release(id, Lane::CLEAN, Epoch::default())),
            [Mark { timeline, epoch }] if !is_host_visible => {
                let lane = self.lane_of(timeline, blocks);
                let occupant = &mut self.streams[self.recent];
                occupant.latest = occupant.latest.max(*epoch);
                // It may have become complete since we looked.
                occupant.swept = Epoch::default();
                blocks.release(id, lane, *epoch);
                if !occupant.is_holding {
                    self.note_holding(self.recent);
                }
            }
            _ => {
                blocks[id].state = State::Deferred;
                self.deferred.push((id, marks));
            }
        }
    }

    /// Makes the blocks whose work is complete free for all, without waiting. Those of `except`
    /// stay as they are.
    pub(super) fn sweep(&mut self, blocks: &mut Blocks, except: Lane) -> Result<()> {
        let mut position = 0;
        while let Some((id, marks)) = self.deferred.get_mut(position) {
            while marks.last().map(Mark::is_complete).transpose()? == Some(true) {
                marks.pop();
            }
            if marks.is_empty() {
                blocks.release(*id, Lane::CLEAN, Epoch::default());
                self.deferred.swap_remove(position);
            } else {
                position += 1;
            }
        }

        let mut done = Vec::new();
        for &place in &self.holding {
            let (lane, occupant) = (lane_at(place), &mut self.streams[place]);
            if lane != except && blocks.has_free(lane) {
                let complete = occupant.timeline.poll(occupant.latest)?;
                if std::mem::replace(&mut occupant.swept, complete) < complete {
                    done.extend(blocks.free_in(lane).filter(|&id| blocks[id].epoch <= complete));
                }
            }
        }
        for id in done {
            blocks.withdraw(id);
            blocks.release(id, Lane::CLEAN, Epoch::default());
        }
        self.holding.retain(|&place| {
            let occupant = &mut self.streams[place];
            occupant.is_holding = blocks.has_free(lane_at(place));
            if !occupant.is_holding && occupant.live == 0 {
                self.vacant.insert(place);
            }
            occupant.is_holding
        });
        Ok(())
    }

    /// The work that keeps freed blocks from being free for all.
    pub(super) fn pending(&self, blocks: &Blocks) -> Vec<Mark> {
        let lanes = (1..).map(Lane).zip(&self.streams).filter(|(lane, _)| blocks.has_free(*lane));
        let lanes = lanes.map(|(_, it)| Mark { timeline: it.timeline.clone(), epoch: it.latest });
        lanes.chain(self.deferred.iter().flat_map(|(_, marks)| marks.iter().cloned())).collect()
    }
}

#[inline]
fn lane_at(place: usize) -> Lane {
    Lane(place as u32 + 1)
}
