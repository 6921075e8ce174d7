//! Runs the schedules of all ranks by turns, on one thread.
//!
//! A rank that fails tells nobody, so those that a real executor would stop are left waiting.

use std::alloc::Layout;
use std::collections::{HashMap, VecDeque};

use super::*;
use crate::schedule::{Group, Schedule, Shape, Side};
use crate::topology::Topology;

/// The input and the output.
pub(super) type Buffers = [Vec<u8>; 2];

#[derive(Clone, Copy, Debug)]
pub(super) struct Job<'a> {
    pub(super) size: u32,
    /// The size of an element. A reduction [mixes](mix) its first 8 bytes.
    pub(super) unit: usize,
    pub(super) is_checked: bool,
    /// Otherwise a send is complete only once it is received.
    pub(super) is_eager: bool,
    /// One for each rank, or none.
    pub(super) topologies: &'a [Topology],
}

/// How far one rank got.
pub(super) struct Outcome {
    /// `None` if it still waits.
    pub(super) result: Option<Result<()>>,
    pub(super) steps: Vec<Step>,
    /// The longest chain of waits, on any ranks, that it has been through.
    pub(super) depth: usize,
    pub(super) bytes_sent: usize,
    /// By operand.
    memory: [Vec<u8>; 3],
    next: usize,
    receives: Vec<(u32, Span)>,
}

/// Its bytes, and its sender's depth.
type Message = (Vec<u8>, usize);

#[derive(Default)]
struct Network {
    /// By sender and receiver.
    messages: HashMap<(u32, u32), VecDeque<Message>>,
    /// By sender.
    unreceived: HashMap<u32, usize>,
    events: usize,
}

/// Neither associative nor commutative, so a result shows its order and its grouping.
pub(super) fn mix(left: u64, right: u64) -> u64 {
    (left.wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(23) ^ right).wrapping_mul(0xff51_afd7)
}

impl Job<'_> {
    pub(super) fn checked(size: u32, unit: usize) -> Self {
        Self { size, unit, is_checked: true, is_eager: false, topologies: &[] }
    }

    pub(super) fn every_way(size: u32, unit: usize) -> impl Iterator<Item = Self> {
        let ways = [(true, true), (true, false), (false, true), (false, false)].into_iter();
        ways.map(move |(is_checked, is_eager)| Self {
            is_checked,
            is_eager,
            ..Self::checked(size, unit)
        })
    }

    /// Checks that every rank succeeds with the expected output.
    #[track_caller]
    pub(super) fn expect(
        self,
        buffers: impl Fn(u32) -> Buffers,
        plan: impl Fn(&mut Builder) -> Result<()>,
        expected: impl Fn(u32) -> Vec<u8>,
    ) {
        for (rank, Outcome { result, memory: [_, output, _], .. }) in
            (0..).zip(self.run(buffers, plan))
        {
            assert!(matches!(result, Some(Ok(()))), "rank {rank} of {self:?}: {result:?}");
            assert!(output == expected(rank), "rank {rank} of {self:?} has a wrong result");
        }
    }

    pub(super) fn run(
        self,
        buffers: impl Fn(u32) -> Buffers,
        plan: impl Fn(&mut Builder) -> Result<()>,
    ) -> Vec<Outcome> {
        let mut schedule = Schedule::new();
        let start = |rank| {
            let [input, output] = buffers(rank);
            let Self { size, unit, is_checked, topologies, .. } = self;
            let topology = topologies.get(rank as usize);
            let group = Group { rank: Rank(rank), size, is_checked, topology };
            let element = Layout::from_size_align(unit, unit.clamp(1, 8)).unwrap();
            let shape = Shape { input: input.len(), output: output.len(), element };
            let planned = plan(&mut Builder::new(&mut schedule, group, shape));
            rules::check(&schedule, group, shape);
            Outcome {
                result: planned.err().map(Err),
                steps: schedule.steps().into(),
                depth: 0,
                bytes_sent: 0,
                memory: [input, output, vec![0xaa; schedule.scratch_length()]],
                next: 0,
                receives: Vec::new(),
            }
        };
        let mut ranks: Vec<_> = (0..self.size).map(start).collect();

        let mut network = Network::default();
        loop {
            let before = network.events;
            for (rank, outcome) in (0..).zip(&mut ranks).filter(|(_, it)| it.result.is_none()) {
                outcome.result = outcome.advance(rank, self, &mut network).transpose();
            }
            if network.events == before {
                break;
            }
        }
        if self.is_checked && ranks.iter().all(Outcome::has_succeeded) {
            assert!(network.messages.values().all(VecDeque::is_empty), "a message is left over");
        }
        ranks
    }
}

