//! What happens when the process exits, by `process::exit` or by returning from `main`.
//!
//! The exiting thread's thread-locals are gone by then, and a `tracing` subscriber may need them.
//! So whatever must be said here goes straight to standard error.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, Once, Weak};
use std::time::{Duration, Instant};
use std::{fmt, ptr, thread};

use super::PerProcess;
use crate::lock;
use crate::progress::{BiasedLock, Progress, WeakBiasedLock};

/// An exit that is under way.
#[derive(Clone, Copy, Debug)]
pub struct Exit {
    /// What the process's parent will see.
    pub status: u8,
    /// When it began.
    pub since: Instant,
}

impl Exit {
    /// Whether its status is 0.
    pub fn is_success(self) -> bool {
        self.status == 0
    }
}

/// Something that holds bytes which a send has accepted, and which an exit would lose.
pub trait Flush: Send + Sync {
    /// Moves them on, without blocking. True once the process may end.
    ///
    /// It is called until all answer true together, since a peer that exits too needs us to read.
    fn flush(&self, exit: Exit) -> bool;
}

/// Gives the status to exit with in place of 0, if any.
type Last = Box<dyn FnOnce(Exit) -> Option<u8> + Send>;

#[derive(Default)]
struct Hooks {
    flushes: Vec<Weak<dyn Flush>>,
    announce: Option<fn(Exit)>,
    last: Option<Last>,
}

static HOOKS: PerProcess<Hooks> = PerProcess::new();

/// Has an exit wait for `flush`, for as long as that lives.
pub fn flush_first(flush: Weak<dyn Flush>) {
    register();
    let flushes = &mut HOOKS.lock().flushes;
    flushes.retain(|other| other.strong_count() > 0);
    flushes.push(flush);
}

/// An exit waits for a served value for as long as this lives.
pub struct ExitHook {
    _flush: Arc<dyn Flush>,
}

impl fmt::Debug for ExitHook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ExitHook").finish_non_exhaustive()
    }
}

/// Has an exit call `flush` on a served value, as it would a [`Flush`].
pub fn flush_served<T: Progress>(
    value: &BiasedLock<T>,
    flush: fn(&mut T, Exit) -> bool,
) -> ExitHook {
    struct Visits<T>(WeakBiasedLock<T>, fn(&mut T, Exit) -> bool, Mutex<Option<Instant>>);

    impl<T: Progress> Flush for Visits<T> {
        fn flush(&self, exit: Exit) -> bool {
            /// How long to wait for a call to let go of the value. It sends what it can by itself.
            const CALL: Duration = Duration::from_secs(1);
            let (Self(value, flush, _), mut visited_at) = (self, lock(&self.2));
            let is_done = value.visit(|value| flush(value, exit));
            *visited_at = is_done.map(|_| Instant::now()).or(*visited_at);
            is_done.unwrap_or_else(|| visited_at.unwrap_or(exit.since).elapsed() > CALL)
        }
    }

    let visits: Arc<dyn Flush> = Arc::new(Visits(value.downgrade(), flush, Mutex::default()));
    flush_first(Arc::downgrade(&visits));
    ExitHook { _flush: visits }
}

/// Has an exit call `announce`, once all is flushed.
pub(crate) fn announce_with(announce: fn(Exit)) {
    register();
    HOOKS.lock().announce = Some(announce);
}

/// Has an exit call `last`, once it is announced.
pub(crate) fn finish_with(last: impl FnOnce(Exit) -> Option<u8> + Send + 'static) {
    register();
    HOOKS.lock().last = Some(Box::new(last));
}

fn register() {
    unsafe extern "C" {
        /// glibc's `atexit` that passes the status on.
        fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    }

    static REGISTERED: Once = Once::new();
    REGISTERED.call_once(|| {
        // SAFETY: the handler ignores its argument.
        let code = unsafe { on_exit(handle_exit, ptr::null_mut()) };
        assert_eq!(code, 0, "no memory for an exit handler");
    });
}

extern "C" fn handle_exit(status: c_int, _: *mut c_void) {
    const PAUSE: Duration = Duration::from_micros(200);
    let exit = Exit { status: status as u8, since: Instant::now() };
    let Hooks { flushes, announce, last } = std::mem::take(&mut *HOOKS.lock());

    // A panic has been printed by its hook, and would abort the process from here.
    let is_busy =
        |it: &Arc<dyn Flush>| catch_unwind(AssertUnwindSafe(|| !it.flush(exit))).unwrap_or(false);
    while flushes.iter().filter_map(Weak::upgrade).filter(is_busy).count() > 0 {
        thread::sleep(PAUSE);
    }
    announce.inspect(|announce| announce(exit));
    if let Some(status) = last.and_then(|last| last(exit)) {
        // SAFETY: glibc lets a handler exit again. It runs the handlers that are left, and uses the
        // last status.
        unsafe { nix::libc::exit(status.into()) };
    }
}
