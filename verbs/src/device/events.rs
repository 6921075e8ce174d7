//! What a device reports outside any request.

use std::fmt;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::time::Instant;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};

use crate::deadline::sleep_on;
use crate::{Deadline, Device, Error, QueuePairNumber, Result, sys};

/// The asynchronous events of one open [`Device`], for all its ports.
///
/// The kernel queues them from when the device was opened. Each goes to one reader, however many
/// there are, and is acknowledged before you see it, so it can never hold up a drop.
///
/// ```no_run
/// let events = farside_verbs::Device::open()?.events()?;
/// while let Some(event) = events.poll()? {
///     eprintln!("{event}");
/// }
/// # Ok::<(), farside_verbs::Error>(())
/// ```
#[derive(Debug)]
#[doc(alias = "async_fd")]
pub struct DeviceEvents(Device);

impl Device {
    /// Starts to read the device's asynchronous events.
    pub fn events(&self) -> Result<DeviceEvents> {
        let events = DeviceEvents(self.clone());
        fcntl(&events, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))
            .map_err(|errno| Error::system("listen for asynchronous events", errno))?;
        Ok(events)
    }
}

impl DeviceEvents {
    /// The oldest event, if there is one. It never blocks.
    #[doc(alias = "ibv_get_async_event", alias = "ibv_ack_async_event")]
    pub fn poll(&self) -> Result<Option<DeviceEvent>> {
        let library = self.0.library();
        let mut raw = sys::ibv_async_event::default();
        // SAFETY: the context is open, and `raw` is writable.
        if unsafe { (library.ibv_get_async_event)(self.0.as_raw(), &mut raw) } != 0 {
            return match Errno::last() {
                Errno::EAGAIN => Ok(None),
                errno => Err(Error::system("read an asynchronous event", errno)),
            };
        }
        // SAFETY: the event came from libibverbs, and is acknowledged only below.
        let event = unsafe { DeviceEvent::from_raw(&raw) };
        // SAFETY: it is acknowledged once.
        unsafe { (library.ibv_ack_async_event)(&mut raw) };
        Ok(Some(event))
    }

    /// Sleeps until there is an event, or fails as [`Error::TimedOut`].
    pub fn wait(&self, deadline: impl Into<Deadline>) -> Result<DeviceEvent> {
        let mut deadline = deadline.into();
        loop {
            match (self.poll()?, deadline.remaining(Instant::now())) {
                (Some(event), _) => return Ok(event),
                (None, left) if left.is_zero() => return Err(Error::timed_out("a device event")),
                (None, left) => sleep_on(self.as_fd(), left)?,
            }
        }
    }
}

/// Readable while an event is queued. It needs no arming.
impl AsFd for DeviceEvents {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: we keep the context open, and with it a descriptor that never changes.
        unsafe { BorrowedFd::borrow_raw((*self.0.as_raw()).async_fd) }
    }
}

impl AsRawFd for DeviceEvents {
    fn as_raw_fd(&self) -> RawFd {
        self.as_fd().as_raw_fd()
    }
}

/// Something that happened outside any request. It displays with its cure, if it needs one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[doc(alias = "ibv_async_event", alias = "ibv_event_type")]
pub enum DeviceEvent {
    /// Something happened to the port of this number.
    Port(u8, PortEvent),
    /// Something happened to the queue pair of this number, which may since have been dropped.
    QueuePair(QueuePairNumber, QueuePairEvent),
    /// A completion queue can no longer be used.
    #[doc(alias = "IBV_EVENT_CQ_ERR")]
    #[non_exhaustive]
    CompletionQueueFailed,
    /// A shared receive queue can no longer be used.
    #[doc(alias = "IBV_EVENT_SRQ_ERR")]
    #[non_exhaustive]
    SharedQueueFailed,
    /// A shared receive queue has fewer receives than the limit that was set on it.
    #[doc(alias = "IBV_EVENT_SRQ_LIMIT_REACHED")]
    #[non_exhaustive]
    SharedQueueLow,
    /// The device has failed or was removed.
    #[doc(alias = "IBV_EVENT_DEVICE_FATAL")]
    DeviceFailed,
    /// Any other event, by its number in `enum ibv_event_type`.
    Other(u32),
}

