//! A face of a cube of doubles, there and back: packed by hand, or picked by a layout.

use std::cell::RefCell;
use std::iter::zip;
use std::rc::Rc;

use anyhow::Result;
use farside_msgpass::Layout;

use super::Workload;
use super::tagged::{Ends, TIMED};
use crate::comparison::Variant;
use crate::pair::{Pair, Role};
use crate::payload::{Touch, damaged};

const EDGE: usize = 128;
const FACE: usize = EDGE * EDGE;
pub(super) const BYTES: usize = FACE * size_of::<f64>();

/// As in a halo exchange, the outermost layer is received and the one next to it is sent.
const RECEIVED: usize = 0;
const SENT: usize = 1;

/// The axis along which a face is one element thick. The cube is row-major.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Axis {
    /// The face is contiguous.
    X,
    /// It is 128 rows of 128 elements.
    Y,
    /// No two of its elements are adjacent.
    Z,
}

impl Axis {
    pub(crate) const ALL: [Self; 3] = [Self::X, Self::Y, Self::Z];

    fn layout(self, layer: usize) -> Result<Layout> {
        let mut ranges = [0..EDGE, 0..EDGE, 0..EDGE];
        ranges[self as usize] = layer..layer + 1;
        Ok(Layout::subarray(&[EDGE; 3], &ranges)?)
    }

    /// Where an element of a face lies in the cube.
    fn position(self, layer: usize, index: usize) -> usize {
        match self {
            Self::X => layer * FACE + index,
            Self::Y => index / EDGE * FACE + layer * EDGE + index % EDGE,
            Self::Z => index * EDGE + layer,
        }
    }

    fn pack(self, cube: &[f64], face: &mut [f64]) {
        match self {
            Self::X => face.copy_from_slice(&cube[SENT * FACE..][..FACE]),
            Self::Y => zip(cube.chunks_exact(FACE), face.chunks_exact_mut(EDGE))
                .for_each(|(plane, row)| row.copy_from_slice(&plane[SENT * EDGE..][..EDGE])),
            Self::Z => zip(cube.chunks_exact(EDGE), face).for_each(|(row, it)| *it = row[SENT]),
        }
    }

    fn unpack(self, cube: &mut [f64], face: &[f64]) {
        match self {
            Self::X => cube[RECEIVED * FACE..][..FACE].copy_from_slice(face),
            Self::Y => zip(cube.chunks_exact_mut(FACE), face.chunks_exact(EDGE))
                .for_each(|(plane, row)| plane[RECEIVED * EDGE..][..EDGE].copy_from_slice(row)),
            Self::Z => {
                zip(cube.chunks_exact_mut(EDGE), face).for_each(|(row, it)| row[RECEIVED] = *it);
            }
        }
    }
}

/// The variants share one, since what a long stride costs depends on the pages that it meets.
struct Cube {
    values: Vec<f64>,
    rounds: u64,
}

enum Packing {
    ByHand { outgoing: Vec<f64>, incoming: Vec<f64> },
    ByLayout { outgoing: Layout, incoming: Layout },
}

pub(super) struct Faces {
    ends: Ends,
    axis: Axis,
    cube: Rc<RefCell<Cube>>,
    packing: Packing,
}

impl Faces {
    pub(super) fn variants(pair: &mut Pair, axis: Axis) -> Result<Vec<Variant<'static>>> {
        let cube = Rc::new(RefCell::new(Cube { values: vec![-1.0; EDGE * FACE], rounds: 0 }));
        let by_hand = Packing::ByHand { outgoing: vec![-1.0; FACE], incoming: vec![-1.0; FACE] };
        let by_layout =
            Packing::ByLayout { outgoing: axis.layout(SENT)?, incoming: axis.layout(RECEIVED)? };
        let variant = |(name, packing)| {
            let faces = Self { ends: Ends::new(pair)?, axis, cube: cube.clone(), packing };
            Ok(Variant::new(name, Box::new(faces)))
        };
        [("by hand", by_hand), ("by layout", by_layout)].into_iter().map(variant).collect()
    }

    fn send(&mut self, cube: &mut [f64], round: u64) -> Result<()> {
        self.touched(SENT, round).for_each(|(position, value)| cube[position] = value);
        let Ends { world, other, .. } = &self.ends;
        match &mut self.packing {
            Packing::ByHand { outgoing, .. } => {
                self.axis.pack(cube, outgoing);
                world.send(*other, TIMED, outgoing)?;
            }
            Packing::ByLayout { outgoing, .. } => world.send(*other, TIMED, &outgoing.of(cube)?)?,
        }
        Ok(())
    }

    fn receive(&mut self, cube: &mut [f64], round: u64) -> Result<()> {
        let Ends { world, other, .. } = &self.ends;
        match &mut self.packing {
            Packing::ByHand { incoming, .. } => {
                world.recv(*other, TIMED, incoming)?;
                self.axis.unpack(cube, incoming);
            }
            Packing::ByLayout { incoming, .. } => {
                world.recv(*other, TIMED, &mut incoming.of_mut(&mut *cube)?)?;
            }
        }
        let is_right = self.touched(RECEIVED, round).all(|(position, it)| cube[position] == it);
        if is_right { Ok(()) } else { Err(damaged(round)) }
    }

    /// The positions that a round writes or checks, with their values: the face's first and last,
    /// or all.
    fn touched(&self, layer: usize, round: u64) -> impl Iterator<Item = (usize, f64)> {
        let step = if self.ends.touch == Touch::Whole { 1 } else { FACE - 1 };
        let element = move |index| (self.axis.position(layer, index), round as f64 + index as f64);
        (0..FACE).step_by(step).map(element)
    }
}

impl Workload for Faces {
    fn run(&mut self, rounds: u64) -> Result<()> {
        let cube = self.cube.clone();
        let Cube { values, rounds: done } = &mut *cube.borrow_mut();
        for round in *done + 1..*done + rounds + 1 {
            if self.ends.role == Role::Leader {
                self.send(values, round)?;
            }
            self.receive(values, round)?;
            if self.ends.role == Role::Follower {
                self.send(values, round)?;
            }
        }
        *done += rounds;
        Ok(())
    }

    fn set_touch(&mut self, touch: Touch) {
        self.ends.touch = touch;
    }

    fn transport(&self) -> String {
        self.ends.transport()
    }
}
