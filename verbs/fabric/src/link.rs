//! Setting up a link to one peer without blocking.

use std::os::fd::OwnedFd;
use std::sync::Arc;

use crate::control::{Dial, Member, Mesh, Purpose, Ticket, decode, encode};
use crate::error::During;
use crate::{Error, Node, Peer, Result};

/// A `T` that two peers are making together.
///
/// Each passes its address to the other's `connect`. Once both have connected, they poll.
pub trait Opening<T>: Send {
    /// What the peer needs.
    fn address(&self) -> Vec<u8>;

    /// Starts to connect.
    fn connect(&mut self, address: &[u8]) -> Result<()>;

    /// Gives the result, once.
    fn poll(&mut self) -> Result<Option<T>>;
}

/// Builds a `T` on top of what `opening` gives.
pub(crate) fn then<L: 'static, T>(
    opening: impl Opening<L> + 'static,
    finish: impl FnMut(L) -> Result<T> + Send + 'static,
) -> Box<dyn Opening<T>> {
    struct Then<L, F>(Box<dyn Opening<L>>, F);

    impl<L, T, F: FnMut(L) -> Result<T> + Send> Opening<T> for Then<L, F> {
        fn address(&self) -> Vec<u8> {
            self.0.address()
        }

        fn connect(&mut self, address: &[u8]) -> Result<()> {
            self.0.connect(address)
        }

        fn poll(&mut self) -> Result<Option<T>> {
            self.0.poll()?.map(&mut self.1).transpose()
        }
    }

    Box::new(Then(Box::new(opening), finish))
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Family {
    Tcp,
    /// Reaches only this host, and can carry descriptors.
    Unix,
}

/// Opens an authenticated socket to a member. The higher id dials, with a ticket from the lower.
pub(crate) struct StreamOpening {
    mesh: Arc<Mesh>,
    member: Arc<Member>,
    family: Family,
    /// On the side that is dialled.
    ticket: Option<Ticket>,
    dial: Option<Dial>,
}

impl StreamOpening {
    pub(crate) fn new(node: &Node, peer: Peer, family: Family) -> Result<Self> {
        let member = node.mesh().member(peer.id())?;
        let ticket = (node.id() < peer.id()).then(|| member.expect_stream());
        Ok(Self { mesh: node.mesh().clone(), member, family, ticket, dial: None })
    }

    pub(crate) fn is_dialled(&self) -> bool {
        self.ticket.is_some()
    }
}

impl Opening<OwnedFd> for StreamOpening {
    fn address(&self) -> Vec<u8> {
        encode(&self.ticket)
    }

    fn connect(&mut self, address: &[u8]) -> Result<()> {
        let Some(ticket) = decode(address).during("read a ticket")? else { return Ok(()) };
        let (mesh, member, purpose) = (&self.mesh, &self.member, Purpose::Stream(ticket));
        self.dial = Some(match self.family {
            Family::Tcp => mesh.dial_tcp(member, purpose).during("open a stream")?,
            Family::Unix => match mesh.dial_unix(member, purpose) {
                Err(error) if error.kind() == std::io::ErrorKind::ConnectionRefused => {
                    return Err(Error::Link("the peer is on another host".to_owned()));
                }
                dial => dial.during("open a Unix socket")?,
            },
        });
        Ok(())
    }

    fn poll(&mut self) -> Result<Option<OwnedFd>> {
        let Some(dial) = &mut self.dial else {
            return Ok(self.ticket.and_then(|ticket| self.member.take_stream(ticket)));
        };
        let welcome = dial.poll().map_err(|error| Error::Link(error.to_string()))?;
        Ok(self.dial.take_if(|_| welcome.is_some()).map(|dial| dial.into_wire().into_socket()))
    }
}

impl Drop for StreamOpening {
    fn drop(&mut self) {
        if let Some(ticket) = self.ticket {
            self.member.forget_stream(ticket);
        }
    }
}
