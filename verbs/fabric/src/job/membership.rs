//! A window's, table's or endpoint's hold on its name and its members.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use crate::job::control::{DepartureNotice, Member, News, StatusHandler, encode};
use crate::peer::Loss;
use crate::peer_map::PeerMap;
use crate::progress::{Interest, Poller, Signal};
use crate::text::printable;
use crate::{Deadline, Departure, Error, Node, NodeId, PeerLost, Result, Sleep, lock};

const MAX_NAME: usize = 255;

/// The name of an open window, table or endpoint, and the peers that it is open with.
///
/// It tells its owner when members go, and tells the members when it is dropped.
#[derive(Debug)]
pub struct Membership {
    /// The kind and the name, as messages show them: "table `solver`".
    label: String,
    entries: PeerMap<Entry>,
    departures: Arc<Signal>,
    /// A failure that we know of only from a member.
    hearsay: OnceLock<Loss>,
    poller: Poller,
    node: Node,
}

#[derive(Debug)]
struct Entry {
    member: Arc<Member>,
    /// Set when we have told this member that we are going.
    withdrawn: Option<PeerLost>,
}

impl Membership {
    /// Takes a name on this node, to be shared with `members`.
    pub(crate) fn claim(
        node: &Node,
        kind: &str,
        name: &str,
        members: Vec<Arc<Member>>,
    ) -> Result<Self> {
        if name.len() > MAX_NAME {
            return Err(Error::Misuse(format!("a name has at most {MAX_NAME} bytes")));
        }
        let mesh = node.mesh();
        let entry = |member: Arc<Member>| (member.peer().id(), Entry { member, withdrawn: None });
        let entries = members.into_iter().map(entry).collect();

        let (departures, poller) = (mesh.subscribe(News::Departure)?, Poller::new()?);
        poller.watch(&*departures, Interest::Read)?;
        let label = format!("{kind} `{}`", printable(name));
        if !lock(node.open_names()).insert(label.clone()) {
            return Err(Error::NameInUse(label));
        }
        Ok(Self {
            label,
            entries,
            departures,
            hearsay: OnceLock::new(),
            poller,
            node: node.clone(),
        })
    }

    /// The node that this is open on.
    pub fn node(&self) -> &Node {
        &self.node
    }

    /// The kind and the name, for messages.
    pub fn label(&self) -> &str {
        &self.label
    }

    /// Wakes at departures. The owner adds its links.
    pub fn poller(&self) -> &Poller {
        &self.poller
    }

    pub(crate) fn members(&self) -> impl Iterator<Item = &Member> {
        self.entries.iter().map(|entry| &*entry.member)
    }

    /// The same at every node that has opened this with the same members.
    pub fn digest_of_members(&self) -> [u8; 32] {
        let all: BTreeSet<_> =
            self.members().map(Member::peer).chain([self.node.as_peer()]).collect();
        blake3::hash(&encode(&all)).into()
    }

    /// What [`changed`](Self::changed) takes.
    pub fn departures(&self) -> &Signal {
        &self.departures
    }

    /// Whether a member may have gone since the last call. A plain load when none has.
    #[inline]
    pub fn changed(&self) -> bool {
        self.departures.take()
    }

    /// Why a member is gone, if it is.
    pub fn lost(&self, id: NodeId) -> Option<PeerLost> {
        let entry = self.entries.find(id)?;
        entry.withdrawn.clone().or_else(|| entry.member.gone_from(&self.label))
    }

    /// Whether the program has taken a member out of the job with `remove_node`.
    pub fn is_removed(&self, id: NodeId) -> bool {
        self.entries.find(id).is_some_and(|entry| entry.member.is_removed())
    }

    /// Whether another peer holds a member's id now, so that it can no longer be removed.
    pub fn is_replaced(&self, id: NodeId) -> bool {
        let holder = self.node.mesh().member(id).ok();
        self.entries.find(id).zip(holder).is_some_and(|(it, now)| !Arc::ptr_eq(&it.member, &now))
    }

