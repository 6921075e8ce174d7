//! Who is a member, who may become one, and who wants to hear of it.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::ops::{Deref, DerefMut};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Mutex, MutexGuard, RwLockReadGuard, Weak};

use farside_verbs::Origin;

use super::handshake::{Answer, Dial, DialError, OTHER_USER, Purpose, Request, Verdict};
use super::key::Key;
use super::member::{DepartureNotice, Member};
use super::node_info::NodeInfo;
use super::service::PollToken;
use super::status::{StatusHandler, StatusHandlers};
use super::wire::Wire;
use crate::error::During;
use crate::peer::{KnownFailures, Loss};
use crate::process::{check_origin, hold_off_forks};
use crate::progress::{Interest, Poller, Signal, Sleeper, Step, wait};
use crate::{Deadline, Departure, Error, NodeId, Result, Sleep, lock};

/// The state that a node's callers share with its service thread.
#[derive(Debug)]
pub(crate) struct Mesh {
    pub(crate) info: NodeInfo,
    pub(crate) origin: Origin,
    pub(crate) known_failures: KnownFailures,
    pub(super) key: Key,
    pub(super) poller: Poller,
    pub(super) status_handlers: StatusHandlers,
    /// Wakes the service thread.
    pub(super) nudge: Signal,
    table: Mutex<MemberTable>,
    subscribers: Mutex<Vec<(News, Weak<Signal>)>>,
}

#[derive(Debug, Default)]
struct MemberTable {
    /// A member that is gone stays until it is removed or its id rejoins.
    members: BTreeMap<NodeId, Arc<Member>>,
    dialling: BTreeSet<NodeId>,
    last_refusal: Option<String>,
    /// A caller may be waiting for this process to have a descriptor to spare.
    is_starved: bool,
    has_grown: bool,
    /// This is a rank 0 that waits for the other ranks.
    is_forming: bool,
    closed: bool,
}

struct TableGuard<'a> {
    /// First, so that it is unlocked first.
    table: MutexGuard<'a, MemberTable>,
    _no_fork: RwLockReadGuard<'static, ()>,
}

impl Deref for TableGuard<'_> {
    type Target = MemberTable;

    fn deref(&self) -> &MemberTable {
        &self.table
    }
}

impl DerefMut for TableGuard<'_> {
    fn deref_mut(&mut self) -> &mut MemberTable {
        &mut self.table
    }
}

/// How much something matters. A subscriber hears of its own level and those above.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum News {
    Any,
    Departure,
}

impl Mesh {
    pub(super) fn new(info: NodeInfo, key: Key) -> Result<Self> {
        let (known_failures, status_handlers, table, subscribers) = Default::default();
        let (origin, poller, nudge) = (Origin::here(), Poller::new()?, Signal::new()?);
        Ok(Self {
            info,
            origin,
            known_failures,
            key,
            poller,
            status_handlers,
            nudge,
            table,
            subscribers,
        })
    }

    /// Whether to admit a launch's ranks.
    pub(crate) fn set_forming(&self, is_forming: bool) {
        self.table().is_forming = is_forming;
    }

