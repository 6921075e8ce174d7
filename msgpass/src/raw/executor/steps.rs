//! Taking a schedule's steps, from one wait to the next.

use super::{Bound, Execution};
use crate::collective::Operands;
use crate::core::{Envelope, Kind, Owner, Posting, State, Topic};
use crate::data::Element;
use crate::raw::Engine;
use crate::schedule::{Operand, Span, Step};
use crate::{Error, Result};

const CONTIGUOUS: &str = "a span lies in a contiguous operand, or in a packed copy";

impl Execution {
    /// Takes the steps up to the next wait. True if none is left, and nothing to wait for.
    #[inline(always)]
    pub(super) fn take_steps(&mut self, engine: &mut Engine) -> Result<bool> {
        let Self { schedule, bound, batch, lengths, communicator, .. } = self;
        let Bound { operands: Operands { data: operands, reduction, .. }, scattered } = bound;
        let (element, topic) = (self.call.element, Topic::Round(self.round));
        // SAFETY: the operands stay bound until the batch is empty, as it is now. A schedule writes
        // no span while another step uses any of it, and does not write its input.
        let locate = |&Span { operand, offset, length }, is_writable| unsafe {
            operands[operand as usize].part((offset, length), element, is_writable)
        };
        let read = |span| locate(span, false).into_bytes().expect(CONTIGUOUS);
        let write = |span| locate(span, true).into_bytes_mut().expect(CONTIGUOUS);
        let member = |&rank| communicator.member(rank).expect("a schedule names only ranks");

        // Our requests to send leave before we start to copy what is announced to us.
        let mut needs_flush = false;
        let mut steps = schedule.steps()[self.next_step.expect("it is bound")..].iter();
        for step in steps.by_ref() {
            let (id, length) = match step {
                Step::Send { to, span } => {
                    let ((to, theirs), data) = (member(to), locate(span, false));
                    let envelope = Envelope::new(to, theirs, topic);
                    if engine.protocol.try_send_eager(&mut engine.transports, envelope, &data) {
                        continue;
                    }
                    engine.prepare_send(envelope)?;
                    needs_flush = true;
                    (engine.protocol.send((Kind::Send, envelope), data, self.site), span.length)
                }
                Step::Receive { from, span } => {
                    if std::mem::take(&mut needs_flush) {
                        engine.flush();
                    }
                    let pattern =
                        Envelope::new(member(from).0, communicator.context, topic).exactly();
                    let what = (Kind::BorrowingReceive, pattern);
                    let (id, posting) = engine.protocol.post(what, locate(span, true), self.site);
                    needs_flush = posting == Posting::Matched;
                    (id, span.length)
                }
                Step::Wait if batch.is_empty() => continue,
                Step::Wait => break,
                Step::Copy { from, to } => {
                    write(to).copy_from_slice(read(from));
                    continue;
                }
                Step::Reduce { target, other, side } => {
                    reduction.combine(write(target), read(other), *side);
                    continue;
                }
                Step::Store { word, span } => {
                    write(span).copy_from_slice(&word.to_ne_bytes());
                    continue;
                }
                Step::Compare { span, check } => {
                    check.verify(bytemuck::pod_read_unaligned(read(span)))?;
                    continue;
                }
            };
            batch.push(id);
            lengths.push(length);
            if self.owner != Owner::CALLER {
                engine.protocol.hand_over(id, self.owner, None);
            }
        }
        self.next_step = Some(schedule.steps().len() - steps.len());
        if needs_flush {
            engine.flush();
        }
        if let Some(output) = scattered.as_mut().filter(|_| batch.is_empty()) {
            let result = &operands[Operand::Output as usize];
            output.unpack(0, result.bytes(0..result.len()).expect(CONTIGUOUS));
        }
        Ok(batch.is_empty())
    }

    /// Releases what is complete of the batch, from its end. True if that was all of it.
    #[inline(always)]
    pub(super) fn collect_batch(&mut self, engine: &mut Engine) -> Result<bool> {
        while let Some((&id, &wanted)) = self.batch.last().zip(self.lengths.last()) {
            let got = match engine.protocol.try_collect(id) {
                Some(got) => got,
                None => match engine.protocol.request(id) {
                    Some(it) if it.state() == State::Complete => {
                        let got = it.receipt();
                        engine.protocol.collect(id);
                        got
                    }
                    _ => return self.check_batch(engine).map(|()| false),
                },
            };
            self.batch.pop();
            self.lengths.pop();
            // A rank whose call is opaque takes on the type that it gets, so that it passes that on.
            let ours = &mut self.call.element;
            if *ours == Element::OPAQUE {
                *ours = got.element;
            }
            if got.length != wanted || !got.element.agrees_with(*ours) {
                let from = engine.rank(self.communicator.context, got.envelope.member());
                return Err(match got.length == wanted {
                    false => Error::lengths_differ(from, got.length, wanted),
                    true => Error::types_differ(from, got.element, *ours),
                });
            }
        }
        Ok(true)
    }
}
