//! Keeps the jobs that one process starts with its copies apart.

use std::thread;

use super::parent::Parent;
use crate::process::PerProcess;
use crate::text::printable;
use crate::{Error, Result};

/// A call of `from_env_or_spawn` that is under way.
///
/// Each copy runs the whole program, and two threads' calls may come in any order in each. So would
/// those of two tests, whose threads bear their names. Calls are therefore made one at a time, and
/// on threads of one name.
pub(super) struct Turn(());

#[derive(Default)]
struct Turns {
    thread: Option<String>,
    is_taken: bool,
}

static TURNS: PerProcess<Turns> = PerProcess::new();

impl Turn {
    pub(super) fn take(parent: Option<&Parent>) -> Result<Self> {
        let (this, Turns { thread, is_taken }) = (this_thread(), &mut *TURNS.lock());
        let first = thread.get_or_insert_with(|| parent.map_or(&this, |it| &it.thread).clone());
        if *first == this && !std::mem::replace(is_taken, true) {
            return Ok(Self(()));
        }
        Err(Error::Misuse(format!(
            "`from_env_or_spawn` is called on thread `{this}` and on thread `{first}`, whose jobs \
             could be mixed up, since every copy runs the whole program; if these are tests, give \
             each a process of its own: a file in `tests/`, `cargo test -- --exact NAME`, or \
             `cargo nextest`"
        )))
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        TURNS.lock().is_taken = false;
    }
}

pub(super) fn this_thread() -> String {
    printable(thread::current().name().unwrap_or("<unnamed>"))
}
