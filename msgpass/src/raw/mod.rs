//! An endpoint's engine, and untyped requests on it: the base of every public call.
//!
//! The [`Engine`] drives the protocol, runs handlers and schedules, and knows who is lost. An
//! [`Endpoint`] is a share in it, and gives one thread at a time a [`Locked`] engine to call.
//!
//! A request borrows its buffer with the lifetime erased. So whoever starts one must release it
//! before that borrow ends: by [`Engine::collect`] once it is complete, or else by
//! [`Engine::withdraw`]. Blocking calls, requests, scopes, futures and schedules differ only in
//! who does that.

mod backlog;
#[allow(unsafe_code, reason = "it erases the lifetimes of blocking calls' buffers")]
mod blocking;
mod close;
mod commands;
mod communicator;
mod endpoint;
mod engine;
#[allow(unsafe_code, reason = "it lends parts of a collective's buffers")]
mod executor;
mod exit;
mod handler;
mod losses;
mod nonblocking;
mod outcome;
#[allow(unsafe_code, reason = "it erases the lifetimes of buffers that it keeps alive")]
mod promise;
mod sleepers;
mod stall;
mod wait;

pub(crate) use blocking::allocating;
pub(crate) use commands::Commands;
pub(crate) use communicator::{Communicator, ContextGuard};
pub use endpoint::ThreadLevel;
pub(crate) use endpoint::{Endpoint, Locked};
pub(crate) use engine::{Connections, Engine};
pub(crate) use executor::{BoxedOperation, Execution};
pub(crate) use handler::{Handler, Handlers};
pub use handler::{Message, Reply};
pub(crate) use promise::{Fulfilment, Promise, Start};
pub(crate) use stall::report_on_request;
use wait::Subject;