impl Outcome {
    pub(super) fn has_succeeded(&self) -> bool {
        matches!(self.result, Some(Ok(())))
    }

    pub(super) fn error(&self) -> Option<String> {
        self.result.as_ref()?.as_ref().err().map(Error::to_string)
    }

    /// `Some` once it has finished.
    fn advance(&mut self, rank: u32, job: Job, network: &mut Network) -> Result<Option<()>> {
        while self.next <= self.steps.len() {
            match self.steps.get(self.next).copied().unwrap_or(Step::Wait) {
                Step::Send { to, span } => {
                    self.deepen();
                    self.bytes_sent += span.length;
                    let message = (self.bytes(span).to_vec(), self.depth);
                    network.messages.entry((rank, to.0)).or_default().push_back(message);
                    *network.unreceived.entry(rank).or_default() += 1;
                }
                Step::Receive { from, span } => {
                    self.deepen();
                    self.receives.push((from.0, span));
                }
                Step::Wait => {
                    self.receive(rank, network)?;
                    let is_sending = network.unreceived.get(&rank).is_some_and(|&count| count > 0);
                    if !self.receives.is_empty() || is_sending && !job.is_eager {
                        return Ok(None);
                    }
                }
                Step::Copy { from, to } => {
                    let bytes = self.bytes(from).to_vec();
                    self.bytes(to).copy_from_slice(&bytes);
                }
                Step::Reduce { target, other, side } => {
                    let other = self.bytes(other).to_vec();
                    for (ours, theirs) in
                        self.bytes(target).chunks_mut(job.unit).zip(other.chunks(job.unit))
                    {
                        let [a, b] =
                            [&*ours, theirs].map(|it| bytemuck::pod_read_unaligned(&it[..8]));
                        let mixed = if side == Side::Left { mix(a, b) } else { mix(b, a) };
                        ours[..8].copy_from_slice(&mixed.to_ne_bytes());
                    }
                }
                Step::Store { word, span } => self.bytes(span).copy_from_slice(&word.to_ne_bytes()),
                Step::Compare { span, check } => {
                    check.verify(bytemuck::pod_read_unaligned(self.bytes(span)))?;
                }
            }
            self.next += 1;
            network.events += 1;
        }
        Ok(Some(()))
    }

    fn receive(&mut self, rank: u32, network: &mut Network) -> Result<()> {
        for (from, span) in std::mem::take(&mut self.receives) {
            let queue = network.messages.get_mut(&(from, rank));
            let Some((bytes, depth)) = queue.and_then(VecDeque::pop_front) else {
                self.receives.push((from, span));
                continue;
            };
            *network.unreceived.entry(from).or_default() -= 1;
            network.events += 1;
            if bytes.len() != span.length {
                return Err(Error::Misuse("ranks disagree on lengths".into()));
            }
            self.bytes(span).copy_from_slice(&bytes);
            self.depth = self.depth.max(depth);
        }
        Ok(())
    }

    /// Counts the first send or receive before each wait.
    fn deepen(&mut self) {
        let previous = self.steps[..self.next].last();
        self.depth +=
            usize::from(!matches!(previous, Some(Step::Send { .. } | Step::Receive { .. })));
    }

    fn bytes(&mut self, span: Span) -> &mut [u8] {
        &mut self.memory[span.operand as usize][span.range()]
    }
}
