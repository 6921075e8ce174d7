//! One collective call's messages.

use std::cell::Cell;
use std::hash::{BuildHasher, BuildHasherDefault};
use std::panic::Location;
use std::ptr;

use farside_fabric::internal::job::PeerLostExt;

use rustc_hash::FxHasher;
use smallvec::SmallVec;

use super::{Comm, Rank, Roster};
use crate::buffer::{Element, Loan, space_in};
use crate::collective::{Call, Combine, Operands, Operation};
use crate::engine::{Engine, Lent, Subject};
use crate::matching::{Member, Pattern, Round, Topic};
use crate::protocol::{Envelope, Mode, OperationId, Receipt, Site, Space, Tenure};
use crate::schedule::{Operand, Schedule, Span, Step};
use crate::{Deadline, Error, NodeId, PeerLost, Result};

/// The most scratch memory that a thread keeps between calls.
const KEPT: usize = 1 << 20;

thread_local! {
    static SPARE: Cell<Option<Box<Workspace>>> = const { Cell::new(None) };
}

/// What a repeated collective neither allocates nor clears again.
struct Workspace {
    schedule: Schedule,
    scratch: Vec<u8>,
}

impl Comm {
    /// Runs one collective. If it fails or panics here, the other ranks are told.
    #[inline]
    #[track_caller]
    pub(crate) fn run(&self, mut operation: impl Operation) -> Result<()> {
        self.run_erased(&mut operation)
    }

    #[track_caller]
    fn run_erased(&self, operation: &mut dyn Operation) -> Result<()> {
        let fresh = || Box::new(Workspace { schedule: Schedule::new(), scratch: Vec::new() });
        let mut workspace = SPARE.try_with(Cell::take).ok().flatten().unwrap_or_else(fresh);
        let Workspace { schedule, scratch } = &mut *workspace;
        let result = self.round(operation.call(), |running| {
            operation.plan(self.roster.group(), schedule)?;
            let (length, alignment) = (schedule.scratch_length(), schedule.scratch_alignment());
            if scratch.len() < length + alignment {
                *scratch = vec![0; length + alignment];
            }
            let padding = scratch.as_ptr().addr().wrapping_neg() & (alignment - 1);
            let (operands, reduction) = operation.operands();
            running.execute(schedule.steps(), operands, &mut scratch[padding..], reduction)
        });
        if workspace.scratch.len() + size_of_val(workspace.schedule.steps()) <= KEPT {
            // This fails only in a thread that is ending, and then the memory is freed.
            let _ = SPARE.try_with(|spare| spare.set(Some(workspace)));
        }
        result
    }

    #[inline]
    #[track_caller]
    fn round(&self, call: Call, run: impl FnOnce(&mut Running) -> Result<()>) -> Result<()> {
        let (engine, roster) = (&mut *self.endpoint.engine()?, &*self.roster);
        let Call { name, root, reduction, unit, .. } = call;
        let hash = BuildHasherDefault::<FxHasher>::new().hash_one((name, root, reduction, unit));
        let round =
            Round { sequence: engine.protocol.round(roster.context), signature: hash as u32 };
        let (deadline, site) = (engine.deadline, Location::caller());
        let (has_caught_up, is_over) = (false, false);
        let mut running =
            Running { engine, roster, call, round, deadline, site, has_caught_up, is_over };
        let result = running.check().and_then(|()| run(&mut running)).and_then(|()| {
            // A rank that gave up before we came has left its abort behind its messages.
            if !running.has_caught_up {
                running.engine.steps();
            }
            check_abort(running.engine, roster, &call)
        });
        match &result {
            Ok(()) => running.engine.protocol.end_round(roster.context),
            Err(error) => running.abort(Some(error)),
        }
        running.is_over = true;
        result
    }
}

struct Running<'a> {
    engine: &'a mut Engine,
    roster: &'a Roster,
    call: Call,
    round: Round,
    deadline: Deadline,
    site: Site,
    /// Whether we have handled all that was sent before the call began.
    has_caught_up: bool,
    is_over: bool,
}

