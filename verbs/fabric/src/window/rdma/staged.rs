//! A connected queue pair that copies what it is given, which windows are built on.

use std::fmt::Display;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use farside_verbs::{
    Buffer, CompletionQueue, ExposedRegion, Operation, QueuePair, RemoteAccess, RemoteRegion,
    Request, Token,
};

use crate::transport::connecting::{BoxConnecting, then};
use crate::transport::rdma::{ACK_TIMEOUT, ConnectingQueuePair, RETRIES, broken};
use crate::{Node, Result};

/// How long a packet may go on being sent. A device may take four times the timeout for each try.
pub(super) const RETRY_BUDGET: Duration = ACK_TIMEOUT.saturating_mul(4 * (RETRIES as u32 + 1));

const SEND_DEPTH: usize = 128;
/// The most requests that may be asked room for at once. `farside-verbs` has one reported every
/// half queue, so a link without that much room has a completion coming.
pub(super) const MOST_REQUESTS: usize = SEND_DEPTH / 2;
/// One in this many requests with a staging buffer is signaled. So a link that has this many more
/// buffers than it is asked for either has enough free, or a completion coming.
pub(super) const SPARE_BUFFERS: usize = 8;

/// The sizes of a link, which are the same at both ends.
#[derive(Clone, Copy, Debug)]
pub(super) struct StagingShape {
    /// The bytes that the peer may write.
    pub(super) exposed_len: usize,
    /// The capacity of each staging buffer.
    pub(super) buffer_len: usize,
    pub(super) staging_buffers: usize,
}

/// A place in the order of a link's requests: the number that were posted before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Mark(u64);

impl Mark {
    /// Confirmed from the start.
    pub(super) const START: Self = Self(0);
    /// Confirmed only once something has reached the peer.
    pub(super) const FIRST_CONTACT: Self = Self(1);
}

/// Writes that copy their bytes when called. Dropping it cuts the peer off.
#[derive(Debug)]
pub(super) struct StagedQueuePair {
    queue_pair: QueuePair,
    completions: CompletionQueue,
    remote: RemoteRegion,
    /// The staging buffers that no request has.
    staging: Vec<Buffer>,
    buffer_len: usize,
    posted: Mark,
    /// Just after the last signaled request.
    signaled: Mark,
    unsignaled_buffers: usize,
    /// The first thing that went wrong, which explains all that follow.
    fault: Option<String>,
}

impl StagedQueuePair {
    /// Whether `len` bytes can be written now, with room left for `extra` empty requests.
    #[inline]
    pub(super) fn has_room(&self, len: usize, extra: usize) -> bool {
        let buffers = if self.fits_inline(len) { 0 } else { len.div_ceil(self.buffer_len) };
        self.staging.len() >= buffers && self.queue_pair.send_room() >= buffers.max(1) + extra
    }

    /// Writes `bytes` at `offset` of the peer's exposed memory. There must be room.
    #[inline]
    pub(super) fn write(&mut self, offset: usize, bytes: &[u8]) -> Result<()> {
        if self.fits_inline(bytes.len()) {
            return self.post(Request::write(bytes, self.remote_from(offset)?), Signal::No);
        }
        for (piece, offset) in
            bytes.chunks(self.buffer_len).zip((offset..).step_by(self.buffer_len))
        {
            let (buffer, signal) = self.stage(piece);
            self.post(Request::write(buffer, self.remote_from(offset)?), signal)?;
        }
        Ok(())
    }

    /// Raises a completion at the peer once all earlier writes have landed. There must be room,
    /// and the peer must have called `expect_notice`.
    pub(super) fn notify(&mut self) -> Result<()> {
        self.post(Request::write_with_immediate(&[], self.remote, 0), Signal::No)
    }

    pub(super) fn expect_notice(&mut self) -> Result<()> {
        self.queue_pair.post_recv_immediate(Token::default()).map_err(broken)
    }

    /// Breaks the link, unless it is broken already.
    #[cold]
    fn fail(&mut self, cause: impl Display) {
        self.fault.get_or_insert_with(|| cause.to_string());
    }

