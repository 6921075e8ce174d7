//! Putting a wait into words, from what this endpoint knows by itself.

use std::collections::BTreeSet;

use super::board::{Call, Wait};
use crate::core::{Context, Envelope, Member, Pattern, Receipt, Request, Site, State, Topic};
use crate::raw::close::{self, Sends};
use crate::raw::executor::Batch;
use crate::raw::{Communicator, Engine, Subject};
use crate::stall::{Finding, SHOWN};
use crate::{NodeId, Rank, Source, Tag, TagFilter};

/// One thing that a wait is for.
struct Item<'a> {
    what: What,
    site: Site,
    /// The collective of which it is a step.
    within: Option<Batch<'a>>,
}

#[derive(Clone, Copy)]
enum What {
    Send(Receipt, State),
    Message { pattern: Pattern, is_arriving: bool },
}

pub(in crate::raw) fn describe(engine: &mut Engine, subject: Subject<'_>) -> Wait {
    let mut wait = Wait::default();
    let sends = || engine.protocol.pending().filter(|(_, it)| it.kind.is_send()).map(|(id, _)| id);
    match subject {
        Subject::Condition(site) => {
            let what = format!("messages on {}", engine.membership.label());
            wait.items.push((what, None, site.to_string()));
        }
        Subject::Drain(Sends::All) if sends().next().is_some() => {
            describe_items(engine, Subject::All(&sends().collect::<Vec<_>>()), &mut wait);
            wait.is_closing = true;
        }
        Subject::Drain(sends) => {
            let undrained = close::undrained(engine, sends);
            wait.more = undrained.len().saturating_sub(SHOWN);
            for &member in undrained.iter().take(SHOWN) {
                let what = format!("node {} to take our last messages", engine.node(member));
                wait.items.push((what, Some(engine.node(member)), String::new()));
            }
        }
        _ => describe_items(engine, subject, &mut wait),
    }
    wait
}

fn describe_items(engine: &Engine, subject: Subject<'_>, wait: &mut Wait) {
    wait.collective = batches(engine, subject).next().and_then(|batch| {
        let communicator = engine.communicators.get(&batch.context)?.name.clone();
        Some(Call { communicator, sequence: batch.sequence, what: batch.call.to_string() })
    });
    let (mut helpers, mut last) = (BTreeSet::new(), None);
    items(engine, subject).enumerate().for_each(|(position, item)| {
        let theirs = item.what.helpers(engine);
        if last.replace(theirs) != Some(theirs) {
            helpers.insert(theirs);
        }
        if position >= SHOWN {
            wait.more += 1;
            return;
        }
        let peer = item.what.peer();
        let words = match (item.within, peer) {
            (Some(Batch { context, call, .. }), Some(peer)) => {
                format!("{} in {call}{}", name(engine, peer, context), place(engine, context))
            }
            _ => words_for(engine, item.what),
        };
        let entry = (words, peer.map(|member| engine.node(member)), item.site.to_string());
        if !wait.items.contains(&entry) {
            wait.items.push(entry);
        }
    });

    let nodes = |helpers: &Helpers| match *helpers {
        Helpers::Nobody => None,
        Helpers::Member(member) => Some(vec![engine.node(member)]),
        Helpers::AnyOf(context) => {
            let members = engine.communicators.get(&context)?.members().map(|(member, _)| member);
            let others = members.filter(|&it| it != engine.us && engine.losses.of(it).is_none());
            Some(others.map(|member| engine.node(member)).collect())
        }
    };
    wait.needs = match subject {
        // Another thread could end the wait.
        _ if engine.promises.is_in_use() || engine.sleepers.has_a_waiter() => Vec::new(),
        Subject::Any(_) => {
            let sets: Option<Vec<_>> = helpers.iter().map(nodes).collect();
            sets.map(|sets| sets.concat()).into_iter().collect()
        }
        _ => helpers.iter().filter_map(nodes).collect(),
    };
}

/// What the collectives among a wait's requests are waiting for.
pub(in crate::raw) fn batches<'a>(
    engine: &'a Engine,
    subject: Subject<'a>,
) -> impl Iterator<Item = Batch<'a>> {
    let (blocking, ids) = match subject {
        Subject::Collective(batch) => (Some(batch), &[][..]),
        Subject::All(ids) | Subject::Any(ids) => (None, ids),
        _ => (None, &[][..]),
    };
    let is_pending = move |id| engine.protocol.request(id).is_some_and(|it| !it.is_over());
    let waiting = move |&id| engine.collectives.waiting(id).filter(|_| is_pending(id));
    blocking.into_iter().chain(ids.iter().filter_map(waiting))
}

