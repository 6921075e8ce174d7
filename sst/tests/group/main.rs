//! One suite for groups, on every driver.
//!
//! All members of a test are in this process. Each has a thread of its own, so one thread can play
//! all their owners.

mod allocation;
mod event_loop;
mod founding;
mod joining;
mod leaving;
mod sending;

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::thread;
use std::time::Duration;

use farside_fabric::internal::testing::local_job;
use farside_sst::group::{Delivery, Group, GroupBuilder, Message, View};
use farside_sst::{Driver, Error, Node};

const PATIENCE: Duration = Duration::from_secs(60);
/// For a call that can only time out.
const MOMENT: Duration = Duration::from_millis(30);
const RING: usize = 4096;

fn job<const N: usize>(driver: Driver) -> [Node; N] {
    local_job(N as u32, &Node::builder().transports([driver])).try_into().unwrap()
}

fn settings() -> GroupBuilder {
    Group::builder("test").ring_bytes(RING)
}

/// Runs `action` on all the items at once.
fn together<T: Send, R: Send, const N: usize>(
    items: [T; N],
    action: impl Fn(T) -> R + Sync,
) -> [R; N] {
    thread::scope(|scope| {
        let threads = items.map(|item| scope.spawn(|| action(item)));
        threads.map(|thread| thread.join().unwrap_or_else(|panic| resume_unwind(panic)))
    })
}

/// A group of these nodes, whose first view has been pulled.
fn found<const N: usize>(nodes: [&Node; N], settings: &GroupBuilder) -> [Group; N] {
    let founders = nodes.map(Node::as_peer);
    together(nodes, |node| {
        let mut group = settings.clone().peers(founders).create(node).unwrap();
        let first = view(&mut group);
        assert_eq!((first.id(), first.sequence(), first.members()), (0, 0, &founders[..]));
        group
    })
}

fn groups<const N: usize>(driver: Driver, settings: &GroupBuilder) -> [Group; N] {
    found(job(driver).each_ref(), settings)
}

#[track_caller]
fn message(group: &mut Group) -> Message {
    match group.recv(PATIENCE).unwrap() {
        Delivery::Message(message) => message,
        other => panic!("expected a message, not {other:?}"),
    }
}

#[track_caller]
fn view(group: &mut Group) -> View {
    match group.recv(PATIENCE).unwrap() {
        Delivery::View(view) => view,
        other => panic!("expected a view, not {other:?}"),
    }
}

fn ids(view: &View) -> Vec<u32> {
    view.members().iter().map(|peer| peer.id().0).collect()
}

/// Drops something in a panic.
fn crash<T>(victim: T) {
    let unwind = move || {
        let _victim = victim;
        resume_unwind(Box::new(()))
    };
    catch_unwind::<_, ()>(AssertUnwindSafe(unwind)).unwrap_err();
}

#[track_caller]
fn assert_says(error: &Error, words: &str) {
    assert!(error.to_string().contains(words), "no {words:?} in: {error}");
}

/// Bytes that differ with `seed` and along their length.
fn pattern(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}
