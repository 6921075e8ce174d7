//! A member's part in the group: it sends a stream, and checks everybody's.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::time::Instant;
use std::{mem, thread};

use anyhow::{Context, Result, ensure};
use farside_fabric::Peer;
use farside_sst::Error;
use farside_sst::group::{Delivery, Group, Message, View};
use serde::{Deserialize, Serialize};

use super::PATIENCE;
use super::stream::{EAGER, Stream, hash};
use super::talk::{Parting, Report, Settings};

/// How many messages are sent before waiting for them.
const BURST: u32 = 2;

/// What the group replicates, and hands to a joiner.
#[derive(Default, Deserialize, Serialize)]
struct State {
    /// The number of the next message.
    sequence: u64,
    digest: u64,
    senders: Vec<(Peer, Stream)>,
}

struct Replica<'a> {
    us: Peer,
    settings: &'a Settings,
    views: mpsc::Sender<View>,
    state: State,
    /// The state so far, while it arrives.
    chunks: Vec<u8>,
    view: Option<u64>,
    /// Those that are not yet reported.
    digests: Vec<u32>,
    undelivered: u32,
}

/// Runs until this member is told to leave, or is shut out. It passes each view on to `views`.
pub(super) fn run(
    mut group: Group,
    us: Peer,
    settings: &Settings,
    views: mpsc::Sender<View>,
    must_leave: &AtomicBool,
) -> Result<Parting> {
    let (state, chunks, view, digests, undelivered) = Default::default();
    let mut replica = Replica { us, settings, views, state, chunks, view, digests, undelivered };
    let mut ours = stream_of(us, settings);
    while !must_leave.swap(false, Ordering::Relaxed) {
        let outcome = replica.burst(&mut group, &mut ours);
        replica.report(outcome.is_ok());
        match outcome.map_err(anyhow::Error::downcast) {
            Ok(()) => thread::sleep(settings.rest),
            Err(Ok(end @ (Error::Minority { .. } | Error::Excluded { .. }))) => {
                return Ok(Parting::ShutOut(end.to_string()));
            }
            Err(Ok(error)) => return Err(error.into()),
            Err(Err(error)) => return Err(error),
        }
    }
    group.leave(PATIENCE)?;
    Ok(Parting::Left)
}

fn stream_of(sender: Peer, settings: &Settings) -> Stream {
    Stream::new((settings.seed, sender.id()), EAGER + settings.longest / 16)
}

impl Replica<'_> {
    /// Sends a few messages, and takes deliveries until they have come back.
    fn burst(&mut self, group: &mut Group, ours: &mut Stream) -> Result<()> {
        while self.view.is_none() {
            self.apply(group.recv(PATIENCE)?)?;
        }
        // After a failure, the deliveries that are left lead up to the same error.
        let sent = (0..BURST).try_for_each(|_| group.send(&ours.produce(), PATIENCE));
        if let Err(error @ Error::TimedOut { .. }) = sent.map_err(Error::from) {
            return Err(error.into());
        }
        self.undelivered = BURST;
        let start = Instant::now();
        while self.undelivered > 0 {
            self.apply(group.recv(PATIENCE)?)?;
            ensure!(start.elapsed() < PATIENCE, "the group goes on without our last message");
        }
        Ok(())
    }

    fn apply(&mut self, delivery: Delivery) -> Result<()> {
        match delivery {
            Delivery::Message(message) => self.deliver(&message)?,
            Delivery::View(view) => self.install(view)?,
            Delivery::StateWanted(mut writer) => {
                let state = serde_json::to_vec(&self.state)?;
                // This fails only if we are shut out, which the next delivery will say.
                if writer.write(&state, PATIENCE).is_ok() {
                    writer.finish();
                }
            }
            Delivery::StateStart(_) => self.chunks.clear(),
            Delivery::StateChunk(chunk) => self.chunks.extend(chunk),
            Delivery::StateEnd => self.state = serde_json::from_slice(&self.chunks)?,
            _ => {}
        }
        Ok(())
    }

    fn deliver(&mut self, message: &Message) -> Result<()> {
        let (state, sender) = (&mut self.state, message.source());
        let (due, came) = ((self.view, state.sequence), (Some(message.view()), message.sequence()));
        ensure!(due == came, "the group delivered (view, sequence) {came:?}, and not {due:?}");
        let stream = state.senders.iter_mut().find(|(peer, _)| *peer == sender);
        let (_, stream) = stream.with_context(|| format!("{sender} sent from outside the view"))?;
        stream.check(message.payload()).with_context(|| format!("in the group, from {sender}"))?;
        state.sequence += 1;
        state.digest = hash((state.digest, message.view(), sender));
        self.digests.push(state.digest as u32);
        self.undelivered -= u32::from(sender == self.us);
        Ok(())
    }

    fn install(&mut self, view: View) -> Result<()> {
        self.report(false);
        let (id, sequence, members) = (view.id(), view.sequence(), view.members().to_vec());
        let delivered = self.state.sequence;
        ensure!(sequence == delivered, "view {id} follows {sequence} messages, not {delivered}");
        let earlier = mem::take(&mut self.state.senders);
        let sender = |&peer: &Peer| {
            let known = earlier.iter().find(|(it, _)| *it == peer).cloned();
            known.unwrap_or_else(|| (peer, stream_of(peer, self.settings)))
        };
        self.state.senders = members.iter().map(sender).collect();
        self.view = Some(id);
        Report::View { id, sequence, members }.send();
        // If the traffic has failed, it has said so.
        drop(self.views.send(view));
        Ok(())
    }

    fn report(&mut self, has_its_own: bool) {
        if !self.digests.is_empty() {
            let digests = mem::take(&mut self.digests);
            let first = self.state.sequence - digests.len() as u64;
            Report::Delivered { first, digests, has_its_own }.send();
        }
    }
}
