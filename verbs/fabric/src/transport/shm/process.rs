//! Another process's memory, through `process_vm_readv` and `process_vm_writev`.
//!
//! Those calls name a process by its id, which outlives an `exec` and is reused after an exit. So
//! the peer keeps a random cookie in its memory, and only a process that has it counts.
//!
//! The cookie is fetched before a write, unless it was a moment ago. What remains is that the peer
//! calls `exec`, or dies and has its id reused, in that moment. Linux has no such call that takes a
//! pidfd. A read needs no check: it harms nobody, and counts only once the peer has confirmed it.

#![allow(unsafe_code)]

use std::os::fd::OwnedFd;
use std::ptr::{self, NonNull};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::libc::{self, iovec};
use nix::sys::socket::{getsockopt, sockopt};
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::error::During;

/// How long a check holds. Each takes as long as copying 16 KiB, so one for every write is too dear.
const MOMENT: Duration = Duration::from_micros(100);

/// A peer whose memory we have been able to read.
#[derive(Clone, Copy, Debug)]
pub(super) struct Process {
    id: libc::pid_t,
    mark: CookieRef,
    /// When the last successful check began.
    checked: Option<Instant>,
}

/// Why a copy failed.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub(super) enum CopyError {
    /// This copy failed, and the next may not.
    #[error("cannot reach that part of the peer's memory, which it may have freed: {0}")]
    Passing(Errno),
    #[error(
        "the system refuses process_vm_readv or process_vm_writev ({0}); they need the same user, \
         kernel.yama.ptrace_scope=0 or CAP_SYS_PTRACE, and a seccomp profile that allows them"
    )]
    Refused(Errno),
    #[error("the peer is in another PID namespace; start the containers with a shared one")]
    Hidden,
    #[error("the peer's process id no longer leads to the peer")]
    Gone,
}

impl From<Errno> for CopyError {
    fn from(errno: Errno) -> Self {
        match errno {
            Errno::EFAULT | Errno::ENOMEM | Errno::EINTR => Self::Passing(errno),
            Errno::ESRCH => Self::Gone,
            _ => Self::Refused(errno),
        }
    }
}

impl Process {
    /// The process at the other end of `socket`, if it bears `mark` and we may read it.
    pub(super) fn behind(socket: &OwnedFd, mark: CookieRef) -> Result<Self, CopyError> {
        // The kernel gives the id that the peer has in our namespace, or zero if it has none.
        match getsockopt(socket, sockopt::PeerCredentials).map_err(CopyError::Refused)?.pid() {
            0 => Err(CopyError::Hidden),
            id => {
                let mut process = Self { id, mark, checked: None };
                process.verify().map(|()| process)
            }
        }
    }

    fn verify(&mut self) -> Result<(), CopyError> {
        let now = Instant::now();
        if self.checked.is_some_and(|checked| now - checked < MOMENT) {
            return Ok(());
        }
        let mut cookie = [0; 8];
        // SAFETY: `cookie` is ours, and that long.
        match unsafe { self.read_some(self.mark.address, cookie.as_mut_ptr(), cookie.len()) } {
            Ok(_) if u64::from_ne_bytes(cookie) == self.mark.value => self.checked = Some(now),
            Ok(_) | Err(CopyError::Passing(Errno::EFAULT)) => return Err(CopyError::Gone),
            Err(failure) => return Err(failure),
        }
        Ok(())
    }

    /// Fills `into` from `address` on.
    ///
    /// # Safety
    ///
    /// `into` is valid for writes, and nothing else uses it.
    pub(super) unsafe fn read(&self, address: usize, into: NonNull<[u8]>) -> Result<(), CopyError> {
        // SAFETY: `in_steps` stays inside `into`.
        in_steps(address, into, |from, to, length| unsafe { self.read_some(from, to, length) })
    }

