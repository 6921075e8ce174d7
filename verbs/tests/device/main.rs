//! Tests that need a real device, which `cargo xtask test` provides.

mod atomics;
mod batches;
mod datagrams;
mod failures;
mod lifetimes;
mod lists;
mod loopback;
mod opening;
mod queues;
mod shared;
mod transfers;
mod unreliable;
mod windows;
