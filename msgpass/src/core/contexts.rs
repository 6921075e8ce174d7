//! Which communicators exist here, the messages that wait in each, and their collectives.

use std::collections::VecDeque;

use farside_fabric::internal::text::printable;
use rustc_hash::FxHashMap;

use super::envelope::Shape;
use super::frame::{Header, Transfer};
use super::matching::{Position, Unexpected};
use super::receive::{Body, Message};
use super::request::{Kind, Receipt, RequestId, Site};
use super::{Context, Envelope, Failure, Member, Pattern, Protocol, Round, Topic};
use crate::data::{Data, Element};

#[derive(Debug)]
pub(super) struct Contexts {
    open: Table,
    newest: Context,
    /// The messages that are queued in all of them.
    messages: usize,
    /// Senders will soon hear that the endpoint has gone, which says more than a refusal.
    is_leaving: bool,
    /// Until some collective fails at a peer, none need look for that.
    has_had_an_abort: bool,
}

/// One context is kept out of the map, so a program that uses one at a time never hashes.
#[derive(Debug, Default)]
struct Table {
    hot: Option<(Context, Box<Open>)>,
    cold: FxHashMap<Context, Box<Open>>,
}

impl Table {
    fn get(&self, context: Context) -> Option<&Open> {
        match &self.hot {
            Some((hot, open)) if *hot == context => Some(open),
            _ => self.cold.get(&context).map(|open| &**open),
        }
    }

    #[inline(always)]
    fn get_mut(&mut self, context: Context) -> Option<&mut Open> {
        if self.hot.as_ref().is_none_or(|(hot, _)| *hot != context) {
            self.swap_in(context)?;
        }
        self.hot.as_mut().map(|(_, open)| &mut **open)
    }

    #[inline(never)]
    fn swap_in(&mut self, context: Context) -> Option<()> {
        let entry = self.cold.remove_entry(&context)?;
        self.cold.extend(self.hot.replace(entry));
        Some(())
    }

    fn open(&mut self, context: Context) {
        self.cold.insert(context, Box::default());
    }

    fn remove(&mut self, context: Context) -> Option<Open> {
        self.get_mut(context)?;
        self.hot.take().map(|(_, open)| *open)
    }

    fn iter(&self) -> impl Iterator<Item = (Context, &Open)> {
        let cold = self.cold.iter().map(|(context, open)| (*context, &**open));
        self.hot.iter().map(|(context, open)| (*context, &**open)).chain(cold)
    }
}

#[derive(Debug, Default)]
struct Open {
    queue: Unexpected<Message>,
    /// The collectives before this one are over.
    oldest: u32,
    /// Those that have started from that one on.
    running: VecDeque<Progress>,
    /// Collectives that are not over here and have failed at a peer: who, and why.
    aborted: FxHashMap<u32, (Member, String)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Progress {
    /// With its request, unless it is blocking.
    Running(Option<RequestId>),
    Over,
}

impl Open {
    fn is_over(&self, sequence: u32) -> bool {
        let age = sequence.wrapping_sub(self.oldest);
        (age as i32) < 0 || self.running.get(age as usize) == Some(&Progress::Over)
    }
}

const OPEN: &str = "a context is open while it holds a message";

impl Contexts {
    pub(super) fn new() -> Self {
        let mut open = Table::default();
        open.open(Context::FIRST);
        Self {
            open,
            newest: Context::FIRST,
            messages: 0,
            is_leaving: false,
            has_had_an_abort: false,
        }
    }

    #[inline(always)]
    pub(super) fn has_messages(&self) -> bool {
        self.messages > 0
    }

    /// Gives the message back if no receive for it can be posted any more.
    #[inline(always)]
    pub(super) fn enqueue(&mut self, message: Message) -> Result<Position, Message> {
        let Receipt { envelope, order, .. } = message.receipt;
        match (self.open.get_mut(envelope.context()), envelope.topic()) {
            (Some(open), Topic::Round(round)) if open.is_over(round.sequence) => Err(message),
            (Some(open), _) => {
                self.messages += 1;
                Ok(open.queue.insert(envelope, order, message))
            }
            (None, _) => Err(message),
        }
    }

