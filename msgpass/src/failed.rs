//! A request that has failed, with its buffer.

use std::fmt;

use crate::Error;

/// The error of a send or receive, and the buffer that it owned. `?` keeps just the error.
///
/// ```
/// # use farside_msgpass::{Comm, Result, Tag};
/// /// Gives the task to the first worker that takes it.
/// fn assign(world: &Comm, mut task: Vec<u8>) -> Result<Option<u32>> {
///     for worker in 1..world.size() {
///         let request = world.start_send_or_reclaim(worker, Tag(0), task);
///         match request.and_then(|request| request.wait_or_reclaim()) {
///             Ok(_) => return Ok(Some(worker)),
///             Err(failed) => task = failed.buffer.ok_or(failed.error)?,
///         }
///     }
///     Ok(None)
/// }
/// ```
#[non_exhaustive]
pub struct Failed<B> {
    /// Why it failed.
    pub error: Error,
    /// A send's buffer is unchanged, and a receive's may hold part of a message.
    ///
    /// It is `None` if the sender was writing into it and may not have stopped, or if the endpoint
    /// could not be used.
    pub buffer: Option<B>,
}

impl<B> Failed<B> {
    pub(crate) fn new(error: Error, buffer: Option<B>) -> Self {
        Self { error, buffer }
    }
}

/// Makes a call's own error. To convert a [`Failed`] afterwards would move its success about too.
pub(crate) trait OnFailure<B, E>: Fn(Error, Option<B>) -> E {}

impl<B, E, F: Fn(Error, Option<B>) -> E> OnFailure<B, E> for F {}

impl<B> From<Failed<B>> for Error {
    fn from(failed: Failed<B>) -> Self {
        failed.error
    }
}

impl<B> fmt::Display for Failed<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.error, f)
    }
}

impl<B> fmt::Debug for Failed<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.error, f)
    }
}

impl<B> std::error::Error for Failed<B> {}
