//! Copies straight between our memory and a peer's.

#![allow(unsafe_code)]

use std::os::fd::OwnedFd;
use std::ptr::NonNull;
use std::sync::atomic::Ordering;

use super::imports::Imports;
use super::key::MemoryKey;
use super::memory::SharedMemory;
use super::process::{Cookie, CookieRef, CopyError, Process};
use super::span::Span;
use crate::progress::Poller;
use crate::transport::Access;
use crate::{Error, Peer, Result};

/// One peer's memory. Its [`SharedMemory`] is mapped here, and the kernel copies the rest.
///
/// Only the far end of a copy matters: the near end may be any memory.
#[derive(Debug)]
pub(super) struct PeerMemory {
    peer: Peer,
    /// Or why the kernel will never copy for us.
    process: Result<Process, CopyError>,
    imports: Imports,
    cookie: Cookie,
    theirs: CookieRef,
    /// Flags for the peer, and from it. They carry no data, so every access is relaxed.
    told: Span,
    heard: Span,
}

/// The kernel will not copy for that side.
const REFUSED: usize = 0;
/// That side's keys have ended.
const CLOSED: usize = 1;

impl PeerMemory {
    pub(super) fn new(
        peer: Peer,
        process: Result<Process, CopyError>,
        (cookie, theirs): (Cookie, CookieRef),
        socket: OwnedFd,
        (told, heard): (Span, Span),
    ) -> Self {
        let ((recall, told), (recalled, heard)) = (told.split_at(1), heard.split_at(1));
        let imports = Imports::new(socket, recall, recalled);
        let mut memory = Self { peer, process, imports, cookie, theirs, told, heard };
        match process {
            Ok(_) => {
                tracing::debug!("long messages from {peer} take one copy, by process_vm_readv");
            }
            Err(failure) => memory.give_up(failure),
        }
        memory
    }

    /// Whether each side can reach the other's ordinary memory, as far as is known.
    pub(super) fn is_reachable(&self) -> bool {
        self.process.is_ok() && !self.peer_is(REFUSED)
    }

    /// Appends 40 bytes to `key`, with which the peer can reach `bytes` until this is dropped.
    ///
    /// It makes a system call only the first time that `within`, which holds `bytes`, is named.
    ///
    /// # Safety
    ///
    /// If the peer may write, `bytes` stay allocated and unused until it has said that it is done,
    /// or has exited.
    pub(super) unsafe fn expose(
        &self,
        bytes: NonNull<[u8]>,
        within: Option<&SharedMemory>,
        access: Access,
        key: &mut Vec<u8>,
    ) -> Result<()> {
        let address = bytes.as_ptr().expose_provenance();
        let export = |memory: &SharedMemory| {
            Ok((self.imports.export(memory)?, address.wrapping_sub(memory.bytes().addr().get())))
        };
        let shared = match within.map(export) {
            Some(Ok(shared)) => Some(shared),
            // What cannot be exported just now is still ordinary memory.
            _ if !self.peer_is(REFUSED) => None,
            Some(Err(error)) => return Err(error),
            None => return Err(Error::Link("the peer may not reach this process".to_owned())),
        };
        MemoryKey { address, length: bytes.len(), shared }.encode(
            self.cookie.mark().value,
            access,
            key,
        );
        Ok(())
    }

    /// Fills `into` from the memory behind a key of the peer's, from `offset` on.
    ///
    /// If the peer has since freed or changed that memory, or has ended, this fails or gives any
    /// bytes.
    ///
    /// # Safety
    ///
    /// `into` is valid for writes, and nothing else uses it.
    pub(super) unsafe fn read(
        &mut self,
        key: &[u8],
        offset: usize,
        into: NonNull<[u8]>,
    ) -> Result<()> {
        let key = self.open(key, Access::Read)?;
        let part = key.part(offset, into.len()).ok_or_else(outside)?;
        if let Some(from) = self.mapped(part)? {
            // SAFETY: `from` has as many bytes in a mapping of ours that nobody can shrink, and
            // that is never handed out, so `into` is not in it.
            unsafe { into.cast().copy_from_nonoverlapping(from, into.len()) };
            return Ok(());
        }
        // SAFETY: as the caller promises.
        self.by_kernel(|process| unsafe { process.read(part.address, into) })
    }

    /// Fills the memory behind a key of the peer's with `from`, which is as long.
    ///
    /// # Safety
    ///
    /// `from` is valid for reads, and the peer still keeps that memory for us.
    pub(super) unsafe fn write(&mut self, key: &[u8], from: NonNull<[u8]>) -> Result<()> {
        let key = self.open(key, Access::Write)?;
        if key.length != from.len() {
            let (room, length) = (key.length, from.len());
            return Err(Error::Misuse(format!("the key is for {room} bytes, not {length}")));
        }
        if let Some(to) = self.mapped(key)? {
            // SAFETY: as in `read`.
            unsafe { to.copy_from_nonoverlapping(from.cast(), from.len()) };
            return Ok(());
        }
        // SAFETY: as the caller promises.
        self.by_kernel(|process| unsafe { process.write(key.address, from) })
    }

    /// Lets go of the shared memory that the peer has dropped. One load if there is none.
    #[inline]
    pub(super) fn tidy(&mut self) {
        self.imports.tidy();
    }

    pub(super) fn register(&self, poller: &Poller) -> Result<()> {
        self.imports.register(poller)
    }

    fn open(&self, key: &[u8], access: Access) -> Result<MemoryKey> {
        if self.peer_is(CLOSED) {
            return Err(Error::Link("the peer has closed the link".to_owned()));
        }
        MemoryKey::decode(key, self.theirs.value, access)
            .ok_or_else(|| Error::Link("the peer made no such key for this use".to_owned()))
    }

    /// Where the key's bytes start in a mapping of ours, if they are in one.
    fn mapped(&mut self, key: MemoryKey) -> Result<Option<NonNull<u8>>> {
        self.imports.tidy();
        let Some((id, offset)) = key.shared else { return Ok(None) };
        let Some(mapping) = self.imports.find(id) else { return Ok(None) };
        let bytes = mapping.bytes();
        if offset.checked_add(key.length).is_none_or(|end| end > bytes.len()) {
            return Err(outside());
        }
        // SAFETY: `offset` is inside the mapping.
        Ok(Some(unsafe { bytes.cast::<u8>().add(offset) }))
    }

    fn by_kernel(
        &mut self,
        copy: impl FnOnce(&mut Process) -> Result<(), CopyError>,
    ) -> Result<()> {
        let outcome = self.process.as_mut().map_err(|failure| *failure).and_then(copy);
        outcome.map_err(|failure| {
            if self.process.is_ok() && !matches!(failure, CopyError::Passing(_)) {
                self.give_up(failure);
            }
            Error::Link(failure.to_string())
        })
    }

    #[cold]
    fn give_up(&mut self, failure: CopyError) {
        self.process = Err(failure);
        self.told[REFUSED].store(1, Ordering::Relaxed);
        let peer = self.peer;
        tracing::info!("with {peer}, only shared buffers travel in one copy: {failure}");
    }

    fn peer_is(&self, flag: usize) -> bool {
        self.heard[flag].load(Ordering::Relaxed) != 0
    }
}

impl Drop for PeerMemory {
    fn drop(&mut self) {
        self.told[CLOSED].store(1, Ordering::Relaxed);
    }
}

fn outside() -> Error {
    Error::Link("the range reaches outside the peer's memory".to_owned())
}
