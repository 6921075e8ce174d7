//! A member, and an application whose state is the list of all messages.

use std::collections::VecDeque;

use super::network::End;
use crate::group::protocol::{MemberId, Protocol, Pulled};
use crate::group::{Position, View};

/// The sender's place among the processes, and the message's number there.
pub(super) type Name = (u8, u16);

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Entry {
    View(View),
    Message(Position, Name),
}

pub(super) struct Process {
    pub(super) id: MemberId,
    pub(super) protocol: Protocol<End>,
    pub(super) is_crashed: bool,
    /// The view in which it asked to leave.
    pub(super) leaves: Option<u64>,
    pub(super) sent: u16,
    /// What it has delivered.
    pub(super) log: Vec<Entry>,
    /// That, and what a donor had.
    pub(super) state: Vec<Name>,
    /// For each joiner, what is left to give it.
    snapshots: Vec<((MemberId, u64), VecDeque<Name>)>,
    pub(super) state_restarts: u32,
}

/// Some are longer than a ring.
fn payload((sender, number): Name) -> Vec<u8> {
    let length = [3, 3, 3, 8, 20, 57, 150, 700][usize::from(number * 5 + u16::from(sender)) % 8];
    let [low, high] = number.to_le_bytes();
    [sender, low, high].into_iter().chain((3..length).map(|n| n as u8 ^ low)).collect()
}

fn name(bytes: &[u8]) -> Name {
    (bytes[0], u16::from_le_bytes([bytes[1], bytes[2]]))
}

impl Process {
    pub(super) fn new(id: MemberId, protocol: Protocol<End>) -> Self {
        let (log, state, snapshots) = Default::default();
        Self {
            id,
            protocol,
            is_crashed: false,
            leaves: None,
            sent: 0,
            log,
            state,
            snapshots,
            state_restarts: 0,
        }
    }

    pub(super) fn is_member(&self) -> bool {
        !self.is_crashed && self.protocol.view().is_some()
    }

    pub(super) fn leave(&mut self) {
        if let Some((view, _)) = self.protocol.view() {
            self.leaves.get_or_insert(view);
            self.snapshots.clear();
            self.protocol.leave();
        }
    }

    pub(super) fn is_giving(&self) -> bool {
        !self.snapshots.is_empty()
    }

    pub(super) fn send(&mut self) {
        let payload = payload((self.id.incarnation as u8, self.sent));
        self.sent += u16::from(self.leaves.is_none() && self.protocol.try_send(&payload));
    }

    /// Pulls one delivery, and gives each joiner one chunk. False if there was nothing to do.
    pub(super) fn work(&mut self) -> bool {
        let mut moved = false;
        self.snapshots.retain_mut(|(snapshot, rest)| {
            let Some(&(sender, number)) = rest.front() else {
                self.protocol.end_snapshot(*snapshot, true);
                moved = true;
                return false;
            };
            if self.protocol.try_send_chunk(*snapshot, &payload((sender, number))[..3]) {
                moved = rest.pop_front().is_some();
            }
            true
        });
        let Some(pulled) = self.leaves.is_none().then(|| self.protocol.pull()).flatten() else {
            return moved;
        };
        match pulled {
            Pulled::Message(message) => {
                let name = name(message.payload());
                assert!(message.payload() == payload(name), "a message is damaged");
                assert_eq!(message.source().id().0, u32::from(name.0), "a sender is wrong");
                assert_eq!(message.sequence(), self.state.len() as u64, "the sequence has a gap");
                self.log.push(Entry::Message(message.position, name));
                self.state.push(name);
            }
            Pulled::View(view) => {
                assert_eq!(view.sequence(), self.state.len() as u64, "a view is out of place");
                self.log.push(Entry::View(view));
            }
            Pulled::StateWanted(joiner, position) => {
                assert_eq!(position.sequence, self.state.len() as u64);
                self.snapshots
                    .push(((joiner, position.view), self.state.iter().copied().collect()));
            }
            Pulled::StateStart(_) => {
                assert_eq!(self.log, []);
                self.state_restarts += u32::from(!self.state.is_empty());
                self.state.clear();
            }
            Pulled::StateChunk(chunk) => self.state.push(name(&chunk)),
            Pulled::StateEnd => {}
        }
        true
    }
}
