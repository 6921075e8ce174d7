//! Polling and waiting for completions.

#![forbid(unsafe_code)]

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{hint, thread};

use super::reader::Create;
use super::{QueueHandle, Router};
use crate::deadline::sleep_on;
use crate::{Classic, Completion, Deadline, Device, Error, Reader, Result, Waitable, sys};

/// How long [`CompletionQueue::wait`] spins: a few round trips on hardware.
const SPIN_UNTIL: Duration = Duration::from_micros(20);
/// How long it goes on polling between yields: about what a sleep and a wake-up would cost.
const YIELD_UNTIL: Duration = Duration::from_micros(200);

/// Where the requests of one or more queue pairs finish, and give back their buffers.
///
/// It cannot be overrun: each queue pair reserves an entry for every request that it can hold.
/// When a queue pair is dropped, its unfinished requests appear here as
/// [`Abandoned`](crate::Failure::Abandoned), and then its entries are free again.
///
/// `R` is its [`Reader`]. With a [`Waitable`] one, such as the default, it has a completion channel
/// of its own. To sleep in an event loop, call [`arm`](Self::arm), [`poll`](Self::poll) until it
/// is empty, then wait for the descriptor.
///
/// ```no_run
/// # use farside_verbs::*;
/// # let (device, patience) = (Device::open()?, std::time::Duration::from_secs(10));
/// # let (domain, mut completions) = (device.protection_domain()?, device.completion_queue(512)?);
/// # let queue_pair = domain.queue_pair(&mut completions).remote_access(RemoteAccess::all()).reliable()?;
/// # let itself = queue_pair.address();
/// # let mut queue_pair = queue_pair.connect(&itself)?;
/// queue_pair.post_recv(domain.buffer(64)?, Token(7))?;
/// queue_pair.post(Request::send_with_immediate(b"hello", 99).unsignaled())?;
///
/// let completion = completions.wait(patience)?;
/// completion.status()?;
/// assert_eq!((completion.token(), completion.immediate()), (Token(7), Some(99)));
/// assert_eq!(*completion.into_buffer().unwrap(), *b"hello");
/// assert!(completions.poll()?.is_none());
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug)]
#[doc(alias = "ibv_cq", alias = "ibv_comp_channel", alias = "CompletionChannel")]
pub struct CompletionQueue<R = Classic> {
    reader: R,
    router: Router,
}

impl Device {
    /// Creates a completion queue for queue pairs whose depths add up to at most `capacity`.
    #[doc(alias = "ibv_create_cq", alias = "ibv_create_comp_channel")]
    pub fn completion_queue(&self, capacity: usize) -> Result<CompletionQueue> {
        CompletionQueue::new(self, capacity)
    }

    /// Like [`completion_queue`](Self::completion_queue), with a [`Reader`] of your choice.
    ///
    /// A reader or a field that the device lacks is [`Error::Unsupported`].
    ///
    /// ```no_run
    /// # use farside_verbs::*;
    /// # let device = Device::open()?;
    /// match device.completion_queue_with::<Extended<Timestamp>>(256) {
    ///     Ok(_timed) => println!("{device} stamps its completions"),
    ///     Err(lack @ Error::Unsupported { .. }) => println!("{lack}"),
    ///     Err(other) => return Err(other),
    /// }
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias = "ibv_create_cq_ex")]
    pub fn completion_queue_with<R: Reader>(&self, capacity: usize) -> Result<CompletionQueue<R>> {
        R::create(self, capacity)
    }
}

impl<R: Reader> CompletionQueue<R> {
    pub(super) fn assemble(reader: R, queue: Arc<QueueHandle>, capacity: usize) -> Self {
        Self { reader, router: Router::new(queue, capacity) }
    }

