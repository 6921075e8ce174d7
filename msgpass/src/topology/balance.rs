//! The most nearly cubic grid for a number of ranks.

use crate::{Error, Result};

/// Replaces each 0 in `sizes`, so that they multiply to `ranks`.
///
/// The new sizes are in falling order, and the greatest and least of them are as close as can be.
/// It is an error if the sizes that were given do not divide `ranks`.
///
/// ```
/// let mut sizes = [0, 5, 0];
/// farside_msgpass::topology::balance(360, &mut sizes)?;
/// assert_eq!(sizes, [9, 5, 8]);
/// # Ok::<_, farside_msgpass::Error>(())
/// ```
#[doc(alias = "MPI_Dims_create")]
pub fn balance(ranks: u32, sizes: &mut [u32]) -> Result<()> {
    let free = sizes.iter().filter(|&&size| size == 0).count();
    let given = sizes.iter().try_fold(1_u32, |product, &size| product.checked_mul(size.max(1)));
    let factors = given
        .filter(|&given| ranks > 0 && ranks.is_multiple_of(given))
        .and_then(|given| closest_factors(ranks / given, free))
        .ok_or_else(|| Error::Misuse(format!("no grid of {sizes:?} has {ranks} points")))?;
    let mut factors = factors.into_iter();
    for size in sizes.iter_mut().filter(|size| **size == 0) {
        *size = factors.next().unwrap_or(1);
    }
    Ok(())
}

/// The first of `count` falling factors of `product`. The others are 1.
fn closest_factors(product: u32, count: usize) -> Option<Vec<u32>> {
    let small = (1..=product.isqrt()).filter(|&divisor| product.is_multiple_of(divisor));
    let mut divisors: Vec<_> = small.flat_map(|divisor| [divisor, product / divisor]).collect();
    divisors.sort_unstable();
    divisors.dedup();

    let mut search = Search { count, factors: Vec::new(), best: None };
    search.extend(product, &divisors[1..]);
    search.best.map(|(_, factors)| factors)
}

/// Tries falling lists of factors, those that start lowest first.
struct Search {
    count: usize,
    factors: Vec<u32>,
    /// With the difference between its greatest and least factor.
    best: Option<(u32, Vec<u32>)>,
}

impl Search {
    /// `candidates` rise, and end with the latest factor.
    fn extend(&mut self, rest: u32, candidates: &[u32]) {
        let missing = self.count - self.factors.len();
        if rest == 1 {
            let least = self.factors.last().filter(|_| missing == 0).unwrap_or(&1);
            let spread = self.factors.first().unwrap_or(&1) - least;
            if self.best.as_ref().is_none_or(|&(best, _)| spread < best) {
                self.best = Some((spread, self.factors.clone()));
            }
            return;
        }
        let missing = u32::try_from(missing).unwrap_or(u32::MAX);
        for (index, &factor) in candidates.iter().enumerate() {
            if rest.is_multiple_of(factor) && factor.saturating_pow(missing) >= rest {
                self.factors.push(factor);
                self.extend(rest / factor, &candidates[..=index]);
                self.factors.pop();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn balanced<const N: usize>(ranks: u32, mut sizes: [u32; N]) -> Option<[u32; N]> {
        balance(ranks, &mut sizes).ok().map(|()| sizes)
    }

    #[test]
    fn free_sizes_fall_and_are_as_close_as_can_be() {
        assert_eq!(balanced(7, [0, 0]), Some([7, 1]));
        assert_eq!(balanced(6, [0, 3, 0]), Some([2, 3, 1]));
        assert_eq!(balanced(16, [0; 5]), Some([2, 2, 2, 2, 1]));
        assert_eq!(balanced(u32::MAX, [0, 0]), Some([65_537, 65_535]));
        assert_eq!(balanced(1, []), Some([]));
        for ranks in 1..=400 {
            let [a, b, c] = balanced(ranks, [0; 3]).unwrap();
            assert!(a * b * c == ranks && a >= b && b >= c);
            let pairs = (1..=7).flat_map(|z| (z..=20).map(move |y| (y, z)));
            let fitting = pairs.filter(|(y, z)| ranks % (y * z) == 0 && ranks / (y * z) >= *y);
            assert_eq!(fitting.map(|(y, z)| ranks / (y * z) - z).min(), Some(a - c));
        }
    }

    #[test]
    fn sizes_that_cannot_make_up_the_ranks_are_refused() {
        for (ranks, sizes) in [(7, [3, 0]), (12, [2, 3]), (0, [0, 0]), (4, [1 << 31, 4])] {
            assert_eq!(balanced(ranks, sizes), None);
        }
    }
}
