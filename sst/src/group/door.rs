//! How members and joiners find each other, and open their links.
//!
//! A joiner knocks at every node that it knows. Members answer with who they all are and where,
//! again at each change of view, and the joiner asks each to open a link. Opening one blocks, so
//! it gets a thread, and the group goes on meanwhile.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::{Arc, Weak, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use farside_fabric::Window;
use farside_fabric::internal::connect::WireUp;
use farside_fabric::internal::job::{ControlChannel, Settings, decode, encode};
use farside_fabric::internal::progress::{Interest, Poller, Signal};
use farside_fabric::internal::text::printable;
use farside_fabric::internal::window::RawWindow;
use farside_fabric::{Error, Result};
use serde::{Deserialize, Serialize};

use super::protocol::{Card, Limits, MAX_MEMBERS, Ring};
use crate::{Node, Peer};

/// From a joiner.
#[derive(Serialize, Deserialize)]
enum Request {
    Knock(Card),
    Open { joiner: Card, member: Card },
}

/// From a member.
#[derive(Serialize, Deserialize)]
struct Answer {
    joiner: Card,
    ring_bytes: usize,
    /// A member's own address is left out, since the joiner has reached it.
    members: Vec<(Card, Option<SocketAddr>)>,
}

pub(super) struct Door {
    node: Node,
    name: String,
    us: Card,
    pub(super) ring_bytes: usize,
    post: Arc<ControlChannel>,
    opened: (mpsc::Sender<Opened>, mpsc::Receiver<Opened>),
    has_opened: Arc<Signal>,
    /// Those that have knocked, and the last view that they were told of.
    callers: Vec<(Card, Option<u64>)>,
    knocked_at: BTreeSet<Peer>,
    asked_to_open: BTreeSet<Card>,
    /// Tells the threads that their links are still wanted.
    life: Arc<()>,
}

pub(super) type Opened = (Card, Result<RawWindow>);

impl Door {
    pub(super) fn new(
        node: &Node,
        (name, us): (&str, Card),
        limits: Limits,
        poller: &Poller,
    ) -> Result<Self> {
        let has_opened = Arc::new(Signal::new()?);
        poller.watch(&*has_opened, Interest::Read)?;
        Ok(Self {
            node: node.clone(),
            name: name.to_owned(),
            us,
            ring_bytes: limits.ring_bytes,
            post: Arc::new(ControlChannel::new(node, poller)?),
            opened: mpsc::channel(),
            has_opened,
            callers: Vec::new(),
            knocked_at: BTreeSet::new(),
            asked_to_open: BTreeSet::new(),
            life: Arc::default(),
        })
    }

    #[inline]
    pub(super) fn has_news(&self) -> bool {
        self.post.has_news() | self.has_opened.take()
    }

    pub(super) fn next_opened(&self) -> Option<Opened> {
        self.opened.1.try_recv().ok()
    }

    /// For a member.
    pub(super) fn answer(&mut self, view: u64, members: &[Card]) {
        for (from, letter) in self.post.take(&self.mailbox("requests")) {
            match decode(&letter) {
                Ok(Request::Knock(joiner)) if joiner.peer == from => {
                    self.callers.retain(|(earlier, _)| earlier.peer != from);
                    self.callers.push((joiner, None));
                }
                Ok(Request::Open { joiner, member }) if member == self.us => {
                    self.open(joiner, None);
                }
                _ => {}
            }
        }
        let post = &self.post;
        self.callers.retain(|(it, _)| !members.contains(it) && post.address_of(it.peer).is_some());
        let mailbox = self.mailbox("answers");
        for (joiner, told) in self.callers.iter_mut().filter(|(_, told)| *told != Some(view)) {
            let members = members.iter().map(|&card| (card, post.address_of(card.peer))).collect();
            let answer = Answer { joiner: *joiner, ring_bytes: self.ring_bytes, members };
            post.send(joiner.peer, &mailbox, encode(&answer));
            *told = Some(view);
        }
    }

