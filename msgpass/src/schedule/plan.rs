//! Each collective's checks of its own arguments, and its choice of algorithms.
//!
//! In a checked group, a call with a root is a wave towards it and then one away from it. The first
//! shows the root that all ranks have made the same call, and none can finish before the second.

use super::agreement::{self, is_short};
use super::blocks::{Owners, Places};
use super::hillis_steele::{self, Ends};
use super::tree::Tree;
use super::{
    Blocks, Builder, Form, Span, binomial, bruck_allgather, bruck_alltoall, dissemination, linear,
    neighborhood, pairwise, rabenseifner, recursive_doubling, recursive_halving,
};
use crate::topology::Topology;
use crate::{Error, Rank, Result};

/// Up to this many bytes, a reduction's steps cost more than its copying and combining.
pub(super) const SHORT_REDUCTION: usize = 16 << 10;
/// The longest block that a gather or scatter relays along the tree.
pub(super) const SHORT_GATHER: usize = 2048;
/// The longest block that an all-to-all relays.
pub(super) const SHORT_ALLTOALL: usize = 256;

#[inline]
pub(crate) fn barrier(builder: &mut Builder) -> Result<()> {
    dissemination::barrier(builder);
    Ok(())
}

pub(crate) fn broadcast(builder: &mut Builder, root: Rank) -> Result<()> {
    let (tree, data) = (Tree::new(builder, root)?, builder.output);
    agreement::up_the_tree(builder, &tree, data.length);
    binomial::broadcast(builder, &tree, data);
    Ok(())
}

pub(crate) fn reduce(builder: &mut Builder, root: Rank, form: Form) -> Result<()> {
    let (tree, source) = (Tree::new(builder, root)?, builder.source(form));
    if tree.is_root() {
        check_output(builder, source)?;
    }
    if !is_short(builder, source.length, SHORT_REDUCTION) {
        agreement::up_the_tree(builder, &tree, source.length);
    }
    binomial::reduce(builder, &tree, source);
    agreement::release(builder, &tree);
    Ok(())
}

#[inline]
pub(crate) fn allreduce(builder: &mut Builder, form: Form) -> Result<()> {
    let source = builder.source(form);
    check_output(builder, source)?;
    if is_short(builder, source.length, SHORT_REDUCTION) {
        recursive_doubling::allreduce(builder, source);
    } else {
        agreement::across_partners(builder, source.length);
        rabenseifner::allreduce(builder, source);
    }
    Ok(())
}

pub(crate) fn scan(builder: &mut Builder, form: Form) -> Result<()> {
    let source = builder.source(form);
    check_output(builder, source)?;
    let ends = agree_on_scan(builder, source.length);
    hillis_steele::scan(builder, source, ends);
    Ok(())
}

pub(crate) fn exscan(builder: &mut Builder, form: Form) -> Result<()> {
    let source = builder.source(form);
    if builder.rank > 0 {
        check_output(builder, source)?;
    }
    let ends = agree_on_scan(builder, source.length);
    hillis_steele::exscan(builder, source, ends);
    Ok(())
}

pub(crate) fn reduce_scatter(builder: &mut Builder) -> Result<()> {
    let Builder { size, input: all, output: ours, .. } = *builder;
    let places = Places::even(size, ours.length, all)?;
    if !is_short(builder, ours.length, recursive_halving::piece(size)) {
        agreement::across_partners(builder, ours.length);
    }
    recursive_halving::reduce_scatter(builder, &places);
    Ok(())
}

pub(crate) fn reduce_scatter_varying(builder: &mut Builder, blocks: &Blocks) -> Result<()> {
    let Builder { input: all, output: ours, .. } = *builder;
    let places = locate(builder, blocks, all, ours.length)?;
    agreement::counts_everywhere(builder, &places, ours.length);
    recursive_halving::reduce_scatter(builder, &places);
    Ok(())
}

pub(crate) fn gather(builder: &mut Builder, root: Rank) -> Result<()> {
    let Builder { size, input: ours, output: all, .. } = *builder;
    let tree = Tree::new(builder, root)?;
    let places = tree.is_root().then(|| Places::even(size, ours.length, all)).transpose()?;
    if is_short(builder, ours.length, SHORT_GATHER) {
        let subtree = binomial::subtree(builder, &tree, ours, all);
        binomial::gather(builder, &tree, ours, subtree);
    } else {
        agreement::up_the_tree(builder, &tree, ours.length);
        linear::gather(builder, tree.root, places.as_ref());
    }
    agreement::release(builder, &tree);
    Ok(())
}

pub(crate) fn gather_varying(builder: &mut Builder, root: Rank, blocks: &Blocks) -> Result<()> {
    let Builder { input: ours, output: all, .. } = *builder;
    let tree = Tree::new(builder, root)?;
    let places = tree.is_root().then(|| locate(builder, blocks, all, ours.length)).transpose()?;
    agreement::counts_at_root(builder, &tree, places.as_ref(), ours.length);
    linear::gather(builder, tree.root, places.as_ref());
    agreement::release(builder, &tree);
    Ok(())
}

pub(crate) fn scatter(builder: &mut Builder, root: Rank) -> Result<()> {
    let Builder { size, input: all, output: ours, .. } = *builder;
    let tree = Tree::new(builder, root)?;
    let places = tree.is_root().then(|| Places::even(size, ours.length, all)).transpose()?;
    agreement::up_the_tree(builder, &tree, ours.length);
    if ours.length <= SHORT_GATHER {
        let subtree = binomial::subtree(builder, &tree, ours, all);
        binomial::scatter(builder, &tree, subtree, ours);
    } else {
        linear::scatter(builder, tree.root, places.as_ref());
    }
    Ok(())
}

