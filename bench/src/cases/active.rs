//! Active messages.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::Result;
use farside_msgpass::{Endpoint, HandlerId, Message, NodeId};

use super::{Workload, is_stamped, stamp};
use crate::pair::{PATIENCE, Pair, Role};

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
    /// The round of the last message that arrived.
    arrived: Arc<AtomicU64>,
}

impl Active {
    pub(super) fn new(pair: &Pair, size: usize, replies: Replies) -> Result<Self> {
        let arrived = Arc::new(AtomicU64::new(0));
        let counter = || {
            let arrived = arrived.clone();
            move |message: &Message<'_>| {
                let round = arrived.load(Relaxed) + 1;
                assert!(is_stamped(message.payload(), size, round), "round {round} is damaged");
                arrived.store(round, Relaxed);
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
        let (other, role, payload) = (pair.other, pair.role, vec![0; size]);
        Ok(Self { endpoint, other, role, replies, payload, rounds: 0, arrived })
    }

    #[inline]
    fn wait_for(&self, round: u64) -> Result<()> {
        Ok(self.endpoint.wait_until(PATIENCE, || self.arrived.load(Relaxed) >= round)?)
    }
}

impl Workload for Active {
    fn run(&mut self, rounds: u64) -> Result<()> {
        let first = self.rounds + 1;
        self.rounds += rounds;
        if self.role == Role::Follower {
            return self.wait_for(self.rounds);
        }
        for round in first..self.rounds + 1 {
            stamp(&mut self.payload, round);
            if self.replies == Replies::Each || round == self.rounds {
                self.arrived.store(round - 1, Relaxed);
                self.endpoint.send(self.other, ECHO, &self.payload)?;
                self.wait_for(round)?;
            } else {
                self.endpoint.send(self.other, TAKE, &self.payload)?;
            }
        }
        Ok(())
    }

    fn transport(&self) -> String {
        self.endpoint.transport(self.other).unwrap_or_default().to_owned()
    }
}
