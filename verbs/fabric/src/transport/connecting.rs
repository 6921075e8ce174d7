//! Setting up a link to one peer without blocking.

use std::sync::Arc;

use crate::error::During;
use crate::job::control::{Dial, DialError, Member, Mesh, Purpose, Ticket, decode, encode};
use crate::process::CloseOnFork;
use crate::{Error, Node, Peer, Result};

/// One side of a link, a `T`, that two peers are opening together. Nothing blocks.
///
/// Each passes its address to the other's `connect`. Once both have connected, they poll.
pub(crate) trait Connecting<T> {
    /// What the peer needs.
    fn address(&self) -> Vec<u8>;

    /// Starts to connect.
    fn connect(&mut self, address: &[u8]) -> Result<()>;

    /// Gives the link, once.
    fn poll(&mut self) -> Result<Option<T>>;

    /// Called in place of `poll` once that has given the link, until the peer has its own.
    fn linger(&mut self) {}

    /// Undoes what dropping this and the link would not, after a failure on either side.
    fn abandon(&mut self) {}
}

pub(crate) type BoxConnecting<T> = Box<dyn Connecting<T> + Send>;

/// Builds a `T` on top of the link that `connecting` gives.
pub(crate) fn then<L: 'static, T>(
    connecting: impl Connecting<L> + Send + 'static,
    finish: impl FnOnce(L) -> Result<T> + Send + 'static,
) -> BoxConnecting<T> {
    struct Then<L, F>(BoxConnecting<L>, Option<F>);

    impl<L, T, F: FnOnce(L) -> Result<T>> Connecting<T> for Then<L, F> {
        fn address(&self) -> Vec<u8> {
            self.0.address()
        }

        fn connect(&mut self, address: &[u8]) -> Result<()> {
            self.0.connect(address)
        }

        fn poll(&mut self) -> Result<Option<T>> {
            self.0.poll()?.and_then(|link| Some(self.1.take()?(link))).transpose()
        }
    }

    Box::new(Then(Box::new(connecting), Some(finish)))
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Family {
    Tcp,
    /// Reaches only this host, and can carry descriptors.
    Unix,
}

/// Opens an authenticated socket to a member. The higher id dials, with a ticket from the lower.
pub(crate) struct ConnectingStream {
    mesh: Arc<Mesh>,
    member: Arc<Member>,
    family: Family,
    /// On the side that is dialled.
    ticket: Option<Ticket>,
    /// On the side that dials.
    dial: Option<(Dial, Ticket)>,
    redials: u32,
}

impl ConnectingStream {
    pub(crate) fn new(node: &Node, peer: Peer, family: Family) -> Result<Self> {
        let member = node.mesh().member(peer.id())?;
        let ticket = (node.id() < peer.id()).then(|| member.expect_stream());
        Ok(Self { mesh: node.mesh().clone(), member, family, ticket, dial: None, redials: 0 })
    }

    fn dial(&mut self, ticket: Ticket) -> Result<()> {
        let (mesh, member, purpose) = (&self.mesh, &self.member, Purpose::Stream(ticket));
        let dial = match self.family {
            Family::Tcp => mesh.dial_tcp(member, purpose).during("open a stream")?,
            Family::Unix => match mesh.dial_unix(member, purpose) {
                Err(error) if error.kind() == std::io::ErrorKind::ConnectionRefused => {
                    return Err(Error::Link("the peer is on another host".to_owned()));
                }
                dial => dial.during("open a Unix socket")?,
            },
        };
        self.dial = Some((dial, ticket));
        Ok(())
    }

    pub(crate) fn is_dialled(&self) -> bool {
        self.ticket.is_some()
    }
}

impl Connecting<CloseOnFork> for ConnectingStream {
    fn address(&self) -> Vec<u8> {
        encode(&self.ticket)
    }

    fn connect(&mut self, address: &[u8]) -> Result<()> {
        let ticket: Option<Ticket> = decode(address).during("read a ticket")?;
        ticket.map_or(Ok(()), |ticket| self.dial(ticket))
    }

    fn poll(&mut self) -> Result<Option<CloseOnFork>> {
        // A node that strangers crowd drops the oldest of its callers.
        const MAX_REDIALS: u32 = 16;
        let Some((mut dial, ticket)) = self.dial.take() else {
            let stream = self.ticket.and_then(|ticket| self.member.take_stream(ticket));
            return if stream.is_some() {
                Ok(stream)
            } else {
                self.mesh.check_spare_descriptor().map(|()| None)
            };
        };
        match dial.poll() {
            Ok(Some(_)) => return Ok(Some(dial.into_wire().into_socket())),
            Ok(None) => self.dial = Some((dial, ticket)),
            Err(DialError::Unanswered(_)) if self.redials < MAX_REDIALS => {
                self.redials += 1;
                self.dial(ticket)?;
            }
            Err(error) => return Err(Error::Link(error.to_string())),
        }
        Ok(None)
    }
}

impl Drop for ConnectingStream {
    fn drop(&mut self) {
        if let Some(ticket) = self.ticket {
            self.member.forget_stream(ticket);
        }
    }
}