impl Running<'_> {
    #[inline]
    fn check(&self) -> Result<()> {
        if let Some(node) = self.engine.odd_member {
            return Err(members_differ(node));
        }
        check(self.engine, self.roster, &self.call)
    }

    /// With no error, it panicked.
    #[cold]
    fn abort(&mut self, error: Option<&Error>) {
        let all_know = matches!(error, Some(Error::Collective { .. }));
        let (why, us) = (error.map_or("it panicked".to_owned(), Error::to_string), self.engine.us);
        let others = self.roster.members().filter(|&(member, _)| member != us && !all_know);
        self.engine.protocol.abort_round(self.roster.context, others, &why);
        self.engine.flush();
    }
}

impl Drop for Running<'_> {
    #[inline]
    fn drop(&mut self) {
        if !self.is_over {
            self.abort(None);
        }
    }
}

/// Fails if a member has, or has said that the collective has.
#[inline]
fn check(engine: &Engine, roster: &Roster, call: &Call) -> Result<()> {
    if engine.losses.count() > 0
        && let Some((_, lost, _)) = engine.losses.among(roster)
        && lost.is_crash()
    {
        return Err(lost.clone().into());
    }
    check_abort(engine, roster, call)
}

#[inline]
fn check_abort(engine: &Engine, roster: &Roster, call: &Call) -> Result<()> {
    let Some((member, reason)) = engine.protocol.aborted(roster.context) else { return Ok(()) };
    Err(aborted(engine, roster, call, (*member, reason)))
}

#[cold]
fn aborted(engine: &Engine, roster: &Roster, call: &Call, (by, reason): (Member, &str)) -> Error {
    let is_ours = |lost: &PeerLost| {
        let member = engine.protocol.sessions.member(lost.peer().id());
        member.and_then(|member| roster.rank_of(member)).is_some()
    };
    let crash = engine.crash_among(roster).or_else(|| engine.crash_blamed_by(by).filter(is_ours));
    crash.map(Error::from).unwrap_or_else(|| {
        let at = roster.rank_of(by).unwrap_or(Rank(by.0));
        Error::Collective { call: call.to_string(), at, reason: reason.to_owned() }
    })
}

#[cold]
fn members_differ(node: NodeId) -> Error {
    Error::Misuse(format!(
        "node {node} has opened this communicator with other members than this node has, so they \
         can share no collective"
    ))
}

/// A rank whose call is opaque takes on the type that it gets, so that it passes that on.
#[inline(always)]
fn check_receipt(from: u32, got: Receipt, length: usize, element: &mut Element) -> Result<()> {
    if *element == Element::OPAQUE {
        *element = got.element;
    }
    match got {
        _ if got.length != length => Err(Error::lengths_differ(Rank(from), got.length, length)),
        _ if got.element.agrees_with(*element) => Ok(()),
        _ => Err(Error::types_differ(Rank(from), got.element, *element)),
    }
}

