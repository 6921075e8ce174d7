//! A transport through queues in this process, from public items alone, with one fault or none.

use std::cell::Cell;
use std::collections::{HashMap, VecDeque};
use std::io::{Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use farside_msgpass::transport::{Event, Token, Transport, TransportError};
use farside_msgpass::{Attempt, Node, Peer, Sleep};

use crate::dma::{BulkFault, Dma};

const MAX_FRAME: usize = 1000;
/// For each sender.
const CAPACITY: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Fault {
    None,
    // These strike once in so many chances.
    Drops(usize),
    Duplicates(usize),
    Reorders(usize),
    Truncates(usize),
    Corrupts(usize),
    NamesWrongSender(usize),
    SendsToWrongPeer(usize),
    MissesWakeUp(usize),
    FailsForNoReason(usize),
    // These strike whenever they can.
    SaysTakenWhenBusy,
    OverwritesWhenBusy,
    SaysBusyButSends,
    StaysBusy,
    NeverDelivers,
    HoldsBackLastFrame,
    RefusesLongFrames { stated: usize },
    DropsLongFrames,
    StatesTinyLimit,
    StopsAtEmptyPart,
    HasNoDescriptor,
    NeverWakesForRoom,
    DeclinesEveryone,
    Panics,
    Blocks,
    DeliversAfterDisconnect,
    DeliversOldFramesAfterReconnect,
    DisconnectClearsEveryone,
    DrainedTooSoon,
    NeverDrained,
    FailsBeforeLastFrame,
    Bulk(BulkFault),
}

/// What all the transports of one check share.
#[derive(Default)]
pub(crate) struct Switch {
    ports: HashMap<Peer, Port>,
    links_made: u64,
    pub(crate) dma: Dma,
}

pub(crate) struct Port {
    pub(crate) inbox: VecDeque<(Peer, Item)>,
    /// The number of the current connection from each peer.
    links: HashMap<Peer, u64>,
    doorbell: UnixStream,
    armed: bool,
}

pub(crate) enum Item {
    Frame(Vec<u8>),
    HangUp,
    Finished(Token, Result<(), TransportError>),
}

impl Switch {
    pub(crate) fn port(&mut self, peer: Peer) -> &mut Port {
        self.ports.get_mut(&peer).unwrap()
    }
}

impl Port {
    pub(crate) fn ring(&mut self) {
        if std::mem::take(&mut self.armed) {
            // Fails only if the transport has been dropped.
            let _ = self.doorbell.write(&[0]);
        }
    }

    fn frames_from(&self, peer: Peer) -> impl DoubleEndedIterator<Item = usize> {
        let is_wanted = move |(from, item): &_| *from == peer && matches!(item, Item::Frame(_));
        (0..self.inbox.len()).filter(move |&place| is_wanted(&self.inbox[place]))
    }
}

pub(crate) struct Wire {
    pub(crate) us: Peer,
    pub(crate) fault: Fault,
    pub(crate) is_jammed: bool,
    switch: Arc<Mutex<Switch>>,
    doorbell: UnixStream,
    /// The number that each peer gave our connection to it.
    links: HashMap<Peer, u64>,
    /// Frames that wait for our next poll.
    unsent: Vec<(Peer, Vec<u8>)>,
    lent: Vec<u8>,
    chances: Cell<usize>,
}

pub(crate) fn factory(fault: Fault) -> impl FnMut(&Node) -> Result<Wire, TransportError> {
    let switch = Arc::new(Mutex::new(Switch::default()));
    move |node| {
        let (us, (doorbell, far_end)) = (node.as_peer(), UnixStream::pair()?);
        doorbell.set_nonblocking(true)?;
        let (inbox, links) = Default::default();
        let port = Port { inbox, links, doorbell: far_end, armed: false };
        switch.lock().unwrap().ports.insert(us, port);
        let (switch, (links, unsent, lent, chances)) = (switch.clone(), Default::default());
        Ok(Wire { us, fault, is_jammed: false, switch, doorbell, links, unsent, lent, chances })
    }
}

impl Wire {
    pub(crate) fn switch(&self) -> MutexGuard<'_, Switch> {
        self.switch.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn strikes(&self, once_in: usize) -> bool {
        self.chances.update(|chances| chances + 1);
        self.chances.get().is_multiple_of(once_in)
    }

    fn put(&mut self, mut to: Peer, mut frame: Vec<u8>) {
        let (mut from, mut copies, mut rings, mut overtakes) = (self.us, 1, true, false);
        let queued = self.switch().port(to).frames_from(from).next_back();
        let third = self.links.keys().copied().filter(|&other| other != to).min();
        match self.fault {
            Fault::Drops(n) if self.strikes(n) => copies = 0,
            Fault::Duplicates(n) if self.strikes(n) => copies = 2,
            Fault::Reorders(n) if queued.is_some() && self.strikes(n) => overtakes = true,
            Fault::Truncates(n) if self.strikes(n) => drop(frame.pop()),
            Fault::Corrupts(n) if self.strikes(n) => *frame.last_mut().unwrap() ^= 0x10,
            Fault::NamesWrongSender(n) if self.strikes(n) => from = third.unwrap_or(from),
            Fault::SendsToWrongPeer(n) if self.strikes(n) => to = third.unwrap_or(to),
            Fault::MissesWakeUp(n) if self.strikes(n) => rings = false,
            Fault::DropsLongFrames if frame.len() > MAX_FRAME - 4 => copies = 0,
            _ => {}
        }
        let mut switch = self.switch();
        let port = switch.port(to);
        for _ in 0..copies {
            let place = queued.filter(|_| overtakes).unwrap_or(port.inbox.len());
            port.inbox.insert(place, (from, Item::Frame(frame.clone())));
        }
        if rings {
            port.ring();
        }
    }

    fn flush(&mut self) {
        for (to, frame) in std::mem::take(&mut self.unsent) {
            if self.is_reachable(to) {
                self.put(to, frame);
            }
        }
    }

    fn is_reachable(&self, peer: Peer) -> bool {
        let ours = self.links.get(&peer);
        ours.is_some() && self.switch().port(peer).links.get(&self.us) == ours
    }
}

impl Drop for Wire {
    fn drop(&mut self) {
        for peer in self.links.clone().into_keys() {
            self.disconnect(peer);
        }
    }
}

impl Transport for Wire {
    fn frame_limit(&self) -> usize {
        match self.fault {
            Fault::RefusesLongFrames { stated } => stated,
            Fault::StatesTinyLimit => 63,
            _ => MAX_FRAME,
        }
    }

    fn address(&mut self, peer: Peer) -> Result<Vec<u8>, TransportError> {
        let mut switch = self.switch();
        switch.links_made += 1;
        let link = switch.links_made;
        switch.port(self.us).links.insert(peer, link);
        Ok(link.to_le_bytes().into())
    }

    fn connect(&mut self, peer: Peer, address: &[u8]) -> Result<(), TransportError> {
        if self.fault == Fault::DeclinesEveryone {
            return Err("no cable".into());
        }
        self.links.insert(peer, u64::from_le_bytes(address.try_into()?));
        Ok(())
    }

    fn disconnect(&mut self, peer: Peer) {
        let (us, fault, was_reachable) = (self.us, self.fault, self.is_reachable(peer));
        self.links.remove(&peer);
        self.unsent.retain(|(to, _)| *to != peer);
        self.is_jammed = false;
        let mut switch = self.switch();
        switch.dma.disconnect(us, peer, fault);
        let ours = switch.port(us);
        ours.links.remove(&peer);
        ours.inbox.retain(|(from, item)| match (fault, item) {
            (Fault::DisconnectClearsEveryone, _) => false,
            (
                Fault::DeliversAfterDisconnect | Fault::DeliversOldFramesAfterReconnect,
                Item::Frame(_),
            ) => true,
            _ => *from != peer,
        });
        if was_reachable {
            let theirs = switch.port(peer);
            let place = if fault == Fault::FailsBeforeLastFrame { 0 } else { theirs.inbox.len() };
            theirs.inbox.insert(place, (us, Item::HangUp));
            theirs.ring();
        }
    }

    fn try_send(&mut self, peer: Peer, parts: &[&[u8]]) -> Result<Attempt, TransportError> {
        let frame = match self.fault {
            Fault::StopsAtEmptyPart => parts.split(|part| part.is_empty()).next().unwrap().concat(),
            _ => parts.concat(),
        };
        if frame.len() > MAX_FRAME || !self.is_reachable(peer) {
            return Err("the frame is too long, or the peer has gone".into());
        }
        let oldest = self.switch().port(peer).frames_from(self.us).next();
        let is_full = self.switch().port(peer).frames_from(self.us).count() >= CAPACITY;
        match self.fault {
            Fault::FailsForNoReason(n) if self.strikes(n) => return Err("try again".into()),
            Fault::SaysTakenWhenBusy if is_full => return Ok(Attempt::Taken),
            Fault::OverwritesWhenBusy if is_full => {
                self.switch().port(peer).inbox.remove(oldest.unwrap());
            }
            Fault::SaysBusyButSends if is_full => {
                self.put(peer, frame);
                return Ok(Attempt::Busy);
            }
            Fault::Panics if is_full => panic!("the ring is full"),
            Fault::Blocks if is_full => thread::sleep(Duration::MAX),
            _ if is_full || self.is_jammed => {
                self.is_jammed |= self.fault == Fault::StaysBusy;
                return Ok(Attempt::Busy);
            }
            Fault::DrainedTooSoon if oldest.is_some() => {
                self.unsent.push((peer, frame));
                return Ok(Attempt::Taken);
            }
            _ => {}
        }
        self.flush();
        self.put(peer, frame);
        Ok(Attempt::Taken)
    }

    fn poll(&mut self) -> Option<Event<'_>> {
        self.flush();
        let (us, fault) = (self.us, self.fault);
        let mut switch = self.switch();
        crate::dma::serve(&mut switch, us, fault);
        let Port { inbox, links, .. } = switch.port(us);
        let place = match fault {
            Fault::NeverDelivers => None,
            Fault::HoldsBackLastFrame => (inbox.len() > 1).then_some(0),
            Fault::DeliversOldFramesAfterReconnect => {
                inbox.iter().position(|(from, _)| links.contains_key(from))
            }
            _ => Some(0),
        };
        let (from, item) = inbox.remove(place?)?;
        if fault != Fault::NeverWakesForRoom {
            switch.port(from).ring();
        }
        drop(switch);
        Some(match item {
            Item::Frame(frame) => {
                self.lent = frame;
                Event::Frame(from, &self.lent)
            }
            Item::HangUp => Event::Failed(from, "it hung up".into()),
            Item::Finished(token, result) => {
                self.is_jammed |= result.is_err() && fault == Fault::Bulk(BulkFault::JamsFrames);
                Event::Finished(from, token, result)
            }
        })
    }

    fn drained(&mut self, _: Peer) -> Result<bool, TransportError> {
        Ok(self.fault != Fault::NeverDrained)
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        (self.fault != Fault::HasNoDescriptor).then(|| self.doorbell.as_fd())
    }

    fn arm(&mut self) -> Sleep {
        // Fails only if the doorbell has not rung.
        let _ = self.doorbell.read(&mut [0; 64]);
        self.switch().port(self.us).armed = true;
        Sleep::UntilWoken
    }

    fn disarm(&mut self) {
        self.switch().port(self.us).armed = false;
    }
}
