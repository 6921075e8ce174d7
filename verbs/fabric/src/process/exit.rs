//! What happens when the process exits, by `process::exit` or by returning from `main`.
//!
//! The exiting thread's thread-locals are gone by then, and a `tracing` subscriber may need them.
//! So whatever must be said here goes straight to standard error.

use std::ffi::{c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Once, Weak};
use std::time::{Duration, Instant};
use std::{ptr, thread};

use super::PerProcess;

/// An exit that is under way.
#[derive(Clone, Copy, Debug)]
pub struct Exit {
    /// Whether its status is 0.
    pub is_success: bool,
    /// When it began.
    pub since: Instant,
}

/// Something that holds bytes which a send has accepted, and which an exit would lose.
pub trait Flush: Send + Sync {
    /// Moves them on, without blocking. True once the process may end.
    ///
    /// It is called until all answer true together, since a peer that exits too needs us to read.
    fn flush(&self, exit: Exit) -> bool;
}

/// Gives the status to exit with in place of 0, if any.
type Last = fn(Exit) -> Option<u8>;

#[derive(Default)]
struct Hooks {
    flushes: Vec<Weak<dyn Flush>>,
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

/// Has an exit call `last`, once all is flushed.
pub(crate) fn finish_with(last: Last) {
    register();
    HOOKS.lock().last = Some(last);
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
    let exit = Exit { is_success: status as u8 == 0, since: Instant::now() };
    let Hooks { flushes, last } = std::mem::take(&mut *HOOKS.lock());

    // A panic has been printed by its hook, and would abort the process from here.
    let is_busy =
        |it: &Arc<dyn Flush>| catch_unwind(AssertUnwindSafe(|| !it.flush(exit))).unwrap_or(false);
    while flushes.iter().filter_map(Weak::upgrade).filter(is_busy).count() > 0 {
        thread::sleep(PAUSE);
    }
    if let Some(status) = last.and_then(|last| last(exit)) {
        // SAFETY: glibc lets a handler exit again. It runs the handlers that are left, and uses the
        // last status.
        unsafe { nix::libc::exit(status.into()) };
    }
}
