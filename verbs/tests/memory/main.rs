//! Memory that the caller brings, child processes, and what a device reports of itself.

#[allow(dead_code)]
#[path = "../device/loopback.rs"]
mod loopback;

mod children;
mod owned;
mod reports;
mod segments;
