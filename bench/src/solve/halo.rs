//! The stencil over the whole grid: faces travel between ranks while each works on its own block.

use std::iter::zip;

use anyhow::{Context as _, Result};
use farside_gpumem::{Buffer, Context, Kind, Pool};
use farside_msgpass::{Driver, Layout, Node, Rank, Tag};
use farside_verbs::HostSlice;

use super::field::Field;
use super::grid::{Block, Grid};
use super::report::Link;

/// Two blocks touch at no more than one face, so the sender tells faces apart.
const FACE: Tag = Tag(1);

/// What a rank shares with its neighbours.
pub(super) struct Halo<'a> {
    grid: &'a Grid,
    allocator: Allocator,
    faces: Vec<Face>,
}

struct Face {
    neighbour: Rank,
    /// Our outermost layer on that side.
    layer: Block,
    /// Where that layer lies in a field.
    layout: Layout,
    /// The neighbour's layer. It cannot arrive in the field, which the stencil is reading.
    theirs: Buffer<f64>,
}

impl<'a> Halo<'a> {
    pub(super) fn new(node: &Node, grid: &'a Grid) -> Result<Self> {
        let neighbours = grid.neighbours()?;
        let mut uses_rdma = false;
        for &(neighbour, _) in &neighbours {
            uses_rdma |= grid.comm.transport(neighbour)? == Driver::Rdma.name();
        }
        let allocator = Allocator::new(node, uses_rdma)?;

        let mut faces = Vec::new();
        for (neighbour, layer) in neighbours {
            let layout = layer.layout_in(&grid.block.padded())?;
            faces.push(Face { neighbour, theirs: allocator.alloc(layer.len())?, layer, layout });
        }
        Ok(Self { grid, allocator, faces })
    }

    /// Zeroed memory for a field whose faces are to be sent.
    pub(super) fn alloc_field(&self) -> Result<Buffer<f64>> {
        self.allocator
            .alloc(self.grid.block.padded().len())
            .context("lower --points, or use more hosts")
    }

    /// Sets `result` to the stencil of `field`. All ranks call it together.
    pub(super) fn apply(
        &mut self,
        field: &Field<HostSlice<&mut [f64]>>,
        result: &mut Field,
    ) -> Result<()> {
        let mut messages = Vec::new();
        for Face { neighbour, layout, theirs, .. } in &mut self.faces {
            messages.push((*neighbour, layout.of(field.values())?, theirs.message_mut()?));
        }

        self.grid.comm.scope(|scope| {
            for (neighbour, ours, theirs) in &mut messages {
                _ = scope.recv(*neighbour, FACE, theirs)?;
                _ = scope.send(*neighbour, FACE, ours)?;
            }
            for plane in self.grid.block.planes() {
                field.stencil(plane, result);
                // Long messages and collectives move only while their ranks call the library.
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
        let comm = &self.grid.comm;
        let link = |&Face { neighbour, ref theirs, .. }| {
            Ok(Link {
                rank: comm.rank().0,
                neighbour: neighbour.0,
                transport: comm.transport(neighbour)?.to_owned(),
                registered: theirs.is_registered(),
                bulk_bytes: comm.traffic(neighbour)?.bulk_bytes,
            })
        };
        self.faces.iter().map(link).collect()
    }
}

/// Where the memory that messages touch comes from.
enum Allocator {
    /// It pays for registration once, and no message has to.
    Registered(Pool),
    /// Without a NIC, nothing needs to be page-locked.
    Ordinary(Context),
}

impl Allocator {
    fn new(node: &Node, uses_rdma: bool) -> Result<Self> {
        let context = Context::host()?;
        Ok(if uses_rdma {
            let domain = node.protection_domain()?;
            Self::Registered(context.pool(Kind::Pinned).register(&domain).create()?)
        } else {
            Self::Ordinary(context)
        })
    }

    fn alloc(&self, len: usize) -> Result<Buffer<f64>> {
        Ok(match self {
            Self::Registered(pool) => pool.alloc(len)?,
            Self::Ordinary(context) => context.alloc(Kind::Host, len)?,
        })
    }
}
