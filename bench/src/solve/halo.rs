//! The stencil over the whole grid: faces travel between ranks while each works on its own block.

use std::iter::zip;

use anyhow::Result;
use farside_gpumem::{self as gpumem, Context, Kind};
use farside_msgpass::{Buffer, BufferMut, Comm, Driver, Node, Rank, Tag};

use super::field::Field;
use super::grid::{Block, Grid};
use super::report::Link;

/// Two blocks touch at no more than one face, so the sender tells faces apart.
const FACE: Tag = Tag(1);

/// What a rank shares with its neighbours.
pub(super) struct Halo<'a> {
    world: &'a Comm,
    faces: Vec<Face>,
    is_registered: bool,
}

struct Face {
    neighbour: Rank,
    /// Our outermost layer on that side.
    layer: Block,
    ours: gpumem::Buffer<f64>,
    theirs: gpumem::Buffer<f64>,
}

impl<'a> Halo<'a> {
    pub(super) fn new(node: &Node, world: &'a Comm, grid: Grid) -> Result<Self> {
        let neighbours = grid.neighbours(world.rank());
        let mut is_registered = false;
        for &(neighbour, _) in &neighbours {
            is_registered |= transport(world, neighbour)? == Driver::Rdma.name();
        }

        // A registered pool pays for registration now, and no message has to.
        let mut pool = Context::host()?.pool(Kind::Pinned);
        if is_registered {
            pool = pool.register(&node.protection_domain()?);
        }
        let pool = pool.build()?;

        let mut faces = Vec::new();
        for (neighbour, layer) in neighbours {
            let (ours, theirs) = (pool.alloc(layer.len())?, pool.alloc(layer.len())?);
            faces.push(Face { neighbour, layer, ours, theirs });
        }
        Ok(Self { world, faces, is_registered })
    }

    /// Sets `result` to the stencil of `field`. All ranks call it together.
    pub(super) fn apply(&mut self, field: &Field, result: &mut Field) -> Result<()> {
        for Face { layer, ours, .. } in &mut self.faces {
            zip(layer.points(), ours.host_mut()?).for_each(|(point, value)| *value = field[point]);
        }

        if self.is_registered {
            let mut faces =
                self.faces.iter_mut().map(Face::registered).collect::<Result<Vec<_>>>()?;
            let faces = faces.iter_mut().map(|(rank, ours, theirs)| (*rank, &*ours, theirs));
            overlap(self.world, faces, field, result)?;
        } else {
            let faces = self.faces.iter_mut().map(Face::plain).collect::<Result<Vec<_>>>()?;
            overlap(self.world, faces, field, result)?;
        }

        // The stencil took the neighbours' points for zero.
        for Face { layer, theirs, .. } in &self.faces {
            zip(layer.points(), theirs.host()?).for_each(|(point, value)| result[point] -= value);
        }
        Ok(())
    }

    /// How our faces have travelled.
    pub(super) fn links(&self) -> Result<Vec<Link>> {
        let Self { world, faces, is_registered } = self;
        let link = |&Face { neighbour, .. }| {
            Ok(Link {
                rank: world.rank().0,
                neighbour: neighbour.0,
                transport: transport(world, neighbour)?.to_owned(),
                registered: *is_registered,
                bulk_bytes: world.endpoint().traffic(world.peer(neighbour)?.id())?.bulk_bytes,
            })
        };
        faces.iter().map(link).collect()
    }
}

impl Face {
    fn plain(&mut self) -> Result<(Rank, &[f64], &mut [f64])> {
        Ok((self.neighbour, self.ours.host()?, self.theirs.host_mut()?))
    }

    fn registered(&mut self) -> Result<(Rank, impl Buffer, impl BufferMut)> {
        Ok((self.neighbour, self.ours.registered()?, self.theirs.registered_mut()?))
    }
}

/// Swaps faces with each neighbour, and meanwhile applies the stencil within our block.
fn overlap<'a>(
    world: &Comm,
    faces: impl IntoIterator<
        Item = (Rank, &'a (impl Buffer + ?Sized + 'a), &'a mut (impl BufferMut + ?Sized + 'a)),
    >,
    field: &Field,
    result: &mut Field,
) -> farside_msgpass::Result<()> {
    world.scope(|scope| {
        for (neighbour, ours, theirs) in faces {
            scope.recv(neighbour, FACE, theirs)?;
            scope.send(neighbour, FACE, ours)?;
        }
        for plane in field.planes() {
            field.stencil(plane, result);
            // A long message moves only while its two ends call the library.
            world.endpoint().progress()?;
        }
        Ok(())
    })
}

fn transport(world: &Comm, rank: Rank) -> Result<&str> {
    Ok(world.endpoint().transport(world.peer(rank)?.id())?)
}
