//! The ways to combine two elements.

/// How [`reduce`](crate::Comm::reduce) and [`allreduce`](crate::Comm::allreduce) combine elements.
///
/// | Reduction | Elements |
/// |---|---|
/// | [`Sum`], [`Product`], [`Min`], [`Max`] | integers, `f32`, `f64` |
/// | [`BitAnd`], [`BitOr`], [`BitXor`] | integers |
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
    )*};
}

integers!(i8, i16, i32, i64, i128, isize, u8, u16, u32, u64, u128, usize);
floats!(f32, f64);
