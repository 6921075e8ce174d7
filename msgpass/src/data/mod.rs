//! What is sent: a buffer's address, its layout, its kind of memory and its registration.

mod buffer;
#[allow(unsafe_code, reason = "it is the reference to a buffer that all else goes through")]
mod descriptor;
mod element;
mod layout;
#[cfg(feature = "ndarray")]
#[allow(unsafe_code, reason = "a view is an address and strides")]
mod ndarray;
mod selection;
#[allow(unsafe_code, reason = "it gives a mapping's bytes a type")]
mod shared;

pub(crate) use buffer::sealed::Seal;
pub use buffer::{Buffer, BufferMut, OwnedBuffer};
pub(crate) use descriptor::{Aliased, Data, KeepAlive};
pub(crate) use element::Element;
pub use layout::Layout;
pub use selection::{Selection, SelectionMut};
pub use shared::SharedBuffer;

/// Keeps a branch out of the way of the others, and lets what it calls be compiled for speed.
#[cold]
pub(crate) fn unusual() {}
