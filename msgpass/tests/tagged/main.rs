//! One suite for tagged messages, on every driver. Ranks may be in different processes.

mod arrays;
mod backlogs;
mod communicators;
mod departures;
mod failures;
mod futures;
mod handles;
mod interruptions;
mod jobs;
mod layouts;
mod matching;
mod persistent;
mod probes;
mod requests;
mod sizes;
mod survivors;
mod threads;
mod types;
mod values;
mod waits;

use std::fmt::Debug;
use std::thread;
use std::time::Duration;

use farside_fabric::internal::testing::run_job;
use farside_msgpass::{Comm, Departure, Driver, Error, Node, Tag};

const PATIENCE: Duration = Duration::from_secs(60);
/// Long enough for a waiter to have gone to sleep.
const PAUSE: Duration = Duration::from_millis(50);
/// Too long to be sent before it is received, or in one frame.
const LONG: usize = 270_000;

fn run(size: u32, driver: Driver, program: impl Fn(Comm, &Node) + Sync) {
    run_job(size, driver, |node| {
        let world = Comm::world(&node).unwrap();
        world.set_deadline(PATIENCE);
        for peer in world.endpoint().members().iter().filter(|peer| peer.id() != node.id()) {
            assert_eq!(world.endpoint().transport(peer.id()).unwrap(), driver.name());
        }
        program(world, &node);
    });
}

/// A barrier during which our endpoint moves on.
fn meet(node: &Node) {
    node.barrier(PATIENCE).unwrap();
}

/// A barrier during which it stands still, as if we were computing.
fn meet_idly(node: &Node) {
    thread::scope(|scope| drop(scope.spawn(|| meet(node))));
}

/// Drops `victim` in a panic, which its peers take for a death.
fn crash(victim: impl Send) {
    let unwind = move || {
        let _victim = victim;
        std::panic::resume_unwind(Box::new("a crash"));
    };
    assert!(thread::scope(|scope| scope.spawn(unwind).join().is_err()));
}

/// Bytes that depend on `length`, and repeat with a period that divides no frame or page.
fn pattern(length: usize) -> Vec<u8> {
    const PERIOD: usize = 251;
    let period: Vec<_> = (0..PERIOD).map(|n| ((n + length) % PERIOD + 1) as u8).collect();
    let mut bytes = period.repeat(length.div_ceil(PERIOD));
    bytes.truncate(length);
    bytes
}

/// Receives the next message from a rank, which must be `pattern(length)`.
#[track_caller]
fn expect(comm: &Comm, from: u32, length: usize) {
    let (message, _) = comm.recv_vec::<u8>(from, Tag::ANY).unwrap();
    assert_eq!(message.len(), length);
    assert!(message == pattern(length), "the message of {length} bytes is damaged");
}

#[track_caller]
fn lost<T: Debug>(outcome: Result<T, Error>) -> (u32, Departure) {
    match outcome {
        Err(Error::PeerLost(lost)) => (lost.peer().id().0, lost.departure()),
        other => panic!("expected a lost peer, not {other:?}"),
    }
}

#[track_caller]
fn assert_timed_out<T>(outcome: Result<T, Error>) {
    let error = outcome.err();
    assert!(matches!(error, Some(Error::TimedOut { .. })), "{error:?}");
}
