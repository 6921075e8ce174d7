//! What became of a message whose send failed.

use std::fmt;

use crate::Error;

/// Why a send failed, and what has become of its message.
#[derive(thiserror::Error)]
pub enum SendError {
    /// Nobody will deliver the message, so it can be sent again.
    #[error("the message was not accepted: {0}")]
    NotAccepted(Error),
    /// The message was accepted. It is delivered once if this member goes on, and otherwise once or
    /// not at all.
    #[error("the message may or may not be delivered: {0}")]
    Unknown(Error),
}

/// The message, since this is what a `main` that returns the error prints.
impl fmt::Debug for SendError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl From<SendError> for Error {
    fn from((SendError::NotAccepted(cause) | SendError::Unknown(cause)): SendError) -> Self {
        cause
    }
}
