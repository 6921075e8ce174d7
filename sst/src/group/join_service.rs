//! How members and joiners find each other, and open their links.
//!
//! A joiner sends a join request to every node that it knows. Members answer with who they all are
//! and where, again at each change of view, and the joiner asks each to open a link. Opening one
//! blocks, so it gets a thread, and the group goes on meanwhile.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::{Arc, Weak};
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_queue::SegQueue;
use farside_fabric::Window;
use farside_fabric::internal::connect::WireUp;
use farside_fabric::internal::job::{ControlChannel, Settings, decode, encode};
use farside_fabric::internal::progress::{Interest, Poller, Signal};
use farside_fabric::internal::text::printable;
use farside_fabric::internal::window::RawWindow;
use farside_fabric::{Error, Result};
use serde::{Deserialize, Serialize};

use super::protocol::{Limits, MAX_MEMBERS, MemberId, Ring};
use crate::{Node, Peer};

/// From a joiner.
#[derive(Serialize, Deserialize)]
enum Request {
    Join(MemberId),
    Open { joiner: MemberId, member: MemberId },
}

/// From a member.
#[derive(Serialize, Deserialize)]
struct Answer {
    joiner: MemberId,
    ring_bytes: usize,
    /// A member's own address is left out, since the joiner has reached it.
    members: Vec<(MemberId, Option<SocketAddr>)>,
}

pub(super) struct JoinService {
    node: Node,
    name: String,
    us: MemberId,
    pub(super) ring_bytes: usize,
    control: Arc<ControlChannel>,
    /// The threads hold it weakly, and so learn when their links are no longer wanted.
    opened: Arc<SegQueue<Opened>>,
    has_opened: Arc<Signal>,
    /// Those that have asked to join, and the last view that they were told of.
    joiners: Vec<(MemberId, Option<u64>)>,
    requested_from: BTreeSet<Peer>,
    asked_to_open: BTreeSet<MemberId>,
}

pub(super) type Opened = (MemberId, Result<RawWindow>);

impl JoinService {
    pub(super) fn new(
        node: &Node,
        (name, us): (&str, MemberId),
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
            control: Arc::new(ControlChannel::new(node, poller)?),
            opened: Arc::default(),
            has_opened,
            joiners: Vec::new(),
            requested_from: BTreeSet::new(),
            asked_to_open: BTreeSet::new(),
        })
    }

    #[inline]
    pub(super) fn has_news(&self) -> bool {
        self.control.has_news() | self.has_opened.take()
    }

    pub(super) fn next_opened(&self) -> Option<Opened> {
        self.opened.pop()
    }

    /// For a member.
    pub(super) fn answer(&mut self, view: u64, members: &[MemberId]) {
        for (from, request) in self.control.take(&self.mailbox("requests")) {
            match decode(&request) {
                Ok(Request::Join(joiner)) if joiner.peer == from => {
                    self.joiners.retain(|(earlier, _)| earlier.peer != from);
                    self.joiners.push((joiner, None));
                }
                Ok(Request::Open { joiner, member }) if member == self.us => {
                    self.open(joiner, None);
                }
                _ => {}
            }
        }
        let control = &self.control;
        self.joiners
            .retain(|(it, _)| !members.contains(it) && control.address_of(it.peer).is_some());
        let mailbox = self.mailbox("answers");
        for (joiner, told) in self.joiners.iter_mut().filter(|(_, told)| *told != Some(view)) {
            let members = members.iter().map(|&id| (id, control.address_of(id.peer))).collect();
            let answer = Answer { joiner: *joiner, ring_bytes: self.ring_bytes, members };
            control.send(joiner.peer, &mailbox, encode(&answer));
            *told = Some(view);
        }
    }

    /// For a joiner. True if a member has answered.
    pub(super) fn request_join(&mut self) -> Result<bool> {
        for peer in self.node.peers() {
            if self.requested_from.insert(peer) {
                self.control.send(peer, &self.mailbox("requests"), encode(&Request::Join(self.us)));
            }
        }
        let answers = self.control.take(&self.mailbox("answers")).into_iter();
        for Answer { joiner, ring_bytes, members } in answers.filter_map(|it| decode(&it.1).ok()) {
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
                let is_reachable = address.or(self.control.address_of(member.peer)).is_some();
                if is_reachable && self.asked_to_open.insert(member) {
                    self.open(member, Some(address));
                }
            }
        }
        Ok(!self.asked_to_open.is_empty())
    }

    /// Starts to open a link. A joiner first `asks` for it, at an address if it needs one.
    pub(super) fn open(&self, other: MemberId, asks: Option<Option<SocketAddr>>) {
        let (node, control, us, requests) =
            (self.node.clone(), self.control.clone(), self.us, self.mailbox("requests"));
        let [first, second] = [us.min(other), us.max(other)];
        let name = format!(
            "{} ({}.{} and {}.{})",
            self.name,
            first.peer.id(),
            first.incarnation,
            second.peer.id(),
            second.incarnation
        );
        let builder = Window::builder(&name, Ring::window_words(self.ring_bytes / 8));
        let wanted_by = Arc::downgrade(&self.opened);
        let open = move || {
            const DIALLING: Duration = Duration::from_secs(10);
            if let Some(address) = asks {
                if let Some(address) = address.filter(|_| control.address_of(other.peer).is_none())
                {
                    node.add_node(other.peer.id(), address, DIALLING)?;
                }
                control.send(
                    other.peer,
                    &requests,
                    encode(&Request::Open { joiner: us, member: other }),
                );
            }
            let await_other =
                |wire_up: &mut WireUp<'_>| await_peer(wire_up, &control, other.peer, &wanted_by);
            RawWindow::create(builder.peers([other.peer]), &node, "group link", await_other)
        };
        let (opened, signal) = (Arc::downgrade(&self.opened), self.has_opened.clone());
        let report = move |outcome| {
            // The member may have gone meanwhile.
            if let Some(opened) = opened.upgrade() {
                opened.push((other, outcome));
                signal.raise();
            }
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

/// Waits until `peer` is opening the link too, or has gone, or the wire-up is out of time.
///
/// A member that has just left never comes. The wire-up's own wait for it would outlast our group,
/// and keep our node in the job.
fn await_peer(
    wire_up: &WireUp<'_>,
    control: &ControlChannel,
    peer: Peer,
    wanted_by: &Weak<SegQueue<Opened>>,
) -> Result<()> {
    const NAPS: [Duration; 2] = [Duration::from_micros(200), Duration::from_millis(20)];
    let (membership, start) = (wire_up.membership(), Instant::now());
    let mailbox = format!("arrival at {}", membership.label());
    control.send(peer, &mailbox, Vec::new());
    while control.take(&mailbox).is_empty()
        && membership.lost(peer.id()).is_none()
        && start.elapsed() < Settings::of(membership.node()).join_timeout
    {
        if wanted_by.strong_count() == 0 {
            return Err(Error::Link("its group was closed meanwhile".to_owned()));
        }
        thread::sleep((start.elapsed() / 4).clamp(NAPS[0], NAPS[1]));
    }
    Ok(())
}
