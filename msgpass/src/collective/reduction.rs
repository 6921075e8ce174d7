//! The ways to combine two elements.

use super::Located;

/// How [`allreduce`](crate::Comm::allreduce), [`scan`](crate::Comm::scan) and their kin combine
/// elements.
///
/// | Reduction | Elements |
/// |---|---|
/// | [`Sum`], [`Product`], [`Min`], [`Max`] | integers, `f32`, `f64` |
/// | [`BitAnd`], [`BitOr`], [`BitXor`] | integers |
/// | [`MinLoc`], [`MaxLoc`] | a [`Located`] integer, `f32` or `f64` |
/// | any `Fn(T, T) -> T` | any [`Pod`](crate::Pod) type |
///
/// Your own function must be associative, and give the same result on every rank. It need not be
/// commutative: its first argument always stands for lower ranks than its second.
///
/// ```
/// use farside_msgpass::{Comm, Max, Node};
///
/// # fn main() -> farside_msgpass::Result<()> {
/// let node = Node::from_env_or_spawn(3)?;
/// let world = Comm::world(&node)?;
/// let mut readings = [f64::from(world.rank().0), 0.5];
/// world.allreduce(&mut readings, Max)?;
/// assert_eq!(readings, [2.0, 0.5]);
///
/// let last = world.allreduce_one(world.rank().0, |_lower: u32, higher: u32| higher)?;
/// assert_eq!(last, 2);
/// # Ok(node.wait_for_copies(std::time::Duration::from_secs(10))?)
/// # }
/// ```
#[doc(alias = "MPI_Op", alias = "MPI_Op_create")]
pub trait Reduction<T>: sealed::Apply<T> {}

impl<T, F: Fn(T, T) -> T> Reduction<T> for F {}

mod sealed {
    pub trait Apply<T> {
        /// What all ranks must agree on.
        const NAME: &'static str;

        fn apply(&self, left: T, right: T) -> T;
    }
}

impl<T, F: Fn(T, T) -> T> sealed::Apply<T> for F {
    const NAME: &'static str = "a function";

    #[inline]
    fn apply(&self, left: T, right: T) -> T {
        self(left, right)
    }
}

/// Adds. Integers wrap around.
#[derive(Clone, Copy, Debug)]
#[doc(alias = "MPI_SUM")]
pub struct Sum;

/// Multiplies. Integers wrap around.
#[derive(Clone, Copy, Debug)]
#[doc(alias = "MPI_PROD")]
pub struct Product;

/// Takes the least. Unlike [`f64::min`], it gives NaN if any is NaN, and −0 is less than +0.
#[derive(Clone, Copy, Debug)]
#[doc(alias = "MPI_MIN")]
pub struct Min;

/// Takes the greatest. Unlike [`f64::max`], it gives NaN if any is NaN, and −0 is less than +0.
#[derive(Clone, Copy, Debug)]
#[doc(alias = "MPI_MAX")]
pub struct Max;

/// Takes the value that [`Min`] would, with the lowest place that has it. All NaNs count as equal.
#[derive(Clone, Copy, Debug)]
#[doc(alias = "MPI_MINLOC")]
pub struct MinLoc;

/// Takes the value that [`Max`] would, with the lowest place that has it. All NaNs count as equal.
#[derive(Clone, Copy, Debug)]
#[doc(alias = "MPI_MAXLOC")]
pub struct MaxLoc;

/// Keeps the bits that are set on every rank.
#[derive(Clone, Copy, Debug)]
#[doc(alias = "MPI_BAND")]
pub struct BitAnd;

/// Keeps the bits that are set on any rank.
#[derive(Clone, Copy, Debug)]
#[doc(alias = "MPI_BOR")]
pub struct BitOr;

/// Keeps the bits that are set on an odd number of ranks.
#[derive(Clone, Copy, Debug)]
#[doc(alias = "MPI_BXOR")]
pub struct BitXor;

macro_rules! reductions {
    ($element:ty, |$left:ident, $right:ident| $($reduction:ident => $result:expr,)*) => {$(
        impl Reduction<$element> for $reduction {}

        impl sealed::Apply<$element> for $reduction {
            const NAME: &'static str = concat!(stringify!($element), " ", stringify!($reduction));

            #[inline]
            fn apply(&self, $left: $element, $right: $element) -> $element {
                $result
            }
        }
    )*};
}

macro_rules! located {
    ($value:ty) => {
        reductions! { Located<$value>, |left, right|
            MinLoc => Located::find(Min.apply(left.value(), right.value()), left, right),
            MaxLoc => Located::find(Max.apply(left.value(), right.value()), left, right),
        }
    };
}

