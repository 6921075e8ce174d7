//! Streams of 8-byte messages for callgrind, which `cargo xtask bench --instructions` runs.
//!
//! The two ranks are threads that take turns: one sends a window of messages, which fits the ring,
//! and then the other receives it. No call ever waits, so a count does not depend on timing.
//! Callgrind counts only inside [`counted`], and payloads are written and checked outside it.

use std::hint::black_box;
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::thread;

use anyhow::{Context, Result, ensure};
use farside_fabric::{Driver, Node, NodeBuilder, NodeId};
use farside_msgpass::{Comm, Endpoint, HandlerId, Rank, Request, Sum, Tag, collective};

use crate::pair::PATIENCE;
use crate::payload::{Touch, blank, damaged};
use crate::pending::Pending;

const SIZE: usize = 8;
/// As in `tag-rate`.
const WINDOW: usize = 64;
/// Enough for tables and queues to reach their full size.
const WARM_UP_WINDOWS: usize = 64;
/// Several times round the ring, so that the return of room and credit gets its share.
const COUNTED_WINDOWS: usize = 512;

const SENDER: Rank = Rank(0);
const RECEIVER: Rank = Rank(1);
const TAG: Tag = Tag(0);
const HANDLER: HandlerId = HandlerId(0);

#[derive(Clone, Copy, Debug, clap::Args)]
pub(crate) struct Options {
    /// Whose instructions are counted
    side: Side,

    /// The calls that both ranks make
    calls: Calls,

    /// Keep a receive from any source posted, with another tag
    #[arg(long)]
    wildcard: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
enum Side {
    Sender,
    Receiver,
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
enum Calls {
    /// `send` and `recv`
    Blocking,
    /// A window of `start_send` or `start_recv` with vectors, and then a `wait` for each
    Owned,
    /// A window of sends or receives in one scope
    Scoped,
    /// `Endpoint::send`, and a handler that runs in `wait_until`
    Active,
    /// The sender starts a window of sums of one `f64`, and the receiver calls `allreduce` for each
    Allreduce,
}

/// Prints how many messages were counted.
pub(crate) fn run(builder: NodeBuilder, options: Options) -> Result<()> {
    // Under callgrind one thread runs at a time, and slowly.
    let builder = builder.transports([Driver::Shm]).peer_timeout(PATIENCE);
    let sender = builder.clone().alone(NodeId(SENDER.0))?;
    let receiver = builder.alone(NodeId(RECEIVER.0))?;
    receiver.add_node(sender.id(), sender.address(), PATIENCE)?;

    let (senders_turns, receivers_turns) = Turns::pair();
    thread::scope(|scope| {
        let sending = scope.spawn(|| take_part(&sender, Side::Sender, senders_turns, options));
        let received = take_part(&receiver, Side::Receiver, receivers_turns, options);
        match (sending.join().expect("the sender does not panic"), received) {
            // The other rank's error is the cause of this one.
            (Err(error), Err(cause)) if error.is::<mpsc::RecvError>() => Err(cause),
            (sent, received) => sent.and(received),
        }
    })?;
    println!("{}", COUNTED_WINDOWS * WINDOW);
    Ok(())
}

/// xtask gives callgrind this function's name.
#[inline(never)]
fn counted(work: &mut dyn FnMut() -> Result<()>) -> Result<()> {
    // Neither a tail call, nor a body that the linker could merge with another.
    black_box(work())
}

fn take_part(node: &Node, side: Side, turns: Turns, options: Options) -> Result<()> {
    let arrivals = Arc::new(Arrivals::new());
    let handlers = arrivals.clone();
    let endpoint = Endpoint::builder("instructions").handler(HANDLER, move |message| {
        handlers.push(message.payload());
        Ok(())
    });
    let world = Rc::new(Comm::new(endpoint.create(node)?));
    let mut stream = Stream {
        world: &world,
        calls: options.calls,
        buffers: vec![blank(SIZE); WINDOW],
        requests: Vec::with_capacity(WINDOW),
        arrivals,
    };
    let mut sums = Sums { world: &world, values: Vec::new(), requests: Vec::with_capacity(WINDOW) };

    // It owns `turns`, so that a failure frees the other rank before the endpoint waits for it.
    let mut windows = move || {
        turns.meet()?;
        for window in 0..WARM_UP_WINDOWS + COUNTED_WINDOWS {
            let is_counted = side == options.side && window >= WARM_UP_WINDOWS;
            let run = |work: &mut dyn FnMut() -> _| if is_counted { counted(work) } else { work() };
            let first = (window * WINDOW) as u64;
            if options.calls == Calls::Allreduce {
                sums.write(first);
                turns.take(side == Side::Sender, || run(&mut || sums.start()))?;
                turns.take(side == Side::Receiver, || run(&mut || sums.reduce()))?;
                turns.take(side == Side::Sender, || run(&mut || sums.wait()))?;
                sums.check(first)?;
            } else {
                turns.take(side == Side::Sender, || {
                    stream.write(first);
                    run(&mut || stream.send())
                })?;
                turns.take(side == Side::Receiver, || {
                    run(&mut || stream.receive())?;
                    stream.check(first)
                })?;
            }
        }
        Ok(())
    };
    if options.wildcard { Pending::any_source(world.clone()).during(windows) } else { windows() }
}

/// One rank's end of the stream.
struct Stream<'a> {
    world: &'a Comm,
    calls: Calls,
    /// One for each message of a window.
    buffers: Vec<Vec<u8>>,
    requests: Vec<Request<'a, Vec<u8>>>,
    arrivals: Arc<Arrivals>,
}

impl Stream<'_> {
    fn write(&mut self, first: u64) {
        for (buffer, number) in self.buffers.iter_mut().zip(first..) {
            Touch::Whole.write(buffer, number);
        }
    }

