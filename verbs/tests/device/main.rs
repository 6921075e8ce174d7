//! Tests that need a real device, which `cargo xtask test` provides.

mod failures;
mod lifetimes;
mod loopback;
mod opening;
mod queues;
mod transfers;
