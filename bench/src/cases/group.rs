//! Ordered multicast in a group of two, from one sender.

use anyhow::{Result, bail, ensure};
use farside_sst::NodeId;
use farside_sst::group::{Delivery, Group, Message};

use super::Workload;
use crate::pair::{PATIENCE, Pair, Role};
use crate::payload::{Touch, blank, damaged};

/// When the sender pulls its own deliveries.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Pace {
    /// It waits for each. That takes a whole round trip, since the other must first have it.
    OneAtATime,
    /// It takes what is there after each burst, and at the end hears that the other has all.
    Flood,
}

pub(super) struct Multicast {
    group: Group,
    other: NodeId,
    role: Role,
    pace: Pace,
    transport: String,
    touch: Touch,
    payload: Vec<u8>,
    /// The round of the last message that was delivered here.
    delivered: u64,
}

impl Multicast {
    pub(super) fn new(pair: &Pair, size: usize, pace: Pace) -> Result<Self> {
        let mut group = Group::create(&pair.node, "bench")?;
        ensure!(matches!(group.recv(PATIENCE)?, Delivery::View(_)), "the first view is missing");
        let (other, role, transport) = (pair.other, pair.role, pair.driver()?.to_string());
        let (touch, payload) = (Touch::Stamp, blank(size));
        Ok(Self { group, other, role, pace, transport, touch, payload, delivered: 0 })
    }

    #[inline]
    fn send(&mut self, round: u64) -> Result<()> {
        self.touch.write(&mut self.payload, round);
        Ok(self.group.send(&self.payload, PATIENCE)?)
    }

    #[inline]
    fn check(&mut self, delivery: &Delivery) -> Result<()> {
        self.delivered += 1;
        let (payload, round) = (message(delivery)?.payload(), self.delivered);
        if self.touch.finds(payload, self.payload.len(), round) {
            Ok(())
        } else {
            Err(damaged(round))
        }
    }

    #[inline]
    fn wait_for(&mut self, round: u64) -> Result<()> {
        while self.delivered < round {
            let delivery = self.group.recv(PATIENCE)?;
            self.check(&delivery)?;
        }
        Ok(())
    }

    fn flood(&mut self, first: u64, last: u64) -> Result<()> {
        const BURST_BYTES: usize = 16 << 10;
        let burst = (BURST_BYTES / self.payload.len().max(64)).max(1);
        for start in (first..last + 1).step_by(burst) {
            (start..last.min(start + burst as u64 - 1) + 1)
                .try_for_each(|round| self.send(round))?;
            while self.delivered < last
                && let Some(delivery) = self.group.try_recv()?
            {
                self.check(&delivery)?;
            }
        }
        Ok(())
    }

    /// The follower says that it has delivered everything.
    fn pass_receipt(&mut self) -> Result<()> {
        if self.role == Role::Follower {
            self.group.send(&[], PATIENCE)?;
        }
        let is_the_others = message(&self.group.recv(PATIENCE)?)?.source().id() == self.other;
        ensure!(is_the_others == (self.role == Role::Leader), "a message was delivered twice");
        Ok(())
    }
}

#[inline]
fn message(delivery: &Delivery) -> Result<&Message> {
    match delivery {
        Delivery::Message(message) => Ok(message),
        other => bail!("expected a message, and got {other:?}"),
    }
}

impl Workload for Multicast {
    fn run(&mut self, rounds: u64) -> Result<()> {
        let (first, last) = (self.delivered + 1, self.delivered + rounds);
        match (self.role, self.pace) {
            (Role::Follower, _) => {}
            (Role::Leader, Pace::Flood) => self.flood(first, last)?,
            (Role::Leader, Pace::OneAtATime) => {
                for round in first..last + 1 {
                    self.send(round)?;
                    self.wait_for(round)?;
                }
            }
        }
        self.wait_for(last)?;
        if self.pace == Pace::Flood { self.pass_receipt() } else { Ok(()) }
    }

    fn set_touch(&mut self, touch: Touch) {
        self.touch = touch;
    }

    fn transport(&self) -> String {
        self.transport.clone()
    }
}
