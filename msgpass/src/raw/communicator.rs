//! Who has which rank in a communicator.

use std::sync::Arc;

use super::Commands;
use crate::core::{Context, Envelope, Member, Pattern, Receipt, Topic};
use crate::schedule::Group;
use crate::topology::Topology;
use crate::{Error, Rank, Result, Source, Status, Tag, TagFilter};

#[derive(Debug)]
pub(crate) struct Communicator {
    /// The same at every rank, and unlike that of any other communicator of the endpoint.
    pub(crate) name: String,
    pub(crate) rank: Rank,
    pub(crate) context: Context,
    /// Whether its collectives check their arguments across ranks.
    pub(crate) is_checked: bool,
    pub(crate) topology: Option<Topology>,
    /// By rank, each with its own number for the communicator.
    members: Box<[(Member, Context)]>,
    /// By member. One that is not in the communicator has [`Rank::NOBODY`].
    ranks: Box<[Rank]>,
}

impl Communicator {
    /// `members` include `us`, and come from an endpoint of `of_how_many`.
    pub(crate) fn new(
        name: String,
        members: Box<[(Member, Context)]>,
        us: Member,
        of_how_many: usize,
    ) -> Self {
        let mut ranks = vec![Rank::NOBODY; of_how_many].into_boxed_slice();
        for (rank, (member, _)) in (0..).zip(&members) {
            ranks[member.index()] = Rank(rank);
        }
        let rank = ranks[us.index()];
        let context = members[rank.index()].1;
        Self { name, rank, context, is_checked: true, topology: None, members, ranks }
    }

    #[inline]
    pub(super) fn group(&self) -> Group<'_> {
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
        self.ranks.get(member.index()).copied().filter(|&rank| rank != Rank::NOBODY)
    }

    /// `None` for [`Rank::NOBODY`] too.
    #[inline(always)]
    pub(crate) fn member(&self, rank: Rank) -> Option<(Member, Context)> {
        self.members.get(rank.index()).copied()
    }

    /// That of a message to a rank. If there is none, see [`to_nobody`](Self::to_nobody).
    #[inline(always)]
    pub(crate) fn envelope(&self, to: Rank, topic: Topic) -> Option<Envelope> {
        self.member(to).map(|(member, context)| Envelope::new(member, context, topic))
    }

    /// If there is none, see [`from_nobody`](Self::from_nobody).
    #[inline(always)]
    pub(crate) fn pattern(&self, from: Source, tag: TagFilter) -> Option<Pattern> {
        let from = match from {
            Source::Any => None,
            Source::Rank(rank) => Some(self.member(rank)?.0),
        };
        let tag = if let TagFilter::Tag(tag) = tag { Some(tag) } else { None };
        Some(Pattern::new(from, self.context, tag))
    }

    /// What a send to a rank that has no member comes to.
    #[cold]
    #[inline(never)]
    pub(crate) fn to_nobody(&self, to: Rank) -> Result<()> {
        if to == Rank::NOBODY { Ok(()) } else { Err(self.unknown(to)) }
    }

    /// The same for a receive.
    #[cold]
    #[inline(never)]
    #[expect(clippy::wrong_self_convention, reason = "it is a message that is from nobody")]
    pub(crate) fn from_nobody(&self, from: Source, tag: TagFilter) -> Result<Status> {
        let source = if let Source::Rank(rank) = from { rank } else { Rank::NOBODY };
        let tag = if let TagFilter::Tag(tag) = tag { tag } else { Tag(0) };
        self.to_nobody(source).map(|()| Status { source, tag, bytes: 0 })
    }

    pub(crate) fn unknown(&self, rank: Rank) -> Error {
        Error::UnknownRank { rank, size: self.size() }
    }

    /// The status of a receive.
    #[inline(always)]
    pub(crate) fn received(&self, Receipt { envelope, length, .. }: Receipt) -> Result<Status> {
        let source = self.ranks[envelope.member().index()];
        if source == Rank::NOBODY {
            return Err(self.intruder());
        }
        Ok(Status { source, tag: envelope.tag(), bytes: length })
    }

    /// The status of one of our own sends.
    #[inline(always)]
    pub(crate) fn sent(&self, tag: Tag, bytes: usize) -> Status {
        Status { source: self.rank, tag, bytes }
    }

    #[cold]
    #[inline(never)]
    fn intruder(&self) -> Error {
        Error::Misuse(format!("a message on `{}` came from a node that is not in it", self.name))
    }
}

/// Keeps a communicator's context open. A `Comm` and its handles share it.
#[derive(Debug)]
pub(crate) struct ContextGuard {
    pub(crate) context: Context,
    pub(crate) commands: Arc<Commands>,
}

impl Drop for ContextGuard {
    fn drop(&mut self) {
        let context = self.context;
        self.commands.push(move |engine| {
            engine.protocol.close_context(context);
            // That of all the members also serves waits for active messages.
            if context != Context::FIRST {
                engine.communicators.remove(&context);
            }
        });
    }
}