fn items<'a>(engine: &'a Engine, subject: Subject<'a>) -> impl Iterator<Item = Item<'a>> {
    let (probe, ids) = match subject {
        Subject::Probe(pattern, site) => {
            let what = What::Message { pattern, is_arriving: false };
            (Some(Item { what, site, within: None }), &[][..])
        }
        Subject::All(ids) | Subject::Any(ids) => (None, ids),
        _ => (None, &[][..]),
    };
    let steps =
        batches(engine, subject).flat_map(|it| it.requests.iter().map(move |id| (id, Some(it))));
    let requests = ids.iter().map(|id| (id, None)).chain(steps).filter_map(|(&id, within)| {
        let request = engine.protocol.request(id)?;
        Some(Item { what: What::of(request)?, site: request.site, within })
    });
    probe.into_iter().chain(requests)
}

fn words_for(engine: &Engine, what: What) -> String {
    match what {
        What::Send(send @ Receipt { envelope, .. }, state) => {
            let verb = if state == State::Announced { "receive" } else { "make room for" };
            let to = match communicator_of(engine, envelope) {
                Some(communicator) => name(engine, envelope.member(), communicator.context),
                None => format!("node {}", engine.node(envelope.member())),
            };
            format!("{to} to {verb} {}", describe_payload(engine, send))
        }
        What::Message { pattern, is_arriving } => {
            let context = pattern.context();
            let from = pattern.from().map_or("any rank".to_owned(), |it| name(engine, it, context));
            let about = pattern.topic().map_or("with any tag".to_owned(), about);
            let rest = if is_arriving { "the rest of " } else { "" };
            format!("{rest}a message from {from} {about}{}", place(engine, context))
        }
    }
}

pub(in crate::raw) fn describe_payload(engine: &Engine, send: Receipt) -> String {
    let place = communicator_of(engine, send.envelope).map(|it| place(engine, it.context));
    format!("{} bytes {}{}", send.length, about(send.envelope.topic()), place.unwrap_or_default())
}

fn about(topic: Topic) -> String {
    match topic {
        Topic::Active(id) | Topic::Reply(id) => format!("for {id}"),
        Topic::Tag(tag) => format!("with {tag}"),
        Topic::Round(_) => "in a collective".to_owned(),
    }
}

/// What is wrong that can be seen from here.
pub(super) fn local_findings(engine: &Engine, subject: Subject<'_>) -> Vec<Finding> {
    let mut findings = Vec::new();
    let mut note = |finding| {
        if findings.len() < SHOWN && !findings.contains(&finding) {
            findings.push(finding);
        }
    };
    for item in items(engine, subject).take(SHOWN) {
        match item.what {
            What::Send(Receipt { envelope, .. }, State::Started) => {
                let session = &engine.protocol.sessions[envelope.member()];
                let node = engine.node(envelope.member());
                if session.is_out_of_credit(envelope) {
                    note(match envelope.is_matched() {
                        true => Finding::EnvelopeLimit { node, limit: session.limits.envelopes },
                        false => Finding::RequestLimit { node, limit: session.limits.active },
                    });
                }
            }
            What::Message { pattern, is_arriving: false } => {
                let queued = engine.protocol.queued();
                queued.filter_map(|it| near_miss(engine, pattern, it)).for_each(&mut note);
            }
            _ => {}
        }
    }
    findings
}

/// The first few, in words.
pub(in crate::raw) fn near_misses(engine: &Engine, pattern: Pattern) -> Vec<String> {
    let subject = Subject::Probe(pattern, std::panic::Location::caller());
    local_findings(engine, subject).iter().filter_map(Finding::near_miss_in_words).collect()
}

