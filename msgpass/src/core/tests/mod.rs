//! The protocol on a simulated network, and on frames that no peer would send.

mod deferred;
mod frames;
mod network;
mod rank;
mod simulation;
