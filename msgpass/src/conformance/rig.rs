//! Stations wired together, with every event checked as it comes.

use std::thread;
use std::time::Duration;

use farside_fabric::internal::testing::local_job;

use super::Kit;
use super::bulk::Transfers;
use super::ledger::{Fate, Lane, Ledger};
use super::rule::{Rule, Verdict};
use super::station::Station;
use super::watch::{Timer, Watch};
use crate::transport::{Bulk, Event, Token, TransportError};
use crate::{Attempt, Node, Peer};

/// What every transport must carry.
pub(super) const SHORT: usize = 64;
/// No longer frame is tried, whatever the stated limit.
const LONGEST: usize = 4 << 20;
pub(super) const MOMENT: Duration = Duration::from_millis(1);

pub(super) struct Rig {
    pub(super) kit: Kit,
    pub(super) watch: Watch,
    pub(super) stations: Vec<Station>,
    pub(super) ledger: Ledger,
    pub(super) transfers: Transfers,
    /// The longest frame to try.
    pub(super) limit: usize,
    /// Whether frames are submitted through `try_send_with`.
    pub(super) packs: bool,
    /// Whether the last of the others was offered to `try_send_at_once` first. Every second one is.
    tries_at_once: bool,
}

type Answer = Result<Attempt, TransportError>;

/// An [`Event`] that no longer borrows its transport.
enum Polled {
    Frame(Vec<u8>),
    Failed(String),
    Finished(Token, Result<(), String>),
}

impl Rig {
    pub(super) fn new(kit: Kit, watch: Watch) -> Self {
        let (stations, ledger, transfers) = Default::default();
        Self {
            kit,
            watch,
            stations,
            ledger,
            transfers,
            limit: LONGEST,
            packs: false,
            tries_at_once: false,
        }
    }

    pub(super) fn start(
        &mut self,
        mut make: impl FnMut(&Node) -> Result<Box<dyn Bulk>, TransportError>,
    ) -> Verdict {
        self.watch.stage("starting");
        for (at, node) in local_job(self.kit.nodes, &Node::builder()).into_iter().enumerate() {
            let transport =
                (self.watch.call("the factory", at, || make(&node))).or_else(|error| {
                    Rule::Connects.broken(format!("the factory failed for node {at}: {error}"))
                })?;
            self.stations.push(Station::new(node, transport, self.watch.clone()));
            let limit = self.stations[at].call("frame_limit", |transport| transport.frame_limit());
            if limit < SHORT {
                return Rule::HonestLimit.broken(format!("`frame_limit` is {limit}"));
            }
            self.limit = self.limit.min(limit);
        }
        self.ledger = Ledger::new(self.limit);
        Ok(())
    }

    /// Drops the transports, and gives the first violation.
    pub(super) fn dismantle(mut self, mut verdict: Verdict) -> Verdict {
        if verdict.is_ok() {
            self.watch.stage("dropping the transports");
        }
        for station in &mut self.stations {
            verdict = verdict.and(self.watch.catch(|| {
                station.close();
                Ok(())
            }));
        }
        if verdict.is_err() {
            // A transport that has broken one promise may still be using the memory.
            std::mem::forget(self.transfers);
        }
        verdict
    }

    /// A lone station has a lane to itself. Others have one to each other station.
    pub(super) fn lanes(&self) -> Vec<Lane> {
        let count = self.stations.len();
        let all = (0..count).flat_map(|from| (0..count).map(move |to| Lane { from, to }));
        all.filter(|lane| lane.from != lane.to || count == 1).collect()
    }

    pub(super) fn peer(&self, station: usize) -> Peer {
        self.stations[station].node.as_peer()
    }

    /// Calls a method of the transport at the start of `lane`, about the peer at its end.
    pub(super) fn call<R>(
        &mut self,
        lane: Lane,
        method: &'static str,
        call: impl FnOnce(&mut dyn Bulk, Peer) -> R,
    ) -> R {
        let peer = self.peer(lane.to);
        self.stations[lane.from].call(method, |transport| call(transport, peer))
    }

    pub(super) fn address(&mut self, lane: Lane) -> Verdict<Vec<u8>> {
        self.call(lane, "address", |transport, peer| transport.address(peer))
            .or_else(|error| Rule::Connects.broken(format!("`address` {lane} failed: {error}")))
    }

    pub(super) fn dial(&mut self, lane: Lane, address: &[u8]) -> Verdict {
        self.stations[lane.from].connected.insert(lane.to);
        self.call(lane, "connect", |transport, peer| transport.connect(peer, address))
            .or_else(|error| Rule::Connects.broken(format!("`connect` {lane} failed: {error}")))
    }

