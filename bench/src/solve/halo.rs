//! The stencil over the whole grid: faces travel between ranks while each works on its own block.

use std::iter::zip;

use anyhow::Result;
use farside_gpumem::{Buffer, Context, Kind};
use farside_msgpass::{Comm, Driver, Node, Rank, Tag};

use super::field::Field;
use super::grid::{Block, Grid};
use super::report::Link;

/// Two blocks touch at no more than one face, so the sender tells faces apart.
const FACE: Tag = Tag(1);

/// What a rank shares with its neighbours.
pub(super) struct Halo<'a> {
    world: &'a Comm,
    faces: Vec<Face>,
}

struct Face {
    neighbour: Rank,
    /// Our outermost layer on that side.
    layer: Block,
    ours: Buffer<f64>,
    theirs: Buffer<f64>,
}

impl<'a> Halo<'a> {
    pub(super) fn new(node: &Node, world: &'a Comm, grid: Grid) -> Result<Self> {
        let neighbours = grid.neighbours(world.rank());
        let mut uses_rdma = false;
        for &(neighbour, _) in &neighbours {
            uses_rdma |= world.transport(neighbour)? == Driver::Rdma.name();
        }

        // A registered pool pays for registration now, and no message has to.
        let mut pool = Context::host()?.pool(Kind::Pinned);
        if uses_rdma {
            pool = pool.register(&node.protection_domain()?);
        }
        let pool = pool.create()?;

        let mut faces = Vec::new();
        for (neighbour, layer) in neighbours {
            let (ours, theirs) = (pool.alloc(layer.len())?, pool.alloc(layer.len())?);
            faces.push(Face { neighbour, layer, ours, theirs });
        }
        Ok(Self { world, faces })
    }

    /// Sets `result` to the stencil of `field`. All ranks call it together.
    pub(super) fn apply(&mut self, field: &Field, result: &mut Field) -> Result<()> {
        let mut messages = Vec::new();
        for Face { neighbour, layer, ours, theirs } in &mut self.faces {
            zip(layer.points(), ours.host_mut()?).for_each(|(point, value)| *value = field[point]);
            messages.push((*neighbour, ours.message()?, theirs.message_mut()?));
        }

        self.world.scope(|scope| {
            for (neighbour, ours, theirs) in &mut messages {
                _ = scope.recv(*neighbour, FACE, theirs)?;
                _ = scope.send(*neighbour, FACE, ours)?;
            }
            for plane in field.planes() {
                field.stencil(plane, result);
                // A long message moves only while its two ends call the library.
                scope.progress()?;
            }
            Ok(())
        })?;

        // The stencil took the neighbours' points for zero.
        for Face { layer, theirs, .. } in &self.faces {
            zip(layer.points(), theirs.host()?).for_each(|(point, value)| result[point] -= value);
        }
        Ok(())
    }

    /// How our faces have travelled.
    pub(super) fn links(&self) -> Result<Vec<Link>> {
        let link = |&Face { neighbour, ref ours, .. }| {
            Ok(Link {
                rank: self.world.rank().0,
                neighbour: neighbour.0,
                transport: self.world.transport(neighbour)?.to_owned(),
                registered: ours.is_registered(),
                bulk_bytes: self.world.traffic(neighbour)?.bulk_bytes,
            })
        };
        self.faces.iter().map(link).collect()
    }
}
