//! What a pool and its buffers share.

#![forbid(unsafe_code)]

use std::panic::Location;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::PoolUsage;
use super::blocks::{BlockId, Blocks, Lane, State};
use super::reuse::Reuse;
use super::supply::Supply;
use crate::context::Shared;
use crate::driver::{ALIGNMENT, Address, Refusal};
use crate::ledger::{Live, PoolBooks};
use crate::timeline::{Epoch, Mark, Timeline};
use crate::{Kind, Result};

type Site = &'static Location<'static>;

/// How many of its stream's free blocks, and of the clean ones, an allocation looks at before it
/// grows the pool. Looking at all would make each miss slower as the pool fragments.
const SEARCHED: usize = 128;

#[derive(Debug)]
pub(crate) struct Core {
    pub(crate) context: Arc<Shared>,
    pub(crate) kind: Kind,
    books: Mutex<Books>,
}

#[derive(Debug)]
struct Books {
    blocks: Blocks,
    reuse: Reuse,
    supply: Supply,
}

/// A buffer's hold on its block.
#[derive(Debug)]
pub(crate) struct Loan {
    pool: Arc<Core>,
    block: BlockId,
}

impl Core {
    pub(crate) fn new(context: Arc<Shared>, kind: Kind, supply: Supply) -> Arc<Self> {
        let books = Mutex::new(Books { blocks: Blocks::new(), reuse: Reuse::default(), supply });
        let core = Arc::new(Self { context, kind, books });
        core.context.ledger.add_pool(Arc::<Self>::downgrade(&core));
        core
    }

    #[inline]
    pub(crate) fn allocate(
        self: &Arc<Self>,
        bytes: usize,
        stream: Option<&Arc<Timeline>>,
        site: Site,
    ) -> Result<(Address, Loan)> {
        let found = self.books().take(self, (bytes, stream, site), Blocks::find);
        let (block, address) = match found {
            Some(found) => found,
            None => self.allocate_slowly(bytes, stream, site)?,
        };
        Ok((address, Loan { pool: self.clone(), block }))
    }

    /// First what other streams are done with; then new memory; then, waiting, all that was freed;
    /// and last what the context's pools can give back.
    #[cold]
    fn allocate_slowly(
        &self,
        bytes: usize,
        stream: Option<&Arc<Timeline>>,
        site: Site,
    ) -> Result<(BlockId, Address)> {
        let attempt = |is_last: bool| {
            let mut books = self.books();
            let Books { blocks, reuse, supply } = &mut *books;
            if is_last {
                // With the lock held, or other threads could take and free it all again meanwhile.
                reuse.pending(blocks).iter().try_for_each(Mark::wait)?;
                reuse.sweep(blocks, Lane::CLEAN)?;
                supply.trim(&self.context, blocks, 0);
            }
            let lane = stream.map_or(Lane::CLEAN, |stream| reuse.lane_of(stream, blocks));
            reuse.sweep(blocks, lane)?;
            let size = block_size(bytes);
            let found = blocks.find(lane, size).or_else(|| blocks.search(lane, size, SEARCHED));
            let id =
                match found.map_or_else(|| supply.grow(&self.context, blocks, (lane, size)), Ok) {
                    Err(full @ Refusal::Exhausted(_)) => {
                        blocks.search(lane, size, usize::MAX).ok_or(full)?
                    }
                    id => id?,
                };
            Ok(books
                .take(self, (bytes, stream, site), |_, _, _| Some(id))
                .expect("it is given one"))
        };
        match attempt(false) {
            Ok(found) => return Ok(found),
            Err(Refusal::Other(error)) => return Err(error),
            Err(Refusal::Exhausted(_)) => self.wait_for_frees()?,
        }
        let mut is_last = false;
        self.context.insist(self.kind, bytes, || attempt(std::mem::replace(&mut is_last, true)))
    }

    /// The pool stays usable meanwhile.
    fn wait_for_frees(&self) -> Result<()> {
        let books = self.books();
        let pending = books.reuse.pending(&books.blocks);
        drop(books);
        pending.iter().try_for_each(Mark::wait)
    }

    pub(crate) fn trim(&self, keep: usize) -> Result<()> {
        let Books { blocks, reuse, supply } = &mut *self.books();
        reuse.sweep(blocks, Lane::CLEAN)?;
        supply.trim(&self.context, blocks, keep);
        Ok(())
    }

