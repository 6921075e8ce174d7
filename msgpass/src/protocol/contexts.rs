//! Which communicators exist here, and how far their collectives have got.

use farside_fabric::internal::text::printable;
use rustc_hash::FxHashMap;

use super::{Header, Protocol};
use crate::buffer::Element;
use crate::matching::{Context, Label, Member, Topic};

#[derive(Debug)]
pub(super) struct Contexts {
    open: FxHashMap<Context, Rounds>,
    newest: Context,
    /// Senders will soon hear that the endpoint has gone, which says more than a refusal.
    is_leaving: bool,
    /// Until some collective fails at a peer, none need look for that.
    has_had_an_abort: bool,
}

#[derive(Debug, Default)]
struct Rounds {
    /// That of the collective that is running, or else of the next.
    sequence: u32,
    /// Collectives from that one on which have failed at a peer: who, and why.
    aborted: FxHashMap<u32, (Member, String)>,
}

impl Rounds {
    fn is_past(&self, sequence: u32) -> bool {
        (sequence.wrapping_sub(self.sequence) as i32) < 0
    }
}

impl Contexts {
    pub(super) fn new() -> Self {
        let open = [(Context::FIRST, Rounds::default())].into_iter().collect();
        Self { open, newest: Context::FIRST, is_leaving: false, has_had_an_abort: false }
    }

    /// Whether a receive for this label can still be posted.
    pub(super) fn may_receive(&self, label: Label) -> bool {
        self.open.get(&label.context).is_some_and(|rounds| match label.topic {
            Topic::Tag(_) => true,
            Topic::Round(round) => !rounds.is_past(round.sequence),
        })
    }

    pub(super) fn handle_abort(&mut self, at: Context, sequence: u32, from: Member, why: &[u8]) {
        if let Some(rounds) = self.open.get_mut(&at).filter(|rounds| !rounds.is_past(sequence)) {
            let lines: Vec<_> = String::from_utf8_lossy(why).split('\n').map(printable).collect();
            rounds.aborted.entry(sequence).or_insert((from, lines.join("\n")));
            self.has_had_an_abort = true;
        }
    }
}

impl Protocol {
    /// `None` once every number has been used.
    pub(crate) fn open_context(&mut self) -> Option<Context> {
        let contexts = &mut self.contexts;
        contexts.newest = Some(Context(contexts.newest.0 + 1)).filter(|&c| c <= Context::LAST)?;
        contexts.open.insert(contexts.newest, Rounds::default());
        Some(contexts.newest)
    }

    /// Drops the messages for a communicator, now and from now on.
    pub(crate) fn close_context(&mut self, context: Context) {
        if !self.contexts.is_leaving {
            self.contexts.open.remove(&context);
            self.discard_what_cannot_be_received();
        }
    }

    pub(crate) fn start_leaving(&mut self) {
        self.contexts.is_leaving = true;
    }

    pub(crate) fn close_every_context(&mut self) {
        self.contexts.open.clear();
        self.discard_what_cannot_be_received();
    }

    fn discard_what_cannot_be_received(&mut self) {
        let stale = self.unexpected.iter().filter(|&(_, label)| !self.contexts.may_receive(label));
        let stale: Vec<_> = stale.map(|(inbound, _)| inbound).collect();
        stale.into_iter().for_each(|inbound| self.discard(inbound));
    }

    /// The number of the collective that is running, or else of the next.
    #[inline]
    pub(crate) fn round(&self, context: Context) -> u32 {
        self.contexts.open.get(&context).map_or(0, |rounds| rounds.sequence)
    }

    /// The sender and the type of a queued message of the running collective whose elements are not
    /// `ours`. It is queued, and not a misfit, if the types differ in size or name the reduction.
    pub(crate) fn other_type(&self, context: Context, ours: Element) -> Option<(Member, Element)> {
        let sequence = self.round(context);
        self.unexpected.iter().find_map(|(id, Label { context: of, from, topic })| {
            let is_current = matches!(topic, Topic::Round(it) if it.sequence == sequence);
            let theirs = self.inbounds[id].receipt.element;
            (of == context && is_current && !theirs.agrees_with(ours)).then_some((from, theirs))
        })
    }

    /// Where and why the running collective has failed, if a peer has said so.
    #[inline(always)]
    pub(crate) fn aborted(&self, context: Context) -> Option<&(Member, String)> {
        if self.contexts.has_had_an_abort { self.find_abort(context) } else { None }
    }

    #[cold]
    fn find_abort(&self, context: Context) -> Option<&(Member, String)> {
        self.contexts.open.get(&context).and_then(|rounds| rounds.aborted.get(&rounds.sequence))
    }

    #[inline]
    pub(crate) fn end_round(&mut self, context: Context) {
        if let Some(rounds) = self.contexts.open.get_mut(&context) {
            if !rounds.aborted.is_empty() {
                rounds.aborted.remove(&rounds.sequence);
            }
            rounds.sequence = rounds.sequence.wrapping_add(1);
        }
    }

    /// Ends the running collective as a failure, here and at `others`, each under its own context.
    pub(crate) fn abort_round(
        &mut self,
        context: Context,
        others: impl Iterator<Item = (Member, Context)>,
        why: &str,
    ) {
        const LONGEST_REASON: usize = 1024;
        let sequence = self.round(context);
        for (to, context) in others {
            let header = Header::Abort { context, sequence };
            let room = self.sessions[to].link.room_after(header).min(LONGEST_REASON);
            self.sessions.queue_setback(to, header, &why.as_bytes()[..room.min(why.len())]);
        }
        self.end_round(context);
        self.discard_what_cannot_be_received();
    }
}
