//! Connecting a [`Transport`], which counts as working once a frame has crossed it each way.

use std::io;

use crate::transport::connecting::Connecting;
use crate::transport::{Event, Transport, TransportError};
use crate::{Error, Peer, Result};

const GREETING: &[u8] = b"farside";

/// The transport keeps the link, so this gives nothing but the news that it works.
pub(super) struct ConnectingTransport<'a> {
    transport: &'a mut dyn Transport,
    peer: Peer,
    address: Vec<u8>,
    has_sent: bool,
    has_received: bool,
}

impl<'a> ConnectingTransport<'a> {
    pub(super) fn new(transport: &'a mut dyn Transport, peer: Peer) -> Result<Self> {
        let address = transport.address(peer).inspect_err(|_| transport.disconnect(peer));
        let address = address.map_err(unbox)?;
        Ok(Self { transport, peer, address, has_sent: false, has_received: false })
    }
}

impl Connecting<()> for ConnectingTransport<'_> {
    fn address(&self) -> Vec<u8> {
        self.address.clone()
    }

    fn connect(&mut self, address: &[u8]) -> Result<()> {
        self.transport.connect(self.peer, address).map_err(unbox)
    }

    fn poll(&mut self) -> Result<Option<()>> {
        // Nobody sends anything else until all members have finished their wire-up.
        match self.transport.poll() {
            None | Some(Event::Finished(..)) => {}
            Some(Event::Frame(from, GREETING)) if from == self.peer => self.has_received = true,
            Some(Event::Frame(from, _)) => {
                return Err(Error::Link(format!("it made up a frame from {from}")));
            }
            Some(Event::Failed(_, error)) => return Err(unbox(error)),
        }
        if !self.has_sent {
            let attempt = self.transport.try_send(self.peer, &[GREETING]);
            self.has_sent = attempt.map_err(unbox)?.is_taken();
        }
        Ok((self.has_sent && self.has_received).then_some(()))
    }

    fn linger(&mut self) {
        // Our greeting may move only while we poll. If the link breaks, the peer says so.
        let _ = self.poll();
    }

    fn abandon(&mut self) {
        self.transport.disconnect(self.peer);
    }
}

/// Keeps a lack of descriptors recognisable, whoever wrote the transport.
fn unbox(error: TransportError) -> Error {
    match error.downcast::<Error>().map_err(|other| other.downcast::<io::Error>()) {
        Ok(ours) => *ours,
        Err(Ok(cause)) if cause.raw_os_error() == Some(nix::libc::EMFILE) => {
            Error::System { action: "connect".to_owned(), cause: *cause }
        }
        Err(Ok(cause)) => Error::Link(cause.to_string()),
        Err(Err(other)) => Error::Link(other.to_string()),
    }
}
