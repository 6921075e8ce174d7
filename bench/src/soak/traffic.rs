//! A member's active and tagged messages, in a new communicator for each view of the group.
//!
//! Each pair goes through rounds. A round is some requests and their echoes, some tagged messages
//! each way, and a word on whether it was the last. So two survivors go on in a communicator that
//! has lost others, and end it knowing that everything arrived.

use std::collections::BTreeMap;
use std::sync::mpsc::{Receiver, TryRecvError};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};
use std::{mem, thread};

use anyhow::{Context, Result, ensure};
use farside_msgpass::{Comm, Endpoint, Error, HandlerId, Node, NodeId, Rank, SharedBuffer, Tag};
use farside_sst::group::View;
use fastrand::Rng;

use super::PATIENCE;
use super::stream::{EAGER, Stream, hash};
use super::talk::{Report, Settings, Tally};

const REQUEST: HandlerId = HandlerId(0);
const ECHO: HandlerId = HandlerId(1);
const DATA: Tag = Tag(0);
const LAST_WORD: Tag = Tag(1);
const UNUSED: Tag = Tag(2);

/// What the handlers share with the rounds.
struct Inbox {
    /// For each peer, its requests and the echoes of ours.
    streams: BTreeMap<(NodeId, HandlerId), Stream>,
    unanswered: BTreeMap<NodeId, u32>,
    tally: Tally,
}

/// Our dealings with one peer.
struct Pair {
    id: NodeId,
    rank: Rank,
    requests: Stream,
    outgoing: Stream,
    incoming: Stream,
    is_over: bool,
}

struct Session<'a> {
    view: u64,
    comm: Comm,
    inbox: Arc<Mutex<Inbox>>,
    settings: &'a Settings,
    rng: Rng,
}

/// Runs until `views` ends.
pub(super) fn run(node: &Node, settings: &Settings, views: &Receiver<View>) -> Result<()> {
    let mut next = None;
    while let Some(view) = next.take().or_else(|| views.recv().ok()) {
        let (mut session, mut pairs) = match Session::open(node, &view, settings) {
            Ok(opened) => opened,
            Err(hang @ Error::TimedOut { .. }) => return Err(hang.into()),
            Err(error) => {
                Report::Unopened { view: view.id(), why: error.to_string() }.send();
                continue;
            }
        };
        while !pairs.is_empty() {
            let news = views.try_recv();
            let is_last = !matches!(news, Err(TryRecvError::Empty));
            next = news.ok();
            session.round(&mut pairs, is_last).with_context(|| format!("in view {}", view.id()))?;
            thread::sleep(settings.rest);
        }
        session.comm.close(PATIENCE).or_else(|error| match error {
            Error::PeerLost(lost) => {
                report_loss(view.id(), lost.peer().id(), &lost);
                Ok(())
            }
            error => Err(error),
        })?;
    }
    Ok(())
}

fn report_loss(view: u64, peer: NodeId, why: &impl ToString) {
    Report::Lost { view, peer, why: why.to_string() }.send();
}

/// It holds the count of messages so far, or else the loss of the very last would pass unseen.
fn last_word(stream: &Stream, is_last: bool) -> Vec<u8> {
    stream.count().to_le_bytes().into_iter().chain([is_last.into()]).collect()
}

fn lock(inbox: &Mutex<Inbox>) -> MutexGuard<'_, Inbox> {
    inbox.lock().expect("a panic ends the process")
}

impl Inbox {
    fn check(&mut self, from: NodeId, handler: HandlerId, payload: &[u8]) {
        let stream = self.streams.get_mut(&(from, handler)).expect("it is a member");
        if let Err(flaw) = stream.check(payload) {
            Report::Failed(format!("at {handler}, from node {from}: {flaw}")).send();
        }
        self.tally.active += 1;
        self.tally.bytes += payload.len() as u64;
        if handler == ECHO {
            self.unanswered.entry(from).and_modify(|count| *count -= 1);
        }
    }
}

impl<'a> Session<'a> {
    fn open(node: &Node, view: &View, settings: &'a Settings) -> Result<(Self, Vec<Pair>), Error> {
        let (us, name) = (node.id(), (settings.seed, view.id()));
        let active = |from, to| Stream::new((name, from, to, REQUEST), 2 * EAGER);
        let tagged = |from, to| Stream::new((name, from, to), settings.longest);
        let peers = || view.members().iter().copied().filter(|peer| peer.id() != us);
        let streams = peers()
            .map(|peer| peer.id())
            .flat_map(|id| [((id, REQUEST), active(id, us)), ((id, ECHO), active(us, id))]);
        let (unanswered, tally) = Default::default();
        let inbox = Arc::new(Mutex::new(Inbox { streams: streams.collect(), unanswered, tally }));

        let (requests, echoes) = (inbox.clone(), inbox.clone());
        let endpoint = Endpoint::builder(&format!("view {}", view.id()))
            .peers(peers())
            .handler(REQUEST, move |message| {
                let payload = message.payload();
                lock(&requests).check(message.source(), REQUEST, payload);
                message.reply(ECHO, payload)
            })
            .handler(ECHO, move |message| {
                lock(&echoes).check(message.source(), ECHO, message.payload());
                Ok(())
            })
            .create(node)?;
        endpoint.set_deadline(PATIENCE);

        let ranks = (0..).map(Rank).zip(endpoint.members().iter().map(|peer| peer.id()));
        let pairs = ranks.filter(|&(_, id)| id != us).map(|(rank, id)| {
            let (requests, outgoing, incoming) = (active(us, id), tagged(us, id), tagged(id, us));
            Pair { id, rank, requests, outgoing, incoming, is_over: false }
        });
        let (pairs, rng) = (pairs.collect(), Rng::with_seed(hash((name, us))));
        Ok((Self { view: view.id(), comm: Comm::new(endpoint), inbox, settings, rng }, pairs))
    }

