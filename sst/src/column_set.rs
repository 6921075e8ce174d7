//! A set of columns.

/// One bit for each column of a schema.
#[derive(Clone, Debug)]
pub(crate) struct ColumnSet(Box<[u64]>);

impl ColumnSet {
    pub(crate) fn new(columns: usize) -> Self {
        Self(vec![0; columns.div_ceil(64)].into())
    }

    #[inline]
    pub(crate) fn insert(&mut self, column: usize) {
        self.0[column / 64] |= 1 << (column % 64);
    }

    /// Empties the set, lowest column first.
    #[inline]
    pub(crate) fn drain(&mut self) -> impl Iterator<Item = usize> {
        self.0.iter_mut().enumerate().flat_map(|(n, bits)| {
            std::iter::from_fn(move || {
                let lowest = (*bits != 0).then(|| bits.trailing_zeros() as usize)?;
                *bits &= *bits - 1;
                Some(64 * n + lowest)
            })
        })
    }
}