    /// The earliest message that the pattern accepts.
    #[inline(always)]
    pub(super) fn first(&mut self, it: Pattern) -> Option<(&mut Unexpected<Message>, Position)> {
        let queue = &mut self.open.get_mut(it.context())?.queue;
        queue.first(it).map(|position| (queue, position))
    }

    pub(super) fn get_mut(&mut self, context: Context, position: Position) -> &mut Message {
        self.open.get_mut(context).expect(OPEN).queue.get_mut(position)
    }

    #[inline(always)]
    pub(super) fn remove(&mut self, context: Context, position: Position) -> Message {
        self.messages -= 1;
        self.open.get_mut(context).expect(OPEN).queue.remove(position)
    }

    /// If a flood has left its queue sparse, shrinks it. Gives the arriving messages that have moved.
    #[inline]
    pub(super) fn compact(&mut self, context: Context) -> Vec<(Position, Member, Transfer)> {
        let queue = &mut self.open.get_mut(context).expect(OPEN).queue;
        let arriving = |(position, message): (_, &Message)| match message.body {
            Body::Arriving(transfer) => {
                Some((position, message.receipt.envelope.member(), transfer))
            }
            _ => None,
        };
        if queue.compact() { queue.iter().filter_map(arriving).collect() } else { Vec::new() }
    }

    /// In no particular order.
    pub(super) fn iter(&self) -> impl Iterator<Item = (Position, &Message)> {
        self.open.iter().flat_map(|(_, open)| open.queue.iter())
    }

    /// Gives the collective's request, if it has one.
    pub(super) fn handle_abort(
        &mut self,
        (context, sequence): (Context, u32),
        from: Member,
        why: &[u8],
    ) -> Option<RequestId> {
        let open = self.open.get_mut(context).filter(|open| !open.is_over(sequence))?;
        let lines: Vec<_> = String::from_utf8_lossy(why).split('\n').map(printable).collect();
        open.aborted.entry(sequence).or_insert((from, lines.join("\n")));
        self.has_had_an_abort = true;
        match open.running.get(sequence.wrapping_sub(open.oldest) as usize)? {
            Progress::Running(request) => *request,
            Progress::Over => None,
        }
    }
}

/// What the messages of one collective have in common.
fn envelope_of(context: Context, sequence: u32) -> Envelope {
    Envelope::new(Member(0), context, Topic::Round(Round { sequence, signature: 0 }))
}

impl Protocol {
    /// The envelopes of the messages that wait for a receive, in no particular order.
    pub(crate) fn queued(&self) -> impl Iterator<Item = Envelope> {
        self.contexts.iter().map(|(_, message)| message.receipt.envelope)
    }

    /// `None` once every number has been used.
    pub(crate) fn open_context(&mut self) -> Option<Context> {
        let contexts = &mut self.contexts;
        contexts.newest = Some(Context(contexts.newest.0 + 1)).filter(|&c| c <= Context::LAST)?;
        contexts.open.open(contexts.newest);
        Some(contexts.newest)
    }

    /// Drops the messages for a communicator, now and from now on.
    pub(crate) fn close_context(&mut self, context: Context) {
        if !self.contexts.is_leaving
            && let Some(open) = self.contexts.open.remove(context)
        {
            self.discard_all(open);
        }
    }

    pub(crate) fn start_leaving(&mut self) {
        self.contexts.is_leaving = true;
    }

    pub(crate) fn close_every_context(&mut self) {
        let Table { hot, cold } = std::mem::take(&mut self.contexts.open);
        hot.into_iter().chain(cold).for_each(|(_, open)| self.discard_all(*open));
    }

    fn discard_all(&mut self, open: Open) {
        self.contexts.messages -= open.queue.len();
        open.queue.into_messages().for_each(|message| self.discard(message));
    }

    /// The number that the next collective will have.
    pub(crate) fn next_round(&self, context: Context) -> u32 {
        let next = |open: &Open| open.oldest.wrapping_add(open.running.len() as u32);
        self.contexts.open.get(context).map_or(0, next)
    }

