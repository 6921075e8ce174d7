//! The table as its user holds it.

mod builder;
mod cell;
mod column;
mod delivery;
mod entry_set;
mod predicates;
mod print;
mod publisher;
mod replica;
mod rows;
mod schema;
mod selection;
mod trigger;

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::time::Duration;

pub use builder::TableBuilder;
use bytemuck::Pod;
pub use column::{Column, Columns, Counter, Flag, Value, Vector};
pub use delivery::Confirmation;
use farside_fabric::internal::job::PeerLostExt;
use farside_fabric::internal::process::{ExitHook, INHERITED};
use farside_fabric::internal::progress::{
    BiasedLock, Poller, ProgressThread, ReadGuard, Step, WriteGuard, wait,
};
pub use predicates::{Firing, PredicateId};
pub use rows::Rows;
pub use schema::Schema;
pub use selection::Selection;
pub use trigger::Trigger;

use self::replica::Replica;
use self::rows::ReplicaRef;
use crate::{Deadline, Driver, Error, Node, NodeId, PeerLost, Result, Sleep};

const IN_USE: &str = "the table is in use further up this thread's stack";

/// A table with one row for each member, of which this member writes its own.
///
/// Dropping it delivers what was put. The other members can still read the row.
///
/// Every method panics if it is given a column of another schema.
///
/// ```
/// use farside_sst::{Node, Schema, Table};
/// use std::time::Duration;
///
/// # fn main() -> farside_sst::Result<()> {
/// let (node, patience) = (Node::from_env_or_spawn(2)?, Duration::from_secs(10));
/// let mut schema = Schema::new();
/// let load = schema.value::<[f32; 3]>("load");
/// let mut table = Table::create(&node, "hosts", schema)?;
///
/// table.set(load, [0.5, 0.25, node.id().0 as f32]);
/// table.sync(patience)?;
/// let other = node.peers()[0].id();
/// assert_eq!(table.rows().get(other, load), [0.5, 0.25, other.0 as f32]);
/// println!("{table}");
/// # Ok(node.wait_for_copies(patience)?)
/// # }
/// ```
#[doc(alias = "SST")]
#[derive(Debug)]
pub struct Table {
    /// Before `replica`, so that no trigger runs once the table has begun to close.
    progress_thread: Option<ProgressThread>,
    replica: BiasedLock<Replica>,
    poller: Poller,
    _exit_hook: ExitHook,
}

impl Table {
    /// Opens a table with every member of the job, each of which must make the same call.
    pub fn create(node: &Node, name: &str, schema: Schema) -> Result<Self> {
        Self::builder(name, schema).create(node)
    }

    /// As [`create`](Self::create), with a choice of members and deadline.
    pub fn builder(name: &str, schema: Schema) -> TableBuilder {
        TableBuilder::new(name, schema)
    }

    /// Sets a value in our row, for the next [`put`](Self::put) to send.
    #[inline(always)]
    #[track_caller]
    pub fn set<T: Pod>(&mut self, column: Value<T>, value: T) {
        self.replica().set(column, &value);
    }

    /// Sets each element of a vector. Those that stay the same are not sent again.
    ///
    /// # Panics
    ///
    /// If the lengths differ.
    #[track_caller]
    pub fn set_elements<T: Pod>(&mut self, vector: Vector<Value<T>>, values: &[T]) {
        self.replica().set_elements(vector, values);
    }

    /// Raises a counter in our row to `count`, for the next [`put`](Self::put) to send. A counter
    /// that is already higher stays as it is.
    #[inline(always)]
    #[track_caller]
    pub fn advance_to(&mut self, counter: Counter, count: u64) {
        self.replica().advance(counter, count);
    }

    /// Raises or lowers a flag in our row, for the next [`put`](Self::put) to send.
    #[inline]
    #[track_caller]
    pub fn set_flag(&mut self, flag: Flag, raised: bool) {
        self.replica().set_flag(flag, raised);
    }

    /// Sends what has changed to every member, without waiting: the values, then the counters and
    /// flags.
    ///
    /// A member whose link is busy delays no other. It catches up during later puts, and whenever
    /// this thread waits in Farside, and may miss the steps in between.
    ///
    /// An error names a member that has failed, or a trigger that has panicked. The put has been
    /// made all the same.
    #[inline(always)]
    pub fn put(&mut self) -> Result<()> {
        let mut replica = self.try_replica()?;
        replica.put();
        replica.check()
    }

    /// As [`put`](Self::put), for some of the row or some of the members. The other changes wait
    /// for a later put.
    ///
    /// If the selection names a node that has no row, nothing is sent.
    #[track_caller]
    pub fn put_only(&mut self, selection: &Selection) -> Result<()> {
        let mut replica = self.try_replica()?;
        replica.put_only(selection)?;
        replica.check()
    }

