//! The table as a trigger holds it.

use bytemuck::Pod;

use super::replica::Replica;
use super::rows::ReplicaRef;
#[cfg(doc)]
use crate::Table;
use crate::{Counter, Firing, Flag, NodeId, PredicateId, Result, Rows, Selection, Value, Vector};

/// What a trigger or a failure callback can do with its table: all but wait.
#[derive(Debug)]
pub struct Trigger<'a> {
    replica: &'a mut Replica,
    id: PredicateId,
}

impl<'a> Trigger<'a> {
    pub(super) fn new(replica: &'a mut Replica, id: PredicateId) -> Self {
        Self { replica, id }
    }

    /// The predicate or callback that is running, so that it can [remove](Self::remove) itself.
    pub fn id(&self) -> PredicateId {
        self.id
    }

    /// As [`Table::rows`]. They may have moved on since the predicate read them.
    pub fn rows(&self) -> Rows<'_> {
        Rows::new(ReplicaRef::Borrowed(self.replica))
    }

    /// As [`Table::set`].
    #[track_caller]
    pub fn set<T: Pod>(&mut self, column: Value<T>, value: T) {
        self.replica.set(column, &value);
    }

    /// As [`Table::set_elements`].
    #[track_caller]
    pub fn set_elements<T: Pod>(&mut self, vector: Vector<Value<T>>, values: &[T]) {
        self.replica.set_elements(vector, values);
    }

    /// As [`Table::advance_to`].
    #[track_caller]
    pub fn advance_to(&mut self, counter: Counter, count: u64) {
        self.replica.advance(counter, count);
    }

    /// As [`Table::set_flag`].
    #[track_caller]
    pub fn set_flag(&mut self, flag: Flag, raised: bool) {
        self.replica.set_flag(flag, raised);
    }

    /// As [`Table::put`]. A member's failure is left for callbacks and the table's owner to hear of.
    pub fn put(&mut self) {
        self.replica.put();
    }

    /// As [`Table::put_only`]. It fails only if the selection names a node that has no row.
    #[track_caller]
    pub fn put_only(&mut self, selection: &Selection) -> Result<()> {
        self.replica.put_only(selection)
    }

    /// As [`Table::when`]. The new predicate is first evaluated in the next pass.
    #[track_caller]
    pub fn when(
        &mut self,
        firing: Firing,
        predicate: impl FnMut(&Rows<'_>) -> bool + Send + 'static,
        trigger: impl FnMut(&mut Trigger<'_>) + Send + 'static,
    ) -> PredicateId {
        self.replica.predicates.when(firing, Box::new(predicate), Box::new(trigger))
    }

    /// As [`Table::remove`].
    pub fn remove(&mut self, predicate: PredicateId) -> bool {
        self.replica.predicates.remove(predicate)
    }

    /// As [`Table::freeze`].
    pub fn freeze(&mut self, member: NodeId) -> Result<()> {
        self.replica.freeze(member)
    }
}