    /// Connects both ends, and passes a frame each way.
    pub(super) fn connect(&mut self, lane: Lane) -> Verdict {
        let (ours, theirs) = (self.address(lane)?, self.address(lane.back())?);
        self.dial(lane, &theirs)?;
        self.dial(lane.back(), &ours)?;
        let symptoms = [Rule::MakesRoom, Rule::NoFalseFailure];
        self.exchange(lane).map_err(|violation| violation.blame(Rule::Connects, &symptoms))
    }

    /// Has the start of `lane` forget its end, which is not told.
    pub(super) fn disconnect(&mut self, lane: Lane) {
        self.call(lane, "disconnect", |transport, peer| transport.disconnect(peer));
        self.stations[lane.from].connected.remove(&lane.to);
        self.ledger.handle_disconnect(lane.back());
    }

    pub(super) fn reconnect(&mut self, lane: Lane) -> Verdict {
        self.disconnect(lane);
        self.disconnect(lane.back());
        self.connect(lane)
    }

    pub(super) fn is_connected(&self, lane: Lane) -> bool {
        self.stations[lane.from].connected.contains(&lane.to)
    }

    /// Tries once to send a new frame, whose parts have these lengths. True if it was taken.
    pub(super) fn submit(&mut self, lane: Lane, lengths: &[usize]) -> Verdict<bool> {
        let length = lengths.iter().sum();
        let frame = self.ledger.compose(length);
        let (method, answer) = match self.packs {
            true => ("try_send_with", self.submit_packed(lane, &frame)?),
            false => ("try_send", self.submit_parts(lane, &frame, lengths)),
        };
        let fate = match answer {
            _ if !self.is_connected(lane.back()) => Fate::Void,
            Ok(Attempt::Taken) => Fate::Taken,
            Ok(Attempt::Busy) => Fate::Refused,
            Err(error) => {
                return Rule::NoFalseFailure
                    .broken(format!("`{method}` of {length} bytes {lane} failed: {error}"));
            }
        };
        self.ledger.handle_submission(lane, length, fate);
        Ok(fate == Fate::Taken)
    }

    fn submit_parts(&mut self, lane: Lane, mut frame: &[u8], lengths: &[usize]) -> Answer {
        // Parts lie apart, and are overwritten afterwards, so that only copying each will do.
        let mut copies: Vec<_> =
            lengths.iter().map(|&n| frame.split_off(..n).unwrap_or_default().to_vec()).collect();
        let parts: Vec<_> = copies.iter().map(Vec::as_slice).collect();
        self.tries_at_once = !self.tries_at_once;
        let is_taken = self.tries_at_once
            && self.call(lane, "try_send_at_once", |it, to| it.try_send_at_once(to, &parts));
        let answer = match is_taken {
            true => Ok(Attempt::Taken),
            false => self.call(lane, "try_send", |transport, to| transport.try_send(to, &parts)),
        };
        copies.iter_mut().for_each(|copy| copy.fill(0));
        std::hint::black_box(copies);
        answer
    }

    fn submit_packed(&mut self, lane: Lane, frame: &[u8]) -> Verdict<Answer> {
        let (length, mut given) = (frame.len(), Vec::new());
        let answer = self.call(lane, "try_send_with", |transport, to| {
            transport.try_send_with(to, length, &mut |bytes| {
                given.push(bytes.len());
                if bytes.len() == length {
                    bytes.copy_from_slice(frame);
                }
            })
        });
        if given == [length] || given.is_empty() && !matches!(answer, Ok(Attempt::Taken)) {
            return Ok(answer);
        }
        Rule::Packs.broken(format!(
            "`try_send_with` of {length} bytes {lane} called `fill` with slices of {given:?} bytes"
        ))
    }

    /// Submits until a frame is taken.
    pub(super) fn send(&mut self, lane: Lane, lengths: &[usize]) -> Verdict {
        if self.wait(|rig| rig.submit(lane, lengths))? {
            return Ok(());
        }
        self.settle()?;
        let (length, patience) = (lengths.iter().sum::<usize>(), self.kit.patience);
        Rule::MakesRoom.broken(format!(
            "`try_send` of {length} bytes {lane} was busy for {patience:?}, with nothing in flight"
        ))
    }

    /// Sends a frame, and waits for it.
    pub(super) fn carry(&mut self, lane: Lane, lengths: &[usize]) -> Verdict {
        self.send(lane, lengths)?;
        self.settle()
    }

    pub(super) fn exchange(&mut self, lane: Lane) -> Verdict {
        self.carry(lane, &[SHORT])?;
        self.carry(lane.back(), &[SHORT])
    }

