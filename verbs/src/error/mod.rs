//! What can go wrong, and how to mend it.

mod failure;
mod refusal;

use std::ffi::c_int;
use std::ptr::NonNull;
use std::{fmt, io};

use nix::errno::Errno;

pub use self::failure::Failure;
pub use self::refusal::Refusal;
use crate::sys;

/// A result whose error is this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. The message names the cause and, where there is one, the cure.
#[derive(thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// libibverbs is missing or too old.
    #[error(transparent)]
    NoLibrary(#[from] sys::LoadError),

    /// libibverbs sees no device.
    #[error(
        "this host has no RDMA device; load the adapter's driver and install its rdma-core \
         provider, or add soft-RoCE with `rdma link add rxe0 type rxe netdev INTERFACE`"
    )]
    NoDevice,

    /// There are devices, but none has a working port that fits the options.
    #[error("no usable RDMA port: {reason}")]
    #[non_exhaustive]
    NoUsablePort {
        /// What is wrong with each candidate.
        reason: String,
    },

    /// Registering would lock more memory than the process may.
    #[error(
        "cannot register {}: RLIMIT_MEMLOCK is {}, and earlier registrations count against it; \
         raise it with `ulimit -l`", Bytes(*requested), Bytes(*limit)
    )]
    #[non_exhaustive]
    MemoryLock {
        /// The size of the registration, in bytes.
        requested: u64,
        /// The limit, in bytes.
        limit: u64,
    },

    /// Too few huge pages are reserved and free.
    #[error(
        "cannot map {pages} huge pages of {}: too few are free; add {pages} to \
         /proc/sys/vm/nr_hugepages, and in a container to its hugetlb limit",
        Bytes(*page_size as u64)
    )]
    #[non_exhaustive]
    NoHugePages {
        /// How many were needed.
        pages: usize,
        /// The size of each, in bytes.
        page_size: usize,
    },

    /// Memory to expose is not made of whole, aligned words.
    #[error("cannot expose {len} bytes at {address:#x}: make both multiples of 8")]
    #[non_exhaustive]
    NotWords {
        /// Where the memory starts.
        address: usize,
        /// Its length in bytes.
        len: usize,
    },

    /// A setting lies outside what the device or port offers.
    #[error("{setting} must be from {least} to {most} here, not {requested}")]
    #[non_exhaustive]
    OutOfRange {
        /// Which setting.
        setting: &'static str,
        /// The value asked for.
        requested: usize,
        /// The lowest value allowed.
        least: usize,
        /// The highest value allowed.
        most: usize,
    },

    /// A new queue pair could overrun its completion queue.
    #[error(
        "the queue pair needs {needed} completion queue entries, and {free} are free; make the \
         completion queue as large as all its send and receive depths together, and poll it empty \
         after dropping a queue pair"
    )]
    #[non_exhaustive]
    CompletionQueueTooSmall {
        /// The entries that the queue pair would reserve.
        needed: usize,
        /// The entries that no other queue pair has reserved.
        free: usize,
    },

    /// Resources of two separately opened devices were combined.
    #[error("the completion queue and the protection domain must come from the same `Device`")]
    ForeignCompletionQueue,

    /// There is no path from the local port to the peer's.
    #[error("cannot connect: {reason}")]
    #[non_exhaustive]
    Unreachable {
        /// Both addresses, and why they do not meet.
        reason: String,
    },

    /// The connection manager could not do what was asked.
    #[error("cannot {action}: {reason}")]
    #[non_exhaustive]
    ConnectionManager {
        /// What was attempted.
        action: &'static str,
        /// What went wrong, and the cure.
        reason: String,
    },

    /// The bytes are not a [`QueuePairAddress`](crate::QueuePairAddress) or a
    /// [`RemoteRegion`](crate::RemoteRegion).
    #[error("malformed connection data: {0}; pass exactly what the peer's `to_bytes` returned")]
    Malformed(&'static str),

    /// The device, its driver or the kernel lacks a feature.
    #[error("{feature} is unsupported on {device}: {reason}")]
    #[non_exhaustive]
    Unsupported {
        /// What was asked for.
        feature: &'static str,
        /// The device's name.
        device: String,
        /// What is lacking, and what to use instead.
        reason: String,
    },

    /// A request was not posted.
    #[error(transparent)]
    Refused(#[from] Refusal),

    /// A request was posted, and failed.
    #[error(transparent)]
    Failed(#[from] Failure),

    /// The deadline passed.
    #[error("timed out waiting for {waiting_for}")]
    #[non_exhaustive]
    TimedOut {
        /// What did not come.
        waiting_for: String,
    },

    /// The kernel or the provider reported an error.
    #[error("cannot {action}: {cause}{}", cure(cause))]
    #[non_exhaustive]
    System {
        /// What was attempted.
        action: &'static str,
        /// What the system answered.
        cause: io::Error,
    },
}

impl Error {
    #[cold]
    pub(crate) fn timed_out(waiting_for: &str) -> Self {
        Self::TimedOut { waiting_for: waiting_for.to_owned() }
    }

    pub(crate) fn system(action: &'static str, cause: impl Into<io::Error>) -> Self {
        Self::System { action, cause: cause.into() }
    }
}

/// Has `Debug` give the message, since that is what a `main` which returns the error prints. Each
/// message includes its causes.
macro_rules! debug_as_display {
    ($($error:ty),*) => {$(
        impl std::fmt::Debug for $error {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                std::fmt::Display::fmt(self, f)
            }
        }
    )*};
}

pub(crate) use debug_as_display;

debug_as_display!(Error, Failure, Refusal);

/// Interprets the result of a verb that returns null and sets `errno`.
pub(crate) fn created<T>(action: &'static str, resource: *mut T) -> Result<NonNull<T>> {
    NonNull::new(resource).ok_or_else(|| Error::system(action, io::Error::last_os_error()))
}

/// Interprets the result of a verb that returns an error number.
pub(crate) fn succeeded(action: &'static str, code: c_int) -> Result<()> {
    match code {
        0 => Ok(()),
        // Providers disagree on the sign, and some return -1 and set `errno`.
        -1 => Err(Error::system(action, io::Error::last_os_error())),
        _ => Err(Error::system(action, io::Error::from_raw_os_error(code.saturating_abs()))),
    }
}

/// Interprets the result of a verb in `Drop`, where a failure can only be logged.
pub(crate) fn released(action: &'static str, code: c_int) -> bool {
    succeeded(action, code).inspect_err(|error| tracing::warn!("{error}; leaking it")).is_ok()
}

pub(crate) fn within(
    setting: &'static str,
    requested: usize,
    least: usize,
    most: usize,
) -> Result<()> {
    if (least..=most).contains(&requested) {
        return Ok(());
    }
    Err(Error::OutOfRange { setting, requested, least, most })
}

fn cure(cause: &io::Error) -> &'static str {
    match cause.raw_os_error().map(Errno::from_raw) {
        Some(Errno::EACCES | Errno::EPERM | Errno::ENOENT) => {
            "; this user, and its container, must be able to read and write /dev/infiniband/uverbs*"
        }
        Some(Errno::ENOMEM) => "; ask for less, or raise the locked-memory limit with `ulimit -l`",
        Some(Errno::EFAULT) => {
            "; the memory must be mapped and writable, and a GPU's needs a peer-memory driver"
        }
        Some(Errno::EMFILE) => "; raise RLIMIT_NOFILE with `ulimit -n`",
        Some(Errno::EIO | Errno::ENODEV) => {
            "; the device may have been removed or reset, see `dmesg`"
        }
        _ => "",
    }
}

/// A size in the largest unit that divides it.
struct Bytes(u64);

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = [(30, "GiB"), (20, "MiB"), (10, "KiB")];
        let divides = |&(shift, _): &(u32, _)| self.0 != 0 && self.0.trailing_zeros() >= shift;
        let (shift, unit) = units.into_iter().find(divides).unwrap_or((0, "bytes"));
        write!(f, "{} {unit}", self.0 >> shift)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cm;

    #[test]
    fn a_main_that_returns_an_error_prints_its_message_with_the_cause() {
        let denied = || io::Error::from(Errno::EACCES);
        let errors: [(Box<dyn std::error::Error>, _); 5] = [
            (Error::system("open", denied()).into(), "cannot open: Permission denied"),
            (Error::from(Failure::PeerUnreachable).into(), "the peer does not answer"),
            (Failure::Abandoned.into(), "its queue was dropped"),
            (Refusal::QueueFull.into(), "the work queue is full"),
            (cm::Error::Unavailable(denied()).into(), "does not open: Permission denied"),
        ];
        for (error, words) in errors {
            assert!(format!("{error:?}").contains(words), "{error:?}");
            assert_eq!(format!("{error:?}"), error.to_string());
        }
    }
}
