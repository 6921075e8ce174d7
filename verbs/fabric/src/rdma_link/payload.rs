//! The memory that a link's requests take.

use farside_verbs::{Buffer, Payload};

/// What a link sends or writes: one [`Buffer`], or a slice short enough to go inline.
///
/// A `&mut Option<Buffer>` stands for its buffer, which stays there if the request is refused.
pub trait LinkPayload<'a>: Source<'a, Memory: Into<Payload<'a>>> {}

impl LinkPayload<'_> for Buffer {}
impl<'a> LinkPayload<'a> for &'a mut Option<Buffer> {}
impl<'a> LinkPayload<'a> for &'a [u8] {}
impl<'a, const N: usize> LinkPayload<'a> for &'a [u8; N] {}

/// What a link reads or receives into: a [`Buffer`], or a `&mut Option<Buffer>`, which keeps its
/// buffer if the request is refused.
pub trait LinkBuffer<'a>: Source<'a, Memory = Buffer> {}

impl LinkBuffer<'_> for Buffer {}
impl<'a> LinkBuffer<'a> for &'a mut Option<Buffer> {}

/// The memory, if there is any, and where a refused buffer goes, if the caller wants it back.
type Parts<'a, M> = (Option<M>, Option<&'a mut Option<Buffer>>);

/// Nobody else can name this, which seals the two above.
pub trait Source<'a> {
    type Memory;

    fn split(self) -> Parts<'a, Self::Memory>;
}

impl<'a> Source<'a> for Buffer {
    type Memory = Self;

    fn split(self) -> Parts<'a, Self> {
        (Some(self), None)
    }
}

impl<'a> Source<'a> for &'a mut Option<Buffer> {
    type Memory = Buffer;

    fn split(self) -> Parts<'a, Buffer> {
        (self.take(), Some(self))
    }
}

impl<'a, B: AsRef<[u8]> + ?Sized> Source<'a> for &'a B {
    type Memory = &'a [u8];

    fn split(self) -> Parts<'a, &'a [u8]> {
        (Some(self.as_ref()), None)
    }
}