    /// Numbers a collective. Its messages are kept until it [ends](Self::end_round).
    #[inline]
    pub(crate) fn start_round(&mut self, context: Context, request: Option<RequestId>) -> u32 {
        self.contexts.open.get_mut(context).map_or(0, |open| {
            open.running.push_back(Progress::Running(request));
            open.oldest.wrapping_add(open.running.len() as u32 - 1)
        })
    }

    #[inline]
    pub(crate) fn end_round(&mut self, context: Context, sequence: u32) {
        let Some(open) = self.contexts.open.get_mut(context) else { return };
        if !open.aborted.is_empty() {
            open.aborted.remove(&sequence);
        }
        if sequence == open.oldest && open.running.len() == 1 {
            open.running.clear();
            open.oldest = sequence.wrapping_add(1);
            return;
        }
        if let Some(progress) = open.running.get_mut(sequence.wrapping_sub(open.oldest) as usize) {
            *progress = Progress::Over;
        }
        while open.running.front() == Some(&Progress::Over) {
            open.running.pop_front();
            open.oldest = open.oldest.wrapping_add(1);
        }
    }

    /// Ends a collective as a failure, here and at `others`, each under its own context.
    pub(crate) fn abort_round(
        &mut self,
        (context, sequence): (Context, u32),
        others: impl Iterator<Item = (Member, Context)>,
        why: &str,
    ) {
        const LONGEST_REASON: usize = 1024;
        for (to, context) in others {
            let header = Header::Abort { context, sequence };
            let room = self.sessions[to].connection.room_after(header).min(LONGEST_REASON);
            self.sessions.queue_setback(to, header, &why.as_bytes()[..room.min(why.len())]);
        }
        self.end_round(context, sequence);
        let stale = envelope_of(context, sequence).widened(Shape::ANY_SOURCE);
        while let Some((_, position)) = self.contexts.first(stale) {
            let message = self.dequeue(context, position);
            self.discard(message);
        }
    }

    /// Where and why a collective has failed, if a peer has said so.
    #[inline(always)]
    pub(crate) fn aborted(&self, context: Context, sequence: u32) -> Option<&(Member, String)> {
        if self.contexts.has_had_an_abort { self.find_abort(context, sequence) } else { None }
    }

    #[cold]
    #[inline(never)]
    fn find_abort(&self, context: Context, sequence: u32) -> Option<&(Member, String)> {
        self.contexts.open.get(context)?.aborted.get(&sequence)
    }

    /// The sender and the type of a queued message of a collective whose elements are not `ours`.
    /// It is queued, and not a misfit, if the types differ in size or name the reduction.
    pub(crate) fn other_type(
        &self,
        (context, sequence): (Context, u32),
        ours: Element,
    ) -> Option<(Member, Element)> {
        let round = envelope_of(context, sequence);
        let mut queued = self.contexts.open.get(context)?.queue.line(round).map(|it| it.receipt);
        // The tag of a collective's envelope is its sequence number.
        let other =
            queued.find(|it| it.envelope.tag() == round.tag() && !it.element.agrees_with(ours))?;
        Some((other.envelope.member(), other.element))
    }

    /// Makes the request that stands for a whole collective.
    pub(crate) fn start_collective(&mut self, site: Site) -> RequestId {
        let what = (Kind::Collective, envelope_of(Context::FIRST, 0).exactly());
        self.requests.insert(what, Data::empty::<u8>(), self.order.advance(), site)
    }

    pub(crate) fn end_collective(&mut self, id: RequestId, has_succeeded: bool) {
        if has_succeeded {
            self.complete(id.slot());
        } else {
            self.fail(id.slot(), Failure::Collective);
        }
    }

    /// Lists every collective as finished, so that its executor takes another look.
    pub(crate) fn list_collectives(&mut self) {
        let running = self.requests.iter().filter(|(_, it)| it.kind == Kind::Collective);
        self.finished.extend(running.map(|(id, _)| id));
    }
}