    /// Whether a notice came. On the way, it frees the room that finished requests held.
    ///
    /// A broken link gives all that it received, and from then on its error.
    #[inline]
    pub(super) fn poll(&mut self) -> Result<bool> {
        while let Some(completion) = self.completions.poll().map_err(broken)? {
            let (status, operation) = (completion.status(), completion.operation());
            self.staging.extend(completion.into_buffer());
            match (status, operation) {
                (Err(failure), _) => self.fail(failure),
                (Ok(()), Operation::Receive | Operation::WriteNotice) => return Ok(true),
                (Ok(()), _) => {}
            }
        }
        self.check().map(|()| false)
    }

    /// Just after all that has been posted.
    #[inline]
    pub(super) fn mark(&self) -> Mark {
        self.posted
    }

    /// Whether polls have shown that all before `mark` reached the peer. If not, one will.
    pub(super) fn confirm(&mut self, mark: Mark) -> Result<bool> {
        self.check()?;
        if Mark(self.posted.0 - self.queue_pair.sends_in_flight() as u64) >= mark {
            return Ok(true);
        }
        if self.signaled < mark && self.has_room(0, 0) {
            self.post(Request::write(&[], self.remote), Signal::Yes)?;
        }
        Ok(false)
    }

    /// Has the descriptor turn readable at the next completion that is not yet there to be polled.
    pub(super) fn arm(&mut self) -> Result<()> {
        self.completions.arm().map_err(broken)
    }

    #[inline]
    fn fits_inline(&self, len: usize) -> bool {
        len <= self.queue_pair.inline_limit()
    }

    #[inline]
    fn remote_from(&self, offset: usize) -> Result<RemoteRegion> {
        self.remote.get(offset..).ok_or_else(|| broken("a write lies outside the peer's memory"))
    }

    #[inline]
    fn stage(&mut self, bytes: &[u8]) -> (Buffer, Signal) {
        let mut buffer = self.staging.pop().expect("`has_room` comes first");
        buffer.clear();
        buffer.extend_from_slice(bytes);
        self.unsignaled_buffers += 1;
        (buffer, if self.unsignaled_buffers < SPARE_BUFFERS { Signal::No } else { Signal::Yes })
    }

    #[inline]
    fn post(&mut self, request: Request<'_>, signal: Signal) -> Result<()> {
        self.check()?;
        let request = if signal == Signal::Yes { request } else { request.unsignaled() };
        if let Err(refused) = self.queue_pair.post(request) {
            self.fail(refused);
            return self.check();
        }
        self.posted.0 += 1;
        if signal == Signal::Yes {
            (self.signaled, self.unsignaled_buffers) = (self.posted, 0);
        }
        Ok(())
    }

    #[inline]
    fn check(&self) -> Result<()> {
        self.fault.as_ref().map_or(Ok(()), |fault| Err(broken(fault)))
    }
}

impl AsFd for StagedQueuePair {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.completions.as_fd()
    }
}

/// Whether a request is to have a completion of its own.
#[derive(Clone, Copy, PartialEq)]
enum Signal {
    Yes,
    No,
}

/// Starts to connect one. `finish` also gets the memory that the peer writes, which can outlive it.
pub(super) fn open<T>(
    node: &Node,
    shape: StagingShape,
    finish: impl FnOnce(StagedQueuePair, ExposedRegion) -> T + Send + 'static,
) -> Result<BoxConnecting<T>> {
    let domain = node.protection_domain()?;
    // For `expect_notice`.
    let receive_depth = 1;
    let mut completions = domain.device().completion_queue(SEND_DEPTH + receive_depth)?;
    let queue_pair = (domain.queue_pair(&mut completions))
        .send_depth(SEND_DEPTH)
        .receive_depth(receive_depth)
        .remote_access(RemoteAccess::WRITE)
        .ack_timeout(ACK_TIMEOUT)
        .retries(RETRIES)
        .reliable()?;
    let staging = domain.buffers(shape.staging_buffers, shape.buffer_len)?;
    // Never empty, because some devices check the key even of an empty write.
    let exposed = domain.expose(shape.exposed_len.max(1), RemoteAccess::WRITE)?;

    Ok(then(ConnectingQueuePair::new(queue_pair, exposed.remote()), move |(queue_pair, remote)| {
        let staged = StagedQueuePair {
            queue_pair,
            completions,
            remote,
            staging,
            buffer_len: shape.buffer_len,
            posted: Mark::START,
            signaled: Mark::START,
            unsignaled_buffers: 0,
            fault: None,
        };
        Ok(finish(staged, exposed))
    }))
}
