//! Active messages.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use anyhow::Result;
use farside_msgpass::{Endpoint, HandlerId, Message, NodeId};

use super::Workload;
use crate::pair::{PATIENCE, Pair, Role};
use crate::payload::{Touch, blank};

const TAKE: HandlerId = HandlerId(0);
const ECHO: HandlerId = HandlerId(1);
const ECHOED: HandlerId = HandlerId(2);

/// Which messages of a batch are answered.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Replies {
    Each,
    Last,
}

pub(super) struct Active {
    endpoint: Endpoint,
    other: NodeId,
    role: Role,
    replies: Replies,
    payload: Vec<u8>,
    rounds: u64,
    arrivals: Arc<Arrivals>,
}

/// What the handlers share with the loop. One thread runs both.
#[derive(Default)]
struct Arrivals {
    /// The round of the last message that arrived.
    round: AtomicU64,
    reads_whole: AtomicBool,
}

impl Arrivals {
    #[inline]
    fn touch(&self) -> Touch {
        if self.reads_whole.load(Relaxed) { Touch::Whole } else { Touch::Stamp }
    }
}

impl Active {
    pub(super) fn new(pair: &Pair, size: usize, replies: Replies) -> Result<Self> {
        let arrivals = Arc::new(Arrivals::default());
        let counter = || {
            let arrivals = arrivals.clone();
            move |message: &Message<'_>| {
                let round = arrivals.round.load(Relaxed) + 1;
                assert!(arrivals.touch().finds(message.payload(), size, round), "damaged message");
                arrivals.round.store(round, Relaxed);
            }
        };
        let (take, echo, echoed) = (counter(), counter(), counter());
        let endpoint = Endpoint::builder("bench")
            .handler(TAKE, move |message| {
                take(&message);
                Ok(())
            })
            .handler(ECHO, move |message| {
                echo(&message);
                let payload = message.payload();
                message.reply(ECHOED, payload)
            })
            .handler(ECHOED, move |message| {
                echoed(&message);
                Ok(())
            })
            .create(&pair.node)?;
        let (other, role, payload) = (pair.other, pair.role, blank(size));
        Ok(Self { endpoint, other, role, replies, payload, rounds: 0, arrivals })
    }

    #[inline]
    fn wait_for(&self, round: u64) -> Result<()> {
        Ok(self.endpoint.wait_until(PATIENCE, || self.arrivals.round.load(Relaxed) >= round)?)
    }
}

impl Workload for Active {
    fn run(&mut self, rounds: u64) -> Result<()> {
        let first = self.rounds + 1;
        self.rounds += rounds;
        if self.role == Role::Follower {
            return self.wait_for(self.rounds);
        }
        let touch = self.arrivals.touch();
        for round in first..self.rounds + 1 {
            touch.write(&mut self.payload, round);
            if self.replies == Replies::Each || round == self.rounds {
                self.arrivals.round.store(round - 1, Relaxed);
                self.endpoint.send(self.other, ECHO, &self.payload)?;
                self.wait_for(round)?;
            } else {
                self.endpoint.send(self.other, TAKE, &self.payload)?;
            }
        }
        Ok(())
    }

    fn set_touch(&mut self, touch: Touch) {
        self.arrivals.reads_whole.store(touch == Touch::Whole, Relaxed);
    }

    fn transport(&self) -> String {
        self.endpoint.transport(self.other).unwrap_or_default().to_owned()
    }
}
