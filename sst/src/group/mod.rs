//! Totally ordered multicast among members that join, leave and crash.
//!
//! ```
//! use farside_sst::Node;
//! use farside_sst::group::{Delivery, Group};
//! use std::time::Duration;
//!
//! # fn main() -> farside_sst::Result<()> {
//! let patience = Duration::from_secs(10);
//! let node = Node::from_env_or_spawn(3)?;
//! let mut group = Group::create(&node, "log")?;
//! group.send(format!("hello from {}", node.id()).as_bytes(), patience)?;
//!
//! let mut log = Vec::new(); // The same at every member.
//! while log.len() < 3 {
//!     if let Delivery::Message(message) = group.recv(patience)? {
//!         log.push(message.payload().to_vec());
//!     }
//! }
//! group.leave(patience)?;
//! # Ok(node.wait_for_copies(patience)?)
//! # }
//! ```
//!
//! # Promises
//!
//! 1. All members deliver the same messages in the same order, and see view changes at the same
//!    places. A joiner starts at a view, with the application's state as of that view.
//! 2. What any member delivered, even one that then crashed, every survivor delivers.
//! 3. A surviving sender's accepted message is delivered exactly once.
//! 4. Only a majority of the previous view goes on. A minority stops with [`Error::Minority`]. A
//!    member that [leaves](Group::leave) does not count against the majority.
//!
//! State is in memory only: a group that loses its majority is over, and nothing is kept on disk.

mod builder;
mod delivery;
mod failures;
mod join_service;
mod member;
mod protocol;
mod queue;
mod refusal;
mod sender;
#[cfg(test)]
mod simulation;
mod wire;

use std::fmt;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::Arc;
use std::time::Duration;

pub use builder::GroupBuilder;
pub use delivery::{Delivery, Message, Position, View};
use farside_fabric::internal::process::{ExitHook, INHERITED, flush_served};
use farside_fabric::internal::progress::{BiasedLock, ProgressThread, Signal, Step, wait};
use farside_fabric::internal::text::warn;
pub use refusal::SendError;
pub use sender::{Sender, StateWriter};

use self::member::Member;
use crate::{Deadline, Error, Node, Result, Sleep};

/// How long dropping a group waits for the others to let it go, and an exit for its messages.
const LEAVING: Duration = Duration::from_secs(30);

/// One member of a group. See the [module](self) for what a group promises.
///
/// A thread of its own serves it whenever its owner is not in a call, so a member that is computing
/// stalls nobody until its [backlog](GroupBuilder::backlog_bytes) is full. Dropping it
/// [leaves](Self::leave), except in a panic, which counts as a crash. So does `process::exit`, but
/// that first waits up to 30 s for every member to have our messages.
///
/// ```
/// use farside_sst::group::{Delivery, Group};
/// use farside_sst::{Node, NodeId};
/// use std::time::Duration;
///
/// let (node, patience) = (Node::builder().alone(NodeId(0))?, Duration::from_secs(10));
/// let mut group = Group::create(&node, "log")?;
/// let sender = group.sender();
/// std::thread::spawn(move || sender.send(b"from another thread", patience));
///
/// let Delivery::View(first) = group.recv(patience)? else { panic!("a view comes first") };
/// assert_eq!(first.members(), [node.as_peer()]);
/// let Delivery::Message(message) = group.recv(patience)? else { panic!("nobody else joins") };
/// assert_eq!(message.payload(), b"from another thread");
/// # Ok::<(), farside_sst::Error>(())
/// ```
pub struct Group {
    progress_thread: ProgressThread,
    member: BiasedLock<Member>,
    sender: Sender,
    event_loop: Arc<Signal>,
    has_left: bool,
    _exit_hook: ExitHook,
}

impl Group {
    /// The most bytes in a message, or in a chunk of state: 256 MiB.
    pub const MAX_MESSAGE: usize = crate::error::MAX_MESSAGE;
    /// The most members.
    pub const MAX_MEMBERS: usize = protocol::MAX_MEMBERS;

    /// Founds a group of every member of the job, each of which must make the same call.
    pub fn create(node: &Node, name: &str) -> Result<Self> {
        Self::builder(name).create(node)
    }

    /// [`GroupBuilder::join`] with the default settings.
    pub fn join(node: &Node, name: &str) -> Result<Self> {
        Self::builder(name).join(node)
    }

    /// For a choice of founders, sizes and deadline.
    pub fn builder(name: &str) -> GroupBuilder {
        GroupBuilder::new(name)
    }

    fn new(member: Member) -> Result<Self> {
        let (sender, event_loop) = (Sender(member.messages.producer()), member.event_loop.clone());
        let member = BiasedLock::new(member);
        let progress_thread = ProgressThread::start(&member, "farside-group")?;
        let hook = flush_served(&member, Member::flush_for_exit);
        Ok(Self { progress_thread, member, sender, event_loop, has_left: false, _exit_hook: hook })
    }

    /// Sends a message to all members, this one included, and returns once it is accepted.
    ///
    /// It waits while a ring's worth of our messages awaits delivery. An error is always
    /// [`SendError::NotAccepted`].
    #[inline]
    pub fn send(&mut self, payload: &[u8], deadline: impl Into<Deadline>) -> Result<(), SendError> {
        let Some(mut member) = self.member.borrow_mut() else {
            return Err(SendError::NotAccepted(inherited()));
        };
        accept(&mut member, payload, &mut deadline.into()).map_err(SendError::NotAccepted)
    }