    /// As [`put_only`](Self::put_only), and then waits to say how it went for each member that it
    /// was for, in the order of their ids.
    ///
    /// A member that is lost or late is no error, and holds up no other's answer. Triggers do not
    /// run meanwhile.
    #[doc(alias = "put_with_completion")]
    #[track_caller]
    pub fn put_and_confirm(
        &mut self,
        selection: &Selection,
        deadline: impl Into<Deadline>,
    ) -> Result<Vec<(NodeId, Confirmation)>> {
        let mut replica = self.try_replica()?;
        replica.put_only(selection)?;
        let report = replica.confirm(selection, deadline.into()).into_iter();
        let reported = |(member, confirmation)| match confirmation {
            Confirmation::Lost(lost) => (member, Confirmation::Lost(lost.reported())),
            other => (member, other),
        };
        Ok(report.map(reported).collect())
    }

    /// Waits until all that was put has landed at every member that is still there. Triggers do
    /// not run meanwhile.
    pub fn flush(&mut self, deadline: impl Into<Deadline>) -> Result<()> {
        let mut replica = self.try_replica()?;
        replica.flush(deadline.into())?;
        replica.check()
    }

    /// Puts, and waits until every live member has called this too. Their rows then show all that
    /// they set before the call.
    ///
    /// It fails if one of them is lost before it gets there. After an error, calling again resumes
    /// the wait.
    #[doc(alias = "sync_with_members", alias = "barrier")]
    pub fn sync(&mut self, deadline: impl Into<Deadline>) -> Result<()> {
        self.try_replica()?.sync(&Selection::all(), deadline.into())
    }

    /// As [`sync`](Self::sync), with these members only. Each must name us, or sync with all.
    pub fn sync_with(
        &mut self,
        members: impl IntoIterator<Item = NodeId>,
        deadline: impl Into<Deadline>,
    ) -> Result<()> {
        let selection = Selection::all().to(members);
        self.try_replica()?.sync(&selection, deadline.into())
    }