    /// A forked child may still read it, so no fork finds it locked.
    fn table(&self) -> TableGuard<'_> {
        TableGuard { _no_fork: hold_off_forks(), table: lock(&self.table) }
    }

    /// Lets `handler` answer for `name`, for as long as it lives.
    pub(crate) fn set_status_handler(&self, name: &str, handler: &Arc<dyn StatusHandler>) {
        self.status_handlers.insert(name, handler);
        self.nudge.raise();
    }

    pub(crate) fn member(&self, id: NodeId) -> Result<Arc<Member>> {
        check_origin(self.origin)?;
        self.table().members.get(&id).cloned().ok_or(Error::UnknownNode(id))
    }

    /// In the order of their ids.
    pub(crate) fn members(&self) -> Vec<Arc<Member>> {
        self.table().members.values().cloned().collect()
    }

    /// Whether a member has come since the last call.
    pub(super) fn take_change(&self) -> bool {
        std::mem::take(&mut self.table().has_grown)
    }

    /// A failure that the application has not dealt with by removing the node.
    pub(crate) fn first_failure(&self) -> Option<Loss> {
        self.members().iter().find_map(|member| member.fate()?.first_failure().cloned())
    }

    pub(crate) fn remove(&self, id: NodeId) -> Result<()> {
        check_origin(self.origin)?;
        let member = self.table().members.remove(&id).ok_or(Error::UnknownNode(id))?;
        member.note_removal();
        member.dismiss(
            DepartureNotice::new(Departure::Removed, format!("removed {}", self.info.peer), None),
            DepartureNotice::new(Departure::Removed, "was removed from the job", None),
        );
        self.announce(News::Departure);
        Ok(())
    }

    /// Admits nobody from now on, and gives the members.
    pub(super) fn close(&self) -> Vec<Arc<Member>> {
        self.table().closed = true;
        self.members()
    }

    /// Leaves a job that could not form, and tells those who had come why.
    pub(crate) fn give_up(&self, error: &Error) {
        let notice = DepartureNotice::new(Departure::Left, format!("gave up: {error}"), None);
        self.close().iter().for_each(|member| member.say_goodbye(notice.clone()));
    }

    /// Why the last caller was turned away, which often explains a node that never arrives.
    pub(crate) fn last_refusal(&self) -> Option<String> {
        self.table().last_refusal.clone()
    }

    pub(super) fn note_refusal(&self, caller: Option<IpAddr>, reason: &str) {
        let caller = caller.map_or("this host".to_owned(), |ip| ip.to_string());
        let refusal = format!("a caller from {caller} was turned away: {reason}");
        tracing::debug!("{refusal}");
        self.table().last_refusal = Some(refusal);
    }

    pub(super) fn note_starvation(&self) {
        self.table().is_starved = true;
    }

    /// For one who awaits a caller: fails if there is no descriptor to accept it with.
    pub(crate) fn check_spare_descriptor(&self) -> Result<()> {
        if std::mem::take(&mut self.table().is_starved) {
            let spare = self.nudge.as_fd().try_clone_to_owned().map(drop);
            // To accept again, or to note again that it cannot.
            self.nudge.raise();
            spare.during("accept a connection")?;
        }
        Ok(())
    }

    /// Starts a call that will make `id` a member. `None` if it is a live one already.
    pub(crate) fn call(
        &self,
        id: NodeId,
        address: SocketAddr,
        purpose: Purpose,
    ) -> io::Result<Option<Call<'_>>> {
        let mut table = self.table();
        if table.live(id).is_some() {
            return Ok(None);
        }
        let dial = Dial::tcp(address, &self.key, self.request(id, purpose))?;
        table.dialling.insert(id);
        Ok(Some(Call { mesh: self, id, address, dial: Some(dial) }))
    }

    pub(crate) fn dial_tcp(&self, member: &Member, purpose: Purpose) -> io::Result<Dial> {
        Dial::tcp(member.info.address, &self.key, self.request(member.peer().id(), purpose))
    }

    pub(crate) fn dial_unix(&self, member: &Member, purpose: Purpose) -> io::Result<Dial> {
        Dial::unix(&member.info, &self.key, self.request(member.peer().id(), purpose))
    }

    fn request(&self, callee: NodeId, purpose: Purpose) -> Request {
        Request { caller: self.info.clone(), callee, purpose }
    }

    /// Decides on a caller that has proved that it holds the key.
    pub(super) fn admit(&self, answer: Answer, request: Request, from: Option<IpAddr>) {
        let Request { caller, callee, purpose } = request;
        let (us, them) = (self.info.peer.id(), caller.peer.id());
        let mut table = self.table();
        let known = table.live(them).cloned();
        let duplicate = known.as_ref().is_some_and(|known| known.peer() != caller.peer);
        let is_twin = duplicate && known.iter().any(|it| !it.info.shares_process_with(&caller));
        let verdict = match (purpose, &known) {
            (Purpose::Join | Purpose::Launch, _) if self.key.is_blank() && from.is_some() => {
                Verdict::Referral(self.info.clone())
            }
            _ if self.key.is_blank() && from.is_none() && !answer.is_same_user() => {
                Verdict::Refused(OTHER_USER.to_owned())
            }
            (Purpose::Launch, _) if table.closed => Verdict::Later,
            _ if table.closed => Verdict::Refused("it is leaving the job".to_owned()),
            _ if caller.is_of_another_job_than(&self.info) => Verdict::Refused(
                "the two are in different jobs; give each job its own FARSIDE_ROOT, or all ranks \
                 of one job the same FARSIDE_JOB"
                    .to_owned(),
            ),
            (Purpose::Launch, _) if !table.is_forming && !is_twin && callee == us => Verdict::Later,
            _ if them == us || duplicate => {
                Verdict::Refused(format!("the job already has a node {them}"))
            }
            _ if callee != us => Verdict::Refused(format!("that is the address of node {us}")),
            (Purpose::Stream(ticket), Some(member)) if member.expects_stream(ticket) => {
                Verdict::Welcome(self.info.clone())
            }
            (Purpose::Stream(_), _) => Verdict::Refused("it expects no such stream".to_owned()),
            // When two nodes dial each other, the call from the higher id is kept.
            (_, Some(_)) => Verdict::Crossed,
            (_, None) if us > them && table.dialling.contains(&them) => Verdict::Crossed,
            (_, None) => Verdict::Welcome(self.info.clone()),
        };
        // A caller that has hung up meanwhile needs no more.
        let Ok(wire) = answer.conclude(&verdict) else { return };
        match (verdict, purpose, known) {
            (Verdict::Welcome(_), Purpose::Stream(ticket), Some(member)) => {
                member.deliver_stream(ticket, wire.into_socket());
            }
            (Verdict::Welcome(_), ..) => {
                if let Err(error) = self.enrol(&mut table, caller, from, wire) {
                    table.last_refusal = Some(error.to_string());
                }
            }
            (Verdict::Refused(reason), ..) => {
                drop(table);
                return self.note_refusal(from, &reason);
            }
            (Verdict::Crossed | Verdict::Later | Verdict::Referral(_), ..) => return,
        }
        self.announce(News::Any);
    }

    fn enrol(
        &self,
        table: &mut MemberTable,
        mut info: NodeInfo,
        at: Option<IpAddr>,
        wire: Wire,
    ) -> Result<()> {
        // A node that listens on every interface is reached at the one that we saw.
        if let Some(ip) = at.filter(|_| info.address.ip().is_unspecified()) {
            info.address.set_ip(ip.to_canonical());
        }
        let id = info.peer.id();
        self.poller.watch_as(&wire, Interest::Both, PollToken::Member(id).into())?;
        table.members.insert(id, Arc::new(Member::new(info, wire, self.known_failures.clone())?));
        table.has_grown = true;
        Ok(())
    }

    /// A signal that is raised now, and again at all such news.
    pub(crate) fn subscribe(&self, level: News) -> Result<Arc<Signal>> {
        check_origin(self.origin)?;
        let signal = Arc::new(Signal::new()?);
        signal.raise();
        let mut subscribers = lock(&self.subscribers);
        subscribers.retain(|(_, signal)| signal.strong_count() > 0);
        subscribers.push((level, Arc::downgrade(&signal)));
        Ok(signal)
    }

    pub(super) fn announce(&self, news: News) {
        for (level, signal) in &*lock(&self.subscribers) {
            if let Some(signal) = signal.upgrade().filter(|_| news >= *level) {
                signal.raise();
            }
        }
    }

    /// Waits for `check` to give something. `None` if the deadline passes first.
    ///
    /// A check that looks at more than the mesh names the longest `sleep` between two looks.
    pub(crate) fn wait<T>(
        &self,
        deadline: &mut Deadline,
        sleep: Sleep,
        mut check: impl FnMut() -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        let mut sleeper = NewsSleeper { signal: self.subscribe(News::Any)?, sleep };
        wait(&mut sleeper, deadline, |sleeper| {
            if !sleeper.signal.take() && sleep == Sleep::UntilWoken {
                return Step::Idle;
            }
            check().transpose().map_or(Step::Idle, Step::Done)
        })
        .transpose()
    }
}