    /// Waits until every frame that was taken has arrived.
    pub(super) fn settle(&mut self) -> Verdict {
        self.wait(|rig| Ok(rig.ledger.missing().is_none()))?;
        let Some((lane, frame)) = self.ledger.missing() else { return Ok(()) };
        let (missing, patience) = (self.ledger.in_flight(lane), self.kit.patience);

        // What becomes of two more frames tells a lost frame from a late one, or a dead lane.
        if !self.ledger.is_overtaken(lane) {
            self.submit(lane, &[frame.length])?;
            self.submit(lane, &[SHORT])?;
            self.wait(|rig| Ok(rig.ledger.in_flight(lane) == 0 || rig.ledger.is_overtaken(lane)))?;
            self.linger()?;
        }
        if self.ledger.is_overtaken(lane) {
            Rule::NoLoss.broken(format!(
                "{frame} was taken and never arrived, though later ones did ({missing} missing)"
            ))
        } else if self.ledger.in_flight(lane) == 0 {
            Rule::Delivers.broken(format!("{frame} arrived only when more were sent after it"))
        } else {
            Rule::Delivers.broken(format!(
                "{frame} was taken, but {patience:?} of polling gave neither it nor a later one"
            ))
        }
    }

    /// Polls until `done`. False if nothing happens for as long as the patience lasts.
    pub(super) fn wait(
        &mut self,
        mut done: impl FnMut(&mut Self) -> Verdict<bool>,
    ) -> Verdict<bool> {
        let (mut timer, mut idle_rounds) = (Timer::new(self.kit.patience), 0_u32);
        while !done(self)? {
            if self.poll_all()? {
                (timer, idle_rounds) = (Timer::new(self.kit.patience), 0);
            } else if timer.has_run_out() {
                return done(self);
            } else {
                // A transport's own threads may need this core.
                thread::sleep(MOMENT.min(Duration::from_micros(10) * idle_rounds));
                idle_rounds = idle_rounds.saturating_add(1);
            }
        }
        Ok(true)
    }

    /// Gives what must not happen a little time to.
    pub(super) fn linger(&mut self) -> Verdict {
        for _ in 0..3 {
            thread::sleep(MOMENT);
            self.poll_all()?;
        }
        Ok(())
    }

    /// Runs dry every station that is not paused. True if there was any event.
    pub(super) fn poll_all(&mut self) -> Verdict<bool> {
        let mut moved = false;
        for at in 0..self.stations.len() {
            moved |= self.stations[at].is_polled() && self.run_dry(at)?;
        }
        Ok(moved)
    }

    /// This ends, since each event either settles something that was due or is a violation.
    pub(super) fn run_dry(&mut self, at: usize) -> Verdict<bool> {
        let moved = self.poll(at)?;
        while moved && self.poll(at)? {}
        Ok(moved)
    }

    pub(super) fn poll(&mut self, at: usize) -> Verdict<bool> {
        let event = self.stations[at].call("poll", |transport| {
            Some(match transport.poll()? {
                Event::Frame(peer, frame) => (peer, Polled::Frame(frame.to_vec())),
                Event::Failed(peer, error) => (peer, Polled::Failed(error.to_string())),
                Event::Finished(peer, token, result) => {
                    (peer, Polled::Finished(token, result.map_err(|error| error.to_string())))
                }
                other => unreachable!("the fabric of this release has no {other:?}"),
            })
        });
        let Some((peer, event)) = event else { return Ok(false) };
        let from = (0..self.stations.len()).find(|&station| self.peer(station) == peer);
        let Some(from) = from.filter(|&from| from != at || self.stations.len() == 1) else {
            return Rule::RightPeer
                .broken(format!("an event at node {at} names {peer}, which is not a peer of it"));
        };
        self.handle(Lane { from, to: at }, event).map(|()| true)
    }

    fn handle(&mut self, lane: Lane, event: Polled) -> Verdict {
        let Lane { from, to } = lane;
        match event {
            _ if !self.is_connected(lane.back()) => {
                // A frame that is known to be somebody else's was only misnamed.
                if let Polled::Frame(frame) = &event
                    && let Err(violation) = self.ledger.handle_arrival(lane, frame)
                    && violation.rule() == Rule::RightPeer
                {
                    return Err(violation);
                }
                Rule::Forgets
                    .broken(format!("an event at node {to} names node {from} after `disconnect`"))
            }
            Polled::Frame(frame) => self.ledger.handle_arrival(lane, &frame),
            Polled::Finished(token, result) => self.transfers.finish(lane.back(), token, result),
            Polled::Failed(error) if self.is_connected(lane) => Rule::NoFalseFailure
                .broken(format!("node {to} reported that node {from} had failed: {error}")),
            Polled::Failed(error) => match self.ledger.in_flight(lane) {
                0 => {
                    self.disconnect(lane.back());
                    Ok(())
                }
                missing => Rule::FailsLast.broken(format!(
                    "node {to} reported that node {from} had failed ({error}) before {missing} \
                     frames that `drained` had vouched for"
                )),
            },
        }
    }
}