/// What happened to a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PortEvent {
    /// It carries traffic.
    #[doc(alias = "IBV_EVENT_PORT_ACTIVE")]
    Up,
    /// It lost its link.
    #[doc(alias = "IBV_EVENT_PORT_ERR")]
    Down,
    /// It has another LID.
    #[doc(alias = "IBV_EVENT_LID_CHANGE")]
    LidChanged,
    /// Its GID table changed, as it does with the IP addresses of a RoCE port.
    #[doc(alias = "IBV_EVENT_GID_CHANGE")]
    GidsChanged,
    /// Its table of partition keys changed.
    #[doc(alias = "IBV_EVENT_PKEY_CHANGE")]
    PartitionsChanged,
    /// It has another subnet manager.
    #[doc(alias = "IBV_EVENT_SM_CHANGE")]
    SubnetManagerChanged,
    /// The subnet manager asks its clients to register again.
    #[doc(alias = "IBV_EVENT_CLIENT_REREGISTER")]
    Reregister,
}

/// What happened to a queue pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum QueuePairEvent {
    /// It failed, for a reason that no completion can carry.
    #[doc(alias = "IBV_EVENT_QP_FATAL")]
    Failed,
    /// It failed, because the peer's request was invalid.
    #[doc(alias = "IBV_EVENT_QP_REQ_ERR")]
    InvalidRequest,
    /// It failed, because the peer tried an access that is not allowed.
    #[doc(alias = "IBV_EVENT_QP_ACCESS_ERR")]
    AccessViolation,
    /// Its first packet arrived before it was ready to send.
    #[doc(alias = "IBV_EVENT_COMM_EST")]
    Established,
    /// It was told to drain its send queue, and has.
    #[doc(alias = "IBV_EVENT_SQ_DRAINED")]
    SendsDrained,
    /// It has failed, and will take no more receives from its shared queue.
    #[doc(alias = "IBV_EVENT_QP_LAST_WQE_REACHED")]
    LastReceiveTaken,
    /// It moved to its alternate path.
    #[doc(alias = "IBV_EVENT_PATH_MIG")]
    Migrated,
    /// It could not move to its alternate path.
    #[doc(alias = "IBV_EVENT_PATH_MIG_ERR")]
    MigrationFailed,
}

impl DeviceEvent {
    /// # Safety
    ///
    /// `raw` is from `ibv_get_async_event`, and has not been acknowledged.
    unsafe fn from_raw(raw: &sys::ibv_async_event) -> Self {
        // SAFETY: this is called for events of ports, which hold a number.
        let port = |event| Self::Port(unsafe { raw.element.port_num } as u8, event);
        let queue_pair = |event| {
            // SAFETY: this is called for events of queue pairs. If another thread is destroying
            // this one, it waits for the acknowledgement before it frees the structure.
            Self::QueuePair(QueuePairNumber(unsafe { (*raw.element.qp).qp_num }), event)
        };
        match raw.event_type {
            sys::IBV_EVENT_PORT_ACTIVE => port(PortEvent::Up),
            sys::IBV_EVENT_PORT_ERR => port(PortEvent::Down),
            sys::IBV_EVENT_LID_CHANGE => port(PortEvent::LidChanged),
            sys::IBV_EVENT_GID_CHANGE => port(PortEvent::GidsChanged),
            sys::IBV_EVENT_PKEY_CHANGE => port(PortEvent::PartitionsChanged),
            sys::IBV_EVENT_SM_CHANGE => port(PortEvent::SubnetManagerChanged),
            sys::IBV_EVENT_CLIENT_REREGISTER => port(PortEvent::Reregister),
            sys::IBV_EVENT_QP_FATAL => queue_pair(QueuePairEvent::Failed),
            sys::IBV_EVENT_QP_REQ_ERR => queue_pair(QueuePairEvent::InvalidRequest),
            sys::IBV_EVENT_QP_ACCESS_ERR => queue_pair(QueuePairEvent::AccessViolation),
            sys::IBV_EVENT_COMM_EST => queue_pair(QueuePairEvent::Established),
            sys::IBV_EVENT_SQ_DRAINED => queue_pair(QueuePairEvent::SendsDrained),
            sys::IBV_EVENT_QP_LAST_WQE_REACHED => queue_pair(QueuePairEvent::LastReceiveTaken),
            sys::IBV_EVENT_PATH_MIG => queue_pair(QueuePairEvent::Migrated),
            sys::IBV_EVENT_PATH_MIG_ERR => queue_pair(QueuePairEvent::MigrationFailed),
            sys::IBV_EVENT_CQ_ERR => Self::CompletionQueueFailed,
            sys::IBV_EVENT_SRQ_ERR => Self::SharedQueueFailed,
            sys::IBV_EVENT_SRQ_LIMIT_REACHED => Self::SharedQueueLow,
            sys::IBV_EVENT_DEVICE_FATAL => Self::DeviceFailed,
            other => Self::Other(other),
        }
    }
}