    fn send(&mut self) -> Result<()> {
        let world = self.world;
        match self.calls {
            Calls::Blocking => {
                for buffer in &self.buffers {
                    world.send(RECEIVER, TAG, buffer)?;
                }
            }
            Calls::Owned => {
                for buffer in self.buffers.drain(..) {
                    self.requests.push(world.start_send(RECEIVER, TAG, buffer)?);
                }
                self.wait()?;
            }
            Calls::Scoped => world.scope(|scope| {
                for buffer in &self.buffers {
                    _ = scope.send(RECEIVER, TAG, &buffer[..])?;
                }
                Ok(())
            })?,
            Calls::Active => {
                for buffer in &self.buffers {
                    world.endpoint().send(NodeId(RECEIVER.0), HANDLER, buffer)?;
                }
            }
            Calls::Allreduce => unreachable!("sums are not a stream"),
        }
        Ok(())
    }

    fn receive(&mut self) -> Result<()> {
        let world = self.world;
        match self.calls {
            Calls::Blocking => {
                for buffer in &mut self.buffers {
                    world.recv(SENDER, TAG, buffer)?;
                }
            }
            Calls::Owned => {
                for buffer in self.buffers.drain(..) {
                    self.requests.push(world.start_recv(SENDER, TAG, buffer)?);
                }
                self.wait()?;
            }
            Calls::Scoped => world.scope(|scope| {
                for buffer in &mut self.buffers {
                    _ = scope.recv(SENDER, TAG, &mut buffer[..])?;
                }
                Ok(())
            })?,
            Calls::Active => {
                let count = &self.arrivals.count;
                world.endpoint().wait_until(PATIENCE, || count.load(Relaxed) == WINDOW)?;
            }
            Calls::Allreduce => unreachable!("sums are not a stream"),
        }
        Ok(())
    }

    #[inline]
    fn wait(&mut self) -> Result<()> {
        for request in self.requests.drain(..) {
            self.buffers.push(request.wait()?.0);
        }
        Ok(())
    }

    fn check(&mut self, first: u64) -> Result<()> {
        if self.calls == Calls::Active {
            self.buffers = self.arrivals.take();
        }
        ensure!(self.buffers.len() == WINDOW, "a window had {} messages", self.buffers.len());
        let mut messages = self.buffers.iter().zip(first..);
        let wrong = messages.find(|&(buffer, number)| !Touch::Whole.finds(buffer, SIZE, number));
        wrong.map_or(Ok(()), |(_, number)| Err(damaged(number)))
    }
}

/// One rank's part in a window of allreduces. The sender's are all under way before the receiver's
/// begin, so that a blocking call finds the message that it needs.
struct Sums<'a> {
    world: &'a Comm,
    values: Vec<[f64; 1]>,
    requests: Vec<Request<'a, [f64; 1]>>,
}

impl Sums<'_> {
    fn write(&mut self, first: u64) {
        let ours = |number| [number as f64 + f64::from(self.world.rank().0)];
        self.values = (first..).take(WINDOW).map(ours).collect();
    }

    fn start(&mut self) -> Result<()> {
        for value in self.values.drain(..) {
            self.requests.push(self.world.start(collective::allreduce(value, Sum))?);
        }
        Ok(())
    }

    fn reduce(&mut self) -> Result<()> {
        Ok(self.values.iter_mut().try_for_each(|value| self.world.allreduce(value, Sum))?)
    }

    fn wait(&mut self) -> Result<()> {
        for request in self.requests.drain(..) {
            self.values.push(request.wait()?.0);
        }
        Ok(())
    }

    fn check(&self, first: u64) -> Result<()> {
        let mut sums = self.values.iter().zip(first..);
        let wrong = sums.find(|&(&[sum], number)| sum != (2 * number + 1) as f64);
        wrong.map_or(Ok(()), |(_, number)| Err(damaged(number)))
    }
}

/// The payloads that the handler has seen in this window. One thread writes and reads them.
struct Arrivals {
    payloads: [AtomicU64; WINDOW],
    count: AtomicUsize,
}

impl Arrivals {
    fn new() -> Self {
        Self { payloads: [const { AtomicU64::new(0) }; WINDOW], count: AtomicUsize::new(0) }
    }

    #[inline]
    fn push(&self, payload: &[u8]) {
        let index = self.count.load(Relaxed);
        let payload = payload.try_into().expect("a message has 8 bytes");
        self.payloads[index].store(u64::from_ne_bytes(payload), Relaxed);
        self.count.store(index + 1, Relaxed);
    }

    fn take(&self) -> Vec<Vec<u8>> {
        let payloads = &self.payloads[..self.count.swap(0, Relaxed)];
        payloads.iter().map(|payload| payload.load(Relaxed).to_ne_bytes().into()).collect()
    }
}

/// A barrier for two threads that fails, and does not hang, when one of them is gone.
struct Turns {
    ours: mpsc::Sender<()>,
    theirs: mpsc::Receiver<()>,
}

impl Turns {
    fn pair() -> (Self, Self) {
        let (one, other) = (mpsc::channel(), mpsc::channel());
        (Self { ours: one.0, theirs: other.1 }, Self { ours: other.0, theirs: one.1 })
    }

    /// One thread works, and the other waits until it has finished.
    fn take(&self, is_ours: bool, work: impl FnOnce() -> Result<()>) -> Result<()> {
        if is_ours {
            work()?;
        }
        self.meet()
    }

    fn meet(&self) -> Result<()> {
        // If the other is gone, the receive says so.
        _ = self.ours.send(());
        self.theirs.recv().context("the other rank has failed")
    }
}