pub(crate) fn scatter_varying(builder: &mut Builder, root: Rank, blocks: &Blocks) -> Result<()> {
    let Builder { input: all, output: ours, .. } = *builder;
    let tree = Tree::new(builder, root)?;
    let places = tree.is_root().then(|| locate(builder, blocks, all, ours.length)).transpose()?;
    agreement::counts_at_root(builder, &tree, places.as_ref(), ours.length);
    linear::scatter(builder, tree.root, places.as_ref());
    Ok(())
}

pub(crate) fn allgather(builder: &mut Builder) -> Result<()> {
    let Builder { size, input: ours, output: all, .. } = *builder;
    bruck_allgather::allgather(builder, ours, all, &Places::even(size, ours.length, all)?);
    Ok(())
}

pub(crate) fn allgather_varying(builder: &mut Builder, blocks: &Blocks) -> Result<()> {
    let Builder { input: ours, output: all, .. } = *builder;
    let places = locate(builder, blocks, all, ours.length)?;
    agreement::counts_everywhere(builder, &places, ours.length);
    bruck_allgather::allgather(builder, ours, all, &places);
    Ok(())
}

pub(crate) fn alltoall(builder: &mut Builder) -> Result<()> {
    let Builder { size, input, output, unit, .. } = *builder;
    if input.length != output.length || !input.length.is_multiple_of(size as usize * unit) {
        let [outgoing, incoming] = [input, output].map(|buffer| buffer.length / unit);
        return Err(Error::Misuse(format!(
            "the buffers have {outgoing} and {incoming} elements, but must both have the same \
             multiple of {size}, the number of ranks"
        )));
    }
    let each = input.length / size as usize;
    if is_short(builder, each, SHORT_ALLTOALL) {
        bruck_alltoall::alltoall(builder, each);
    } else {
        agreement::backwards(builder, input.length);
        if each > 0 {
            pairwise::alltoall(builder, &Places::Even(each), &Places::Even(each));
        }
    }
    Ok(())
}

pub(crate) fn alltoall_varying(
    builder: &mut Builder,
    outgoing: &Blocks,
    incoming: &Blocks,
) -> Result<()> {
    let Builder { rank, size, input, output, unit, .. } = *builder;
    let sent = outgoing.locate(input, unit, Owners::Ranks(size))?;
    let received = locate(builder, incoming, output, sent.length(rank))?;
    pairwise::alltoall(builder, &sent, &received);
    // A wrong count shows only where its block arrives.
    if builder.is_checked {
        dissemination::barrier(builder);
    }
    Ok(())
}

/// With no blocks, they are all equally long.
pub(crate) fn neighbor_allgather(builder: &mut Builder, blocks: Option<&Blocks>) -> Result<()> {
    let Builder { input: ours, output: all, unit, .. } = *builder;
    let topology = topology(builder)?;
    let received = locate_or_divide(blocks, all, unit, Owners::Sources(topology.sources().len()))?;
    neighborhood::exchange(builder, topology, |_| ours, &received)
}

/// With no blocks, those of a buffer are all equally long.
pub(crate) fn neighbor_alltoall(
    builder: &mut Builder,
    outgoing: Option<&Blocks>,
    incoming: Option<&Blocks>,
) -> Result<()> {
    let Builder { input, output, unit, .. } = *builder;
    let topology = topology(builder)?;
    let destinations = Owners::Destinations(topology.destinations().len());
    let sent = locate_or_divide(outgoing, input, unit, destinations)?;
    let sources = Owners::Sources(topology.sources().len());
    let received = locate_or_divide(incoming, output, unit, sources)?;
    neighborhood::exchange(builder, topology, |place| sent.block(input, place), &received)
}

#[inline]
fn check_output(builder: &Builder, source: Span) -> Result<()> {
    #[cold]
    fn mismatch(input: usize, output: usize) -> Error {
        Error::Misuse(format!(
            "the input has {input} bytes and the output {output}, but they must be equally long"
        ))
    }
    match builder.output.length {
        length if length == source.length => Ok(()),
        length => Err(mismatch(source.length, length)),
    }
}

/// A short scan is its own check, if its hops go all the way round the ring.
fn agree_on_scan(builder: &mut Builder, length: usize) -> Ends {
    if builder.is_checked && is_short(builder, length, SHORT_REDUCTION) {
        return Ends::Joined;
    }
    agreement::forwards(builder, length);
    Ends::Open
}

/// One block of `all` for each rank, of which our own must have `ours` bytes.
fn locate(builder: &Builder, blocks: &Blocks, all: Span, ours: usize) -> Result<Places> {
    let places = blocks.locate(all, builder.unit, Owners::Ranks(builder.size))?;
    places.check(builder.rank).verify(ours).map(|()| places)
}

fn locate_or_divide(
    blocks: Option<&Blocks>,
    buffer: Span,
    unit: usize,
    owners: Owners,
) -> Result<Places> {
    match blocks {
        Some(blocks) => blocks.locate(buffer, unit, owners),
        None => owners.divide(buffer, unit),
    }
}

fn topology<'a>(builder: &Builder<'a>) -> Result<&'a Topology> {
    builder.topology.ok_or_else(|| {
        Error::Misuse(
            "this communicator has no neighbours; make one with `cartesian` or `graph`".into(),
        )
    })
}