impl Running<'_> {
    fn execute(
        &mut self,
        steps: &[Step],
        operands: Operands,
        scratch: &mut [u8],
        reduction: &dyn Combine,
    ) -> Result<()> {
        let input = ptr::from_ref(operands.input).cast_mut();
        let (output, scratch) = (ptr::from_mut(operands.output), ptr::from_mut(scratch));
        let locate = |span: Span| {
            let whole = match span.operand {
                Operand::Input => input,
                Operand::Output => output,
                Operand::Scratch => scratch,
            };
            assert!(span.range().end <= whole.len());
            ptr::slice_from_raw_parts_mut(whole.cast::<u8>().wrapping_add(span.offset), span.length)
        };
        // SAFETY: the span is inside its operand, and a schedule writes no span while it reads it.
        let read = |span| unsafe { &*locate(span) };
        // SAFETY: as above, and a schedule never writes its input, or one byte twice at once.
        let write = |span| unsafe { &mut *locate(span) };

        for batch in steps.split(|step| matches!(step, Step::Wait)) {
            let (mut sends, mut receives) = (SmallVec::<[_; 8]>::new(), SmallVec::<[_; 8]>::new());
            for step in batch {
                match *step {
                    Step::Send { to, span } => sends.push((to.0, read(span))),
                    Step::Receive { from, span } => receives.push((from.0, write(span))),
                    Step::Copy { from, to } => write(to).copy_from_slice(read(from)),
                    Step::Reduce { target, other, side } => {
                        reduction.combine(write(target), read(other), side);
                    }
                    Step::Store { word, span } => write(span).copy_from_slice(&word.to_ne_bytes()),
                    Step::Compare { span, check } => {
                        check.verify(bytemuck::pod_read_unaligned(read(span)))?;
                    }
                    Step::Wait => {}
                }
            }
            if !(sends.is_empty() && receives.is_empty()) {
                self.exchange(&sends, &mut receives).map_err(|error| self.first_cause(error))?;
            }
        }
        Ok(())
    }

    /// Starts all of these together, and returns once all are complete.
    #[inline(always)]
    fn exchange(
        &mut self,
        sends: &[(u32, &[u8])],
        receives: &mut [(u32, &mut [u8])],
    ) -> Result<()> {
        let Self { roster, site, ref call, .. } = *self;
        let (context, topic, element) = (roster.context, Topic::Round(self.round), call.element);
        let mut lent = Lent { engine: self.engine, ids: SmallVec::<[OperationId; 8]>::new() };
        let Lent { engine, ids } = &mut lent;
        for &(to, bytes) in sends {
            let (to, theirs) = roster.member(Rank(to))?;
            let envelope = Envelope::Matched(theirs, topic, element);
            if !engine.send_at_once(to, envelope, bytes)? {
                // SAFETY: `lent` releases the operation.
                let loan = unsafe { Loan::new(bytes) };
                ids.push(engine.protocol.send(to, envelope, loan, Mode::Standard, site));
            }
        }
        if let ([], [(from, buffer)]) = (&ids[..], &mut *receives) {
            let pattern =
                Pattern { context, from: Some(roster.member(Rank(*from))?.0), topic: Some(topic) };
            // SAFETY: `receive_at_once` keeps nothing.
            let space = Space { element, ..unsafe { space_in(*buffer, Tenure::Borrowed) } };
            if let Some(caught) = engine.receive_at_once(pattern, space) {
                self.has_caught_up |= caught.was_awaited;
                return check_receipt(*from, caught.receipt, buffer.len(), &mut self.call.element);
            }
        }
        // Our offers leave before we start to copy what is offered to us.
        engine.flush();
        let first_receive = ids.len();
        let mut expected = SmallVec::<[(u32, usize); 8]>::new();
        for (from, buffer) in receives {
            let member = roster.member(Rank(*from))?.0;
            let pattern = Pattern { context, from: Some(member), topic: Some(topic) };
            expected.push((*from, buffer.len()));
            // SAFETY: `lent` releases the operation.
            let space = Space { element, ..unsafe { space_in(*buffer, Tenure::Borrowed) } };
            ids.push(engine.protocol.post(pattern, space, site));
        }
        engine.flush();

        let wait = (&mut self.deadline, Subject::Collective(ids, context, call));
        engine.wait_for_all(ids, wait, |engine| check(engine, roster, call))?;
        for (&id, (from, wanted)) in ids[first_receive..].iter().zip(expected) {
            let check = |got| check_receipt(from, got, wanted, &mut self.call.element);
            engine.outcome(id)?.map_or(Ok(()), check)?;
        }
        ids.drain(..).for_each(|id| drop(engine.protocol.collect(id)));
        Ok(())
    }

    /// A rank that leaves, or refuses our message, has often done so because of an earlier failure.
    #[cold]
    fn first_cause(&mut self, error: Error) -> Error {
        if !matches!(error, Error::PeerLost(_) | Error::Refused { .. }) {
            return error;
        }
        self.engine.steps();
        let failure = self.engine.crash_among(self.roster).map(Error::from);
        failure.or_else(|| self.check().err()).unwrap_or(error)
    }
}
