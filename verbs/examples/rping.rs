//! Plays either side against rdma-core's `rping`, or against itself.
//!
//! ```sh
//! rping -s -a 192.0.2.1 &
//! cargo run --example rping -- client 192.0.2.1:7174
//! ```
//!
//! They connect through the connection manager. For each ping, the client advertises a source,
//! which the server reads, and then a sink, to which the server writes the same text. The server
//! follows each with a send that says to go ahead.

use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use clap::{Parser, ValueEnum};
use farside_verbs::{
    Buffer, CompletionQueue, Device, ExposedRegion, Failure, Operation, QueuePair, Reliable,
    RemoteAccess, RemoteKey, RemoteRegion, Request, Token, Unconnected, cm,
};
use nix::poll::{PollFd, PollFlags, poll};

/// Every send is this long: an address, a key and a length, each big-endian.
const ADVERTISEMENT: usize = 16;
const GO_AHEAD: [u8; ADVERTISEMENT] = [0; ADVERTISEMENT];
/// The C program's limit on the size of a ping.
const LONGEST: usize = 64 * 1024;
/// How many milliseconds of silence make the server check that its client is still there.
const QUIET: u16 = 3000;

#[derive(Parser)]
struct Options {
    role: Role,
    /// The server's address; the C program's port is 7174
    address: SocketAddr,
    /// How many pings a client sends, as the C program's -C
    #[arg(long, default_value_t = 10)]
    count: usize,
    /// Bytes in a client's ping, as the C program's -S; a C server's must be no less
    #[arg(long, default_value_t = 64, value_parser = clap::value_parser!(u16).range(32..))]
    size: u16,
}

#[derive(Clone, Copy, ValueEnum)]
enum Role {
    Client,
    Server,
}

fn main() -> Result<()> {
    let Options { role, address, count, size } = Options::parse();
    match role {
        Role::Client => ping(address, count, size.into()),
        Role::Server => serve(address),
    }
}

fn ping(server: SocketAddr, count: usize, size: usize) -> Result<()> {
    let route = cm::Route::resolve(server, deadline())?;
    let access = RemoteAccess::READ | RemoteAccess::WRITE;
    let (completions, queue_pair) = prepare(&route.open_device()?, access)?;
    let source = queue_pair.domain().expose(size, RemoteAccess::READ)?;
    let sink = queue_pair.domain().expose(size, RemoteAccess::WRITE)?;
    let connection = route.connect(queue_pair, &[])?.finish(deadline())?;
    let mut link = Link { connection, completions, arrived: None };

    for number in 0..count {
        let text = text(number, size);
        store(&source, &text);
        for region in [&source, &sink] {
            link.send(&advertise(region.remote()))?;
            link.receive()?.context("the server has left")?;
        }
        ensure!(load(&sink)[..size] == text, "ping {number} came back corrupt");
    }
    link.connection.disconnect()?;
    link.connection.wait_for_disconnect(deadline())?;
    println!("{count} pings of {size} bytes came back intact");
    Ok(())
}

fn serve(address: SocketAddr) -> Result<()> {
    let mut listener = cm::Listener::bind(address)?;
    println!("listening on {}", listener.local_address());
    let incoming = listener.wait(Instant::now() + Duration::from_secs(3600))?;
    let (completions, queue_pair) = prepare(&incoming.open_device()?, RemoteAccess::empty())?;
    let mut buffer = queue_pair.domain().buffer(LONGEST)?;
    let connection = incoming.accept(queue_pair, &[])?.finish(deadline())?;
    let mut link = Link { connection, completions, arrived: None };

    let mut served = 0;
    while let Some(source) = link.receive()? {
        buffer = link.transfer(Request::read(buffer, source))?;
        ensure!(*buffer == text(served, source.len()), "ping {served} is corrupt");
        link.send(&GO_AHEAD)?;
        let sink = link.receive()?.context("the client left in the middle of a ping")?;
        buffer = link.transfer(Request::write(buffer, sink))?;
        link.send(&GO_AHEAD)?;
        served += 1;
    }
    println!("served {served} intact pings");
    Ok(())
}

/// A queue pair with a receive posted, as it must be before the peer can send.
fn prepare(
    device: &Device,
    access: RemoteAccess,
) -> Result<(CompletionQueue, QueuePair<Reliable, Unconnected>)> {
    let domain = device.protection_domain()?;
    let mut completions = device.completion_queue(128)?;
    let builder = domain.queue_pair(&mut completions).remote_access(access).wait_for_receives();
    let mut queue_pair = builder.ack_timeout(Duration::from_millis(500)).reliable()?;
    queue_pair.post_recv(domain.buffer(ADVERTISEMENT)?, Token(0))?;
    Ok((completions, queue_pair))
}

