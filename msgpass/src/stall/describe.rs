//! Putting a wait into words, from what this endpoint knows by itself.

use std::collections::BTreeSet;

use super::board::{Call, Wait};
use super::report::Finding;
use crate::comm::Roster;
use crate::engine::{Engine, Sends, Subject};
use crate::matching::{Context, Label, Member, Pattern, Topic};
use crate::protocol::{Envelope, Operation, OperationId, Send, Sessions, Site, Stage, Task};
use crate::{NodeId, Rank, Source, Tag, TagFilter};

/// How many things of each kind a report lists.
pub(super) const SHOWN: usize = 8;

/// One thing that a wait is for.
enum Item<'a> {
    Send(&'a Send),
    Message { pattern: Pattern, is_arriving: bool },
}

impl Engine {
    pub(crate) fn describe(&mut self, subject: Subject<'_>) -> Wait {
        let mut wait = Wait::default();
        match subject {
            Subject::Condition(site) => {
                let what = format!("messages on {}", self.membership.label());
                wait.items.push((what, None, site.to_string()));
            }
            Subject::Drain(Sends::All) if self.pending_sends().next().is_some() => {
                let sends: Vec<_> = self.pending_sends().collect();
                self.describe_items(Subject::All(&sends), &mut wait);
                wait.is_closing = true;
            }
            Subject::Drain(sends) => {
                let undrained = self.undrained(sends);
                wait.more = undrained.len().saturating_sub(SHOWN);
                for &member in undrained.iter().take(SHOWN) {
                    let what = format!("node {} to take our last messages", self.node(member));
                    wait.items.push((what, Some(self.node(member)), String::new()));
                }
            }
            _ => self.describe_items(subject, &mut wait),
        }
        wait
    }

    fn pending_sends(&self) -> impl Iterator<Item = OperationId> {
        self.protocol.pending().filter(|(_, it)| matches!(it.task, Task::Send(_))).map(|(id, _)| id)
    }

    fn describe_items(&self, subject: Subject<'_>, wait: &mut Wait) {
        if let Subject::Collective(_, context, call) = subject {
            wait.collective = self.rosters.get(&context).map(|roster| Call {
                communicator: roster.name.clone(),
                sequence: self.protocol.round(context),
                what: call.to_string(),
            });
        }
        let (items, mut helpers) = (self.items(subject), BTreeSet::new());
        for (item, site) in items.iter().take(SHOWN) {
            let what = match (subject, item.peer()) {
                (Subject::Collective(_, context, call), Some(peer)) => {
                    format!("{} in {call}{}", self.name(peer, context), self.place(context))
                }
                _ => self.words_for(item),
            };
            let entry = (what, item.peer().map(|member| self.node(member)), site.to_string());
            if !wait.items.contains(&entry) {
                wait.items.push(entry);
            }
        }
        wait.more = items.len().saturating_sub(SHOWN);

        helpers.extend(items.iter().map(|(item, _)| item.helpers(&self.protocol.sessions)));
        let nodes = |helpers: &Helpers| match *helpers {
            Helpers::Nobody => None,
            Helpers::Member(member) => Some(vec![self.node(member)]),
            Helpers::AnyOf(context) => {
                let members = self.rosters.get(&context)?.members().map(|(member, _)| member);
                let others = members.filter(|&it| it != self.us && self.losses.of(it).is_none());
                Some(others.map(|member| self.node(member)).collect())
            }
        };
        wait.needs = match subject {
            // Another thread could end the wait.
            _ if self.promises.is_in_use() => Vec::new(),
            Subject::Any(_) => {
                let sets: Option<Vec<_>> = helpers.iter().map(nodes).collect();
                sets.map(|sets| sets.concat()).into_iter().collect()
            }
            _ => helpers.iter().filter_map(nodes).collect(),
        };
    }

