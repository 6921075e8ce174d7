//! Which part of a row a put is of, and whom it is for.

use std::ops::Range;

use smallvec::{SmallVec, smallvec};

use super::column::Handle;
use super::publisher::Publisher;
use crate::{Columns, FabricError, NodeId, Result, Schema};

/// Some of our row, for some of the members. It can be made once and used for many puts.
///
/// A counter or flag vouches for the values that were set before it. So a selection that has one
/// also sends every value that has changed, chosen or not.
///
/// ```
/// # use farside_sst::{NodeId, Schema, Selection};
/// let mut schema = Schema::new();
/// let (residual, grid) = (schema.value::<f64>("residual"), schema.values::<f64>("grid", 1000));
/// let halo = Selection::of(grid.slice(..10)).and(residual).to([NodeId(1)]);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Selection {
    /// Each one's first entry and length, in schema order. `None` is the whole row.
    parts: Option<Vec<(Handle, usize)>>,
    /// Sorted. `None` is everyone.
    members: Option<Vec<NodeId>>,
}

impl Selection {
    /// The whole row, for everyone.
    pub fn all() -> Self {
        Self { parts: None, members: None }
    }

    /// A column, a vector or a [range](crate::Vector::slice) of one, for everyone.
    pub fn of(columns: impl Columns) -> Self {
        Self { parts: Some(Vec::new()), members: None }.and(columns)
    }

    /// Adds a column, a vector or a range of one.
    pub fn and(mut self, columns: impl Columns) -> Self {
        if let Some(parts) = &mut self.parts {
            let first = columns.handle();
            let place = parts.partition_point(|(other, _)| other.index <= first.index);
            parts.insert(place, (first, columns.entries()));
        }
        self
    }

    /// Makes it for these members only. Our own id may be among them, and is passed over.
    pub fn to(self, members: impl IntoIterator<Item = NodeId>) -> Self {
        let mut members = Vec::from_iter(members);
        members.sort_unstable();
        Self { members: Some(members), ..self }
    }

    #[track_caller]
    pub(super) fn check(&self, schema: &Schema, has_row: impl Fn(NodeId) -> bool) -> Result<()> {
        for &(first, _) in self.parts.iter().flatten() {
            schema.field(first);
        }
        let stranger = self.members.iter().flatten().find(|&&member| !has_row(member));
        stranger.map_or(Ok(()), |&stranger| Err(FabricError::UnknownNode(stranger).into()))
    }

    pub(super) fn is_for(&self, member: NodeId) -> bool {
        self.members.as_ref().is_none_or(|members| members.binary_search(&member).is_ok())
    }

    /// What to send, in the order in which it must land.
    pub(super) fn turns(&self, publisher: &Publisher) -> SmallVec<[Range<usize>; 8]> {
        let Some(parts) = &self.parts else { return smallvec![publisher.all_turns()] };
        let values = publisher.value_turns();
        let chosen = (parts.iter().filter(|(_, len)| *len > 0))
            .map(|&(first, len)| publisher.turn(first)..publisher.turn(first) + len);
        let has_guard = chosen.clone().any(|turns| turns.start >= values.end);
        has_guard.then_some(values).into_iter().chain(chosen).collect()
    }
}