macro_rules! integers {
    ($($integer:ty),*) => {$(
        reductions! { $integer, |left, right|
            Sum => left.wrapping_add(right),
            Product => left.wrapping_mul(right),
            Min => left.min(right),
            Max => left.max(right),
            BitAnd => left & right,
            BitOr => left | right,
            BitXor => left ^ right,
        }
        located!($integer);
    )*};
}

macro_rules! floats {
    ($($float:ident),*) => {$(
        // Picking both ways round yields both of two equal values, which may be zeros of different
        // signs. Unlike `total_cmp`, this compiles to vector instructions.
        reductions! { $float, |left, right|
            Sum => left + right,
            Product => left * right,
            Min => {
                let pick = |a: $float, b| if a < b { a } else { b }.to_bits();
                let least = $float::from_bits(pick(left, right) | pick(right, left));
                if left.is_nan() | right.is_nan() { $float::NAN } else { least }
            },
            Max => {
                let pick = |a: $float, b| if a > b { a } else { b }.to_bits();
                let greatest = $float::from_bits(pick(left, right) & pick(right, left));
                if left.is_nan() | right.is_nan() { $float::NAN } else { greatest }
            },
        }
        located!($float);
    )*};
}

integers!(i8, i16, i32, i64, i128, isize, u8, u16, u32, u64, u128, usize);
floats!(f32, f64);

#[cfg(test)]
mod tests {
    use super::sealed::Apply;
    use super::*;

    fn reduced<T: Copy>(values: &[T], reduction: impl Reduction<T>) -> T {
        values.iter().copied().reduce(|left, right| reduction.apply(left, right)).unwrap()
    }

    #[test]
    fn integers_wrap() {
        let values = [0b0110_1100_i8, 0b0100_1010, -0b0011_0111];
        let [a, b, c] = values;
        assert_eq!(reduced(&values, Sum), a.wrapping_add(b).wrapping_add(c));
        assert_eq!(reduced(&values, Product), a.wrapping_mul(b).wrapping_mul(c));
        assert_eq!((reduced(&values, Min), reduced(&values, Max)), (c, a));
        assert_eq!(reduced(&values, BitAnd), a & b & c);
        assert_eq!(reduced(&values, BitOr), a | b | c);
        assert_eq!(reduced(&values, BitXor), a ^ b ^ c);
        assert_eq!(reduced(&[u128::MAX, 2], Sum), 1);
    }

    #[test]
    fn a_nan_spreads_and_zeros_are_ordered() {
        let nans = [1.0, f32::from_bits(0x7fc0_0001), f32::from_bits(0xffc0_0002)];
        assert!(reduced(&nans, Sum).is_nan() && reduced(&nans, Product).is_nan());
        assert!(reduced(&nans, Min).is_nan() && reduced(&nans, Max).is_nan());
        for zeros in [[0.0_f64, -0.0], [-0.0, 0.0]] {
            assert!(reduced(&zeros, Min).is_sign_negative());
            assert!(reduced(&zeros, Max).is_sign_positive());
        }
        let values = [1.5, -2.0, 4.0];
        assert_eq!([reduced(&values, Min), reduced(&values, Max)], [-2.0, 4.0]);
        assert_eq!(reduced(&values, Product), -12.0_f64);
    }

    #[test]
    fn the_least_and_the_greatest_come_with_their_lowest_place_from_either_side() {
        let cases = [
            ([1.0, 2.0], [3, 5]),
            ([2.0, 2.0], [3, 3]),
            ([0.0, -0.0], [5, 3]),
            ([1.0, f64::NAN], [5, 5]),
            ([-f64::NAN, f64::NAN], [3, 3]),
        ];
        for ([a, b], places) in cases {
            let (first, second) = (Located::new(a, 3), Located::new(b, 5));
            for (left, right) in [(first, second), (second, first)] {
                let found = [MinLoc.apply(left, right), MaxLoc.apply(left, right)];
                assert_eq!(found.map(Located::place), places, "{a} and {b}");
                let values = [Min.apply(a, b), Max.apply(a, b)];
                assert_eq!(found.map(|it| it.value().to_bits()), values.map(f64::to_bits));
            }
        }
        assert_eq!(reduced(&[Located::new(-1_i8, 9), Located::new(4, 2)], MinLoc).place(), 9);
        assert_eq!(size_of::<Located<i8>>(), 9);
    }
}