/// A queued message that differs from the pattern in its source, its tag or its communicator.
fn near_miss(engine: &Engine, pattern: Pattern, envelope: Envelope) -> Option<Finding> {
    let tag = |topic| if let Topic::Tag(tag) = topic { Some::<Tag>(tag) } else { None };
    let misses = [
        pattern.context() != envelope.context(),
        pattern.from().is_some_and(|from| from != envelope.member()),
        pattern.topic().is_some_and(|topic| topic != envelope.topic()),
    ];
    if misses.into_iter().filter(|&miss| miss).count() != 1 {
        return None;
    }
    let theirs = engine.communicators.get(&envelope.context())?;
    let ours = engine.communicators.get(&pattern.context())?;
    Some(Finding::NearMiss {
        from: theirs.rank_of(envelope.member())?,
        tag: tag(envelope.topic())?,
        other_communicator: misses[0].then(|| theirs.name.clone()),
        wanted_from: pattern
            .from()
            .map_or(Some(Source::Any), |it| ours.rank_of(it).map(Source::Rank))?,
        wanted_tag: pattern
            .topic()
            .map_or(Some(TagFilter::Any), |it| tag(it).map(TagFilter::Tag))?,
    })
}

/// The members that a wait concerns, and the ranks that they have in its communicator.
pub(super) fn concerned(
    engine: &Engine,
    subject: Subject<'_>,
) -> (Vec<Member>, Vec<(NodeId, Rank)>) {
    let items = || items(engine, subject);
    let communicator = items().next().and_then(|item| match item.what {
        What::Send(send, _) => communicator_of(engine, send.envelope),
        What::Message { pattern, .. } => {
            engine.communicators.get(&pattern.context()).map(|it| &**it)
        }
    });
    let ranks = communicator.iter().flat_map(|it| it.members()).zip((0..).map(Rank));
    let ranks: Vec<_> = ranks.map(|((member, _), rank)| (engine.node(member), rank)).collect();

    let named: BTreeSet<_> = items().filter_map(|item| item.what.peer()).collect();
    let is_open =
        named.is_empty() || items().any(|it| it.within.is_some() || it.what.peer().is_none());
    let is_inside = |member| communicator.is_none_or(|it| it.rank_of(member).is_some());
    let others = engine.members().filter(|&it| is_open && is_inside(it) && !named.contains(&it));
    (named.iter().copied().chain(others).filter(|&member| member != engine.us).collect(), ranks)
}

/// That of a send, whose envelope has its receiver's number for it.
fn communicator_of(engine: &Engine, send: Envelope) -> Option<&Communicator> {
    let has_it = |it: &&Communicator| {
        let theirs = it.rank_of(send.member()).and_then(|rank| it.member(rank));
        send.is_matched() && theirs.is_some_and(|(_, context)| context == send.context())
    };
    engine.communicators.values().map(|it| &**it).find(has_it)
}

fn name(engine: &Engine, member: Member, context: Context) -> String {
    let rank = engine.communicators.get(&context).and_then(|it| it.rank_of(member));
    crate::stall::name(engine.node(member), rank)
}

/// Nothing for the communicator of all members.
fn place(engine: &Engine, context: Context) -> String {
    let communicator = engine.communicators.get(&context).filter(|_| context != Context::FIRST);
    communicator.map(|it| format!(" on `{}`", it.name)).unwrap_or_default()
}

/// Who must post something before an item can be complete.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Helpers {
    /// Any progress at the peer is enough.
    Nobody,
    Member(Member),
    AnyOf(Context),
}

impl What {
    /// `None` for a request that is over, and for a collective, whose steps stand for it.
    fn of(request: &Request) -> Option<Self> {
        match request.state() {
            _ if request.is_over() => None,
            state if request.kind.is_send() => Some(Self::Send(request.receipt(), state)),
            state => request.kind.is_receive().then(|| Self::Message {
                pattern: request.pattern(),
                is_arriving: state == State::Matched,
            }),
        }
    }

    fn peer(self) -> Option<Member> {
        match self {
            Self::Send(send, _) => Some(send.envelope.member()),
            Self::Message { pattern, .. } => pattern.from(),
        }
    }

    fn helpers(self, engine: &Engine) -> Helpers {
        let is_out_of_credit = |it: Envelope| {
            it.is_matched() && engine.protocol.sessions[it.member()].is_out_of_credit(it)
        };
        match self {
            Self::Send(send, State::Announced) => Helpers::Member(send.envelope.member()),
            Self::Send(send, State::Started) if is_out_of_credit(send.envelope) => {
                Helpers::Member(send.envelope.member())
            }
            Self::Message { pattern, is_arriving: false } => {
                pattern.from().map_or(Helpers::AnyOf(pattern.context()), Helpers::Member)
            }
            _ => Helpers::Nobody,
        }
    }
}