    fn items(&self, subject: Subject<'_>) -> Vec<(Item<'_>, Site)> {
        let ids = match subject {
            Subject::All(ids) | Subject::Any(ids) | Subject::Collective(ids, ..) => ids,
            Subject::Probe(pattern, site) => {
                return vec![(Item::Message { pattern, is_arriving: false }, site)];
            }
            Subject::Condition(_) | Subject::Drain(_) => &[],
        };
        let operations = ids.iter().filter_map(|&id| self.protocol.operation(id));
        let pending = operations.filter(|operation| operation.outcome.is_none());
        pending.map(|operation| (Item::of(operation), operation.site)).collect()
    }

    fn words_for(&self, item: &Item<'_>) -> String {
        match *item {
            Item::Send(send) => {
                let verb = if send.stage == Stage::Offered { "receive" } else { "make room for" };
                let to = match self.roster_of(send) {
                    Some(roster) => self.name(send.to, roster.context),
                    None => format!("node {}", self.node(send.to)),
                };
                format!("{to} to {verb} {}", self.describe_payload(send))
            }
            Item::Message { pattern: Pattern { context, from, topic }, is_arriving } => {
                let from = from.map_or("any rank".to_owned(), |from| self.name(from, context));
                let about = match topic {
                    None => "with any tag".to_owned(),
                    Some(Topic::Tag(tag)) => format!("with {tag}"),
                    Some(Topic::Round(_)) => "in a collective".to_owned(),
                };
                let rest = if is_arriving { "the rest of " } else { "" };
                format!("{rest}a message from {from} {about}{}", self.place(context))
            }
        }
    }

    pub(crate) fn describe_payload(&self, send: &Send) -> String {
        let place = self.roster_of(send).map(|it| self.place(it.context)).unwrap_or_default();
        let about = match send.envelope {
            Envelope::Request(id) | Envelope::Reply(id) => format!("for {id}"),
            Envelope::Matched(_, Topic::Tag(tag), _) => format!("with {tag}"),
            Envelope::Matched(_, Topic::Round(_), _) => "in a collective".to_owned(),
        };
        format!("{} bytes {about}{place}", send.payload.len())
    }

    /// What is wrong that can be seen from here.
    pub(super) fn local_findings(&self, subject: Subject<'_>) -> Vec<Finding> {
        let mut findings = Vec::new();
        let mut note = |finding| {
            if findings.len() < SHOWN && !findings.contains(&finding) {
                findings.push(finding);
            }
        };
        for (item, _) in self.items(subject).into_iter().take(SHOWN) {
            match item {
                Item::Send(send) if send.stage == Stage::Queued => {
                    let (session, node) = (&self.protocol.sessions[send.to], self.node(send.to));
                    if session.is_out_of_credit(send.envelope) {
                        note(match send.envelope {
                            Envelope::Matched(..) => {
                                Finding::EnvelopeLimit { node, limit: session.limits.envelopes }
                            }
                            _ => Finding::RequestLimit { node, limit: session.limits.requests },
                        });
                    }
                }
                Item::Message { pattern, is_arriving: false } => {
                    let queued = self.protocol.queued();
                    queued.filter_map(|label| self.near_miss(pattern, label)).for_each(&mut note);
                }
                _ => {}
            }
        }
        findings
    }

    /// The first few, in words.
    pub(crate) fn near_misses(&self, pattern: Pattern) -> Vec<String> {
        let subject = Subject::Probe(pattern, std::panic::Location::caller());
        self.local_findings(subject).iter().filter_map(Finding::near_miss_in_words).collect()
    }

    /// A queued message that differs from the pattern in its source, its tag or its communicator.
    fn near_miss(&self, pattern: Pattern, label: Label) -> Option<Finding> {
        let tag = |topic| if let Topic::Tag(tag) = topic { Some::<Tag>(tag) } else { None };
        let misses = [
            pattern.context != label.context,
            pattern.from.is_some_and(|from| from != label.from),
            pattern.topic.is_some_and(|topic| topic != label.topic),
        ];
        if misses.into_iter().filter(|&miss| miss).count() != 1 {
            return None;
        }
        let (theirs, ours) =
            (self.rosters.get(&label.context)?, self.rosters.get(&pattern.context)?);
        Some(Finding::NearMiss {
            from: theirs.rank_of(label.from)?,
            tag: tag(label.topic)?,
            other_communicator: misses[0].then(|| theirs.name.clone()),
            wanted_from: pattern
                .from
                .map_or(Some(Source::Any), |m| ours.rank_of(m).map(Source::Rank))?,
            wanted_tag: pattern
                .topic
                .map_or(Some(TagFilter::Any), |it| tag(it).map(TagFilter::Tag))?,
        })
    }

