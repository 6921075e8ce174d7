//! A table's columns, and the handles that name them.

use std::collections::HashSet;
use std::fmt;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicU64, Ordering};

use bytemuck::Pod;
use serde::{Deserialize, Serialize};

use crate::cell::Cell;
use crate::{Error, Result};

/// The columns of a table. Every member must list the same ones in the same order.
///
/// Each column starts as zero bytes.
#[derive(Clone, Debug, Default)]
pub struct Schema {
    columns: Vec<Entry>,
}

#[derive(Clone, Debug)]
struct Entry {
    heading: Heading,
    cell: Cell,
    serial: u64,
}

/// What members must agree on about a column.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Heading {
    name: String,
    kind: Kind,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Kind {
    Counter,
    Value { type_name: String, bytes: usize },
}

/// A column that holds a `u64` which only grows.
#[derive(Clone, Copy, Debug)]
pub struct Counter(sealed::Handle);

/// A column that holds a `T`.
#[derive(Clone, Copy, Debug)]
pub struct Value<T>(sealed::Handle, PhantomData<fn() -> T>);

/// A [`Counter`] or a [`Value`].
pub trait Column: sealed::Sealed + Copy {
    /// What the column holds.
    type Item: Pod;
}

impl Column for Counter {
    type Item = u64;
}

impl<T: Pod> Column for Value<T> {
    type Item = T;
}

mod sealed {
    #[derive(Clone, Copy, Debug)]
    pub struct Handle {
        pub(super) index: usize,
        /// Unique in the process, to catch a handle that is used on the wrong table.
        pub(super) serial: u64,
    }

    pub trait Sealed {
        fn handle(&self) -> Handle;
    }

    impl Sealed for super::Counter {
        #[inline]
        fn handle(&self) -> Handle {
            self.0
        }
    }

    impl<T> Sealed for super::Value<T> {
        #[inline]
        fn handle(&self) -> Handle {
            self.0
        }
    }
}

impl Schema {
    /// A schema with no columns.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a counter. The counters of one put land in the order in which they were added.
    pub fn counter(&mut self, name: &str) -> Counter {
        Counter(self.add(name, Kind::Counter, size_of::<u64>()))
    }

    /// Adds a value. Members must agree on the size of `T`, and on its name without its path.
    pub fn value<T: Pod>(&mut self, name: &str) -> Value<T> {
        let type_name = without_paths(std::any::type_name::<T>());
        let bytes = size_of::<T>();
        Value(self.add(name, Kind::Value { type_name, bytes }, bytes), PhantomData)
    }

    fn add(&mut self, name: &str, kind: Kind, bytes: usize) -> sealed::Handle {
        static SERIALS: AtomicU64 = AtomicU64::new(0);
        let serial = SERIALS.fetch_add(1, Ordering::Relaxed);
        let cell = Cell::after(self.last_cell(), bytes);
        self.columns.push(Entry { heading: Heading { name: name.to_owned(), kind }, cell, serial });
        sealed::Handle { index: self.columns.len() - 1, serial }
    }

    /// The column's index and cell.
    #[inline]
    #[track_caller]
    pub(crate) fn locate(&self, column: impl Column) -> (usize, Cell) {
        let handle = column.handle();
        match self.columns.get(handle.index) {
            Some(entry) if entry.serial == handle.serial => (handle.index, entry.cell),
            _ => panic!("this column is from another table's schema"),
        }
    }

    /// Each column's cell, and whether it is a counter.
    pub(crate) fn cells(&self) -> impl Iterator<Item = (Cell, bool)> {
        self.columns.iter().map(|entry| (entry.cell, entry.heading.kind == Kind::Counter))
    }

    pub(crate) fn last_cell(&self) -> Option<Cell> {
        self.columns.last().map(|entry| entry.cell)
    }

    pub(crate) fn headings(&self) -> Result<Vec<Heading>> {
        let mut names = HashSet::new();
        let unique = |Entry { heading, .. }: &'_ Entry| match names.insert(heading.name.clone()) {
            true => Ok(heading.clone()),
            false => Err(Error::Invalid(format!("two columns are named `{}`", heading.name))),
        };
        self.columns.iter().map(unique).collect()
    }
}

/// The first column in which two schemas differ.
pub(crate) fn difference(ours: &[Heading], theirs: &[Heading]) -> Option<String> {
    let n = (0..ours.len().max(theirs.len())).find(|&n| ours.get(n) != theirs.get(n))?;
    let show = |column: Option<&Heading>| column.map_or("missing".to_owned(), Heading::to_string);
    Some(format!("column {n} is {} there and {} here", show(theirs.get(n)), show(ours.get(n))))
}

impl fmt::Display for Heading {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.kind {
            Kind::Counter => write!(f, "`{}` (a counter)", self.name),
            Kind::Value { type_name, bytes } => {
                write!(f, "`{}` ({type_name}, {bytes} bytes)", self.name)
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
