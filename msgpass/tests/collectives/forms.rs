//! However a collective is started, and however its buffers are laid out, its result is the same.

use farside_fabric::on_every_driver;
use farside_msgpass::collective::{self, Collective};
use farside_msgpass::topology::Dimension;
use farside_msgpass::{Comm, Driver, Handle, Layout, Result, Scope, SelectionMut, Sum, Tag};

use crate::{LARGE, LONG, PATIENCE, run};

on_every_driver!(every_form_gives_the_bits_of_the_blocking_one);

type Elements = SelectionMut<Vec<f32>>;
/// Those of a collective's output.
type Bits = Vec<u32>;
/// Waits for a collective that is under way.
type Wait<'a> = Box<dyn FnOnce() -> Result<Bits> + 'a>;

const GAP: f32 = -7.0;

#[derive(Clone, Copy, Debug)]
struct Arguments {
    rank: usize,
    size: usize,
    root: u32,
    count: usize,
    /// From one element of a buffer to the next.
    stride: usize,
}

impl Arguments {
    fn new(comm: &Comm, root: u32, count: usize) -> Self {
        Self { rank: comm.rank().index(), size: comm.size() as usize, root, count, stride: 1 }
    }

    fn strided(self) -> Self {
        Self { stride: 2, ..self }
    }

    fn all(self) -> usize {
        self.size * self.count
    }

    /// `count`, 0 and 1 in turn, for the ranks from `first` on.
    fn counts(self, first: usize) -> Vec<usize> {
        (first..first + self.size).map(|rank| [self.count, 0, 1][rank % 3]).collect()
    }

    fn ours(self) -> usize {
        self.counts(0)[self.rank]
    }

    fn total(self, first: usize) -> usize {
        self.counts(first).iter().sum()
    }

    /// Their sums depend on the order of the additions.
    fn elements(self, length: usize, seed: u64) -> Elements {
        let mut random = fastrand::Rng::with_seed(seed + self.rank as u64);
        let period: Vec<_> = (0..251 * self.stride)
            .map(|n| if n % self.stride == 0 { random.f32() } else { GAP })
            .collect();
        let mut whole = period.repeat(length.div_ceil(251));
        whole.truncate(length * self.stride);
        Layout::strided(length, 1, self.stride).unwrap().of_mut(whole).unwrap()
    }

    fn buffers(self, (input, output): (usize, usize)) -> (Elements, Elements) {
        (self.elements(input, 100), self.elements(output, 200))
    }
}

trait Buffers: Clone + Send + 'static {
    fn bits(&self, stride: usize) -> Bits;

    fn clear(&mut self);
}

impl Buffers for () {
    fn bits(&self, _: usize) -> Bits {
        Vec::new()
    }

    fn clear(&mut self) {}
}

impl Buffers for Elements {
    fn bits(&self, stride: usize) -> Bits {
        if stride == 1 {
            return bytemuck::cast_slice(self.whole()).to_vec();
        }
        assert!(self.whole().chunks(stride).all(|it| it[1] == GAP), "a gap was written");
        self.whole().iter().step_by(stride).map(|it| it.to_bits()).collect()
    }

    fn clear(&mut self) {
        bytemuck::fill_zeroes(self.whole_mut());
    }
}

impl Buffers for (Elements, Elements) {
    fn bits(&self, stride: usize) -> Bits {
        self.1.bits(stride)
    }

    fn clear(&mut self) {
        self.0.clear();
        self.1.clear();
    }
}

