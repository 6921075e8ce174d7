//! A request that was not posted.

use crate::error::debug_as_display;
use crate::{Buffer, Error, MemoryWindow, Refusal, Resources};

/// A request that was not posted, with its buffer, list or window.
#[derive(thiserror::Error)]
#[error("{refusal}")]
pub struct PostError {
    pub(super) refusal: Refusal,
    pub(super) resources: Resources,
    pub(super) posted: usize,
}

impl PostError {
    #[cold]
    pub(super) fn new(refusal: Refusal, resources: Resources) -> Self {
        Self { refusal, resources, posted: 0 }
    }

    /// Why it was not posted.
    pub fn refusal(&self) -> Refusal {
        self.refusal
    }

    /// How many requests of its batch came before it, and were posted.
    #[doc(alias = "bad_wr")]
    pub fn posted(&self) -> usize {
        self.posted
    }

    /// Gives back the request's buffer, if it had a single one.
    pub fn into_buffer(self) -> Option<Buffer> {
        self.resources.into_buffer()
    }

    /// Gives back the request's list, if it had one.
    pub fn into_list(self) -> Option<Vec<Buffer>> {
        self.resources.into_list()
    }

    /// Gives back the request's window, if it had one, as it was before.
    pub fn into_window(self) -> Option<MemoryWindow> {
        let mut window = self.resources.into_window()?;
        window.forget_plan();
        Some(window)
    }
}

debug_as_display!(PostError);

/// Drops the buffer, if the request had one.
impl From<PostError> for Error {
    fn from(error: PostError) -> Self {
        Self::Refused(error.refusal())
    }
}