    /// The next completion, if one is ready.
    ///
    /// A request that failed is a completion like any other. An error means that the queue did.
    #[inline(always)]
    #[doc(alias = "ibv_poll_cq")]
    pub fn poll(&mut self) -> Result<Option<Completion<'_, R>>> {
        let finished = self.router.next(&mut self.reader)?;
        Ok(finished
            .map(|finished| Completion::new(finished, self.reader.slot(), self.router.sender())))
    }

    /// Gives `each` every completion, until the queue is empty or `each` fails.
    ///
    /// This is cheaper than a loop of [`poll`](Self::poll), whose completions it gives in the same
    /// order. After an error or a panic, the later ones are still in the queue.
    ///
    /// ```
    /// # use farside_verbs::*;
    /// # fn f(mut completions: CompletionQueue, mut free: Vec<Buffer>) -> Result<()> {
    /// completions.drain(|completion| {
    ///     completion.status()?;
    ///     free.extend(completion.into_buffer());
    ///     Ok(())
    /// })
    /// # }
    /// ```
    #[inline]
    pub fn drain<E: From<Error>>(
        &mut self,
        mut each: impl FnMut(Completion<'_, R>) -> Result<(), E>,
    ) -> Result<(), E> {
        loop {
            self.router.drain_in_turn(
                &mut self.reader,
                #[inline(always)]
                |finished, slot| each(Completion::new(finished, slot, &None)),
            )?;
            let Some(completion) = self.poll()? else { return Ok(()) };
            each(completion)?;
        }
    }

    /// The C completion queue, which stays owned by this value.
    ///
    /// That of a [`Direct`](crate::Direct) reader is unknown to the provider. It is fit only for
    /// creating queue pairs, and for telling which queue an asynchronous event names.
    pub fn as_raw(&self) -> *mut sys::ibv_cq {
        self.router.queue().as_raw()
    }

    pub(crate) fn router(&mut self) -> &mut Router {
        &mut self.router
    }
}

impl CompletionQueue {
    pub(crate) fn new(device: &Device, capacity: usize) -> Result<Self> {
        Classic::create(device, capacity)
    }
}

impl<R: Waitable> CompletionQueue<R> {
    /// The next completion, or [`Error::TimedOut`]. It spins briefly, then yields, then sleeps.
    ///
    /// A device notices that a peer has gone only when it has something to send there, so a
    /// receive from such a peer waits until the deadline.
    pub fn wait(&mut self, deadline: impl Into<Deadline>) -> Result<Completion<'_, R>> {
        let mut deadline = deadline.into();
        let mut start = None;
        let mut is_armed = false;
        loop {
            if let Some(finished) = self.router.next(&mut self.reader)? {
                return Ok(Completion::new(finished, self.reader.slot(), self.router.sender()));
            }
            let now = Instant::now();
            let left = deadline.remaining(now);
            match now - *start.get_or_insert(now) {
                _ if left.is_zero() => {
                    let what = "a completion; is a signaled request or a receive pending?";
                    return Err(Error::timed_out(what));
                }
                waited if waited < SPIN_UNTIL => hint::spin_loop(),
                waited if waited < YIELD_UNTIL => thread::yield_now(),
                _ if is_armed => {
                    sleep_on(self.as_fd(), left)?;
                    is_armed = false;
                }
                _ => {
                    self.arm()?;
                    is_armed = true;
                }
            }
        }
    }

    /// Clears the descriptor, and has the next entry that the device writes make it readable.
    ///
    /// Earlier entries do not, so poll until the queue is empty between arming and sleeping.
    /// Nor does dropping a queue pair; [`abort`](crate::QueuePair::abort) it to wake a sleeper.
    #[doc(alias = "ibv_req_notify_cq", alias = "ibv_get_cq_event", alias = "ibv_ack_cq_events")]
    pub fn arm(&mut self) -> Result<()> {
        self.router.queue().arm()
    }
}

/// The completion channel's descriptor, which never blocks. See [`CompletionQueue::arm`].
impl<R: Waitable> AsFd for CompletionQueue<R> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.router.queue().as_fd()
    }
}

impl<R: Waitable> AsRawFd for CompletionQueue<R> {
    fn as_raw_fd(&self) -> RawFd {
        self.as_fd().as_raw_fd()
    }
}
