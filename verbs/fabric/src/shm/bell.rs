//! One word through which a peer whose ring is not being polled asks that it be.

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{Ordering, compiler_fence};

use super::barrier::heavy_barrier;
use super::parcel::Parcel;
use super::span::{Flag, Span};
use crate::error::During;
use crate::{Error, Result};

/// The receiver's side, for all of its peers. It is made when the first one needs it.
#[derive(Debug, Default)]
pub struct Bell(Option<(Arc<File>, Span)>);

impl Bell {
    pub(super) fn file(&mut self) -> Result<Arc<File>> {
        if let Some((file, _)) = &self.0 {
            return Ok(file.clone());
        }
        let file = Arc::new(Span::create_file(1)?);
        self.0 = Some((file.clone(), Span::map(&file, 1)?));
        Ok(file)
    }
}

impl crate::channel::Bell for Bell {
    /// A few milliseconds. Muting interrupts every core that runs a Farside process.
    const LOOKS_PER_REVIEW: usize = 1 << 19;
    const ALWAYS_POLLED: usize = 2;

    fn settle(&mut self) {
        heavy_barrier();
    }

    #[inline]
    fn has_rung(&mut self) -> bool {
        // Acquire pairs with the release in `Cord::pull_now`: the ringer's flag is visible.
        self.0.as_ref().is_some_and(|(_, word)| {
            word[0].load(Ordering::Relaxed) != 0 && word[0].swap(0, Ordering::Acquire) != 0
        })
    }
}

/// One link's part: the peer's bell, and a flag from each side that says it must be rung.
#[derive(Debug)]
pub(super) struct Cord {
    they_listen_for_it: Flag,
    we_listen_for_it: Flag,
    theirs: Span,
}

impl Cord {
    pub(super) fn offer(socket: &OwnedFd, bell: &File) -> Result<()> {
        Parcel::send(socket, 0, Some(bell.as_fd())).during("pass shared memory to the peer")
    }

    /// The peer's bell, once it has come.
    pub(super) fn accept(socket: &OwnedFd) -> Result<Option<Span>> {
        let parcel = Parcel::receive(socket).during("take shared memory from the peer")?;
        let empty = || Error::Link("the peer sent no shared memory".to_owned());
        parcel.map(|it| Span::map(&it.descriptor.ok_or_else(empty)?.into(), 1)).transpose()
    }

    pub(super) fn new(theirs: Span, (told, heard): (Flag, Flag)) -> Self {
        Self { they_listen_for_it: heard, we_listen_for_it: told, theirs }
    }

    /// Rings if the peer has muted us. To be called after storing a frame.
    #[inline(always)]
    pub(super) fn pull(&self) {
        // Pairs with the heavy barrier in `settle`: the peer sees the frame, or we see the flag.
        compiler_fence(Ordering::SeqCst);
        if self.they_listen_for_it.load(Ordering::Relaxed) != 0 {
            self.pull_now();
        }
    }

    #[cold]
    fn pull_now(&self) {
        self.they_listen_for_it.store(0, Ordering::Relaxed);
        // A swap, so that the peer synchronises with every ringer and not only with the last.
        self.theirs[0].swap(1, Ordering::Release);
    }

    /// Asks the peer to ring. True if that was asked at an earlier review already, so that even a
    /// frame which the heavy barrier would miss has come by now.
    ///
    /// Only for a link on which both processes can use `membarrier`.
    pub(super) fn mute(&self) -> bool {
        self.we_listen_for_it.swap(1, Ordering::Relaxed) != 0
    }

    /// Whether the peer has rung since `mute`. It will not ring again.
    pub(super) fn was_pulled(&self) -> bool {
        self.we_listen_for_it.load(Ordering::Relaxed) == 0
    }
}
