//! What an executor may rely on. The mock checks it of every schedule that it runs.

use super::super::{IN_FLIGHT, Schedule};
use super::*;
use crate::schedule::{Group, Shape};

pub(super) fn check(schedule: &Schedule, group: Group, shape: Shape) {
    assert_eq!(schedule.scratch_alignment(), shape.element.align());
    let mut memory = Memory { shape, is_written: vec![0; schedule.scratch_length()] };
    let (mut sends, mut receives) = (Vec::new(), Vec::new());
    let most = if group.topology.is_some() { usize::MAX } else { IN_FLIGHT };
    let is_peer = |rank: Rank| rank != group.rank && rank.0 < group.size;

    for &step in schedule.steps() {
        let is_local = !matches!(step, Step::Send { .. } | Step::Receive { .. } | Step::Wait);
        assert!(!is_local || sends.is_empty() && receives.is_empty(), "{step:?} needs a wait");
        match step {
            Step::Send { to, span } => {
                assert!(is_peer(to) && receives.is_empty() && sends.len() < most);
                memory.read(span);
                sends.push(span);
            }
            Step::Receive { from, span } => {
                assert!(is_peer(from) && receives.len() < most);
                assert!(sends.iter().chain(&receives).all(|&other| are_disjoint(span, other)));
                memory.write(span);
                receives.push(span);
            }
            Step::Wait => (sends, receives) = (Vec::new(), Vec::new()),
            Step::Copy { from, to } | Step::Reduce { other: from, target: to, .. } => {
                assert!(from.length == to.length && to.length > 0 && are_disjoint(from, to));
                if let Step::Reduce { .. } = step {
                    let unit = shape.element.size();
                    assert!([from.offset, to.offset, to.length].iter().all(|it| it % unit == 0));
                    memory.read(to);
                }
                memory.read(from);
                memory.write(to);
            }
            Step::Store { span, .. } => memory.write(span),
            Step::Compare { span, .. } => memory.read(span),
        }
    }
}

fn are_disjoint(a: Span, b: Span) -> bool {
    a.operand != b.operand || a.offset.max(b.offset) >= a.range().end.min(b.range().end)
}

struct Memory {
    shape: Shape,
    /// For each byte of scratch memory, 1 or 0.
    is_written: Vec<u8>,
}

impl Memory {
    fn read(&self, span: Span) {
        match span.operand {
            Operand::Input => assert!(span.range().end <= self.shape.input),
            Operand::Output => assert!(span.range().end <= self.shape.output),
            Operand::Scratch => assert!(self.is_written[span.range()] == vec![1; span.length]),
        }
    }

    fn write(&mut self, span: Span) {
        match span.operand {
            Operand::Input => panic!("{span:?} is written"),
            Operand::Output => assert!(span.range().end <= self.shape.output),
            Operand::Scratch => {
                self.is_written[span.range()].copy_from_slice(&vec![1; span.length]);
            }
        }
    }
}
