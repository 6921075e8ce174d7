//! What an algorithm knows of a call, and how it adds steps.

use std::alloc::Layout;

use super::{Check, Operand, Schedule, Side, Span, Step};
use crate::Rank;
use crate::topology::Topology;

/// A communicator, as one of its ranks sees it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Group<'a> {
    pub(crate) rank: Rank,
    pub(crate) size: u32,
    /// Whether ranks make sure that their arguments fit together before any of them finishes.
    pub(crate) is_checked: bool,
    pub(crate) topology: Option<&'a Topology>,
}

/// All that a schedule depends on in a call's buffers. Lengths are in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Shape {
    pub(crate) input: usize,
    pub(crate) output: usize,
    pub(crate) element: Layout,
}

/// Whether a reduction reads the output and then overwrites it, or has an input of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Form {
    InPlace,
    Separate,
}

/// Fills a schedule. It puts a wait before every local step that needs one.
pub(crate) struct Builder<'a> {
    schedule: &'a mut Schedule,
    pub(super) rank: u32,
    pub(super) size: u32,
    pub(super) is_checked: bool,
    pub(super) topology: Option<&'a Topology>,
    pub(super) input: Span,
    pub(super) output: Span,
    /// The size of an element.
    pub(super) unit: usize,
}

impl<'a> Builder<'a> {
    /// Empties the schedule.
    #[inline]
    pub(crate) fn new(schedule: &'a mut Schedule, group: Group<'a>, shape: Shape) -> Self {
        schedule.steps.clear();
        (schedule.scratch_length, schedule.element) = (0, shape.element);
        Self {
            schedule,
            rank: group.rank.0,
            size: group.size,
            is_checked: group.is_checked,
            topology: group.topology,
            input: Span { operand: Operand::Input, offset: 0, length: shape.input },
            output: Span { operand: Operand::Output, offset: 0, length: shape.output },
            unit: shape.element.size(),
        }
    }

    /// The caller's own elements, for a call that can work in place.
    #[inline]
    pub(super) fn source(&self, form: Form) -> Span {
        match form {
            Form::InPlace => self.output,
            Form::Separate => self.input,
        }
    }

    /// Each phase of a collective lays out the scratch memory afresh, from offset 0.
    #[inline]
    pub(super) fn scratch(&mut self, offset: usize, length: usize) -> Span {
        self.schedule.scratch_length = self.schedule.scratch_length.max(offset + length);
        Span { operand: Operand::Scratch, offset, length }
    }

    #[inline]
    pub(super) fn send(&mut self, to: u32, span: Span) {
        self.schedule.steps.push(Step::Send { to: Rank(to), span });
    }

    #[inline]
    pub(super) fn receive(&mut self, from: u32, span: Span) {
        self.schedule.steps.push(Step::Receive { from: Rank(from), span });
    }

    #[inline]
    pub(super) fn wait(&mut self) {
        if let Some(Step::Send { .. } | Step::Receive { .. }) = self.schedule.steps.last() {
            self.schedule.steps.push(Step::Wait);
        }
    }

    #[inline]
    pub(super) fn send_and_wait(&mut self, to: u32, span: Span) {
        self.send(to, span);
        self.wait();
    }

    #[inline]
    pub(super) fn receive_and_wait(&mut self, from: u32, span: Span) {
        self.receive(from, span);
        self.wait();
    }

    #[inline]
    pub(super) fn copy(&mut self, from: Span, to: Span) {
        self.wait();
        if from != to && from.length > 0 {
            self.schedule.steps.push(Step::Copy { from, to });
        }
    }

    #[inline]
    pub(super) fn reduce(&mut self, target: Span, other: Span, side: Side) {
        self.wait();
        if target.length > 0 {
            self.schedule.steps.push(Step::Reduce { target, other, side });
        }
    }

    /// Leaves in `result` the reduction of `ours` and what `from` sends, in rank order. If the two
    /// spans are the same, the message lands at offset `spare` of the scratch memory.
    #[inline]
    pub(super) fn receive_and_reduce(&mut self, from: u32, ours: Span, result: Span, spare: usize) {
        let side = |is_left| if is_left { Side::Left } else { Side::Right };
        if ours == result {
            let theirs = self.scratch(spare, ours.length);
            self.receive(from, theirs);
            self.reduce(result, theirs, side(self.rank < from));
        } else {
            self.receive(from, result);
            self.reduce(result, ours, side(from < self.rank));
        }
    }

    pub(super) fn store(&mut self, word: usize, span: Span) {
        self.wait();
        self.schedule.steps.push(Step::Store { word, span });
    }

    pub(super) fn compare(&mut self, span: Span, check: Check) {
        self.wait();
        self.schedule.steps.push(Step::Compare { span, check });
    }
}