    /// For a joiner. True if a member has answered.
    pub(super) fn knock(&mut self) -> Result<bool> {
        for peer in self.node.peers() {
            if self.knocked_at.insert(peer) {
                self.post.send(peer, &self.mailbox("requests"), encode(&Request::Knock(self.us)));
            }
        }
        let letters = self.post.take(&self.mailbox("answers")).into_iter();
        for Answer { joiner, ring_bytes, members } in letters.filter_map(|it| decode(&it.1).ok()) {
            if joiner != self.us {
                continue;
            } else if members.len() >= MAX_MEMBERS {
                let name = printable(&self.name);
                return Err(Error::Misuse(format!(
                    "group `{name}` has {MAX_MEMBERS} members, which is the most"
                )));
            }
            self.ring_bytes = super::builder::check_ring(ring_bytes)?;
            // An earlier stay of ours may be listed until its loss is noticed.
            for (member, address) in
                members.into_iter().filter(|it| it.0.peer.id() != joiner.peer.id())
            {
                let is_reachable = address.or(self.post.address_of(member.peer)).is_some();
                if is_reachable && self.asked_to_open.insert(member) {
                    self.open(member, Some(address));
                }
            }
        }
        Ok(!self.asked_to_open.is_empty())
    }

    /// Starts to open a link. A joiner first `asks` for it, at an address if it needs one.
    pub(super) fn open(&self, other: Card, asks: Option<Option<SocketAddr>>) {
        let (node, post, us, requests) =
            (self.node.clone(), self.post.clone(), self.us, self.mailbox("requests"));
        let [first, second] = [us.min(other), us.max(other)];
        let name = format!(
            "{} ({}.{} and {}.{})",
            self.name,
            first.peer.id(),
            first.ticket,
            second.peer.id(),
            second.ticket
        );
        let builder = Window::builder(&name, Ring::window_words(self.ring_bytes / 8));
        let life = Arc::downgrade(&self.life);
        let open = move || {
            const DIALLING: Duration = Duration::from_secs(10);
            if let Some(address) = asks {
                if let Some(address) = address.filter(|_| post.address_of(other.peer).is_none()) {
                    node.add_node(other.peer.id(), address, DIALLING)?;
                }
                post.send(
                    other.peer,
                    &requests,
                    encode(&Request::Open { joiner: us, member: other }),
                );
            }
            let meet = |wire_up: &mut WireUp<'_>| await_peer(wire_up, &post, other.peer, &life);
            RawWindow::create(builder.peers([other.peer]), &node, "group link", meet)
        };
        let (opened, signal) = (self.opened.0.clone(), self.has_opened.clone());
        let report = move |outcome| {
            // The member may have gone meanwhile.
            drop(opened.send((other, outcome)));
            signal.raise();
        };
        let (thread, on_thread) =
            (thread::Builder::new().name("farside-link".to_owned()), report.clone());
        if let Err(error) = thread.spawn(move || on_thread(open())) {
            report(Err(Error::Link(format!("cannot start a thread to open a link: {error}"))));
        }
    }

    fn mailbox(&self, kind: &str) -> String {
        format!("{kind} for group `{}`", self.name)
    }
}

/// Waits until `peer` is opening the link too, or has gone, or the wire_up is out of time.
///
/// A member that has just left never comes. The wire_up's own wait for it would outlast our group,
/// and keep our node in the job.
fn await_peer(
    wire_up: &WireUp<'_>,
    post: &ControlChannel,
    peer: Peer,
    life: &Weak<()>,
) -> Result<()> {
    const NAPS: [Duration; 2] = [Duration::from_micros(200), Duration::from_millis(20)];
    let (membership, start) = (wire_up.membership(), Instant::now());
    let mailbox = format!("arrival at {}", membership.label());
    post.send(peer, &mailbox, Vec::new());
    while post.take(&mailbox).is_empty()
        && membership.lost(peer.id()).is_none()
        && start.elapsed() < Settings::of(membership.node()).join_timeout
    {
        if life.strong_count() == 0 {
            return Err(Error::Link("its group was closed meanwhile".to_owned()));
        }
        thread::sleep((start.elapsed() / 4).clamp(NAPS[0], NAPS[1]));
    }
    Ok(())
}
