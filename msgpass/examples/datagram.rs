//! A transport over Unix datagram sockets, which passes the kit and then carries a message.

use std::collections::HashMap;
use std::io::ErrorKind::WouldBlock;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::Duration;

use farside_msgpass::transport::{Event, Transport, TransportError};
use farside_msgpass::{Attempt, Comm, Endpoint, Node, Peer, Sleep, Tag, conformance};

const MAX_FRAME: usize = 8192;
/// Starts each datagram. Like a queue pair's number, it tells the receiver which connection it is.
type Link = [u8; 8];

struct Datagram {
    socket: UnixDatagram,
    name: String,
    links_made: u64,
    incoming: HashMap<Link, Peer>,
    outgoing: HashMap<Peer, (Link, SocketAddr)>,
    buffer: Box<[u8]>,
    was_busy: bool,
}

impl Datagram {
    fn open(node: &Node) -> Result<Self, TransportError> {
        let name = format!("farside-datagram-{}", node.address());
        let socket = UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(&name)?)?;
        socket.set_nonblocking(true)?;
        let (incoming, outgoing) = Default::default();
        let buffer = vec![0; size_of::<Link>() + MAX_FRAME].into();
        Ok(Self { socket, name, links_made: 0, incoming, outgoing, buffer, was_busy: false })
    }
}

impl Transport for Datagram {
    fn frame_limit(&self) -> usize {
        MAX_FRAME
    }

    fn address(&mut self, peer: Peer) -> Result<Vec<u8>, TransportError> {
        self.links_made += 1;
        let link = self.links_made.to_le_bytes();
        self.incoming.insert(link, peer);
        Ok([&link, self.name.as_bytes()].concat())
    }

    fn connect(&mut self, peer: Peer, address: &[u8]) -> Result<(), TransportError> {
        let (link, name) = address.split_first_chunk().ok_or("the address is too short")?;
        self.outgoing.insert(peer, (*link, SocketAddr::from_abstract_name(name)?));
        Ok(())
    }

    fn disconnect(&mut self, peer: Peer) {
        self.incoming.retain(|_, sender| *sender != peer);
        self.outgoing.remove(&peer);
    }

    fn try_send(&mut self, peer: Peer, parts: &[&[u8]]) -> Result<Attempt, TransportError> {
        let (link, socket) = self.outgoing.get(&peer).ok_or("not connected")?;
        match self.socket.send_to_addr(&[&link[..], &parts.concat()].concat(), socket) {
            Ok(_) => Ok(Attempt::Taken),
            Err(error) if error.kind() == WouldBlock => {
                self.was_busy = true;
                Ok(Attempt::Busy)
            }
            Err(error) => Err(error.into()),
        }
    }

    fn poll(&mut self) -> Option<Event<'_>> {
        loop {
            let (length, source) = self.socket.recv_from(&mut self.buffer).ok()?;
            // What comes over a connection that has ended, or from a stranger, is passed over.
            if let Some(link) = self.buffer[..length].first_chunk()
                && let Some(&peer) = self.incoming.get::<Link>(link)
                && let Some((_, socket)) = self.outgoing.get(&peer)
                && socket.as_abstract_name() == source.as_abstract_name()
            {
                return Some(Event::Frame(peer, &self.buffer[size_of::<Link>()..length]));
            }
        }
    }

    fn drained(&mut self, _: Peer) -> Result<bool, TransportError> {
        // The kernel puts a datagram straight into the receiver's queue.
        Ok(true)
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.socket.as_fd())
    }

    fn arm(&mut self) -> Sleep {
        // A datagram makes the socket readable, but room at a busy peer does not.
        let nap = Sleep::AtMost(Duration::from_millis(1));
        if std::mem::take(&mut self.was_busy) { nap } else { Sleep::UntilWoken }
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    conformance::check(Datagram::open)?;

    let node = Node::builder().transports(["datagram"]).from_env_or_spawn(2)?;
    let endpoint =
        Endpoint::builder("world").transport("datagram", Datagram::open).create(&node)?;
    let world = Comm::new(endpoint);
    let numbers: Vec<u32> = (0..100_000).collect();
    if world.rank() == 0 {
        world.send(1, Tag(0), &numbers)?;
    } else {
        let (received, _) = world.recv_vec::<u32>(0, Tag(0))?;
        assert!(received == numbers);
        println!("the kit passed, and rank 1 received {} numbers", received.len());
    }
    drop(world);
    Ok(node.wait_for_copies(Duration::from_secs(60))?)
}