impl fmt::Display for DeviceEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Port(number, event) => write!(f, "port {number} {}", event.predicate()),
            Self::QueuePair(number, event) => {
                write!(f, "queue pair {} {}", number.0, event.predicate())
            }
            Self::CompletionQueueFailed => f.write_str("a completion queue failed; see `dmesg`"),
            Self::SharedQueueFailed => f.write_str("a shared receive queue failed; see `dmesg`"),
            Self::SharedQueueLow => f.write_str("a shared receive queue is low; post receives"),
            Self::DeviceFailed => f.write_str(
                "the device failed or was removed; drop all that was made from it, and see `dmesg`",
            ),
            Self::Other(code) => write!(f, "event {code} happened; see `enum ibv_event_type`"),
        }
    }
}

impl PortEvent {
    fn predicate(self) -> &'static str {
        match self {
            Self::Up => "is up",
            Self::Down => "is down; check its cable, and `ip link` for RoCE",
            Self::LidChanged => "has another LID; open the device again for new connections",
            Self::GidsChanged => "has other GIDs; open the device again if yours has gone",
            Self::PartitionsChanged => "has other partition keys",
            Self::SubnetManagerChanged => "has another subnet manager",
            Self::Reregister => "was asked to register with its subnet manager again",
        }
    }
}

impl QueuePairEvent {
    fn predicate(self) -> &'static str {
        match self {
            Self::Failed => "failed; see `dmesg`, and connect a new one",
            Self::InvalidRequest => "failed on an invalid request; see the peer's completions",
            Self::AccessViolation => {
                "failed on a forbidden access; check the key and range that the peer used"
            }
            Self::Established => "received its first packet",
            Self::SendsDrained => "has drained its send queue",
            Self::LastReceiveTaken => "takes no more receives from its shared queue",
            Self::Migrated => "moved to its alternate path",
            Self::MigrationFailed => "could not move to its alternate path",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Soft-RoCE raises none of these, so no test on it can.
    #[test]
    fn a_failure_of_a_queue_pair_names_it() {
        let mut queue_pair = sys::ibv_qp { qp_num: 17, ..Default::default() };
        for (event_type, expected) in [
            (sys::IBV_EVENT_QP_FATAL, QueuePairEvent::Failed),
            (sys::IBV_EVENT_QP_REQ_ERR, QueuePairEvent::InvalidRequest),
            (sys::IBV_EVENT_QP_ACCESS_ERR, QueuePairEvent::AccessViolation),
        ] {
            let mut raw = sys::ibv_async_event { event_type, ..Default::default() };
            raw.element.qp = &mut queue_pair;
            // SAFETY: it is filled in as libibverbs would, and names a live structure.
            let event = unsafe { DeviceEvent::from_raw(&raw) };
            assert_eq!(event, DeviceEvent::QueuePair(QueuePairNumber(17), expected));
            assert!(event.to_string().starts_with("queue pair 17 failed"), "{event}");
        }
    }
}
