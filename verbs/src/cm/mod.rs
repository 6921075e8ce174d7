//! Connecting by IP address and port, through the kernel's connection manager (`rdma_cm`).
//!
//! It needs no channel of your own for addresses, and it reports when the peer disconnects. The
//! queue pair is an ordinary one: build it as you like, and post receives before you connect.
//! librdmacm is loaded when this module is first used.
//!
//! ```no_run
//! use std::{thread, time::Duration};
//! use farside_verbs::{Device, cm};
//!
//! let patience = Duration::from_secs(10);
//! // On RoCE, a GID holds an IP address of the device.
//! let mut listener = cm::Listener::bind((Device::open()?.gid().gid.to_ip(), 0).into())?;
//! let address = listener.local_address();
//!
//! let server = thread::spawn(move || {
//!     let incoming = listener.wait(patience)?;
//!     let device = incoming.open_device()?;
//!     let mut completions = device.completion_queue(128)?;
//!     let queue_pair = device.protection_domain()?.queue_pair(&mut completions).reliable()?;
//!     incoming.accept(queue_pair, b"welcome")?.finish(patience)?.wait_for_disconnect(patience)
//! });
//!
//! let route = cm::Route::resolve(address, patience)?;
//! let device = route.open_device()?;
//! let mut completions = device.completion_queue(128)?;
//! let queue_pair = device.protection_domain()?.queue_pair(&mut completions).reliable()?;
//! let mut connection = route.connect(queue_pair, b"version 1")?.finish(patience)?;
//! assert!(connection.private_data().starts_with(b"welcome"));
//! connection.disconnect()?;
//! server.join().unwrap()?;
//! # Ok::<(), cm::Error>(())
//! ```
//!
//! | Client | Server |
//! |---|---|
//! | [`Route::resolve`] | [`Listener::bind`], then [`Listener::wait`] |
//! | [`Route::connect`] | [`Incoming::accept`] or [`Incoming::reject`] |
//! | [`Handshake::finish`] | [`Handshake::finish`] |
//!
//! Both end with a [`Connection`]. Every value here has an event channel of its own and depends on
//! no other, so each may be dropped, or sent to another thread, at any time.

mod connection;
mod error;
mod event;
mod handshake;
mod identifier;
mod listener;
mod route;

pub use connection::Connection;
pub use error::Error;
pub use handshake::Handshake;
pub use listener::{Incoming, Listener};
pub use route::Route;

/// A result whose error is this module's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;