    /// Takes out of `pairs` those that have ended, and those whose peer is lost.
    fn round(&mut self, pairs: &mut Vec<Pair>, is_last: bool) -> Result<()> {
        let mut rng = self.rng.fork();
        self.with_each(pairs, |pair| self.request(pair, rng.u32(1..=2)))?;
        self.with_each(pairs, |pair| self.await_echoes(pair))?;

        let (comm, mut owned, mut shared) = (&self.comm, Vec::new(), Vec::new());
        self.with_each(pairs, |pair| {
            for _ in 0..rng.u32(1..=3) {
                let message = pair.outgoing.produce();
                if message.len() > EAGER && rng.u8(..4) == 0 {
                    let mut buffer = SharedBuffer::zeroed(message.len())?;
                    buffer.copy_from_slice(&message);
                    shared.push((pair.id, comm.start_send(pair.rank, DATA, buffer)?));
                } else {
                    owned.push((pair.id, comm.start_send(pair.rank, DATA, message)?));
                }
            }
            let word = last_word(&pair.outgoing, is_last);
            owned.push((pair.id, comm.start_send(pair.rank, LAST_WORD, word)?));
            Ok(())
        })?;
        self.with_each(pairs, |pair| self.receive(pair, &mut rng))?;
        self.with_each(pairs, |&mut Pair { id, .. }| {
            owned.extract_if(.., |it| it.0 == id).try_for_each(|it| it.1.wait().map(drop))?;
            Ok(shared.extract_if(.., |it| it.0 == id).try_for_each(|it| it.1.wait().map(drop))?)
        })?;

        pairs.retain(|pair| !pair.is_over && !is_last);
        Report::Round { view: self.view, tally: mem::take(&mut lock(&self.inbox).tally) }.send();
        Ok(())
    }

    /// The loss of a pair's own peer ends that pair. Any other error is a failure.
    fn with_each(
        &self,
        pairs: &mut Vec<Pair>,
        mut step: impl FnMut(&mut Pair) -> Result<()>,
    ) -> Result<()> {
        for mut pair in mem::take(pairs) {
            let Err(error) = step(&mut pair) else {
                pairs.push(pair);
                continue;
            };
            match error.downcast_ref() {
                Some(Error::PeerLost(lost)) if lost.peer().id() == pair.id => {
                    report_loss(self.view, pair.id, lost);
                }
                _ => return Err(error.context(format!("with node {}", pair.id))),
            }
        }
        Ok(())
    }

    fn request(&self, pair: &mut Pair, count: u32) -> Result<()> {
        lock(&self.inbox).unanswered.insert(pair.id, count);
        let send = |_| self.comm.endpoint().send(pair.id, REQUEST, &pair.requests.produce());
        Ok((0..count).try_for_each(send)?)
    }

    fn await_echoes(&self, pair: &Pair) -> Result<()> {
        let (endpoint, start) = (self.comm.endpoint(), Instant::now());
        let is_answered = || lock(&self.inbox).unanswered[&pair.id] == 0;
        // Once any peer has failed, `wait_until` does not wait.
        while let Err(error) = endpoint.wait_until(PATIENCE, is_answered) {
            ensure!(matches!(error, Error::PeerLost(_)), error);
            self.check_presence(pair)?;
            ensure!(start.elapsed() < PATIENCE, "no echo came: {}", endpoint.stall_report()?);
            thread::sleep(Duration::from_millis(1));
        }
        Ok(())
    }

    fn check_presence(&self, pair: &Pair) -> Result<(), Error> {
        self.comm.try_probe(pair.rank, UNUSED).map(drop)
    }

    /// Takes a round's messages, into every kind of buffer. With any tag, so that order shows.
    fn receive(&self, pair: &mut Pair, rng: &mut Rng) -> Result<()> {
        let (comm, from, room) = (&self.comm, pair.rank, self.settings.longest);
        loop {
            let (message, status) = match rng.u8(..8) {
                0 => {
                    let request = comm.start_recv(from, Tag::ANY, SharedBuffer::zeroed(room)?)?;
                    let (buffer, status) = request.wait()?;
                    (buffer[..status.byte_len()].to_vec(), status)
                }
                1 | 2 => comm.start_recv(from, Tag::ANY, vec![0; room])?.wait()?,
                3 | 4 => {
                    let mut buffer = vec![0; room];
                    let status = comm.recv(from, Tag::ANY, &mut buffer[..])?;
                    (buffer, status)
                }
                _ => comm.recv_vec(from, Tag::ANY)?,
            };
            let message = &message[..status.byte_len()];
            if status.tag() == LAST_WORD {
                pair.is_over = message == last_word(&pair.incoming, true);
                let is_whole = pair.is_over || message == last_word(&pair.incoming, false);
                ensure!(is_whole, "a round ended before tagged message {}", pair.incoming.count());
                return Ok(());
            }
            pair.incoming.check(message).context("in the tagged messages")?;
            let tally = &mut lock(&self.inbox).tally;
            tally.tagged += 1;
            tally.long += u64::from(message.len() > EAGER);
            tally.bytes += message.len() as u64;
        }
    }
}