    pub(crate) fn usage(&self) -> PoolUsage {
        let books = self.books();
        let those = |state| books.blocks.iter().map(|it| it.1).filter(move |it| it.state == state);
        PoolUsage {
            live: those(State::Live).map(|block| block.asked).sum(),
            reserved: books.supply.reserved,
            largest_free: those(State::Free).map(|block| block.size).max().unwrap_or(0),
        }
    }

    #[inline]
    fn books(&self) -> MutexGuard<'_, Books> {
        self.books.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl PoolBooks for Core {
    fn kind(&self) -> Kind {
        self.kind
    }

    fn live(&self) -> Vec<Live> {
        let books = self.books();
        let live = books.blocks.iter().filter(|(_, block)| block.state == State::Live);
        live.map(|(_, block)| Live {
            address: block.address,
            bytes: block.asked,
            kind: self.kind,
            site: block.site,
            stream: books.stream_number(block.lane),
        })
        .collect()
    }

    fn largest_free(&self) -> usize {
        self.usage().largest_free
    }

    fn flush(&self) -> Result<()> {
        self.wait_for_frees().and_then(|()| self.trim(0))
    }
}

impl Books {
    /// Makes the block that `choose` picks live. From then on its lane is the one that it was
    /// allocated on, and its epoch is that of its last user's work there.
    #[inline]
    fn take(
        &mut self,
        pool: &Core,
        (bytes, stream, site): (usize, Option<&Arc<Timeline>>, Site),
        choose: impl FnOnce(&Blocks, Lane, usize) -> Option<BlockId>,
    ) -> Option<(BlockId, Address)> {
        let Self { blocks, reuse, .. } = self;
        let lane = stream.map_or(Lane::CLEAN, |stream| reuse.lane_of(stream, blocks));
        let id = choose(blocks, lane, block_size(bytes))?;
        blocks.take(id, block_size(bytes));
        reuse.count_in(lane);
        let block = &mut blocks[id];
        if block.lane == Lane::CLEAN {
            block.epoch = Epoch::default();
        }
        (block.lane, block.site, block.asked) = (lane, site, bytes);
        let number = stream.map_or(0, |stream| stream.number);
        pool.context.ledger.count_in(block.address, bytes, pool.kind, number);
        Some((id, block.address))
    }

    #[inline]
    fn stream_number(&self, lane: Lane) -> u64 {
        self.reuse.timeline(lane).map_or(0, |timeline| timeline.number)
    }
}

/// Even an empty buffer has an address of its own.
#[inline]
fn block_size(bytes: usize) -> usize {
    bytes.max(1).next_multiple_of(ALIGNMENT)
}

impl Drop for Core {
    fn drop(&mut self) {
        if let Err(error) = self.flush() {
            #[cfg(feature = "verbs")]
            self.books().supply.leak_segments();
            tracing::warn!("a pool's memory is leaked: {error}");
        }
        self.books().supply.unreserve(&self.context);
    }
}

impl Loan {
    pub(crate) fn context(&self) -> &Arc<Shared> {
        &self.pool.context
    }

    /// The work on the block's own stream that came before this buffer.
    pub(crate) fn past(&self) -> Option<Mark> {
        let books = self.pool.books();
        let block = &books.blocks[self.block];
        Some(Mark { timeline: books.reuse.timeline(block.lane)?.clone(), epoch: block.epoch })
    }

    /// The registered segment that holds the block, and its start.
    #[cfg(feature = "verbs")]
    pub(crate) fn segment(&self) -> Option<(Address, farside_verbs::Segment)> {
        let books = self.pool.books();
        books.supply.segment_at(books.blocks[self.block].address)
    }

    /// To be called once, with the buffer's uses.
    #[inline]
    pub(crate) fn give_back(&self, marks: Vec<Mark>) {
        let Core { context, kind, .. } = &*self.pool;
        let mut books = self.pool.books();
        let block = &books.blocks[self.block];
        let home = block.lane;
        context.ledger.count_out(block.address, block.asked, *kind, books.stream_number(home));
        let Books { blocks, reuse, .. } = &mut *books;
        reuse.free(blocks, (self.block, home), marks, kind.is_host_visible());
        drop(books);
        if !context.settings.pools
            && let Err(error) = self.pool.flush()
        {
            tracing::warn!("a buffer's memory is not released yet: {error}");
        }
    }
}