#[derive(Clone, Copy)]
enum Form<'a, 'env> {
    Owned(&'a Comm),
    Scoped(&'a Scope<'a, 'env>),
    /// In its second run. The first had other data.
    Persistent(&'a Comm),
    Future(&'a Handle),
}

impl<'a> Form<'a, '_> {
    fn start<C>(self, collective: C, stride: usize) -> Result<Wait<'a>>
    where
        C: Collective<Buffers: Buffers> + Send + 'static,
    {
        let request = match self {
            Self::Owned(comm) => comm.start(collective)?,
            Self::Scoped(scope) => scope.start(collective)?,
            Self::Persistent(comm) => {
                let mut persistent = comm.persistent(collective);
                let buffers = persistent.buffer_mut()?.clone();
                persistent.buffer_mut()?.clear();
                persistent.start().and_then(|()| persistent.wait())?;
                *persistent.buffer_mut()? = buffers;
                persistent.start()?;
                return Ok(Box::new(move || {
                    persistent.wait()?;
                    Ok(persistent.into_buffer()?.bits(stride))
                }));
            }
            Self::Future(handle) => {
                let future = handle.start(collective);
                return Ok(Box::new(move || Ok(future.wait(PATIENCE)?.0.bits(stride))));
            }
        };
        Ok(Box::new(move || Ok(request.wait()?.0.bits(stride))))
    }
}

struct Case {
    name: &'static str,
    call: fn(&Comm, Arguments) -> Result<Bits>,
    start: for<'a> fn(Form<'a, '_>, Arguments) -> Result<Wait<'a>>,
}

/// Each line has a call, and the lengths of its input and its output.
macro_rules! cases {
    (|$it:ident, $input:ident, $output:ident| $($name:ident($($argument:expr),*): $lengths:expr;)*) => {
        [$(Case {
            name: stringify!($name),
            call: |comm, $it| {
                let mut buffers = $it.buffers($lengths);
                let ($input, $output) = (&buffers.0, &mut buffers.1);
                comm.$name($($argument),*).map(|()| buffers.bits($it.stride))
            },
            start: |form, $it| {
                let ($input, $output) = $it.buffers($lengths);
                form.start(collective::$name($($argument),*), $it.stride)
            },
        }),*]
    };
}

#[allow(unused_variables, reason = "not every call has both buffers")]
const CASES: [Case; 24] = cases! { |it, input, output|
    barrier(): (0, 0);
    broadcast(it.root, output): (0, it.count);
    gather(it.root, input, output): (it.count, it.all());
    gather_varying(it.root, input, output, it.counts(0)): (it.ours(), it.total(0));
    scatter(it.root, input, output): (it.all(), it.count);
    scatter_varying(it.root, input, it.counts(0), output): (it.total(0), it.ours());
    allgather(input, output): (it.count, it.all());
    allgather_varying(input, output, it.counts(0)): (it.ours(), it.total(0));
    alltoall(input, output): (it.all(), it.all());
    alltoall_varying(input, it.counts(it.rank), output, it.counts(it.rank)):
        (it.total(it.rank), it.total(it.rank));
    reduce(it.root, output, Sum): (0, it.count);
    reduce_into(it.root, input, output, Sum): (it.count, it.count);
    allreduce(output, Sum): (0, it.count);
    allreduce_into(input, output, Sum): (it.count, it.count);
    scan(output, Sum): (0, it.count);
    scan_into(input, output, Sum): (it.count, it.count);
    exscan(output, Sum): (0, it.count);
    exscan_into(input, output, Sum): (it.count, it.count);
    reduce_scatter(input, output, Sum): (it.all(), it.count);
    reduce_scatter_varying(input, it.counts(0), output, Sum): (it.total(0), it.ours());
    neighbor_allgather(input, output): (it.count, 2 * it.count);
    neighbor_allgather_varying(input, output, vec![it.count; 2]): (it.count, 2 * it.count);
    neighbor_alltoall(input, output): (2 * it.count, 2 * it.count);
    neighbor_alltoall_varying(input, vec![it.count, 1], output, vec![1, it.count]):
        (it.count + 1, it.count + 1);
};

fn ring(world: &Comm) -> Comm {
    world.cartesian(&[Dimension::periodic(world.size())]).unwrap()
}

/// Runs each collective in each form, one at a time.
fn compare_forms(comm: &Comm, arguments: Arguments) {
    let handle = comm.handle().unwrap();
    let compare = |case: &Case| {
        let expected = (case.call)(comm, Arguments { stride: 1, ..arguments })?;
        assert!((case.call)(comm, arguments)? == expected, "{}: {arguments:?}", case.name);
        comm.scope(|scope| {
            for (n, form) in forms(comm, scope, &handle).into_iter().enumerate() {
                let bits = (case.start)(form, arguments)?()?;
                assert!(bits == expected, "{} in form {n}: {arguments:?}", case.name);
            }
            Ok(())
        })
    };
    CASES.iter().try_for_each(compare).unwrap();
}

fn forms<'a, 'env>(
    comm: &'a Comm,
    scope: &'a Scope<'a, 'env>,
    handle: &'a Handle,
) -> [Form<'a, 'env>; 4] {
    [Form::Owned(comm), Form::Scoped(scope), Form::Future(handle), Form::Persistent(comm)]
}

fn every_form_gives_the_bits_of_the_blocking_one(driver: Driver) {
    run(3, driver, |world, _| {
        let ring = ring(&world);
        compare_forms(&ring, Arguments::new(&ring, 1, 5));
        if driver != Driver::Rdma {
            compare_forms(&ring, Arguments::new(&ring, 2, 2 * LONG));
        }
    });
}

#[test]
fn so_does_every_form_on_an_unchecked_communicator() {
    run(4, Driver::Shm, |world, _| {
        let ring = ring(&world).duplicate_unchecked().unwrap();
        for (root, count) in [(0, 0), (1, 5), (3, LONG)] {
            compare_forms(&ring, Arguments::new(&ring, root, count));
        }
    });
}

#[test]
fn so_does_every_form_on_one_rank() {
    run(1, Driver::Shm, |world, _| {
        let ring = ring(&world);
        compare_forms(&ring, Arguments::new(&ring, 0, 5));
    });
}

#[test]
fn so_does_every_form_on_layouts_that_only_some_ranks_have_and_gaps_stay() {
    run(3, Driver::Shm, |world, _| {
        let ring = ring(&world);
        for (root, count) in [(0, 5), (1, 600)] {
            let arguments = Arguments::new(&ring, root, count);
            compare_forms(&ring, if ring.rank() == 2 { arguments } else { arguments.strided() });
        }
    });
}

/// Starts them all, with blocking calls between, and waits in an order of this rank's own.
fn overlap_all(comm: &Comm) -> Result<()> {
    let (handle, rank, size) = (comm.handle()?, comm.rank().0, comm.size());
    let mut random = fastrand::Rng::with_seed(rank.into());
    let sizes = [(0, 3), (1, LONG), (2, LARGE), (1, 0), (0, 70)].into_iter().cycle();
    let calls = CASES.iter().chain(&CASES).zip(sizes.map(|it| Arguments::new(comm, it.0, it.1)));
    let expected: Vec<_> = calls.clone().map(|(case, it)| (case.call)(comm, it)).collect();
    comm.scope(|scope| {
        let mut started = Vec::new();
        for (n, ((case, arguments), expected)) in (0..).zip(calls.zip(expected)) {
            // Ranks need not agree on the form.
            let form = forms(comm, scope, &handle)[if n % 7 == 0 { 3 } else { random.usize(..3) }];
            started.push((case.name, (case.start)(form, arguments)?, expected?));
            if n % 10 == 9 {
                comm.send_one((rank + 1) % size, Tag(0), n)?;
                assert_eq!(comm.allreduce_one(n, Sum)?, size * n);
                assert_eq!(comm.recv_one::<u32>((rank + size - 1) % size, Tag::ANY)?.0, n);
            }
        }
        random.shuffle(&mut started);
        for (name, wait, expected) in started {
            assert!(wait()? == expected, "{name}");
        }
        Ok(())
    })
}

#[test]
fn many_can_be_under_way_among_blocking_calls_and_each_rank_waits_in_its_own_order() {
    run(3, Driver::Shm, |world, _| overlap_all(&ring(&world)).unwrap());
    run(3, Driver::Tcp, |world, _| {
        overlap_all(&ring(&world).duplicate_unchecked().unwrap()).unwrap();
    });
}
