//! The bytes behind a buffer, and the streams that may still be using them.

use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::context::Shared;
use crate::driver::Address;
use crate::suballocator::Loan;
use crate::timeline::{Epoch, Mark, Timeline};
use crate::{Kind, Result};

#[derive(Debug)]
pub(crate) struct Memory {
    pub(crate) address: Address,
    pub(crate) bytes: usize,
    pub(crate) kind: Kind,
    pub(crate) origin: Origin,
    uses: Mutex<Uses>,
}

#[derive(Debug)]
pub(crate) enum Origin {
    /// An allocation of its own.
    Own(Arc<Shared>),
    Pool(Loan),
    /// Another process's.
    Opened(Arc<Shared>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Access {
    Read,
    Write,
}

#[derive(Debug, Default)]
struct Uses {
    /// At most one for each stream.
    all: Vec<Use>,
    /// Whether `all` includes the work of a pool's block's last user.
    knows_its_past: bool,
}

#[derive(Debug)]
struct Use {
    timeline: Arc<Timeline>,
    /// The stream's last use, and its last write.
    any: Epoch,
    write: Epoch,
    /// Loans to kernels that have not ended. One that is forgotten never does.
    loans: usize,
}

impl Use {
    /// The work that `access` conflicts with.
    fn before(&self, access: Access) -> Mark {
        let epoch = match access {
            _ if self.loans > 0 => self.timeline.now(),
            Access::Read => self.write,
            Access::Write => self.any,
        };
        Mark { timeline: self.timeline.clone(), epoch }
    }
}

impl Memory {
    #[inline]
    pub(crate) fn new(address: Address, bytes: usize, kind: Kind, origin: Origin) -> Self {
        Self { address, bytes, kind, origin, uses: Mutex::default() }
    }

    pub(crate) fn context(&self) -> &Arc<Shared> {
        match &self.origin {
            Origin::Own(context) | Origin::Opened(context) => context,
            Origin::Pool(loan) => loan.context(),
        }
    }

    pub(super) fn addresses(&self) -> Range<Address> {
        self.address..self.address + self.bytes
    }

    /// The work that must be complete before `access`.
    pub(super) fn conflicts(&self, access: Access) -> Vec<Mark> {
        let mut uses = self.uses();
        uses.all.retain(|it| it.loans > 0 || it.any > it.timeline.complete());
        uses.all.iter().map(|it| it.before(access)).filter(|it| !it.is_known_complete()).collect()
    }

    /// To be called once the stream has been given the work.
    pub(super) fn note(&self, timeline: &Arc<Timeline>, access: Access, loans: isize) {
        let (mut uses, now) = (self.uses(), timeline.now());
        let known = uses.all.iter().position(|it| Arc::ptr_eq(&it.timeline, timeline));
        let position = known.unwrap_or_else(|| {
            let (any, write) = Default::default();
            uses.all.push(Use { timeline: timeline.clone(), any, write, loans: 0 });
            uses.all.len() - 1
        });
        let entry = &mut uses.all[position];
        (entry.any, entry.loans) = (now, entry.loans.saturating_add_signed(loans));
        if access == Access::Write {
            entry.write = now;
        }
    }

    fn uses(&self) -> MutexGuard<'_, Uses> {
        let mut uses = self.uses.lock().unwrap_or_else(PoisonError::into_inner);
        if !std::mem::replace(&mut uses.knows_its_past, true)
            && let Origin::Pool(loan) = &self.origin
            && let Some(Mark { timeline, epoch }) = loan.past()
        {
            uses.all.push(Use { timeline, any: epoch, write: epoch, loans: 0 });
        }
        uses
    }

    #[inline(never)]
    fn free_unpooled(&self, context: &Shared) -> Result<()> {
        if let Origin::Own(_) = self.origin {
            context.ledger.leave(self.address, self.bytes, self.kind);
        }
        // After an error the device may still be using it, so it is never freed.
        self.conflicts(Access::Write).iter().try_for_each(Mark::wait)?;
        // SAFETY: nothing uses it any more, and it is freed as it was had.
        unsafe {
            match self.origin {
                Origin::Opened(_) => context.driver.close_handle(self.address)?,
                _ => context.release(self.kind, self.address..self.address + self.bytes.max(1)),
            }
        }
        Ok(())
    }
}

impl Drop for Memory {
    #[inline]
    fn drop(&mut self) {
        match &self.origin {
            Origin::Pool(loan) => {
                let uses = self.uses.get_mut().unwrap_or_else(PoisonError::into_inner);
                let marks = uses.all.iter().map(|it| it.before(Access::Write));
                loan.give_back(if uses.all.is_empty() { Vec::new() } else { marks.collect() });
            }
            Origin::Own(context) | Origin::Opened(context) => {
                if let Err(error) = self.free_unpooled(context) {
                    tracing::warn!(
                        "{} bytes of {} memory are leaked: {error}",
                        self.bytes,
                        self.kind
                    );
                }
            }
        }
    }
}
