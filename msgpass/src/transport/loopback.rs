//! The transport from an endpoint to itself.

use std::collections::VecDeque;

use super::{Event, Transport, TransportError};
use crate::{Attempt, Peer, Sleep};

#[derive(Default)]
pub(crate) struct Loopback {
    frames: VecDeque<(Peer, Vec<u8>)>,
    lent: Vec<u8>,
}

impl Loopback {
    pub(crate) const NAME: &str = "self";

    /// Frees the last frame, which can be of any length, and the room that a flood took.
    #[cold]
    fn trim(&mut self) {
        const KEPT: usize = 1024;
        self.lent = Vec::new();
        self.frames.shrink_to(KEPT);
    }
}

impl Transport for Loopback {
    fn frame_limit(&self) -> usize {
        usize::MAX
    }

    fn address(&mut self, _: Peer) -> Result<Vec<u8>, TransportError> {
        Ok(Vec::new())
    }

    fn connect(&mut self, _: Peer, _: &[u8]) -> Result<(), TransportError> {
        Ok(())
    }

    fn disconnect(&mut self, _: Peer) {
        self.frames.clear();
    }

    fn try_send(&mut self, peer: Peer, parts: &[&[u8]]) -> Result<Attempt, TransportError> {
        self.frames.push_back((peer, parts.concat()));
        Ok(Attempt::Taken)
    }

    fn try_send_with(
        &mut self,
        peer: Peer,
        length: usize,
        fill: &mut dyn FnMut(&mut [u8]),
    ) -> Result<Attempt, TransportError> {
        let mut frame = vec![0; length];
        fill(&mut frame);
        self.frames.push_back((peer, frame));
        Ok(Attempt::Taken)
    }

    fn poll(&mut self) -> Option<Event<'_>> {
        let Some((peer, frame)) = self.frames.pop_front() else {
            if !self.lent.is_empty() {
                self.trim();
            }
            return None;
        };
        self.lent = frame;
        Some(Event::Frame(peer, &self.lent))
    }

    fn drained(&mut self, _: Peer) -> Result<bool, TransportError> {
        Ok(true)
    }

    fn arm(&mut self) -> Sleep {
        // Only the sleeper itself could send.
        Sleep::UntilWoken
    }
}