    /// The members that a wait concerns, and the ranks that they have in its communicator.
    pub(super) fn concerned(&self, subject: Subject<'_>) -> (Vec<Member>, Vec<(NodeId, Rank)>) {
        let items = self.items(subject);
        let roster = items.first().and_then(|(item, _)| match item {
            Item::Send(send) => self.roster_of(send),
            Item::Message { pattern, .. } => self.rosters.get(&pattern.context).map(|it| &**it),
        });
        let ranks = roster.iter().flat_map(|roster| roster.members()).zip((0..).map(Rank));
        let ranks: Vec<_> = ranks.map(|((member, _), rank)| (self.node(member), rank)).collect();

        let named: BTreeSet<_> = items.iter().filter_map(|(item, _)| item.peer()).collect();
        let is_open = matches!(subject, Subject::Collective(..))
            || items.is_empty()
            || items.iter().any(|(item, _)| item.peer().is_none());
        let is_inside = |member| roster.is_none_or(|roster| roster.rank_of(member).is_some());
        let everyone = self.protocol.sessions.iter().map(|(member, _)| member);
        let others = everyone.filter(|&it| is_open && is_inside(it) && !named.contains(&it));
        (named.iter().copied().chain(others).filter(|&member| member != self.us).collect(), ranks)
    }

    fn roster_of(&self, send: &Send) -> Option<&Roster> {
        let Envelope::Matched(context, ..) = send.envelope else { return None };
        let has_it = |roster: &&Roster| {
            let rank = roster.rank_of(send.to);
            rank.is_some_and(|rank| roster.member(rank).is_ok_and(|it| it.1 == context))
        };
        self.rosters.values().map(|roster| &**roster).find(has_it)
    }

    fn name(&self, member: Member, context: Context) -> String {
        let rank = self.rosters.get(&context).and_then(|roster| roster.rank_of(member));
        super::report::name(self.node(member), rank)
    }

    /// Nothing for the communicator of all members.
    fn place(&self, context: Context) -> String {
        let roster = self.rosters.get(&context).filter(|_| context != Context::FIRST);
        roster.map(|roster| format!(" on `{}`", roster.name)).unwrap_or_default()
    }
}

/// Who must post something before an item can be complete.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Helpers {
    /// Any progress at the peer is enough.
    Nobody,
    Member(Member),
    AnyOf(Context),
}

impl<'a> Item<'a> {
    fn of(operation: &'a Operation) -> Self {
        match &operation.task {
            Task::Send(send) => Self::Send(send),
            Task::Receive(receive) => {
                Self::Message { pattern: receive.pattern, is_arriving: receive.inbound.is_some() }
            }
        }
    }

    fn peer(&self) -> Option<Member> {
        match self {
            Self::Send(send) => Some(send.to),
            Self::Message { pattern, .. } => pattern.from,
        }
    }

    fn helpers(&self, sessions: &Sessions) -> Helpers {
        match *self {
            Self::Send(send) if send.stage == Stage::Offered => Helpers::Member(send.to),
            Self::Send(&Send {
                to,
                stage: Stage::Queued,
                envelope: it @ Envelope::Matched(..),
                ..
            }) if sessions[to].is_out_of_credit(it) => Helpers::Member(to),
            Self::Message { pattern, is_arriving: false } => {
                pattern.from.map_or(Helpers::AnyOf(pattern.context), Helpers::Member)
            }
            _ => Helpers::Nobody,
        }
    }
}
