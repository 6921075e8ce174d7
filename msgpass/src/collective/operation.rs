//! A collective as a value, and what an executor can ask of it.

use std::alloc::Layout;

use super::combine::{Combine, Elementwise};
use super::{Call, Reduction};
use crate::data::{Data, Seal};
use crate::schedule::{Builder, Group, Schedule, Shape};
use crate::{Buffer, BufferMut, Result};

/// A collective call with its arguments, which has not been made yet.
///
/// The functions of [this module](super) give one. No other type can implement the trait.
#[must_use = "a collective does nothing until it is started"]
#[expect(private_bounds, reason = "the bound seals the trait, and hides its methods")]
pub trait Collective: Operation {
    /// What comes back when it is over: its buffer, its input and output as a pair, or `()`.
    type Buffers;

    /// Its buffers.
    fn buffers(&self) -> &Self::Buffers;

    /// Its buffers, to change.
    fn buffers_mut(&mut self) -> &mut Self::Buffers;

    /// Gives its buffers back.
    fn into_buffers(self) -> Self::Buffers
    where
        Self: Sized;
}

pub(crate) trait Operation {
    fn call(&self) -> Call;

    /// Checks the arguments, and replaces what `schedule` holds. An error must fail the collective
    /// on the other ranks too. The schedule is good while the operands keep their [`Shape`].
    fn plan(&mut self, group: Group<'_>, schedule: &mut Schedule) -> Result<()>;

    /// What the schedule's spans are parts of, and what its reduce steps call.
    fn operands(&mut self) -> (Operands<'_>, &dyn Combine);
}

/// An operation's buffers.
pub(crate) struct Operands<'a> {
    pub(crate) input: Data<'a>,
    pub(crate) output: Data<'a>,
    element: Layout,
}

impl<'a> Operands<'a> {
    /// The only place where a collective looks into a buffer.
    #[inline]
    fn new<O: BufferMut>(input: &'a impl Buffer, output: &'a mut O) -> Self {
        Self {
            input: input.data(Seal),
            output: output.data_mut(Seal),
            element: Layout::new::<O::Element>(),
        }
    }

    #[inline]
    pub(crate) fn shape(&self) -> Shape {
        Shape { input: self.input.len(), output: self.output.len(), element: self.element }
    }
}

/// The buffers of an operation, each in its role.
pub(crate) trait Roles {
    type Buffers;

    fn operands(buffers: &mut Self::Buffers) -> Operands<'_>;
}

/// There are none.
pub(crate) struct NoData;

/// The one buffer is the output.
pub(crate) struct InPlace<B>(B);

/// The input, and then the output.
pub(crate) struct Separate<I, O>(I, O);

impl Roles for NoData {
    type Buffers = ();

    #[inline]
    fn operands((): &mut ()) -> Operands<'_> {
        Operands::new::<[u8; 0]>(&[0_u8; 0], &mut [])
    }
}

impl<B: BufferMut> Roles for InPlace<B> {
    type Buffers = B;

    #[inline]
    fn operands(data: &mut B) -> Operands<'_> {
        Operands::new(&[0_u8; 0], data)
    }
}

impl<I: Buffer, O: BufferMut> Roles for Separate<I, O> {
    type Buffers = (I, O);

    #[inline]
    fn operands((input, output): &mut (I, O)) -> Operands<'_> {
        Operands::new(input, output)
    }
}

/// Checks a call's arguments, and adds its steps.
pub(crate) trait Plan: FnMut(&mut Builder<'_>) -> Result<()> {}

impl<F: FnMut(&mut Builder<'_>) -> Result<()>> Plan for F {}

/// The one type behind every collective.
pub(crate) struct Described<B: Roles, P, C = ()> {
    call: Call,
    buffers: B::Buffers,
    plan: P,
    combine: C,
}

#[inline]
pub(super) fn without_data<P: Plan>(call: Call, plan: P) -> Described<NoData, P> {
    Described { call, buffers: (), plan, combine: () }
}

#[inline]
pub(crate) fn in_place<B: BufferMut, P: Plan>(
    call: Call,
    data: B,
    plan: P,
) -> Described<InPlace<B>, P> {
    Described { call, buffers: data, plan, combine: () }
}

#[inline]
pub(crate) fn separate<I: Buffer, O: BufferMut, P: Plan>(
    call: Call,
    buffers: (I, O),
    plan: P,
) -> Described<Separate<I, O>, P> {
    Described { call, buffers, plan, combine: () }
}

impl<B: Roles, P> Described<B, P> {
    #[inline]
    pub(super) fn by<T, R: Reduction<T>>(self, reduction: R) -> Described<B, P, Elementwise<T, R>> {
        let Self { call, buffers, plan, combine: () } = self;
        Described { call: call.by::<T, R>(), buffers, plan, combine: Elementwise::new(reduction) }
    }
}

impl<B: Roles, P: Plan, C: Combine> Collective for Described<B, P, C> {
    type Buffers = B::Buffers;

    fn buffers(&self) -> &B::Buffers {
        &self.buffers
    }

    fn buffers_mut(&mut self) -> &mut B::Buffers {
        &mut self.buffers
    }

    fn into_buffers(self) -> B::Buffers {
        self.buffers
    }
}

impl<B: Roles, P: Plan, C: Combine> Operation for Described<B, P, C> {
    #[inline]
    fn call(&self) -> Call {
        self.call
    }

    #[inline]
    fn plan(&mut self, group: Group<'_>, schedule: &mut Schedule) -> Result<()> {
        let shape = B::operands(&mut self.buffers).shape();
        (self.plan)(&mut Builder::new(schedule, group, shape))
    }

    #[inline]
    fn operands(&mut self) -> (Operands<'_>, &dyn Combine) {
        (B::operands(&mut self.buffers), &self.combine)
    }
}
