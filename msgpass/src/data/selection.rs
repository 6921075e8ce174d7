//! A buffer together with the layout that picks a message out of it.

use bytemuck::Pod;

use super::buffer::sealed::{self, Seal};
use super::{Buffer, BufferMut, Data, Layout, OwnedBuffer};
use crate::{Error, Result};

/// The elements of a buffer that a [`Layout`] picks, to send. [`Layout::of`] makes one.
#[derive(Clone, Debug)]
pub struct Selection<B> {
    buffer: B,
    layout: Layout,
}

/// The elements of a buffer that a [`Layout`] picks, to send or to receive into.
/// [`Layout::of_mut`] makes one. A receive touches no other element.
#[derive(Clone, Debug)]
pub struct SelectionMut<B>(Selection<B>);

impl Layout {
    /// Picks this layout's elements out of a buffer, or out of a reference to one.
    ///
    /// They are packed straight into the transport's frames. The receiver may have any layout.
    ///
    /// ```
    /// # use farside_msgpass::{Comm, Layout, Node, Tag};
    /// # let node = Node::from_env_or_spawn(2)?;
    /// # let world = Comm::world(&node)?;
    /// let mut matrix = [[1, 2, 3], [4, 5, 6]].concat();
    /// let column = |n: usize| Layout::subarray(&[2, 3], &[0..2, n..n + 1]);
    /// if world.rank() == 0 {
    ///     world.send(1, Tag(0), &column(2)?.of(&matrix)?)?;
    /// } else {
    ///     world.recv(0, Tag(0), &mut column(0)?.of_mut(&mut matrix)?)?;
    ///     assert_eq!(matrix, [3, 2, 3, 6, 5, 6]);
    /// }
    /// # node.wait_for_copies(std::time::Duration::from_secs(10))?;
    /// # Ok::<_, farside_msgpass::Error>(())
    /// ```
    pub fn of<B: Buffer>(&self, buffer: B) -> Result<Selection<B>> {
        let data = buffer.data(Seal);
        let (extent, has) = (self.extent(), data.len().checked_div(data.unit()));
        let problem = if !data.is_contiguous() {
            "a layout needs a buffer whose elements lie side by side".to_owned()
        } else if let Some(has) = has.filter(|&has| has < extent) {
            format!("the layout needs a buffer of {extent} elements, and this one has {has}")
        } else if self.len().checked_mul(data.unit()).is_none_or(|it| it > isize::MAX as usize) {
            format!("a message of {} such elements fits no memory", self.len())
        } else {
            drop(data);
            return Ok(Selection { buffer, layout: self.clone() });
        };
        Err(Error::Misuse(problem))
    }

    /// As [`of`](Self::of), to receive into as well. The layout must name no element twice.
    pub fn of_mut<B: BufferMut>(&self, buffer: B) -> Result<SelectionMut<B>> {
        let selection = self.of(buffer)?;
        if size_of::<B::Element>() > 0 && self.overlaps() {
            let problem = "a layout that names an element twice can only be sent";
            return Err(Error::Misuse(problem.to_owned()));
        }
        Ok(SelectionMut(selection))
    }
}

const CONTIGUOUS: &str = "a selection is made from contiguous elements";

impl<T: Pod, B: Buffer<Element = T>> Selection<B> {
    /// All of the buffer's elements, picked or not.
    pub fn whole(&self) -> &[T] {
        bytemuck::cast_slice(self.buffer.data(Seal).into_bytes().expect(CONTIGUOUS))
    }

    /// The same, to change.
    pub fn whole_mut(&mut self) -> &mut [T]
    where
        B: BufferMut,
    {
        bytemuck::cast_slice_mut(self.buffer.data_mut(Seal).into_bytes_mut().expect(CONTIGUOUS))
    }

    /// Gives the buffer back.
    pub fn into_inner(self) -> B {
        self.buffer
    }
}

impl<T: Pod, B: BufferMut<Element = T>> SelectionMut<B> {
    /// All of the buffer's elements, picked or not.
    pub fn whole(&self) -> &[T] {
        self.0.whole()
    }

    /// The same, to change.
    pub fn whole_mut(&mut self) -> &mut [T] {
        self.0.whole_mut()
    }

    /// Gives the buffer back.
    pub fn into_inner(self) -> B {
        self.0.buffer
    }
}

impl<B: Buffer> Buffer for Selection<B> {}
impl<B: Buffer> Buffer for SelectionMut<B> {}
impl<B: BufferMut> BufferMut for SelectionMut<B> {}
impl<B: OwnedBuffer> OwnedBuffer for Selection<B> {}
impl<B: OwnedBuffer> OwnedBuffer for SelectionMut<B> {}
impl<B: OwnedBuffer> sealed::Owned for Selection<B> {}
impl<B: OwnedBuffer> sealed::Owned for SelectionMut<B> {}

impl<B: Buffer> sealed::Buffer for Selection<B> {
    type Element = B::Element;

    fn data(&self, seal: Seal) -> Data<'_> {
        self.buffer.data(seal).select(&self.layout)
    }
}

impl<B: Buffer> sealed::Buffer for SelectionMut<B> {
    type Element = B::Element;

    fn data(&self, seal: Seal) -> Data<'_> {
        self.0.data(seal)
    }
}

impl<B: BufferMut> sealed::BufferMut for SelectionMut<B> {
    fn data_mut(&mut self, seal: Seal) -> Data<'_> {
        self.0.buffer.data_mut(seal).select(&self.0.layout)
    }
}
