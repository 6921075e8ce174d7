//! Frames to one peer, as sends.

use farside_verbs::{Buffer, QueuePair, RemoteRegion, Request};

use super::credits::{Credits, Kind};
use super::reads::Reads;
use crate::transport::rdma::broken;
use crate::{Peer, Result};

/// Where all links put the bytes that they send.
#[derive(Debug)]
pub(super) struct Staging {
    pub(super) free: Vec<Buffer>,
    /// Where a send is put together, if it is small enough to go inline.
    pub(super) inline: Box<[u8]>,
}

#[derive(Debug)]
pub(super) struct Connection {
    pub(super) peer: Peer,
    pub(super) queue_pair: QueuePair,
    pub(super) credits: Credits,
    pub(super) reads: Reads,
    /// The staging buffers that its requests hold.
    pub(super) staged: usize,
    /// The first thing that went wrong, which explains all that follow.
    pub(super) fault: Option<String>,
    /// Whether the failure is among the events, so that no frame may follow it.
    pub(super) is_reported: bool,
    /// What our empty writes name.
    write_target: RemoteRegion,
    /// The requests that were posted after the last signaled one.
    unsignaled: usize,
    /// The requests that were posted after the last frame. Without one, it is the maximum.
    after_frame: usize,
}

impl Connection {
    pub(super) fn new(
        peer: Peer,
        queue_pair: QueuePair,
        credits: Credits,
        reads: Reads,
        write_target: RemoteRegion,
    ) -> Self {
        let (staged, fault, is_reported, unsignaled, after_frame) = (0, None, false, 0, usize::MAX);
        Self {
            peer,
            queue_pair,
            credits,
            reads,
            staged,
            fault,
            is_reported,
            write_target,
            unsignaled,
            after_frame,
        }
    }

    #[inline]
    pub(super) fn check(&self) -> Result<()> {
        self.fault.as_ref().map_or(Ok(()), |fault| Err(broken(fault)))
    }

    /// Whether a message of `len` bytes can be sent now. If not, a completion will change that.
    #[inline]
    pub(super) fn can_send(&self, len: usize, staging: &Staging) -> bool {
        self.credits.can_send() && self.has_room(len, staging)
    }

    /// A link takes no more staging buffers than it leaves, in case its peer does not answer.
    #[inline]
    fn has_room(&self, len: usize, staging: &Staging) -> bool {
        self.queue_pair.send_room() > 0
            && (len <= self.queue_pair.inline_limit() || self.staged < staging.free.len())
    }

    /// Sends the `len` bytes that `fill` writes. There must be room.
    #[inline]
    pub(super) fn send(
        &mut self,
        kind: Kind,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
        staging: &mut Staging,
    ) -> Result<()> {
        // Nothing is spent or taken until `fill` has returned, since it may panic.
        let (request, is_signaled) = if len <= self.queue_pair.inline_limit() {
            let bytes = &mut staging.inline[..len];
            fill(bytes);
            // One in each half queue, so that a full queue has a completion coming.
            let depth = self.queue_pair.send_room() + self.queue_pair.sends_in_flight();
            let request = Request::send_with_immediate(&*bytes, self.credits.spend(kind));
            (request, self.unsignaled >= depth / 2)
        } else {
            if let Some(buffer) = staging.free.last_mut() {
                buffer.set_len(len);
                fill(buffer);
            }
            let buffer = staging.free.pop().expect("`has_room` comes first");
            self.staged += 1;
            // Other links want the buffer, so it cannot wait for this one's next completion.
            (Request::send_with_immediate(buffer, self.credits.spend(kind)), true)
        };
        self.post(request, is_signaled, &mut staging.free)?;
        if kind == Kind::Frame {
            self.after_frame = 0;
        }
        Ok(())
    }

    /// Sends the notes and the refund that are due. What finds no room waits for a completion.
    #[inline]
    pub(super) fn send_due(&mut self, staging: &mut Staging) -> Result<()> {
        while self.reads.notes.front().is_some_and(|note| self.can_send(note.len(), staging))
            && let Some(note) = self.reads.notes.pop_front()
        {
            self.send(Kind::Note, note.len(), |bytes| bytes.copy_from_slice(&note), staging)?;
        }
        if self.credits.is_refund_due() && self.has_room(0, staging) {
            self.send(Kind::Refund, 0, |_| (), staging)?;
        }
        Ok(())
    }

    /// Whether polls have shown that every frame reached the peer. If not, one will.
    pub(super) fn confirm(&mut self, staging: &mut Staging) -> Result<bool> {
        if self.queue_pair.sends_in_flight() <= self.after_frame {
            return Ok(true);
        }
        if self.unsignaled > self.after_frame && self.has_room(0, staging) {
            // A write needs no credit, so it does not wait for the peer to poll.
            self.post(Request::write(&[], self.write_target), true, &mut staging.free)?;
        }
        Ok(false)
    }

    #[inline]
    fn post(
        &mut self,
        request: Request<'_>,
        is_signaled: bool,
        free: &mut Vec<Buffer>,
    ) -> Result<()> {
        let request = if is_signaled { request } else { request.unsignaled() };
        if let Err(refused) = self.queue_pair.post(request) {
            let error = broken(&refused);
            free.extend(refused.into_buffer());
            return Err(error);
        }
        self.unsignaled = if is_signaled { 0 } else { self.unsignaled + 1 };
        self.after_frame = self.after_frame.saturating_add(1);
        Ok(())
    }
}
