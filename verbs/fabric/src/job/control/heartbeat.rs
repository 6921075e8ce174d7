//! Noticing members that are stopped or cut off.
//!
//! A link between hosts or containers can fail alone, so each end pings the other. Within one, only
//! processes fail, and if all pinged all, an idle job of 64 would take a tenth of a core. So each
//! node keeps a few monitors, and tells the others not to ping it. A monitor whose ping goes
//! unanswered raises an alarm, and for a while all ping all again. So does a neighbour's departure,
//! since it may have been a monitor, or have stopped half-way through its goodbyes.

use std::collections::BTreeSet;
use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::member::{DepartureNotice, Member};
use super::mesh::{Mesh, News};
use super::node_info::NodeInfo;
use crate::{Deadline, Departure, Peer};

/// A member is suspected after this many unanswered pings. Counting pings, not time, lets a job
/// that was suspended as a whole go on.
const PINGS_PER_TIMEOUT: u32 = 4;
/// A node with no more neighbours than this is pinged by them all.
const FEW: usize = 8;
const MONITORS: usize = 2;

/// Those who ping a node for the rest.
pub(super) type Monitors = [Peer; MONITORS];

pub(super) struct Heartbeat {
    timeout: Duration,
    next: Deadline,
    /// How many more beats go to every member.
    alarm: u32,
    /// The neighbours since the last beat.
    seen: BTreeSet<Peer>,
}

impl Heartbeat {
    pub(super) fn new(timeout: Duration) -> Self {
        Self {
            timeout,
            next: (timeout / PINGS_PER_TIMEOUT).into(),
            alarm: 0,
            seen: BTreeSet::new(),
        }
    }

    /// Beats if it is time to, and says how long it is until the next.
    pub(super) fn keep(&mut self, mesh: &Mesh) -> Duration {
        let is_due = self.next.remaining(Instant::now()).is_zero();
        if mesh.take_change() || is_due {
            let neighbours = neighbours(mesh);
            assign_monitors(&neighbours);
            self.seen.extend(neighbours.iter().map(|member| member.peer()));
        }
        if is_due {
            self.beat(mesh);
            self.next = (self.timeout / PINGS_PER_TIMEOUT).into();
        }
        self.next.remaining(Instant::now())
    }

    /// Passes the alarm on, since whoever raised it may not know all of our neighbours.
    pub(super) fn hear_alarm(&mut self, mesh: &Mesh) {
        if self.alarm == 0 {
            self.raise_alarm(mesh);
        }
        self.alarm = PINGS_PER_TIMEOUT;
    }

    fn raise_alarm(&mut self, mesh: &Mesh) {
        self.alarm = PINGS_PER_TIMEOUT;
        neighbours(mesh).iter().for_each(|member| member.alarm());
    }

    fn beat(&mut self, mesh: &Mesh) {
        let here = neighbours(mesh).iter().map(|member| member.peer()).collect();
        let mut is_in_doubt = !mem::replace(&mut self.seen, here).is_subset(&self.seen);
        for member in mesh.members().iter().filter(|member| member.fate().is_none()) {
            let unanswered = member.ping(|monitor| self.alarm == 0 && self.seen.contains(&monitor));
            is_in_doubt |= unanswered > 0 && self.seen.contains(&member.peer());
            if unanswered >= PINGS_PER_TIMEOUT {
                self.suspect(member);
                mesh.announce(News::Departure);
            }
        }
        self.alarm = self.alarm.saturating_sub(1);
        if is_in_doubt {
            self.raise_alarm(mesh);
        }
    }

    fn suspect(&self, member: &Member) {
        let (peer, timeout) = (member.peer(), self.timeout);
        let ours = format!("gave up on {peer}, which was silent for {timeout:?}");
        let theirs = format!(
            "has been silent for {timeout:?}, so it is stopped or cut off \
             (FARSIDE_PEER_TIMEOUT sets the limit)"
        );
        member.dismiss(
            DepartureNotice::new(Departure::Suspected, ours, None),
            DepartureNotice::new(Departure::Suspected, theirs, None),
        );
    }
}

/// The living members that no network parts from us, from the next id on and round again.
fn neighbours(mesh: &Mesh) -> Vec<Arc<Member>> {
    let is_near = |info: &NodeInfo| {
        info.shares_host_with(&mesh.info) && info.address.ip() == mesh.info.address.ip()
    };
    let mut members = mesh.members();
    members.retain(|member| member.fate().is_none() && is_near(&member.info));
    let lower = members.partition_point(|member| member.peer().id() < mesh.info.peer.id());
    members.rotate_left(lower);
    members
}

fn assign_monitors(neighbours: &[Arc<Member>]) {
    let first = neighbours.first_chunk().filter(|_| neighbours.len() > FEW);
    let monitors = first.map(|first: &[_; MONITORS]| first.each_ref().map(|member| member.peer()));
    for (position, member) in neighbours.iter().enumerate() {
        member.set_monitors(monitors.filter(|_| position >= MONITORS));
    }
}