    /// Reads the table. No trigger runs while the result is held.
    #[inline]
    pub fn rows(&self) -> Rows<'_> {
        Rows::new(ReplicaRef::Guarded(
            self.shared_replica().unwrap_or_else(|error| panic!("{error}")),
        ))
    }

    /// Waits until `predicate` holds, and runs triggers meanwhile.
    ///
    /// While it does not, the wait fails if a member has failed, or if every peer's row that the
    /// predicate depends on has a writer who has left. It depends on each row that it reads, but
    /// through [`Rows::min`], [`Rows::quorum`] and [`Rows::all`] only on those that hold the answer
    /// back.
    #[inline]
    pub fn wait_until(
        &mut self,
        deadline: impl Into<Deadline>,
        mut predicate: impl FnMut(&Rows<'_>) -> bool,
    ) -> Result<()> {
        let mut replica = self.try_replica()?;
        let outcome = wait(&mut *replica, &mut deadline.into(), |replica| {
            let moved = replica.progress();
            if let Err(panic) = replica.predicates.take_panic() {
                return Step::Done(Err(Box::new(panic)));
            }
            let rows = Rows::new(ReplicaRef::Borrowed(replica));
            if predicate(&rows) {
                drop(rows);
                replica.expect_put();
                return Step::Done(Ok(()));
            }
            match replica.failure().or_else(|| rows.dead_end()) {
                Some(lost) => Step::Done(Err(Box::new(lost.into()))),
                None => moved.into(),
            }
        });
        // The errors are boxed so that success is not copied about at their size.
        match outcome {
            Some(Ok(())) => Ok(()),
            Some(Err(error)) => Err(*error),
            None => {
                Err(Error::timed_out(format!("a predicate to hold on {}", replica.window.label())))
            }
        }
    }

    /// Runs `trigger` when `predicate` holds, as often as `firing` says.
    ///
    /// Predicates are evaluated in the order in which they were added: by [`progress`](Self::progress),
    /// whenever the thread that used the table last waits in Farside, and
    /// [in the background](Self::run_in_background). They should depend on the rows alone, since
    /// nothing else wakes a sleeper.
    ///
    /// If either closure panics, the pair is removed, and the next put, `progress` or wait on the table
    /// fails saying so. What the trigger had set stays set.
    ///
    /// ```
    /// use farside_sst::{Firing, Node, Schema, Table};
    /// use std::time::Duration;
    ///
    /// # fn main() -> farside_sst::Result<()> {
    /// let node = Node::from_env_or_spawn(2)?;
    /// let mut schema = Schema::new();
    /// let (ready, started) = (schema.flag("ready"), schema.flag("started"));
    /// let mut table = Table::create(&node, "launch", schema)?;
    ///
    /// table.when(Firing::Once, move |rows| rows.all(ready, |is| is), move |table| {
    ///     table.set_flag(started, true);
    ///     table.put();
    /// });
    /// table.set_flag(ready, true);
    /// table.put()?;
    /// table.wait_until(Duration::from_secs(10), |rows| rows.all(started, |has| has))?;
    /// # Ok(node.wait_for_copies(Duration::from_secs(10))?)
    /// # }
    /// ```
    #[track_caller]
    pub fn when(
        &mut self,
        firing: Firing,
        predicate: impl FnMut(&Rows<'_>) -> bool + Send + 'static,
        trigger: impl FnMut(&mut Trigger<'_>) + Send + 'static,
    ) -> PredicateId {
        self.replica().predicates.when(firing, Box::new(predicate), Box::new(trigger))
    }

    /// Runs `callback` once for each member that is killed, stopped or cut off, also if that has
    /// happened already. One that left or was frozen first has not failed.
    ///
    /// It runs as a trigger does, and also before a put or wait would report the failure. If it
    /// [freezes](Trigger::freeze) the row, that call goes on.
    #[track_caller]
    pub fn on_failure(
        &mut self,
        callback: impl FnMut(&mut Trigger<'_>, &PeerLost) + Send + 'static,
    ) -> PredicateId {
        self.replica().predicates.on_failure(Box::new(callback))
    }

    /// Removes a predicate or a failure callback, which never runs again. False if it was not there.
    pub fn remove(&mut self, predicate: PredicateId) -> bool {
        self.replica().predicates.remove(predicate)
    }

    /// Evaluates each predicate once, and catches up with links that were busy. True if a trigger
    /// ran or a write went out. Fails as [`put`](Self::put) does.
    pub fn progress(&mut self) -> Result<bool> {
        let mut replica = self.try_replica()?;
        let moved = replica.progress();
        replica.check().map(|()| moved)
    }

    /// Starts a thread that does what [`progress`](Self::progress) does whenever the table is not in a
    /// call, and sleeps when there is nothing to do. It ends with the table.
    ///
    /// A call on the table waits for a trigger that is running. So do not make one while holding a
    /// lock that a trigger takes.
    pub fn run_in_background(&mut self) -> Result<()> {
        drop(self.try_replica()?);
        if self.progress_thread.is_none() {
            self.progress_thread = Some(ProgressThread::start(&self.replica, "farside-table")?);
        }
        Ok(())
    }

    /// Goes on without a member, live or failed. Its writer is fenced, so its row keeps the last
    /// whole values that landed. The row is no longer [live](Rows::is_live), and fails no more puts
    /// or waits.
    pub fn freeze(&mut self, member: NodeId) -> Result<()> {
        self.try_replica()?.freeze(member)
    }

    /// How puts reach a member.
    pub fn transport(&self, member: NodeId) -> Result<Driver> {
        Ok(self.shared_replica()?.window.transport(member)?)
    }

    /// For an event loop: after this, read the rows once more, then wait for the table's
    /// [descriptor](AsFd) to turn readable. It makes [progress](Self::progress), and fails as that does.
    ///
    /// A table that [runs in the background](Self::run_in_background) cannot be armed, since its
    /// thread takes the wake-ups.
    pub fn arm(&mut self) -> Result<Sleep> {
        if self.progress_thread.is_some() {
            let cure = "a table that runs in the background wakes no event loop; use a trigger";
            return Err(Error::Misuse(cure.to_owned()));
        }
        let sleep = self.try_replica()?.window.arm_for_good();
        // What a trigger did may have made another predicate true.
        Ok(if self.progress()? { Sleep::AtMost(Duration::ZERO) } else { sleep })
    }

    #[inline]
    fn replica(&mut self) -> WriteGuard<'_, Replica> {
        match self.replica.borrow_mut() {
            Some(replica) => replica,
            None => panic!("{}", self.unusable()),
        }
    }

    #[inline(always)]
    fn try_replica(&mut self) -> Result<WriteGuard<'_, Replica>> {
        self.replica.borrow_mut().ok_or_else(|| self.unusable())
    }

    #[inline(always)]
    fn shared_replica(&self) -> Result<ReadGuard<'_, Replica>> {
        self.replica.borrow().ok_or_else(|| self.unusable())
    }

    #[cold]
    fn unusable(&self) -> Error {
        let problem = if self.replica.origin().is_inherited() { INHERITED } else { IN_USE };
        Error::Misuse(problem.to_owned())
    }
}

impl AsFd for Table {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.poller.as_fd()
    }
}

impl AsRawFd for Table {
    fn as_raw_fd(&self) -> RawFd {
        self.as_fd().as_raw_fd()
    }
}
