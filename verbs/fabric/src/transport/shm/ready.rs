//! One word through which an idle peer, whose ring is not being polled, asks that it be.

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{Ordering, compiler_fence};

use super::span::{Flag, Span};
use crate::error::During;
use crate::socket::FdMessage;
use crate::transport::channel::ReadySet;
use crate::{Error, Result};

/// The receiver's word, which all of its peers map. It is made when the first one needs it.
#[derive(Debug, Default)]
pub(in crate::transport) struct ReadyWord(Option<(Arc<File>, Span)>);

impl ReadyWord {
    pub(super) fn file(&mut self) -> Result<Arc<File>> {
        if let Some((file, _)) = &self.0 {
            return Ok(file.clone());
        }
        let file = Arc::new(Span::create_file(1)?);
        self.0 = Some((file.clone(), Span::map(&file, 1)?));
        Ok(file)
    }
}

impl ReadySet for ReadyWord {
    /// A few milliseconds. Marking one idle interrupts every core that runs a Farside process.
    const LOOKS_PER_REVIEW: usize = 1 << 19;

    #[inline]
    fn poll(&mut self) -> bool {
        // Acquire pairs with the release in `IdleFlags::signal`: the sender's flag is visible.
        self.0.as_ref().is_some_and(|(_, word)| {
            word[0].load(Ordering::Relaxed) != 0 && word[0].swap(0, Ordering::Acquire) != 0
        })
    }
}

/// One link's part: a flag for each side that the other has marked idle, and the peer's ready word.
#[derive(Debug)]
pub(super) struct IdleFlags {
    we_are_idle: Flag,
    peer_is_idle: Flag,
    their_word: Span,
}

impl IdleFlags {
    /// Sends the file of our ready word.
    pub(super) fn send_word(socket: &OwnedFd, word: &File) -> Result<()> {
        FdMessage::send(socket, 0, Some(word.as_fd())).during("pass shared memory to the peer")
    }

    /// The peer's ready word, once it has come.
    pub(super) fn receive_word(socket: &OwnedFd) -> Result<Option<Span>> {
        let message = FdMessage::receive(socket).during("take shared memory from the peer")?;
        let empty = || Error::Link("the peer sent no shared memory".to_owned());
        message.map(|it| Span::map(&it.descriptor.ok_or_else(empty)?.into(), 1)).transpose()
    }

    pub(super) fn new(their_word: Span, (told, heard): (Flag, Flag)) -> Self {
        Self { we_are_idle: heard, peer_is_idle: told, their_word }
    }

    /// Sets the peer's ready word if it has marked us idle. To be called after storing a frame.
    #[inline(always)]
    pub(super) fn signal_if_idle(&self) {
        // Pairs with the heavy barrier after `set_idle`: the peer sees the frame, or we the flag.
        compiler_fence(Ordering::SeqCst);
        if self.are_we_idle() {
            self.signal();
        }
    }

    #[inline(always)]
    pub(super) fn are_we_idle(&self) -> bool {
        self.we_are_idle.load(Ordering::Relaxed) != 0
    }

    #[cold]
    fn signal(&self) {
        self.we_are_idle.store(0, Ordering::Relaxed);
        // A swap, so that the peer synchronises with every sender and not only with the last.
        self.their_word[0].swap(1, Ordering::Release);
    }

    /// Asks the peer to signal. True if that was asked at an earlier review already, so that even a
    /// frame which the heavy barrier would miss has come by now.
    ///
    /// Only for a link on which both processes can use `membarrier`.
    pub(super) fn set_idle(&self) -> bool {
        self.peer_is_idle.swap(1, Ordering::Relaxed) != 0
    }

    /// Whether the peer has signalled since `set_idle`. It will not do so again.
    pub(super) fn has_signalled(&self) -> bool {
        self.peer_is_idle.load(Ordering::Relaxed) == 0
    }
}
