//! Runs a collective's schedule. Its blocking, non-blocking and persistent forms differ only in who
//! calls [`Execution::advance`].

use std::hash::{BuildHasher, BuildHasherDefault};
use std::ops::Range;
use std::panic::Location;
use std::sync::Arc;

use farside_fabric::internal::job::PeerLostExt;
use rustc_hash::FxHasher;

use super::{Communicator, Engine, Locked, Subject};
use crate::collective::{Call, Collective, Operands, Operation};
use crate::core::{
    Context, Envelope, Kind, Member, Owner, Posting, RequestId, Round, Site, State, Topic,
};
use crate::data::{Data, Element};
use crate::schedule::{Operand, Schedule, Shape, Span, Step};
use crate::{Error, NodeId, PeerLost, Rank, Result};

/// One run of a collective. Its memory is used again for the next.
pub(crate) struct Execution {
    communicator: Arc<Communicator>,
    schedule: Schedule,
    /// What the schedule was made for, while the operation stays the same.
    planned_for: Option<Shape>,
    /// The schedule's scratch memory, and then packed copies of operands that are scattered.
    memory: Vec<u8>,
    call: Call,
    round: Round,
    site: Site,
    /// That of its sends and receives.
    owner: Owner,
    /// `None` until it is planned.
    next_step: Option<usize>,
    /// The sends and receives since the last wait, and the length of each.
    batch: Vec<RequestId>,
    lengths: Vec<usize>,
    /// Unless the collective is blocking, it is kept here.
    pub(super) operation: Option<BoxedOperation>,
    /// Whether all that was sent before it began has been handled. A rank that gave up before we
    /// came has left its abort behind its messages.
    pub(super) has_caught_up: bool,
    pub(super) error: Option<Error>,
}

/// What a collective is waiting for.
#[derive(Clone, Copy)]
pub(crate) struct Batch<'a> {
    pub(super) requests: &'a [RequestId],
    pub(super) context: Context,
    pub(super) sequence: u32,
    pub(super) call: &'a Call,
}

/// An operation whose type and lifetime are erased.
pub(crate) struct BoxedOperation(Box<dyn Operation + Send>);

