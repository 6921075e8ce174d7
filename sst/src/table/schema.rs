//! A table's columns, and where each is kept.

use std::collections::HashSet;
use std::fmt::{self, Debug};
use std::sync::atomic::{AtomicU64, Ordering};

use bytemuck::Pod;
use farside_fabric::internal::text::printable;
use serde::{Deserialize, Serialize};

use super::cell::Cell;
use super::column::Handle;
use crate::{Column, Counter, FabricError, Flag, Result, Value, Vector};

/// The columns of a table. Every member must list the same ones in the same order.
///
/// Each column starts as zero bytes. The counters and flags of one put land after its values, in
/// the order in which they were added here; the elements of one vector land in any order.
///
/// ```
/// let mut schema = farside_sst::Schema::new();
/// let done = schema.flag("done");
/// let position = schema.value::<[f64; 3]>("position");
/// let received = schema.counters("received", 4); // One for each sender.
/// let from_the_last = received.at(3);
/// assert_eq!(received.len(), 4);
/// ```
#[derive(Clone, Debug, Default)]
pub struct Schema {
    columns: Vec<Field>,
    /// Where the next column would start.
    end: Cell,
}

/// One column or vector.
#[derive(Clone, Debug)]
pub(super) struct Field {
    pub(super) heading: Heading,
    /// Of its first entry.
    pub(super) cell: Cell,
    pub(super) show: Show,
    serial: u64,
}

/// Prints the entry whose bytes the closure gives.
type Show = fn(&dyn Fn(&mut [u8]), &mut fmt::Formatter<'_>) -> fmt::Result;

/// What members must agree on about a column.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Heading {
    pub(super) name: String,
    kind: Kind,
    /// For a vector.
    pub(super) len: Option<usize>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Kind {
    Counter,
    Flag,
    Value { type_name: String, bytes: usize },
}

impl Schema {
    /// A schema with no columns.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a counter.
    pub fn counter(&mut self, name: &str) -> Counter {
        self.add(name, Kind::Counter, None)
    }

    /// Adds a flag.
    pub fn flag(&mut self, name: &str) -> Flag {
        self.add(name, Kind::Flag, None)
    }

    /// Adds a value. Members must agree on the size of `T`, and on its name without its path.
    pub fn value<T: Pod + Debug>(&mut self, name: &str) -> Value<T> {
        self.add(name, Kind::of::<T>(), None)
    }

    /// Adds a vector of `len` counters.
    pub fn counters(&mut self, name: &str, len: usize) -> Vector<Counter> {
        Vector::new(self.add(name, Kind::Counter, Some(len)), len)
    }

    /// Adds a vector of `len` flags.
    pub fn flags(&mut self, name: &str, len: usize) -> Vector<Flag> {
        Vector::new(self.add(name, Kind::Flag, Some(len)), len)
    }

    /// Adds a vector of `len` [values](Self::value).
    pub fn values<T: Pod + Debug>(&mut self, name: &str, len: usize) -> Vector<Value<T>> {
        Vector::new(self.add(name, Kind::of::<T>(), Some(len)), len)
    }

    fn add<C: Column<Item: Debug>>(&mut self, name: &str, kind: Kind, len: Option<usize>) -> C {
        static SERIALS: AtomicU64 = AtomicU64::new(0);
        let serial = SERIALS.fetch_add(1, Ordering::Relaxed);
        let cell = self.end.holding(size_of::<C::Item>());
        let heading = Heading { name: name.to_owned(), kind, len };
        let field = Field { heading, cell, show: |fill, f| C::read(fill).fmt(f), serial };
        self.end = cell.after(field.entries());
        self.columns.push(field);
        C::from_handle(Handle { index: self.columns.len() - 1, serial, element: 0 })
    }

    #[inline]
    #[track_caller]
    pub(super) fn field(&self, handle: Handle) -> &Field {
        match self.columns.get(handle.index) {
            Some(field) if field.serial == handle.serial => field,
            _ => panic!("this column is from another table's schema"),
        }
    }

    #[inline]
    #[track_caller]
    pub(super) fn cell(&self, handle: Handle) -> Cell {
        self.field(handle).cell.nth(handle.element)
    }

    pub(super) fn fields(&self) -> &[Field] {
        &self.columns
    }

    /// The length of a member's own row.
    pub(super) fn own_words(&self) -> usize {
        self.end.own().start
    }

    /// The word after the columns, where a member counts its syncs with the reader.
    pub(super) fn sync_word(&self) -> usize {
        self.end.shared()
    }

    pub(super) fn window_words(&self) -> usize {
        self.sync_word().saturating_add(1)
    }

    pub(super) fn headings(&self) -> Result<Vec<Heading>, FabricError> {
        let mut names = HashSet::new();
        let unique = |Field { heading, .. }: &'_ Field| match names.insert(heading.name.clone()) {
            true => Ok(heading.clone()),
            false => Err(FabricError::Misuse(format!(
                "two columns are named `{}`",
                printable(&heading.name)
            ))),
        };
        self.columns.iter().map(unique).collect()
    }
}

impl Field {
    pub(super) fn entries(&self) -> usize {
        self.heading.len.unwrap_or(1)
    }

    /// Whether it vouches for the values that were set before it was put.
    pub(super) fn is_guard(&self) -> bool {
        matches!(self.heading.kind, Kind::Counter | Kind::Flag)
    }
}

impl Kind {
    fn of<T>() -> Self {
        Self::Value { type_name: without_paths(std::any::type_name::<T>()), bytes: size_of::<T>() }
    }
}

/// The first column in which two schemas differ.
pub(super) fn difference(ours: &[Heading], theirs: &[Heading]) -> Option<String> {
    let n = (0..ours.len().max(theirs.len())).find(|&n| ours.get(n) != theirs.get(n))?;
    let show = |column: Option<&Heading>| column.map_or("missing".to_owned(), Heading::to_string);
    Some(format!("column {n} is {} there and {} here", show(theirs.get(n)), show(ours.get(n))))
}

impl fmt::Display for Heading {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` (", printable(&self.name))?;
        if let Some(len) = self.len {
            write!(f, "a vector of {len}, each ")?;
        }
        match &self.kind {
            Kind::Counter => f.write_str("a counter)"),
            Kind::Flag => f.write_str("a flag)"),
            Kind::Value { type_name, bytes } => {
                write!(f, "{}, {bytes} bytes)", printable(type_name))
            }
        }
    }
}

/// Two programs may each define the same type in a module of their own.
fn without_paths(type_name: &str) -> String {
    let ends_path = |c: char| !(c.is_alphanumeric() || c == '_' || c == ':');
    type_name.split_inclusive(ends_path).filter_map(|path| path.rsplit("::").next()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_type_is_known_by_its_name_alone() {
        assert_eq!(without_paths("[my_app::Pair<other::a::Id, u8>; 4]"), "[Pair<Id, u8>; 4]");
    }
}
