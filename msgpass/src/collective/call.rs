//! What identifies a collective call.

use std::fmt;
use std::hash::{BuildHasher, Hash};

use bytemuck::Pod;
use rustc_hash::FxBuildHasher;

use super::Reduction;
use crate::Rank;
use crate::data::Element;

/// A call, as far as all ranks must agree on it. Calls that differ never match each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Call {
    /// The method's name.
    pub(crate) name: &'static str,
    pub(crate) root: Option<Rank>,
    /// The reduction's name, or nothing.
    pub(crate) reduction: &'static str,
    /// The size of an element.
    pub(crate) unit: usize,
    /// Calls match whatever this is, and then fail unless it agrees.
    pub(crate) element: Element,
    /// A hash of all but the element. It is made in steps, so that the compiler can do those of constants.
    pub(crate) signature: u32,
}

impl Call {
    #[inline(always)]
    pub(crate) fn of<T: Pod>(name: &'static str) -> Self {
        let (unit, element) = (size_of::<T>(), Element::of::<T>());
        Self { name, root: None, reduction: "", unit, element, signature: 0 }.sign((name, unit))
    }

    #[inline(always)]
    pub(crate) fn with_root(self, root: Rank) -> Self {
        Self { root: Some(root), ..self }.sign(root)
    }

    #[inline(always)]
    pub(super) fn by<T, R: Reduction<T>>(self) -> Self {
        Self { reduction: R::NAME, ..self }.sign(R::NAME)
    }

    #[inline(always)]
    fn sign(self, part: impl Hash) -> Self {
        Self {
            signature: self.signature.rotate_left(5) ^ FxBuildHasher.hash_one(part) as u32,
            ..self
        }
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}`", self.name)?;
        if !self.reduction.is_empty() {
            write!(f, " by {}", self.reduction)?;
        }
        if self.unit != 0 {
            write!(f, " of {}-byte elements", self.unit)?;
        }
        self.root.map_or(Ok(()), |root| write!(f, " with root {root}"))
    }
}
