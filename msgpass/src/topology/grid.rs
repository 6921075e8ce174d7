//! Ranks as the points of a Cartesian grid.

use crate::{Error, Rank, Result};

/// One axis of a [`Grid`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Dimension {
    /// The number of ranks along it.
    pub size: u32,
    /// Whether its last rank is next to its first.
    pub is_periodic: bool,
}

impl Dimension {
    /// An axis with two ends.
    pub const fn open(size: u32) -> Self {
        Self { size, is_periodic: false }
    }

    /// An axis that wraps around.
    pub const fn periodic(size: u32) -> Self {
        Self { size, is_periodic: true }
    }

    /// The coordinate that a position stands for, unless it is beyond an open edge.
    fn wrap(self, position: i128) -> Option<u32> {
        let wrapped = position.rem_euclid(self.size.into());
        (self.is_periodic || wrapped == position).then_some(wrapped as u32)
    }
}

/// The two ranks that we meet when all send the same way along a dimension.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shift {
    /// The rank that sends to us, or [`Rank::NOBODY`].
    pub source: Rank,
    /// The rank that we send to, or [`Rank::NOBODY`].
    pub destination: Rank,
}

/// A communicator's ranks in row-major order: the last coordinate changes fastest.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Grid {
    dimensions: Box<[Dimension]>,
    rank: Rank,
    size: u32,
}

impl Grid {
    /// The grid as `rank` sees it. It must have `size` points.
    pub(crate) fn new(dimensions: &[Dimension], rank: Rank, size: u32) -> Result<Self> {
        let sizes = dimensions.iter().map(|dimension| dimension.size);
        if sizes.clone().try_fold(1, u32::checked_mul) == Some(size) {
            return Ok(Self { dimensions: dimensions.into(), rank, size });
        }
        Err(Error::Misuse(format!(
            "a grid of {:?} does not have {size} points, one for each rank",
            Vec::from_iter(sizes)
        )))
    }

    /// Its axes.
    #[doc(alias = "MPI_Cart_get", alias = "MPI_Cartdim_get")]
    pub fn dimensions(&self) -> &[Dimension] {
        &self.dimensions
    }

    /// Our own coordinates.
    #[doc(alias = "MPI_Cart_get")]
    pub fn coordinates(&self) -> Vec<u32> {
        self.locate(self.rank).collect()
    }

    /// The coordinates of any rank.
    #[doc(alias = "MPI_Cart_coords")]
    pub fn coordinates_of(&self, rank: impl Into<Rank>) -> Result<Vec<u32>> {
        match rank.into() {
            rank if rank.0 < self.size => Ok(self.locate(rank).collect()),
            rank => Err(Error::UnknownRank { rank, size: self.size }),
        }
    }

    /// The rank at some coordinates. They wrap around in a periodic dimension, and beyond an open
    /// edge there is [`Rank::NOBODY`].
    #[doc(alias = "MPI_Cart_rank")]
    pub fn rank_at(&self, coordinates: &[impl Into<i64> + Copy]) -> Result<Rank> {
        self.check_one_each(coordinates.len(), "coordinates")?;
        let rank =
            self.dimensions.iter().zip(coordinates).try_fold(0, |rank, (axis, &at)| {
                Some(rank * axis.size + axis.wrap(at.into().into())?)
            });
        Ok(rank.map_or(Rank::NOBODY, Rank))
    }

    /// The ranks `distance` behind us and ahead of us along a dimension. It may be negative.
    #[doc(alias = "MPI_Cart_shift")]
    pub fn shift(&self, dimension: usize, distance: i64) -> Result<Shift> {
        let count = self.dimensions.len();
        if dimension >= count {
            return Err(Error::Misuse(format!(
                "there is no dimension {dimension} in a grid that has {count}"
            )));
        }
        let distance = i128::from(distance);
        let [source, destination] = [-distance, distance].map(|by| self.along(dimension, by));
        Ok(Shift { source, destination })
    }