impl BoxedOperation {
    /// # Safety
    ///
    /// It is dropped, or [unboxed](Self::unbox), before any borrow in the operation ends.
    #[inline]
    pub(crate) unsafe fn new<'a>(operation: impl Collective + Send + 'a) -> Self {
        let boxed: Box<dyn Operation + Send + 'a> = Box::new(operation);
        // SAFETY: as the caller promises.
        Self(unsafe { std::mem::transmute::<Box<dyn Operation + Send + 'a>, _>(boxed) })
    }

    /// # Safety
    ///
    /// It was made from a `C`.
    #[inline]
    pub(crate) unsafe fn unbox<C: Collective>(self) -> C::Buffers {
        // SAFETY: as the caller promises.
        unsafe { Box::from_raw(Box::into_raw(self.0).cast::<C>()) }.into_buffers()
    }

    /// # Safety
    ///
    /// It was made from a `C`. The buffers may be used for as long as it is borrowed.
    pub(crate) unsafe fn buffers<C: Collective>(&mut self) -> *mut C::Buffers {
        // SAFETY: as the caller promises.
        unsafe { (*std::ptr::from_mut(&mut *self.0).cast::<C>()).buffers_mut() }
    }
}

impl Execution {
    /// The most memory that one keeps between collectives.
    const KEPT: usize = 1 << 20;

    pub(crate) fn new(communicator: &Arc<Communicator>) -> Box<Self> {
        Box::new(Self {
            communicator: communicator.clone(),
            schedule: Schedule::new(),
            planned_for: None,
            memory: Vec::new(),
            call: Call::of::<()>(""),
            round: Round { sequence: 0, signature: 0 },
            site: Location::caller(),
            owner: Owner::CALLER,
            next_step: None,
            batch: Vec::new(),
            lengths: Vec::new(),
            operation: None,
            has_caught_up: false,
            error: None,
        })
    }

    /// Makes it ready for another operation.
    #[inline]
    pub(super) fn reuse(&mut self, communicator: &Arc<Communicator>) {
        if !Arc::ptr_eq(&self.communicator, communicator) {
            self.communicator = communicator.clone();
        }
        self.planned_for = None;
    }

    pub(super) fn is_worth_keeping(&self) -> bool {
        self.memory.len() + size_of_val(self.schedule.steps()) <= Self::KEPT
    }

    pub(crate) fn with(mut self: Box<Self>, operation: BoxedOperation) -> Box<Self> {
        self.operation = Some(operation);
        self
    }

    pub(crate) fn operation(&mut self) -> &mut Option<BoxedOperation> {
        &mut self.operation
    }

    pub(super) fn context(&self) -> Context {
        self.communicator.context
    }

    pub(super) fn waiting(&self) -> Batch<'_> {
        let (context, sequence) = (self.context(), self.round.sequence);
        Batch { requests: &self.batch, context, sequence, call: &self.call }
    }

    /// Gives the collective its number. [`end`](Self::end) or [`abort`](Self::abort) must follow.
    #[inline]
    fn begin(&mut self, engine: &mut Engine, request: Option<RequestId>, call: Call, site: Site) {
        let Call { name, root, reduction, unit, .. } = call;
        let hash = BuildHasherDefault::<FxHasher>::new().hash_one((name, root, reduction, unit));
        let sequence = engine.protocol.start_round(self.context(), request);
        (self.call, self.round) = (call, Round { sequence, signature: hash as u32 });
        (self.site, self.owner, self.next_step) =
            (site, request.map_or(Owner::CALLER, Owner::collective), None);
        self.has_caught_up = !self.communicator.is_checked;
    }

    pub(super) fn begin_own(&mut self, engine: &mut Engine, request: RequestId, site: Site) {
        let call = self.operation.as_ref().expect(OWN).0.call();
        self.begin(engine, Some(request), call, site);
    }

    /// As [`advance`](Self::advance), with the operation that it keeps.
    pub(super) fn advance_own(&mut self, engine: &mut Engine) -> Result<bool> {
        let operation = &raw mut *self.operation.as_mut().expect(OWN).0;
        // SAFETY: the operation stays in its box until the batch is empty: whoever takes it out
        // has seen the collective succeed, or has aborted it.
        unsafe { self.advance(engine, operation) }
    }

    /// Takes steps until it has to wait. True once all are taken.
    ///
    /// # Safety
    ///
    /// `operation` is the same at each call. It stays in place, and nothing else uses it, until
    /// this has answered true or the collective is [aborted](Self::abort).
    unsafe fn advance(
        &mut self,
        engine: &mut Engine,
        operation: *mut (dyn Operation + '_),
    ) -> Result<bool> {
        loop {
            if !self.is_batch_complete(engine).map_err(|error| self.first_cause(engine, error))? {
                return Ok(false);
            }
            self.collect_batch(engine)?;
            // SAFETY: as the caller promises, and no request borrows its buffers just now.
            let operation = unsafe { &mut *operation };
            if self.next_step.is_none() {
                self.plan(engine, operation)?;
            }
            // SAFETY: as the caller promises.
            let taken = unsafe { self.take_steps(engine, operation) };
            if taken.map_err(|error| self.first_cause(engine, error))? {
                return self.check_abort(engine).map(|()| true);
            }
        }
    }

    fn plan(&mut self, engine: &Engine, operation: &mut dyn Operation) -> Result<()> {
        if let Some(node) = engine.odd_member {
            return Err(members_differ(node));
        }
        self.check(engine)?;
        let (operands, _) = operation.operands();
        let (shape, packed) = (operands.shape(), packed_lengths(&operands));
        drop(operands);
        if self.planned_for.replace(shape) != Some(shape) {
            let planned = operation.plan(self.communicator.group(), &mut self.schedule);
            planned.inspect_err(|_| self.planned_for = None)?;
        }
        let alignment = self.schedule.scratch_alignment();
        let length = self.schedule.scratch_length() + packed[0] + packed[1] + 3 * alignment;
        if self.memory.len() < length {
            self.memory = vec![0; length];
        }
        if packed != [0; 2] {
            let (Operands { input, output, .. }, _) = operation.operands();
            let [_, for_input, for_output] = self.regions(packed);
            input.pack(0, &mut self.memory[for_input]);
            output.pack(0, &mut self.memory[for_output]);
        }
        Ok(())
    }

    /// Where in `memory` the scratch memory, the packed input and the packed output lie.
    #[inline]
    fn regions(&self, [input, output]: [usize; 2]) -> [Range<usize>; 3] {
        let (mask, base) = (self.schedule.scratch_alignment() - 1, self.memory.as_ptr().addr());
        let mut end = 0;
        [self.schedule.scratch_length(), input, output].map(|length| {
            let start = end + ((base + end).wrapping_neg() & mask);
            end = start + length;
            start..end
        })
    }

    /// Takes the steps up to the next wait. True if none is left, and nothing to wait for.
    ///
    /// # Safety
    ///
    /// As for [`advance`](Self::advance), and the batch is empty.
    unsafe fn take_steps(
        &mut self,
        engine: &mut Engine,
        operation: &mut dyn Operation,
    ) -> Result<bool> {
        let (mut operands, reduction) = operation.operands();
        let packed = packed_lengths(&operands);
        let [scratch, for_input, for_output] = self.regions(packed).map(|region| region.start);
        let Self { schedule, memory, batch, lengths, communicator, .. } = self;
        let (memory, element, topic) =
            (Data::new_mut(memory), self.call.element, Topic::Round(self.round));
        // SAFETY: the operands and the memory stay in place until the batch is empty. A schedule
        // writes no span while another step uses any of it, and does not write its input.
        let locate = |Span { operand, offset, length }, is_writable| unsafe {
            let (whole, start) = match operand {
                Operand::Input if packed[0] == 0 => (&operands.input, offset),
                Operand::Output if packed[1] == 0 => (&operands.output, offset),
                Operand::Input => (&memory, for_input + offset),
                Operand::Output => (&memory, for_output + offset),
                Operand::Scratch => (&memory, scratch + offset),
            };
            whole.part(start..start + length, element, is_writable)
        };
        let read = |span| locate(span, false).into_bytes().expect(CONTIGUOUS);
        let write = |span| locate(span, true).into_bytes_mut().expect(CONTIGUOUS);
        let member = |rank| communicator.member(rank).expect("a schedule names only ranks");

        // Our requests to send leave before we start to copy what is announced to us.
        let mut needs_flush = false;
        let next_step = self.next_step.get_or_insert(0);
        for &step in &schedule.steps()[*next_step..] {
            *next_step += 1;
            let (id, length) = match step {
                Step::Send { to, span } => {
                    let ((to, theirs), data) = (member(to), locate(span, false));
                    let envelope = Envelope::new(to, theirs, topic);
                    if engine.protocol.try_send_eager(&mut engine.transports, envelope, &data) {
                        continue;
                    }
                    engine.check_open(to)?;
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
                    reduction.combine(write(target), read(other), side);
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
            engine.protocol.hand_over(id, self.owner, None);
        }
        if needs_flush {
            engine.flush();
        }
        if batch.is_empty() && packed[1] > 0 {
            let result = memory.bytes(for_output..for_output + packed[1]).expect(CONTIGUOUS);
            operands.output.unpack(0, result);
        }
        Ok(batch.is_empty())
    }

    /// Fails if one of its requests has, or if the collective has elsewhere.
    #[inline]
    fn is_batch_complete(&self, engine: &mut Engine) -> Result<bool> {
        let mut is_complete = true;
        for &id in &self.batch {
            if !engine.is_over(id, true) {
                is_complete = false;
            } else if engine.protocol.request(id).is_some_and(|it| it.state() == State::Failed) {
                return Err(engine.explain(id));
            }
        }
        if is_complete { Ok(true) } else { self.check(engine).map(|()| false) }
    }

    /// Whether [`advance`](Self::advance) has anything to do.
    #[inline(always)]
    fn is_stirred(&self, engine: &Engine, setbacks: (u64, usize)) -> bool {
        let is_over = |&id: &RequestId| engine.protocol.request(id).is_none_or(|it| it.is_over());
        self.batch.iter().all(is_over)
            || (engine.protocol.failures, engine.losses.count()) != setbacks
            || engine.protocol.aborted(self.context(), self.round.sequence).is_some()
    }

    #[inline]
    fn collect_batch(&mut self, engine: &mut Engine) -> Result<()> {
        let mut outcome = Ok(());
        for (id, wanted) in self.batch.drain(..).zip(self.lengths.drain(..)) {
            let got = engine.protocol.request(id).expect("it is ours").receipt();
            engine.protocol.collect(id);
            // A rank whose call is opaque takes on the type that it gets, so that it passes that on.
            let ours = &mut self.call.element;
            if *ours == Element::OPAQUE {
                *ours = got.element;
            }
            if (got.length != wanted || !got.element.agrees_with(*ours)) && outcome.is_ok() {
                let from = engine.rank(self.communicator.context, got.envelope.member());
                outcome = Err(match got.length == wanted {
                    false => Error::lengths_differ(from, got.length, wanted),
                    true => Error::types_differ(from, got.element, *ours),
                });
            }
        }
        outcome
    }

    /// Fails if a member has, or has said that the collective has.
    #[inline]
    fn check(&self, engine: &Engine) -> Result<()> {
        if engine.losses.count() > 0
            && let Some((_, lost, _)) = engine.losses.among(&self.communicator)
            && lost.is_crash()
        {
            return Err(lost.clone().into());
        }
        self.check_abort(engine)
    }

    #[inline]
    pub(super) fn check_abort(&self, engine: &Engine) -> Result<()> {
        match engine.protocol.aborted(self.context(), self.round.sequence) {
            Some((by, reason)) => Err(self.aborted(engine, *by, reason)),
            None => Ok(()),
        }
    }

    #[cold]
    fn aborted(&self, engine: &Engine, by: Member, reason: &str) -> Error {
        let communicator = &*self.communicator;
        let is_ours = |lost: &PeerLost| {
            let member = engine.protocol.sessions.member(lost.peer().id());
            member.and_then(|member| communicator.rank_of(member)).is_some()
        };
        let blamed = || engine.crash_blamed_by(by).filter(is_ours);
        engine.crash_among(communicator).or_else(blamed).map(Error::from).unwrap_or_else(|| {
            let at = communicator.rank_of(by).unwrap_or(Rank(by.0));
            Error::Collective { call: self.call.to_string(), at, reason: reason.to_owned() }
        })
    }

    /// A rank that leaves, or refuses our message, has often done so because of an earlier failure.
    #[cold]
    fn first_cause(&self, engine: &mut Engine, error: Error) -> Error {
        if !matches!(error, Error::PeerLost(_) | Error::Refused { .. }) {
            return error;
        }
        engine.steps();
        let crash = engine.crash_among(&self.communicator).map(Error::from);
        crash.or_else(|| self.check(engine).err()).unwrap_or(error)
    }

    #[inline]
    pub(super) fn end(&self, engine: &mut Engine) {
        engine.protocol.end_round(self.context(), self.round.sequence);
    }

    /// Takes back its buffers, and tells the other ranks why, unless they know.
    #[cold]
    pub(super) fn abort(&mut self, engine: &mut Engine, cause: Result<&str, &Error>) {
        self.lengths.clear();
        let batch = std::mem::take(&mut self.batch);
        let all_know = matches!(cause, Err(Error::Collective { .. }));
        let (why, us) = (cause.map_or_else(Error::to_string, str::to_owned), engine.us);
        engine.withdraw_all(&batch);
        let others = self.communicator.members().filter(|&(member, _)| member != us && !all_know);
        engine.protocol.abort_round((self.context(), self.round.sequence), others, &why);
        engine.flush();
    }
}

const OWN: &str = "a collective that is not blocking keeps its operation";
const CONTIGUOUS: &str = "a span lies in a contiguous operand, or in a packed copy";

/// The lengths of the input and the output where they are scattered, and otherwise zero.
#[inline(always)]
fn packed_lengths(Operands { input, output, .. }: &Operands<'_>) -> [usize; 2] {
    [input, output].map(|data| if data.is_contiguous() { 0 } else { data.len() })
}

#[cold]
fn members_differ(node: NodeId) -> Error {
    Error::Misuse(format!(
        "node {node} has opened this communicator with other members than this node has, so they \
         can share no collective"
    ))
}

impl Locked<'_> {
    /// Runs a blocking collective. If it fails or panics here, the other ranks are told.
    pub(crate) fn run(
        &mut self,
        communicator: &Arc<Communicator>,
        operation: &mut dyn Operation,
        site: Site,
    ) -> Result<()> {
        struct Running<'l, 'a>(&'l mut Locked<'a>, Option<Box<Execution>>);

        impl Drop for Running<'_, '_> {
            fn drop(&mut self) {
                if let Some(execution) = &mut self.1 {
                    execution.abort(self.0, Ok("it panicked"));
                }
            }
        }

        let execution = self.collectives.spare(communicator);
        let Running(engine, execution) = &mut Running(self, Some(execution));
        let own = execution.as_mut().expect("it is there");
        own.begin(engine, None, operation.call(), site);
        // SAFETY: the operation is borrowed until the collective has ended, or is aborted below or
        // by `Running`.
        let outcome = unsafe { own.run_to_the_end(engine, operation) };
        let mut execution = execution.take().expect("it is there");
        match &outcome {
            Ok(()) => execution.end(engine),
            Err(error) => execution.abort(engine, Err(error)),
        }
        engine.collectives.recycle(execution);
        outcome
    }
}

impl Execution {
    /// # Safety
    ///
    /// As for [`advance`](Self::advance).
    #[inline(always)]
    unsafe fn run_to_the_end(
        &mut self,
        engine: &mut Locked<'_>,
        operation: *mut (dyn Operation + '_),
    ) -> Result<()> {
        let mut deadline = None;
        loop {
            let setbacks = (engine.protocol.failures, engine.losses.count());
            // SAFETY: as the caller promises.
            let is_over = unsafe { self.advance(engine, operation) }?;
            if !std::mem::replace(&mut self.has_caught_up, true) {
                engine.steps();
            }
            if is_over {
                return self.check_abort(engine);
            }
            let is_stirred =
                |engine: &mut Engine, _| self.is_stirred(engine, setbacks).then_some(());
            engine.wait(&mut deadline, Subject::Collective(self.waiting()), is_stirred)?;
        }
    }
}