    /// The failure of a member, as we know it or else on the word of `reporter`.
    pub fn failure_of(&self, id: NodeId, how: Departure, reporter: NodeId) -> Option<PeerLost> {
        let hearsay =
            DepartureNotice::new(how, format!("has failed, as node {reporter} found"), None);
        let known = self.lost(id).filter(|lost| lost.departure().is_failure());
        known.or_else(|| {
            let lost = self.entries.find(id)?.member.lost(hearsay);
            lost.first_failure().inspect(|&loss| _ = self.hearsay.set(loss.clone()));
            Some(lost)
        })
    }

    /// Lets `handler` answer the members' [queries](Self::query_status), for as long as it lives.
    pub fn set_status_handler(&self, handler: Arc<dyn StatusHandler>) {
        self.node.mesh().set_status_handler(&self.label, &handler);
    }

    /// What the status handlers of these members answer. `None` for one that has not in time.
    pub fn query_status(
        &self,
        ids: &[NodeId],
        question: &[u8],
        deadline: &mut Deadline,
    ) -> Vec<Option<Vec<u8>>> {
        let ask = |&id| {
            self.entries
                .find(id)
                .map(|entry| (&entry.member, entry.member.ask(&self.label, question)))
        };
        let asked: Vec<_> = ids.iter().map(ask).collect();
        // If the wait cannot be set up, nobody has answered in time.
        let _ = self.node.mesh().wait(deadline, Sleep::UntilWoken, || {
            let mut asked = asked.iter().flatten();
            Ok(asked.all(|(m, ticket)| m.has_answered(*ticket) || m.fate().is_some()).then_some(()))
        });
        asked.into_iter().map(|asked| asked.and_then(|(m, ticket)| m.take_answer(ticket))).collect()
    }

    /// Gives up on a member whose link has broken, and says why it did.
    #[cold]
    pub fn report_broken_link(&mut self, id: NodeId, fault: &dyn Display) -> PeerLost {
        // A link usually breaks because the member died or left, and that news is on its way.
        const NEWS_TRAVELS: Duration = Duration::from_secs(1);
        let news = || Ok(self.lost(id));
        if let Ok(Some(lost)) =
            self.node.mesh().wait(&mut NEWS_TRAVELS.into(), Sleep::UntilWoken, news)
        {
            return lost;
        }
        let (label, us) = (&self.label, self.node.as_peer());
        let ours = format!("lost its link to node {id} for {label}: {fault}");
        let theirs = format!("cannot be reached from {us} for {label}: {fault}");
        self.withdraw(id, Departure::Suspected, ours, theirs)
    }

    /// Parts from one member. `ours` is what it reads that we did; `theirs` is said of it here.
    pub(crate) fn withdraw(
        &mut self,
        id: NodeId,
        departure: Departure,
        ours: String,
        theirs: String,
    ) -> PeerLost {
        let Entry { member, withdrawn } = self.entries.find_mut(id).expect("only members withdraw");
        let withdraw = || {
            member.close(&self.label, DepartureNotice::new(departure, ours, None));
            member.lost(DepartureNotice::new(departure, theirs, None))
        };
        withdrawn.get_or_insert_with(withdraw).clone()
    }

    /// Tells the members that this could not be opened, and why.
    pub(crate) fn give_up(mut self, error: &dyn Display) {
        let reason = format!("could not open {}: {error}", self.label);
        self.close(&DepartureNotice::new(Departure::Left, reason, self.first_failure()));
    }

    /// What to give as the reason for our going.
    fn first_failure(&self) -> Option<Loss> {
        let failure = |member: &Member| self.lost(member.peer().id())?.first_failure().cloned();
        let mut known: Vec<_> = self.members().filter_map(failure).collect();
        known.extend(
            self.hearsay.get().cloned().into_iter().chain(self.node.mesh().first_failure()),
        );
        // One that the program has dealt with is the least likely reason.
        known.into_iter().min_by_key(|loss| self.is_removed(loss.peer.id()))
    }

    fn close(&mut self, notice: &DepartureNotice) {
        for entry in
            std::mem::take(&mut self.entries).iter().filter(|entry| entry.withdrawn.is_none())
        {
            entry.member.close(&self.label, notice.clone());
        }
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        self.close(&DepartureNotice::on_drop(
            format!("closed {}", self.label),
            self.first_failure(),
        ));
        lock(self.node.open_names()).remove(&self.label);
    }
}
