//! All-to-all: a block from every rank to every rank.

use super::agreement::{compare, is_short};
use super::blocks::Blocks;
use super::ring::{self, Step};
use super::scratch::Scratch;
use super::{Exchange, IN_FLIGHT};
use crate::{Error, Result};

/// The longest block that is relayed.
pub(super) const RELAYED: usize = 256;

pub(super) fn alltoall(
    exchange: &mut dyn Exchange,
    outgoing: &[u8],
    incoming: &mut [u8],
) -> Result<()> {
    let (rank, size) = (exchange.rank(), exchange.size());
    let each = outgoing.len() / size as usize;
    let blocks = Blocks::even(size, each, incoming.len())?;
    if is_short(each, RELAYED) {
        return relay(exchange, outgoing, incoming, each);
    }
    for Step { to, from, .. } in ring::steps(rank, size) {
        compare(exchange, Some(to), Some(from), outgoing.len())?;
    }
    if each == 0 { Ok(()) } else { pairwise(exchange, outgoing, &blocks, incoming, &blocks) }
}

/// Checks that the buffers of an [`alltoall`] are alike, and divide evenly.
pub(super) fn check_lengths(size: u32, outgoing: usize, incoming: usize) -> Result<()> {
    if outgoing == incoming && outgoing.is_multiple_of(size as usize) {
        return Ok(());
    }
    Err(Error::Misuse(format!(
        "the buffers have {outgoing} and {incoming} elements, but must both have the same \
         multiple of {size}, the number of ranks"
    )))
}

pub(super) fn alltoall_varying(
    exchange: &mut dyn Exchange,
    outgoing: &[u8],
    sent: &Blocks,
    incoming: &mut [u8],
    received: &Blocks,
) -> Result<()> {
    received.confirm(exchange.rank(), sent.one(exchange.rank()).len())?;
    pairwise(exchange, outgoing, sent, incoming, received)?;
    // A wrong count shows only where its block arrives.
    ring::barrier(exchange)
}

/// Bruck's algorithm: a block takes the steps whose distances add up to the way it has to go.
fn relay(
    exchange: &mut dyn Exchange,
    outgoing: &[u8],
    incoming: &mut [u8],
    each: usize,
) -> Result<()> {
    let (rank, size) = (exchange.rank(), exchange.size());
    let blocks = Blocks::Even(each);
    // The block whose whole way is `way` always lies where it belongs at its last rank.
    let place = |way| blocks.one((rank + way) % size);
    for way in 0..size {
        incoming[place(way)].copy_from_slice(&outgoing[blocks.one((rank + size - way) % size)]);
    }

    let mut scratch = Scratch::new();
    for Step { distance, to, from } in ring::steps(rank, size) {
        let moving = (0..size).filter(|way| way & distance != 0);
        let length = moving.clone().count() * each;
        let (leaving, arriving) = scratch.room(2 * length).split_at_mut(length);
        for (block, way) in leaving.chunks_exact_mut(each).zip(moving.clone()) {
            block.copy_from_slice(&incoming[place(way)]);
        }
        exchange.exchange(&[(to, leaving)], &mut [(from, arriving)])?;
        for (block, way) in arriving.chunks_exact(each).zip(moving) {
            incoming[place(way)].copy_from_slice(block);
        }
    }
    Ok(())
}

/// Sends each block straight to its rank.
fn pairwise(
    exchange: &mut dyn Exchange,
    outgoing: &[u8],
    sent: &Blocks,
    incoming: &mut [u8],
    received: &Blocks,
) -> Result<()> {
    let (rank, size) = (exchange.rank(), exchange.size());
    incoming[received.one(rank)].copy_from_slice(&outgoing[sent.one(rank)]);

    // Sends go backwards round the ring and receives forwards, so each meets its match in the
    // batch of the same number.
    let behind = (1..size).map(|distance| (rank + size - distance) % size);
    let sends: Vec<_> = behind.map(|to| (to, &outgoing[sent.one(to)])).collect();
    let mut receives = received.cut(size, incoming);
    receives.rotate_left(rank as usize);
    let mut batches = sends.chunks(IN_FLIGHT).zip(receives[1..].chunks_mut(IN_FLIGHT));
    batches.try_for_each(|(sends, receives)| exchange.exchange(sends, receives))
}
