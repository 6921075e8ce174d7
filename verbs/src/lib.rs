//! RDMA verbs that safe code cannot misuse.
//!
//! Posting a request takes its [`Buffer`], and the [`Completion`] gives it back. Children keep
//! their parents alive, queues cannot be overrun, and memory that a peer may write is read through
//! atomics. The crate builds with cargo alone and loads libibverbs when a device is first opened.
//!
//! ```no_run
//! use std::time::Duration;
//! use farside_verbs::{Device, Request, Token};
//!
//! let device = Device::open()?;
//! let domain = device.protection_domain()?;
//! let mut completions = device.completion_queue(256)?;
//! let sender = domain.queue_pair(&mut completions).reliable()?;
//! let mut receiver = domain.queue_pair(&mut completions).reliable()?;
//! receiver.post_recv(domain.buffer(4096)?, Token(1))?;
//!
//! // Between processes, addresses travel as bytes over any channel you have.
//! let (to_sender, to_receiver) = (sender.address(), receiver.address());
//! let mut sender = sender.connect(&to_receiver)?;
//! let _receiver = receiver.connect(&to_sender)?;
//! sender.post(Request::send(b"hello").unsignaled())?;
//!
//! let received = completions.wait(Duration::from_secs(1))?;
//! received.status()?;
//! assert_eq!(received.into_buffer().as_deref(), Some(&b"hello"[..]));
//! # Ok::<(), farside_verbs::Error>(())
//! ```
//!
//! | To | See |
//! |---|---|
//! | find and open a device | [`Device`], [`DeviceOptions`], [`DeviceInfo`] |
//! | watch it | [`DeviceEvents`], [`Counters`] |
//! | register memory | [`ProtectionDomain`], [`Buffer`], [`ExposedRegion`], [`Segment`] |
//! | connect | [`QueuePairBuilder`], [`QueuePair`], [`QueuePairAddress`] |
//! | connect by IP address | [`cm`] |
//! | choose a transport | [`Reliable`], [`Unreliable`], [`Datagram`] with [`AddressHandle`] |
//! | send, write and read | [`Request`], [`RemoteRegion`] |
//! | share receives among queue pairs | [`SharedReceiveQueue`] |
//! | grant and revoke access | [`MemoryWindow`] |
//! | learn what became of a request | [`CompletionQueue`], [`Completion`], [`Failure`] |
//! | choose how completions are read | [`Classic`], [`Extended`], [`Direct`] |
//! | call C directly | [`sys`], and `as_raw` on each resource |
//!
//! Every resource is `Send`. A queue pair and its completion queue may work on different threads,
//! and this crate adds no allocation, lock or atomic read-modify-write to posting or polling,
//! except after a failed shared receive.

pub mod cm;
mod completion;
mod deadline;
mod device;
mod domain;
mod error;
mod memory;
mod origin;
mod queue_pair;
mod work;

pub use farside_rdma_core_sys as sys;

pub use completion::{
    Classic, Completion, CompletionQueue, Direct, Extended, Family, Fields, FlowTag, PathBits,
    Reader, Rxe, Timestamp, Vlan, Waitable, WallClock,
};
pub use deadline::Deadline;
pub use device::{
    Atomicity, Counters, DatagramAddress, Device, DeviceEvent, DeviceEvents, DeviceInfo,
    DeviceOptions, Gid, GidEntry, GidKind, Lid, Limits, LinkLayer, Mtu, Port, PortEvent, PortState,
    QueueKey, QueuePairAddress, QueuePairEvent, QueuePairNumber,
};
pub use domain::ProtectionDomain;
pub use error::{Error, Failure, Refusal, Result};
pub use memory::{
    Buffer, ExposedRegion, HostSlice, HugePages, MemoryKind, RegisterError, RemoteAccess,
    RemoteKey, RemoteRegion, Segment,
};
#[doc(hidden)]
pub use origin::{Origin, ProcessBound};
pub use queue_pair::{
    AddressHandle, Connected, ConnectedTransport, Datagram, Payload, PostError, QueuePair,
    QueuePairBuilder, Reliable, Request, SharedReceiveQueue, SharedReceiveQueueBuilder,
    Unconnected, Unreliable,
};
use work::Resources;
pub use work::{Buffers, MemoryWindow, Operation, Token};

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