    /// Copies `from` to `address`.
    ///
    /// # Safety
    ///
    /// `from` is valid for reads, and the peer, which may be this process, has set that much aside.
    pub(super) unsafe fn write(
        &mut self,
        address: usize,
        from: NonNull<[u8]>,
    ) -> Result<(), CopyError> {
        in_steps(address, from, |to, from, length| {
            let (local, remote) = (here(from, length), there(to, length));
            self.verify()?;
            // SAFETY: `in_steps` stays inside what the caller vouches for.
            let count = unsafe { libc::process_vm_writev(self.id, &local, 1, &remote, 1, 0) };
            Ok(Errno::result(count)? as usize)
        })
    }

    /// Reads up to `length` bytes, and says how many.
    ///
    /// # Safety
    ///
    /// `to` is valid for writes of `length` bytes.
    unsafe fn read_some(
        &self,
        from: usize,
        to: *mut u8,
        length: usize,
    ) -> Result<usize, CopyError> {
        let (local, remote) = (here(to, length), there(from, length));
        // SAFETY: the call writes only where the caller allows.
        let count = unsafe { libc::process_vm_readv(self.id, &local, 1, &remote, 1, 0) };
        Ok(Errno::result(count)? as usize)
    }
}

/// Repeats `step` on what is left, since one call copies under 2 GiB and stops at a fault.
fn in_steps(
    remote: usize,
    local: NonNull<[u8]>,
    mut step: impl FnMut(usize, *mut u8, usize) -> Result<usize, CopyError>,
) -> Result<(), CopyError> {
    let (start, mut done) = (local.cast::<u8>().as_ptr(), 0);
    while done < local.len() {
        match step(remote.wrapping_add(done), start.wrapping_add(done), local.len() - done)? {
            0 => return Err(CopyError::Passing(Errno::EFAULT)),
            count => done += count,
        }
    }
    Ok(())
}

fn here(start: *mut u8, length: usize) -> iovec {
    iovec { iov_base: start.cast(), iov_len: length }
}

fn there(address: usize, length: usize) -> iovec {
    here(ptr::without_provenance_mut(address), length)
}

/// A random word at a fixed place in our memory, by which a peer knows this process.
#[derive(Debug)]
pub(super) struct Cookie(Box<u64>);

/// Where a [`Cookie`] is, and what it holds.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct CookieRef {
    address: usize,
    pub(super) value: u64,
}

impl Cookie {
    pub(super) fn new() -> Result<Self> {
        Ok(Self(Box::new(getrandom::u64().during("draw a random number")?)))
    }

    pub(super) fn mark(&self) -> CookieRef {
        CookieRef { address: (&raw const *self.0).expose_provenance(), value: *self.0 }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixStream;

    use super::*;

    fn this_process(cookie: &Cookie) -> Result<Process, CopyError> {
        Process::behind(&UnixStream::pair().unwrap().0.into(), cookie.mark())
    }

    #[test]
    fn a_process_without_the_cookie_is_not_written() {
        let mut cookie = Cookie::new().unwrap();
        let mut process = this_process(&cookie).unwrap();
        let (mut theirs, mut ours) = ([1_u8; 100], [2_u8; 100]);
        let (address, local) =
            (theirs.as_mut_ptr().expose_provenance(), NonNull::from(&mut ours[..]));
        // As if another process had taken the id.
        *cookie.0 ^= 1;
        std::hint::black_box(&cookie);
        std::thread::sleep(MOMENT);

        // SAFETY: both arrays are ours, and as long as each other.
        assert_eq!(unsafe { process.write(address, local) }, Err(CopyError::Gone));
        assert_eq!(theirs, [1; 100]);
    }

    #[test]
    fn a_copy_over_4_gib_goes_on_where_each_call_stopped() {
        const ONE_CALL: usize = 0x7fff_f000;
        let local = NonNull::slice_from_raw_parts(NonNull::<u8>::dangling(), 5 << 30);
        let mut steps = Vec::new();
        let step = |remote, local: *mut u8, length: usize| {
            steps.push((remote - 64, local.addr() - 1, length));
            Ok(length.min(ONE_CALL))
        };
        assert_eq!(in_steps(64, local, step), Ok(()));
        assert_eq!(steps, [0, ONE_CALL, 2 * ONE_CALL].map(|done| (done, done, (5 << 30) - done)));
    }
}