    /// As [`send`](Self::send), and waits until every member has the message, so that no crash can
    /// keep the survivors from delivering it.
    pub fn send_confirmed(
        &mut self,
        payload: &[u8],
        deadline: impl Into<Deadline>,
    ) -> Result<(), SendError> {
        let member =
            &mut *self.member.borrow_mut().ok_or_else(|| SendError::NotAccepted(inherited()))?;
        let mut deadline = deadline.into();
        accept(member, payload, &mut deadline).map_err(SendError::NotAccepted)?;
        let count = member.protocol.accepted;
        let confirmed = |member: &mut Member| (member.protocol.confirmed >= count).then_some(());
        until(member, &mut deadline, "a message to reach everyone", Member::check, confirmed)
            .map_err(SendError::Unknown)
    }

    /// For sending from other threads.
    pub fn sender(&self) -> Sender {
        self.sender.clone()
    }

    /// Waits for the next delivery. A member that has stopped first gives all that it has.
    #[inline]
    pub fn recv(&mut self, deadline: impl Into<Deadline>) -> Result<Delivery> {
        let Some(member) = &mut self.member.borrow_mut() else { return Err(inherited()) };
        let is_ready = |member: &mut Member| member.protocol.can_pull().then_some(());
        until(member, &mut deadline.into(), "a delivery", Member::check_deliveries, is_ready)?;
        match member.protocol.pull_message() {
            Some(message) => Ok(Delivery::Message(message)),
            None => Ok(member.pull()),
        }
    }

    /// As [`recv`](Self::recv), without waiting.
    #[inline]
    pub fn try_recv(&mut self) -> Result<Option<Delivery>> {
        let Some(member) = &mut self.member.borrow_mut() else { return Err(inherited()) };
        let can_pull = member.protocol.can_pull() || member.step() && member.protocol.can_pull();
        if !can_pull {
            return member.check_deliveries().map(|()| None);
        }
        match member.protocol.pull_message() {
            Some(message) => Ok(Some(Delivery::Message(message))),
            None => Ok(Some(member.pull())),
        }
    }

    /// For an event loop: wait for the group's [descriptor](AsFd) to turn readable, for as long as
    /// this allows, and then call [`try_recv`](Self::try_recv), which has a delivery or an error.
    ///
    /// The group's own thread does the waking, and stays away for half a millisecond after a call.
    pub fn arm(&mut self) -> Result<Sleep> {
        let sleep = self.member.borrow_mut().ok_or_else(inherited)?.park();
        // After a long call it may be napping.
        self.progress_thread.signal().raise();
        Ok(sleep)
    }

    /// Waits until our messages are delivered and the others have a view without us. Deliveries
    /// that have not been pulled are dropped. After an error, the others see a crash.
    pub fn leave(mut self, deadline: impl Into<Deadline>) -> Result<()> {
        self.depart(deadline.into())?;
        match self.member.borrow_mut().ok_or_else(inherited)?.check() {
            Err(Error::Left { .. }) => Ok(()),
            stopped => stopped,
        }
    }

    fn depart(&mut self, mut deadline: Deadline) -> Result<()> {
        self.has_left = true;
        let Some(member) = &mut self.member.borrow_mut() else { return Err(inherited()) };
        member.leave();
        until(member, &mut deadline, "leave to go", |_| Ok(()), |it| it.is_out().then_some(()))
    }
}

/// No user's code runs inside a group, so only a forked child fails to borrow its member.
#[cold]
fn inherited() -> Error {
    Error::Misuse(INHERITED.to_owned())
}

#[inline(always)]
fn accept(member: &mut Member, payload: &[u8], deadline: &mut Deadline) -> Result<()> {
    if payload.len() > Group::MAX_MESSAGE {
        return Err(Error::TooLong { bytes: payload.len() });
    }
    let accepted = |member: &mut Member| member.protocol.try_send(payload).then_some(());
    until(member, deadline, "room for a message", Member::check, accepted)?;
    member.protocol.flush();
    Ok(())
}

/// Steps until `done` gives something, or else `check` fails.
#[inline(always)]
fn until<T>(
    member: &mut Member,
    deadline: &mut Deadline,
    what: &str,
    check: impl Fn(&Member) -> Result<()>,
    mut done: impl FnMut(&mut Member) -> Option<T>,
) -> Result<T> {
    if let Some(value) = done(member) {
        return Ok(value);
    }
    // The errors are boxed so that success is not copied about at their size.
    let outcome = wait(member, deadline, |member| {
        let moved = member.step();
        match done(member).map(Ok).or_else(|| check(member).err().map(|it| Err(Box::new(it)))) {
            Some(outcome) => Step::Done(outcome),
            None => moved.into(),
        }
    });
    match outcome {
        Some(Ok(value)) => Ok(value),
        Some(Err(error)) => Err(*error),
        None => Err(member.timed_out(what)),
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        if !self.has_left
            && !std::thread::panicking()
            && let Err(error @ Error::TimedOut { .. }) = self.depart(LEAVING.into())
        {
            warn(error);
        }
    }
}

/// Readable once there is something to receive, after [`arm`](Group::arm).
impl AsFd for Group {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.event_loop.as_fd()
    }
}

impl AsRawFd for Group {
    fn as_raw_fd(&self) -> RawFd {
        self.as_fd().as_raw_fd()
    }
}

impl fmt::Debug for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Group").finish_non_exhaustive()
    }
}
