//! Gather and scatter, with each block going straight between its rank and the root.
//!
//! That saves copies and memory, and no other rank needs to know a block's length.

use super::blocks::Places;
use super::{Builder, IN_FLIGHT, Span};

/// Only the root has `places`.
pub(super) fn gather(builder: &mut Builder, root: u32, places: Option<&Places>) {
    let Builder { input: ours, output: all, is_checked, .. } = *builder;
    // Once lengths are compared, an empty message would say nothing.
    let travels = |block: Span| block.length > 0 || !is_checked;
    if let Some(places) = places {
        builder.copy(ours, places.block(all, root));
        let blocks = others(builder, all, places).filter(|&(_, block)| travels(block));
        in_batches(builder, blocks, Builder::receive);
    } else if travels(ours) {
        builder.send_and_wait(root, ours);
    }
}

/// Only the root has `places`. Even an empty block is sent, since it lets its rank finish.
pub(super) fn scatter(builder: &mut Builder, root: u32, places: Option<&Places>) {
    let Builder { input: all, output: ours, .. } = *builder;
    if let Some(places) = places {
        in_batches(builder, others(builder, all, places), Builder::send);
        builder.copy(places.block(all, root), ours);
    } else {
        builder.receive_and_wait(root, ours);
    }
}

fn others<'a>(
    builder: &Builder,
    all: Span,
    places: &'a Places,
) -> impl Iterator<Item = (u32, Span)> + use<'a> {
    let Builder { rank, size, .. } = *builder;
    let others = (0..size).filter(move |&other| other != rank);
    others.map(move |other| (other, places.block(all, other)))
}

fn in_batches<'a>(
    builder: &mut Builder<'a>,
    blocks: impl Iterator<Item = (u32, Span)>,
    start: fn(&mut Builder<'a>, u32, Span),
) {
    for (count, (rank, block)) in (1_usize..).zip(blocks) {
        start(builder, rank, block);
        if count.is_multiple_of(IN_FLIGHT) {
            builder.wait();
        }
    }
    builder.wait();
}