struct Link {
    connection: cm::Connection,
    completions: CompletionQueue,
    /// The peer's latest message, until it is asked for.
    arrived: Option<RemoteRegion>,
}

impl Link {
    fn send(&mut self, message: &[u8; ADVERTISEMENT]) -> Result<()> {
        Ok(self.connection.queue_pair().post(Request::send(message).unsignaled())?)
    }

    /// The peer's next message, or `None` if it has left.
    fn receive(&mut self) -> Result<Option<RemoteRegion>> {
        let deadline = deadline();
        while self.arrived.is_none() {
            match self.step(deadline) {
                Err(error) if is_departure(&error) => return Ok(None),
                other => other?,
            };
        }
        Ok(self.arrived.take())
    }

    /// Carries out a read or a write, and gives its buffer back.
    fn transfer(&mut self, request: Request<'_>) -> Result<Buffer> {
        self.connection.queue_pair().post(request)?;
        let deadline = deadline();
        loop {
            if let Some(buffer) = self.step(deadline)? {
                return Ok(buffer);
            }
        }
    }

    /// Handles one completion, or sleeps. Gives the buffer of a read or a write that finished.
    fn step(&mut self, deadline: Instant) -> Result<Option<Buffer>> {
        self.completions.arm()?;
        let Some(completion) = self.completions.poll()? else {
            return self.sleep(deadline).map(|()| None);
        };
        completion.status()?;
        match (completion.operation(), completion.into_buffer()) {
            (Operation::Receive, Some(buffer)) => {
                self.arrived = Some(advertised(&buffer)?);
                self.connection.queue_pair().post_recv(buffer, Token(0))?;
                Ok(None)
            }
            (_, buffer) => Ok(buffer),
        }
    }

    /// Waits for a completion or a disconnection, which flushes the receive and so causes one.
    ///
    /// The C client exits without waiting for its goodbye to arrive. In case that was lost,
    /// silence is met with an empty write, which fails if the peer is gone.
    fn sleep(&mut self, deadline: Instant) -> Result<()> {
        ensure!(Instant::now() < deadline, "the peer is connected, but says nothing");
        let sources = [self.completions.as_fd(), self.connection.as_fd()];
        let ready = poll(&mut sources.map(|source| PollFd::new(source, PollFlags::POLLIN)), QUIET)?;
        if !self.connection.poll_disconnect()? && ready == 0 {
            let nowhere = RemoteRegion::new(0, 0, RemoteKey(0));
            self.connection.queue_pair().post(Request::write(&[], nowhere))?;
        }
        Ok(())
    }
}

fn is_departure(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(Failure::Flushed | Failure::PeerUnreachable))
}

fn deadline() -> Instant {
    Instant::now() + Duration::from_secs(60)
}

fn advertise(region: RemoteRegion) -> [u8; ADVERTISEMENT] {
    let (address, key) = (u128::from(region.address()), u128::from(region.key().0));
    (address << 64 | key << 32 | region.len() as u128).to_be_bytes()
}

fn advertised(message: &[u8]) -> Result<RemoteRegion> {
    let Ok(fields) = message.try_into().map(u128::from_be_bytes) else {
        bail!("the peer sent {} bytes, not {ADVERTISEMENT}", message.len());
    };
    let (address, key, len) = ((fields >> 64) as u64, (fields >> 32) as u32, fields as u32);
    Ok(RemoteRegion::new(address, len as usize, RemoteKey(key)))
}

/// What the C client sends: a heading, the characters from A to z in a ring, and a final zero.
fn text(number: usize, size: usize) -> Vec<u8> {
    let ring = b'A'..=b'z';
    let letters = ring.clone().cycle().skip(number % ring.len());
    let heading = format!("rdma-ping-{number}: ");
    heading.bytes().chain(letters).take(size.saturating_sub(1)).chain([0]).collect()
}

fn store(region: &ExposedRegion, bytes: &[u8]) {
    for (word, chunk) in region.words().iter().zip(bytes.chunks(8)) {
        let mut padded = [0; 8];
        padded[..chunk.len()].copy_from_slice(chunk);
        word.store(u64::from_ne_bytes(padded), Ordering::Release);
    }
}

fn load(region: &ExposedRegion) -> Vec<u8> {
    region.words().iter().flat_map(|word| word.load(Ordering::Acquire).to_ne_bytes()).collect()
}
