//! Receives that stay posted while other messages are measured.

use std::rc::Rc;

use anyhow::{Result, ensure};
use farside_msgpass::{Comm, Rank, Source, Tag, TagFilter};

/// No measured message has this tag, or a higher one.
const UNUSED: u32 = 1000;

/// What a program posts for messages that are yet to come. None matches a measured message.
pub(crate) struct Pending {
    comm: Rc<Comm>,
    patterns: Vec<(Source, TagFilter)>,
}

impl Pending {
    /// One receive from any source, with a tag of its own.
    pub(crate) fn any_source(comm: Rc<Comm>) -> Self {
        Self { comm, patterns: vec![(Source::Any, Tag(UNUSED).into())] }
    }

    /// One receive of anything at all, on a duplicate of `comm`. Every rank must call this.
    pub(crate) fn anything_on_a_duplicate(comm: &Comm) -> Result<Self> {
        let comm = Rc::new(comm.duplicate()?);
        Ok(Self { comm, patterns: vec![(Source::Any, TagFilter::Any)] })
    }

    /// `count` receives from one rank, each with a tag of its own.
    pub(crate) fn other_tags(comm: Rc<Comm>, from: Rank, count: u32) -> Self {
        let patterns = (UNUSED..UNUSED + count).map(|tag| (from.into(), Tag(tag).into()));
        Self { comm, patterns: patterns.collect() }
    }

    /// Posts the receives, runs `work`, and cancels them.
    pub(crate) fn during<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let post = |&(from, tag)| self.comm.start_recv(from, tag, vec![0_u8; 8]);
        let requests = self.patterns.iter().map(post).collect::<Result<Vec<_>, _>>()?;
        let outcome = work()?;
        for request in requests {
            ensure!(request.cancel()?.1.is_none(), "a pending receive took a message");
        }
        Ok(outcome)
    }
}
