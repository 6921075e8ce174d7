//! When a blocking call gives up.

use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};

use crate::{Error, Result};

/// When a blocking call gives up: after a [`Duration`], at an [`Instant`], or [never](Self::NEVER).
///
/// A duration starts when the call first has to wait, so a call that does not wait reads no clock.
///
/// ```
/// use farside_verbs::Deadline;
/// use std::time::{Duration, Instant};
///
/// let for_each_call = Deadline::from(Duration::from_secs(5));
/// let for_all_together = Deadline::from(Instant::now() + Duration::from_secs(5));
/// assert_ne!(for_each_call, for_all_together);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Deadline(Limit);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Limit {
    Never,
    After(Duration),
    At(Instant),
}

impl Deadline {
    /// Waits until the call succeeds or fails, however long that takes.
    pub const NEVER: Self = Self(Limit::Never);

    /// Starts a duration running.
    #[doc(hidden)]
    #[must_use]
    pub fn started(self, now: Instant) -> Self {
        match self.0 {
            Limit::After(duration) => now.checked_add(duration).map_or(Self::NEVER, Self::from),
            _ => self,
        }
    }

    /// The time left. A duration starts running at the first call.
    #[doc(hidden)]
    pub fn remaining(&mut self, now: Instant) -> Duration {
        *self = self.started(now);
        match self.0 {
            Limit::At(end) => end.saturating_duration_since(now),
            _ => Duration::MAX,
        }
    }
}

impl From<Duration> for Deadline {
    #[inline]
    fn from(duration: Duration) -> Self {
        Self(Limit::After(duration))
    }
}

impl From<Instant> for Deadline {
    #[inline]
    fn from(instant: Instant) -> Self {
        Self(Limit::At(instant))
    }
}

/// Sleeps until `descriptor` is readable, for `limit` at most. It may return sooner.
pub(crate) fn sleep_on(descriptor: BorrowedFd<'_>, limit: Duration) -> Result<()> {
    /// The kernel's seconds are signed.
    const LONGEST: Duration = Duration::from_secs(3600);
    let mut watched = [PollFd::new(descriptor, PollFlags::POLLIN)];
    match ppoll(&mut watched, Some(limit.min(LONGEST).into()), None) {
        Ok(_) | Err(Errno::EINTR) => Ok(()),
        Err(errno) => Err(Error::system("sleep", errno)),
    }
}
