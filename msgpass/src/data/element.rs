//! What a message's elements are, as far as the library can see.

use std::any::TypeId;
use std::fmt;

/// A primitive type, or [`OPAQUE`](Self::OPAQUE). It travels in four bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Element(u8);

macro_rules! primitives {
    ($($code:literal => $name:ty $(| $alike:ty)?),*) => {
        impl Element {
            /// The compiler folds this to a constant.
            #[inline(always)]
            pub(crate) fn of<T: 'static>() -> Self {
                let id = TypeId::of::<T>();
                $(if id == TypeId::of::<$name>() $(|| id == TypeId::of::<$alike>())? {
                    return Self($code);
                })*
                Self::OPAQUE
            }
        }

        impl fmt::Display for Element {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(match self.0 {
                    $($code => stringify!($name),)*
                    _ => "another type",
                })
            }
        }
    };
}

// Every target has 64-bit addresses.
primitives!(
    1 => i8, 2 => i16, 3 => i32, 4 => i64 | isize, 5 => i128,
    6 => u16, 7 => u32, 8 => u64 | usize, 9 => u128,
    10 => f32, 11 => f64
);

impl Element {
    /// Bytes, arrays and the user's own types, which stand for anything.
    pub(crate) const OPAQUE: Self = Self(0);
    const BITS: u8 = 0x0f;

    /// From the low four bits of `byte`.
    #[inline(always)]
    pub(crate) fn from_bits(byte: u8) -> Self {
        Self(byte & Self::BITS)
    }

    #[inline(always)]
    pub(crate) fn to_bits(self) -> u8 {
        self.0
    }

    /// Whether what was sent as one may be received as the other.
    #[inline(always)]
    pub(crate) fn agrees_with(self, other: Self) -> bool {
        if self == other {
            return true;
        }
        super::unusual();
        self == Self::OPAQUE || other == Self::OPAQUE
    }
}
