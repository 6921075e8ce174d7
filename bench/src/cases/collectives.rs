//! A sum of `f64`s in place, and a barrier, among all the processes.

use std::mem;

use anyhow::Result;
use farside_msgpass::{Comm, Persistent, Sum, collective};

use super::Workload;
use super::tagged::Ends;
use crate::comparison::Variant;
use crate::pair::Pair;
use crate::payload::{Touch, damaged};

/// How a collective is called. Each form that starts it waits for it at once.
enum Form<'a, B> {
    Blocking(B),
    Owned(B),
    Scoped(B),
    Persistent(Persistent<'a, B>),
}

impl<'a, B: Clone> Form<'a, B> {
    fn all(buffer: B, persistent: Persistent<'a, B>) -> [(&'static str, Self); 4] {
        [
            ("blocking", Self::Blocking(buffer.clone())),
            ("started", Self::Owned(buffer.clone())),
            ("in a scope", Self::Scoped(buffer)),
            ("persistent", Self::Persistent(persistent)),
        ]
    }

    #[inline]
    fn buffer(&mut self) -> Result<&mut B> {
        Ok(match self {
            Self::Blocking(buffer) | Self::Owned(buffer) | Self::Scoped(buffer) => buffer,
            Self::Persistent(request) => request.buffer_mut()?,
        })
    }
}

pub(super) struct Allreduce<'a> {
    ends: Ends,
    /// What no round writes stays zero, so repeated sums never overflow.
    form: Form<'a, Vec<f64>>,
    rounds: u64,
}

impl<'a> Allreduce<'a> {
    pub(super) fn blocking(pair: &mut Pair, size: usize) -> Result<Self> {
        Self::new(pair, Form::Blocking(vec![0.0; size / size_of::<f64>()]))
    }

    pub(super) fn variants(
        pair: &mut Pair,
        world: &'a Comm,
        size: usize,
    ) -> Result<Vec<Variant<'a>>> {
        let data = vec![0.0; size / size_of::<f64>()];
        let persistent = world.persistent(collective::allreduce(data.clone(), Sum));
        let variant = |(name, form)| Ok(Variant::new(name, Box::new(Self::new(pair, form)?)));
        Form::all(data, persistent).into_iter().map(variant).collect()
    }

    fn new(pair: &mut Pair, form: Form<'a, Vec<f64>>) -> Result<Self> {
        Ok(Self { ends: Ends::new(pair)?, form, rounds: 0 })
    }
}

impl Workload for Allreduce<'_> {
    fn run(&mut self, rounds: u64) -> Result<()> {
        let Self { ends: Ends { world, touch, .. }, form, .. } = self;
        let (rank, ranks) = (f64::from(world.rank().0), f64::from(world.size()));
        let sum_of_ranks = ranks * (ranks - 1.0) / 2.0;
        for round in self.rounds + 1..self.rounds + rounds + 1 {
            let (ours, sum) = (round as f64 + rank, round as f64 * ranks + sum_of_ranks);
            match touch {
                Touch::Stamp => form.buffer()?[0] = ours,
                Touch::Whole => write_ramp(form.buffer()?, ours),
            }
            match form {
                Form::Blocking(data) => world.allreduce(data, Sum)?,
                Form::Owned(data) => {
                    *data = world.start(collective::allreduce(mem::take(data), Sum))?.wait()?.0;
                }
                Form::Scoped(data) => {
                    world.scope(|scope| scope.start(collective::allreduce(data, Sum)).map(drop))?;
                }
                Form::Persistent(request) => _ = request.start().and_then(|()| request.wait())?,
            }
            let data = form.buffer()?;
            if data[0] != sum || *touch == Touch::Whole && !is_ramp(data, sum, ranks) {
                return Err(damaged(round));
            }
        }
        self.rounds += rounds;
        Ok(())
    }

    fn set_touch(&mut self, touch: Touch) {
        self.ends.touch = touch;
    }

    fn transport(&self) -> String {
        self.ends.transport()
    }
}

pub(super) struct Barrier<'a> {
    ends: Ends,
    form: Form<'a, ()>,
}

impl<'a> Barrier<'a> {
    pub(super) fn variants(pair: &mut Pair, world: &'a Comm) -> Result<Vec<Variant<'a>>> {
        let variant =
            |(name, form)| Ok(Variant::new(name, Box::new(Self { ends: Ends::new(pair)?, form })));
        Form::all((), world.persistent(collective::barrier())).into_iter().map(variant).collect()
    }
}

impl Workload for Barrier<'_> {
    fn run(&mut self, rounds: u64) -> Result<()> {
        let world = &self.ends.world;
        for _ in 0..rounds {
            match &mut self.form {
                Form::Blocking(()) => world.barrier()?,
                Form::Owned(()) => _ = world.start(collective::barrier())?.wait()?,
                Form::Scoped(()) => {
                    world.scope(|scope| scope.start(collective::barrier()).map(drop))?;
                }
                Form::Persistent(request) => _ = request.start().and_then(|()| request.wait())?,
            }
        }
        Ok(())
    }

    fn transport(&self) -> String {
        self.ends.transport()
    }
}

/// Whole numbers, whose sum is exact in any order.
#[inline(never)]
fn write_ramp(data: &mut [f64], start: f64) {
    for (element, index) in data.iter_mut().zip(0_i32..) {
        *element = start + f64::from(index);
    }
}

#[inline(never)]
fn is_ramp(data: &[f64], start: f64, slope: f64) -> bool {
    let mut wrong = 0;
    for (element, index) in data.iter().zip(0_i32..) {
        wrong |= element.to_bits() ^ (start + slope * f64::from(index)).to_bits();
    }
    wrong == 0
}
