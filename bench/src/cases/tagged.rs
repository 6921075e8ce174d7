//! Tagged messages, there and back.

use std::ops::DerefMut;
use std::rc::Rc;

use anyhow::{Context, Result};
use farside_msgpass::{BufferMut, Comm, OwnedBuffer, Rank, SharedBuffer, Tag};

use super::Workload;
use crate::comparison::Variant;
use crate::pair::{PATIENCE, Pair, Role};
use crate::payload::{Touch, blank, damaged};
use crate::pending::Pending;

pub(super) const TIMED: Tag = Tag(0);

#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
pub(crate) enum Buffers {
    /// Vectors that requests own
    #[default]
    Owned,
    /// Slices, in blocking calls or in a scope
    Borrowed,
    /// `SharedBuffer`s that requests own
    Library,
}

pub(super) fn set_up(
    pair: &mut Pair,
    size: usize,
    buffers: Buffers,
    queued: u32,
) -> Result<Box<dyn Workload>> {
    let is_first_size = !pair.has_world();
    let ends = Ends::new(pair)?;
    if is_first_size {
        for n in 1..=queued {
            ends.world.send(ends.other, Tag(2 * n), b"")?;
            // It stays posted until the endpoint closes. An empty vector has nothing to leak.
            std::mem::forget(ends.world.start_recv(
                ends.other,
                Tag(2 * n + 1),
                Vec::<u8>::new(),
            )?);
        }
        pair.node.barrier(PATIENCE)?;
    }
    let vector = || blank(size);
    Ok(match buffers {
        Buffers::Borrowed => PingPong::boxed(ends, Borrowed(vector()), Borrowed(vector())),
        Buffers::Owned => PingPong::boxed(ends, Owned(Some(vector())), Owned(Some(vector()))),
        Buffers::Library => {
            PingPong::boxed(ends, Owned(Some(shared(size)?)), Owned(Some(shared(size)?)))
        }
    })
}

/// The round trip alone, and beside receives that its messages do not match.
pub(super) fn pending_receives(
    pair: &mut Pair,
    size: usize,
    buffers: Buffers,
) -> Result<Vec<Variant<'static>>> {
    let Ends { world, other, .. } = Ends::new(pair)?;
    let mut variant = |name| set_up(pair, size, buffers, 0).map(|it| Variant::new(name, it));
    Ok(vec![
        variant("plain")?,
        variant("any source")?.beside(Pending::any_source(world.clone())),
        variant("anything, on a duplicate")?.beside(Pending::anything_on_a_duplicate(&world)?),
        variant("1,000 other tags")?.beside(Pending::other_tags(world, other, 1000)),
    ])
}

pub(super) fn shared(size: usize) -> Result<SharedBuffer<u8>> {
    let mut buffer = SharedBuffer::zeroed(size)?;
    buffer.copy_from_slice(&blank(size));
    Ok(buffer)
}

pub(super) struct Ends {
    pub(super) world: Rc<Comm>,
    pub(super) other: Rank,
    pub(super) role: Role,
    pub(super) touch: Touch,
}

impl Ends {
    pub(super) fn new(pair: &mut Pair) -> Result<Self> {
        let other = Rank((pair.role == Role::Leader).into());
        Ok(Self { world: pair.world()?, other, role: pair.role, touch: Touch::Stamp })
    }

    pub(super) fn transport(&self) -> String {
        self.world.transport(self.other).unwrap_or_default().to_owned()
    }
}

/// A buffer, and the calls that suit it.
trait Carrier: 'static {
    fn send(&mut self, ends: &Ends, round: u64) -> Result<()>;

    /// True if it is that round's message.
    fn receive(&mut self, ends: &Ends, round: u64) -> Result<bool>;
}

struct Borrowed(Vec<u8>);

impl Carrier for Borrowed {
    #[inline]
    fn send(&mut self, Ends { world, other, touch, .. }: &Ends, round: u64) -> Result<()> {
        touch.write(&mut self.0, round);
        Ok(world.send(*other, TIMED, &self.0)?)
    }

    #[inline]
    fn receive(&mut self, Ends { world, other, touch, .. }: &Ends, round: u64) -> Result<bool> {
        let count = world.recv(*other, TIMED, &mut self.0)?.byte_len();
        Ok(touch.finds(&self.0[..count], self.0.len(), round))
    }
}

/// Empty while a request has the buffer.
struct Owned<B>(Option<B>);

impl<B: OwnedBuffer + BufferMut + DerefMut<Target = [u8]>> Carrier for Owned<B> {
    #[inline]
    fn send(&mut self, Ends { world, other, touch, .. }: &Ends, round: u64) -> Result<()> {
        let mut buffer = self.0.take().context("an earlier send failed")?;
        touch.write(&mut buffer, round);
        self.0 = Some(world.start_send(*other, TIMED, buffer)?.wait()?.0);
        Ok(())
    }

    #[inline]
    fn receive(&mut self, Ends { world, other, touch, .. }: &Ends, round: u64) -> Result<bool> {
        let buffer = self.0.take().context("an earlier receive failed")?;
        let (buffer, status) = world.start_recv(*other, TIMED, buffer)?.wait()?;
        let buffer = self.0.insert(buffer);
        Ok(touch.finds(&buffer[..status.byte_len()], buffer.len(), round))
    }
}

struct PingPong<C> {
    ends: Ends,
    outgoing: C,
    incoming: C,
    rounds: u64,
}

impl<C: Carrier> PingPong<C> {
    fn boxed(ends: Ends, outgoing: C, incoming: C) -> Box<dyn Workload> {
        Box::new(Self { ends, outgoing, incoming, rounds: 0 })
    }
}

impl<C: Carrier> Workload for PingPong<C> {
    fn run(&mut self, rounds: u64) -> Result<()> {
        let Self { ends, outgoing, incoming, .. } = self;
        for round in self.rounds + 1..self.rounds + rounds + 1 {
            if ends.role == Role::Leader {
                outgoing.send(ends, round)?;
            }
            if !incoming.receive(ends, round)? {
                return Err(damaged(round));
            }
            if ends.role == Role::Follower {
                outgoing.send(ends, round)?;
            }
        }
        self.rounds += rounds;
        Ok(())
    }

    fn set_touch(&mut self, touch: Touch) {
        self.ends.touch = touch;
    }

    fn transport(&self) -> String {
        self.ends.transport()
    }
}