impl MemberTable {
    fn live(&self, id: NodeId) -> Option<&Arc<Member>> {
        self.members.get(&id).filter(|member| member.fate().is_none())
    }
}

/// One attempt to make a node a member.
#[derive(Debug)]
pub(crate) struct Call<'a> {
    mesh: &'a Mesh,
    id: NodeId,
    address: SocketAddr,
    dial: Option<Dial>,
}

impl Call<'_> {
    /// True once the node is a member.
    pub(crate) fn poll(&mut self) -> Result<bool, DialError> {
        let Some(mut dial) = self.dial.take() else { return Ok(true) };
        let Some(info) = dial.poll()? else {
            self.dial = Some(dial);
            return Ok(false);
        };
        let at = Some(self.address.ip());
        (self.mesh.enrol(&mut self.mesh.table(), info, at, dial.into_wire()))
            .map_err(|error| DialError::Refused(error.to_string()))?;
        self.mesh.announce(News::Any);
        Ok(true)
    }
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        self.mesh.table().dialling.remove(&self.id);
    }
}

struct NewsSleeper {
    signal: Arc<Signal>,
    sleep: Sleep,
}

impl Sleeper for NewsSleeper {
    fn spins(&self) -> bool {
        // The answer comes through the service thread, which may need this core.
        false
    }

    fn arm(&mut self) -> Sleep {
        self.signal.quiet();
        self.sleep
    }

    fn disarm(&mut self) {}

    fn descriptor(&self) -> BorrowedFd<'_> {
        self.signal.as_fd()
    }
}
