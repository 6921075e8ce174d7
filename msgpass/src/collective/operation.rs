//! A collective as a value, and what an executor can ask of it.

use std::alloc::Layout;
use std::num::NonZero;

use super::combine::{Combine, Elementwise};
use super::{Call, Reduction};
use crate::data::{Data, Seal};
use crate::schedule::{Builder, Group, Operand, Schedule, Shape};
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
    fn call(&self) -> &Call;

    /// Checks the arguments, and replaces what `schedule` holds. An error must fail the collective
    /// on the other ranks too. The schedule is good while the operands keep their [`Shape`].
    fn plan(&mut self, group: Group<'_>, schedule: &mut Schedule) -> Result<()>;

    /// Fills in place what would be slow to return.
    fn lend<'a>(&'a mut self, to: &mut Operands<'a>);
}

/// The address of some code that makes a schedule from a group and a shape, and from nothing else.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Planner(NonZero<usize>);

/// What an operation lends to the steps of its schedule.
pub(crate) struct Operands<'a> {
    /// By [`Operand`]. The scratch memory is the executor's to find.
    pub(crate) data: [Data<'a>; 3],
    pub(crate) reduction: &'a dyn Combine,
    /// `None` if its schedule depends on arguments of the call.
    pub(crate) planner: Option<Planner>,
    element: Layout,
}

impl<'a> Operands<'a> {
    pub(crate) fn none() -> Self {
        let data = [(); 3].map(|()| Data::empty::<u8>());
        Self { data, reduction: &(), planner: None, element: Layout::new::<u8>() }
    }

    /// The only place where a collective looks into a buffer.
    #[inline(always)]
    fn set<O: BufferMut>(&mut self, input: &'a impl Buffer, output: &'a mut O) {
        self.data[Operand::Input as usize] = input.data(Seal);
        self.data[Operand::Output as usize] = output.data_mut(Seal);
        self.element = Layout::new::<O::Element>();
    }

    /// Ends the borrows of the operation.
    #[inline(always)]
    pub(crate) fn clear(&mut self) {
        self.data[Operand::Input as usize].clear();
        self.data[Operand::Output as usize].clear();
        self.reduction = &();
    }

    #[inline(always)]
    pub(crate) fn shape(&self) -> Shape {
        let [input, output, _] = &self.data;
        Shape { input: input.len(), output: output.len(), element: self.element }
    }
}

/// The buffers of an operation, each in its role.
pub(crate) trait Roles {
    type Buffers;

    fn lend<'a>(buffers: &'a mut Self::Buffers, to: &mut Operands<'a>);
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
    fn lend<'a>((): &'a mut (), to: &mut Operands<'a>) {
        to.set::<[u8; 0]>(&[0_u8; 0], &mut []);
    }
}

impl<B: BufferMut> Roles for InPlace<B> {
    type Buffers = B;

    #[inline]
    fn lend<'a>(data: &'a mut B, to: &mut Operands<'a>) {
        to.set(&[0_u8; 0], data);
    }
}

impl<I: Buffer, O: BufferMut> Roles for Separate<I, O> {
    type Buffers = (I, O);

    #[inline]
    fn lend<'a>((input, output): &'a mut (I, O), to: &mut Operands<'a>) {
        to.set(input, output);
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
    fn call(&self) -> &Call {
        &self.call
    }

    #[inline]
    fn plan(&mut self, group: Group<'_>, schedule: &mut Schedule) -> Result<()> {
        let mut operands = Operands::none();
        B::lend(&mut self.buffers, &mut operands);
        (self.plan)(&mut Builder::new(schedule, group, operands.shape()))
    }

    #[inline]
    fn lend<'a>(&'a mut self, to: &mut Operands<'a>) {
        let plan: fn(&mut Self, Group<'_>, &mut Schedule) -> Result<()> = Self::plan;
        to.planner = NonZero::new(plan as usize).filter(|_| size_of::<P>() == 0).map(Planner);
        to.reduction = &self.combine;
        B::lend(&mut self.buffers, to);
    }
}
