//! Who has which rank in a communicator.

use std::sync::Arc;

use super::{Rank, Source, Status, Tag, TagFilter};
use crate::engine::Inbox;
use crate::matching::{Context, Member, Pattern, Topic};
use crate::protocol::Receipt;
use crate::schedule::Group;
use crate::topology::Topology;
use crate::{Error, Result};

#[derive(Debug)]
pub(crate) struct Roster {
    /// The same at every rank, and unlike that of any other communicator of the endpoint.
    pub(crate) name: String,
    pub(crate) rank: Rank,
    pub(crate) context: Context,
    /// Whether its collectives check their arguments across ranks.
    pub(crate) is_checked: bool,
    pub(crate) topology: Option<Topology>,
    /// By rank, each with its own number for the communicator.
    members: Box<[(Member, Context)]>,
    /// By member.
    ranks: Box<[Option<Rank>]>,
}

impl Roster {
    /// `members` include `us`, and come from an endpoint of `of_how_many`.
    pub(crate) fn new(
        name: String,
        members: Box<[(Member, Context)]>,
        us: Member,
        of_how_many: usize,
    ) -> Self {
        let mut ranks = vec![None; of_how_many];
        for (rank, (member, _)) in (0..).zip(&members) {
            ranks[member.index()] = Some(Rank(rank));
        }
        let rank = ranks[us.index()].expect("we are in our own communicator");
        let (context, ranks) = (members[rank.index()].1, ranks.into());
        Self { name, rank, context, is_checked: true, topology: None, members, ranks }
    }

    #[inline]
    pub(crate) fn group(&self) -> Group<'_> {
        let Self { rank, is_checked, ref topology, .. } = *self;
        Group { rank, size: self.size(), is_checked, topology: topology.as_ref() }
    }

    #[inline(always)]
    pub(crate) fn size(&self) -> u32 {
        self.members.len() as u32
    }

    pub(crate) fn members(&self) -> impl Iterator<Item = (Member, Context)> {
        self.members.iter().copied()
    }

    #[inline(always)]
    pub(crate) fn rank_of(&self, member: Member) -> Option<Rank> {
        self.ranks[member.index()]
    }

    #[inline(always)]
    pub(crate) fn member(&self, rank: Rank) -> Result<(Member, Context)> {
        match self.members.get(rank.0 as usize) {
            Some(&member) => Ok(member),
            None => Err(Error::UnknownRank { rank, size: self.size() }),
        }
    }

    #[inline(always)]
    pub(crate) fn pattern(&self, from: Source, tag: TagFilter) -> Result<Pattern> {
        let from = match from {
            Source::Any => None,
            Source::Rank(rank) => Some(self.member(rank)?.0),
        };
        let topic = if let TagFilter::Tag(tag) = tag { Some(Topic::Tag(tag)) } else { None };
        Ok(Pattern { context: self.context, from, topic })
    }

    #[inline(always)]
    pub(crate) fn status(&self, receipt: Option<Receipt>) -> Result<Status> {
        let status = |Receipt { label, length, .. }| match label.topic {
            Topic::Tag(tag) => {
                Some(Status { source: self.rank_of(label.from)?, tag, bytes: length })
            }
            Topic::Round(_) => None,
        };
        receipt.and_then(status).ok_or_else(|| self.intruder())
    }

    /// The status of one of our own sends.
    #[inline(always)]
    pub(crate) fn sent<T>(&self, tag: Tag, elements: &[T]) -> Status {
        Status { source: self.rank, tag, bytes: size_of_val(elements) }
    }

    #[cold]
    fn intruder(&self) -> Error {
        Error::Misuse(format!("a message on `{}` came from a node that is not in it", self.name))
    }
}

/// Keeps a communicator's context open. Its clones belong to a `Comm` and its handles.
#[derive(Debug)]
pub(crate) struct Lease {
    pub(super) context: Context,
    pub(super) inbox: Arc<Inbox>,
}

impl Drop for Lease {
    fn drop(&mut self) {
        let context = self.context;
        self.inbox.push(move |engine| {
            engine.protocol.close_context(context);
            // That of all the members also serves waits for active messages.
            if context != Context::FIRST {
                engine.rosters.remove(&context);
            }
        });
    }
}