    pub(super) fn neighbors(&self) -> impl Iterator<Item = Rank> {
        (0..self.dimensions.len()).flat_map(|axis| [-1, 1].map(|by| self.along(axis, by)))
    }

    /// The grid through our point that has only the kept dimensions, and its number among those
    /// that are parallel to it.
    pub(crate) fn subgrid(&self, keep: &[bool]) -> Result<(Self, u32)> {
        self.check_one_each(keep.len(), "flags")?;
        let (mut dimensions, mut rank, mut size, mut number) = (Vec::new(), 0, 1, 0);
        for ((&axis, at), &is_kept) in self.dimensions.iter().zip(self.locate(self.rank)).zip(keep)
        {
            if is_kept {
                dimensions.push(axis);
                (rank, size) = (rank * axis.size + at, size * axis.size);
            } else {
                number = number * axis.size + at;
            }
        }
        Ok((Self { dimensions: dimensions.into(), rank: Rank(rank), size }, number))
    }

    fn along(&self, dimension: usize, distance: i128) -> Rank {
        let (axis, stride) = (self.dimensions[dimension], self.stride(dimension));
        let here = self.rank.0 / stride % axis.size;
        let there = axis.wrap(i128::from(here) + distance);
        there.map_or(Rank::NOBODY, |there| Rank(self.rank.0 - here * stride + there * stride))
    }

    fn locate(&self, rank: Rank) -> impl Iterator<Item = u32> {
        let axes = self.dimensions.iter().enumerate();
        axes.map(move |(dimension, axis)| rank.0 / self.stride(dimension) % axis.size)
    }

    /// The difference between neighbouring ranks along a dimension.
    fn stride(&self, dimension: usize) -> u32 {
        self.dimensions[dimension + 1..].iter().map(|axis| axis.size).product()
    }

    fn check_one_each(&self, given: usize, what: &str) -> Result<()> {
        match self.dimensions.len() {
            count if count == given => Ok(()),
            count => Err(Error::Misuse(format!(
                "there are {given} {what} for {count} dimensions; give one each"
            ))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const AXES: [Dimension; 3] = [Dimension::open(2), Dimension::periodic(3), Dimension::open(4)];

    fn grid(rank: u32) -> Grid {
        Grid::new(&AXES, Rank(rank), 24).unwrap()
    }

    #[test]
    fn ranks_and_coordinates_convert_both_ways_in_row_major_order() {
        assert_eq!(grid(17).coordinates(), [1, 1, 1]);
        for rank in 0..24 {
            let coordinates = grid(0).coordinates_of(rank).unwrap();
            assert_eq!(coordinates, [rank / 12, rank / 4 % 3, rank % 4]);
            assert_eq!(grid(0).rank_at(&coordinates).unwrap(), rank);
        }
    }

    #[test]
    fn a_periodic_dimension_wraps_and_an_open_one_ends_in_nobody() {
        assert_eq!(grid(0).rank_at(&[0, -1, 0]).unwrap(), 8);
        assert_eq!(grid(0).rank_at(&[0, 0, 4]).unwrap(), Rank::NOBODY);
        let shift = |dimension, distance| {
            let Shift { source, destination } = grid(1).shift(dimension, distance).unwrap();
            [source, destination]
        };
        assert_eq!(shift(0, 1), [Rank::NOBODY, Rank(13)]);
        assert_eq!(shift(1, 4), [9, 5]);
        assert_eq!(shift(2, -2), [Rank(3), Rank::NOBODY]);
        assert_eq!(shift(2, 0), [1, 1]);
        assert_eq!(shift(2, i64::MIN), [Rank::NOBODY; 2]);
    }

    #[test]
    fn a_grid_needs_one_point_for_each_rank() {
        for sizes in [[2, 2], [0, 6], [1 << 31, 2]] {
            let error = Grid::new(&sizes.map(Dimension::open), Rank(0), 6).unwrap_err();
            assert!(error.to_string().contains("does not have 6 points"), "{error}");
        }
        assert!(Grid::new(&[], Rank(0), 1).unwrap().coordinates().is_empty());
    }
}
