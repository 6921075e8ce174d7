//! Plays either side against rdma-core's `ibv_rc_pingpong`, or against itself.
//!
//! ```sh
//! ibv_rc_pingpong -g 1 &
//! cargo run --example rc_pingpong -- client 192.0.2.1:18515
//! ```
//!
//! The two sides swap queue pair addresses over TCP, then take turns to send, the client first.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum};
use farside_verbs::{
    Buffer, CompletionQueue, Device, Gid, Lid, Mtu, Operation, QueuePair, QueuePairAddress,
    QueuePairNumber, Reliable, Request, Token, Unconnected,
};

/// The C program's default. The handshake does not carry it.
const MTU: Mtu = Mtu::Bytes1024;
const PATIENCE: Duration = Duration::from_secs(60);
/// The protocol has no goodbye. If our last acknowledgement is lost, the peer sends again, and
/// finishes only if our queue pair is still there to answer.
const LINGER: Duration = Duration::from_secs(2);

#[derive(Parser)]
struct Options {
    role: Role,
    /// The server's TCP address; the C program's port is 18515
    address: SocketAddr,
    /// Messages in each direction, as the C program's -n
    #[arg(long, default_value_t = 1000)]
    iterations: usize,
    /// Bytes in a message, as the C program's -s
    #[arg(long, default_value_t = 4096)]
    size: usize,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Role {
    Client,
    Server,
}

fn main() -> Result<()> {
    let Options { role, address, iterations, size } = Options::parse();
    let device = Device::open()?;
    let domain = device.protection_domain()?;
    let mut completions = device.completion_queue(128)?;
    let builder = domain.queue_pair(&mut completions).mtu(MTU).wait_for_receives();
    let mut queue_pair = builder.ack_timeout(Duration::from_millis(500)).reliable()?;
    queue_pair.post_recv(domain.buffer(size)?, Token(0))?;
    let queue_pair = match role {
        Role::Client => call(address, queue_pair)?,
        Role::Server => answer(address, queue_pair)?,
    };

    let spare = domain.buffers(2, size)?;
    let mut player = Player { queue_pair, completions, spare, size };
    for turn in 0..2 * iterations {
        if (turn % 2 == 0) == (role == Role::Client) {
            player.send(turn)?;
        } else {
            player.receive(turn)?;
        }
    }
    // Likewise, the peer may leave without our last send having been acknowledged. So its
    // completion proves nothing, and is not awaited.
    thread::sleep(LINGER);
    println!("exchanged {iterations} messages of {size} bytes each way");
    Ok(())
}

struct Player {
    queue_pair: QueuePair,
    completions: CompletionQueue,
    spare: Vec<Buffer>,
    size: usize,
}

impl Player {
    fn send(&mut self, turn: usize) -> Result<()> {
        let mut buffer = self.spare_buffer()?;
        buffer.clear();
        buffer.extend_from_slice(&message(turn, self.size));
        Ok(self.queue_pair.post(Request::send(buffer))?)
    }

    /// The C program sends from the buffer that it receives into, so it echoes the turn before.
    fn receive(&mut self, turn: usize) -> Result<()> {
        let buffer = loop {
            match self.complete()? {
                (Operation::Receive, buffer) => break buffer,
                (_, sent) => self.spare.push(sent),
            }
        };
        let is_message = |turn| *buffer == message(turn, self.size);
        ensure!(is_message(turn) || is_message(turn.saturating_sub(1)), "turn {turn} is corrupt");
        Ok(self.queue_pair.post_recv(buffer, Token(0))?)
    }

    /// It is our turn, so only sends can complete.
    fn spare_buffer(&mut self) -> Result<Buffer> {
        self.spare.pop().map_or_else(|| Ok(self.complete()?.1), Ok)
    }

    fn complete(&mut self) -> Result<(Operation, Buffer)> {
        let completion = self.completions.wait(Instant::now() + PATIENCE)?;
        completion.status()?;
        Ok((completion.operation(), completion.into_buffer().expect("every request has a buffer")))
    }
}

/// Differs from turn to turn. That of turn 0 is what the C program starts with, all 0x7b.
fn message(turn: usize, size: usize) -> Vec<u8> {
    (0..size).map(|index| (0x7b + turn * (index % 251 + 1)) as u8).collect()
}

fn call(server: SocketAddr, queue_pair: QueuePair<Reliable, Unconnected>) -> Result<QueuePair> {
    let mut stream = TcpStream::connect_timeout(&server, PATIENCE)
        .with_context(|| format!("cannot connect to {server}"))?;
    write_address(&mut stream, queue_pair.address())?;
    let peer = read_address(&mut stream, queue_pair.address())?;
    stream.write_all(b"done\0")?;
    Ok(queue_pair.connect(&peer)?)
}

/// Connects before it answers, since the client sends as soon as it has the answer.
fn answer(address: SocketAddr, queue_pair: QueuePair<Reliable, Unconnected>) -> Result<QueuePair> {
    let listener =
        TcpListener::bind(address).with_context(|| format!("cannot listen on {address}"))?;
    let (mut stream, _) = listener.accept()?;
    let peer = read_address(&mut stream, queue_pair.address())?;
    let queue_pair = queue_pair.connect(&peer)?;
    write_address(&mut stream, queue_pair.address())?;
    stream.read_exact(&mut [0; b"done\0".len()])?;
    Ok(queue_pair)
}

/// In one write, since the C program reads only once.
fn write_address(stream: &mut TcpStream, address: QueuePairAddress) -> Result<()> {
    let QueuePairAddress { lid: Lid(lid), number, first_packet, gid, .. } = address;
    let (number, gid) = (number.0, u128::from_be_bytes(gid.0));
    Ok(stream
        .write_all(format!("{lid:04x}:{number:06x}:{first_packet:06x}:{gid:032x}\0").as_bytes())?)
}

/// What the handshake leaves out is taken to be as in `own`.
fn read_address(stream: &mut TcpStream, own: QueuePairAddress) -> Result<QueuePairAddress> {
    let mut text = [0; 52];
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.read_exact(&mut text).context("the peer sent no address")?;
    let mut fields = str::from_utf8(&text)?.trim_end_matches('\0').split(':');
    let mut field = || fields.next().context("the peer's address lacks a field");

    let mut peer = own;
    peer.lid = Lid(u16::from_str_radix(field()?, 16)?);
    peer.number = QueuePairNumber(u32::from_str_radix(field()?, 16)?);
    peer.first_packet = u32::from_str_radix(field()?, 16)?;
    peer.gid = Gid(u128::from_str_radix(field()?, 16)?.to_be_bytes());
    Ok(peer)
}
