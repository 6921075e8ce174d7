//! Streams that work late, and the vector clocks that say which of their work is ordered.
//!
//! That work has been done orders nothing. Only an event does, or the host's learning of it.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::fmt;
use std::ops::Range;

use crate::driver::{Address, EventHandle, StreamHandle, pages};

/// For each stream, how many of its steps come before some point.
#[derive(Clone, Debug, Default)]
pub(super) struct Clock(BTreeMap<usize, usize>);

impl Clock {
    fn covers(&self, pending: &Pending) -> bool {
        self.0.get(&pending.stream.0).is_some_and(|&steps| pending.step <= steps)
    }
}

#[derive(Debug)]
pub(super) enum Work {
    Copy { to: Address, from: Address, bytes: usize },
    Fill { memory: Range<Address>, pattern: Box<[u8]> },
    Kernel,
    Wait(Clock),
}

#[derive(Clone, Debug)]
pub(super) struct Touch {
    pub(super) memory: Range<Address>,
    pub(super) is_write: bool,
}

impl Touch {
    pub(super) fn read(memory: Range<Address>) -> Self {
        Self { memory, is_write: false }
    }

    pub(super) fn write(memory: Range<Address>) -> Self {
        Self { memory, is_write: true }
    }

    fn conflicts_with(&self, other: &Self) -> bool {
        let (ours, theirs) = (&self.memory, &other.memory);
        (self.is_write || other.is_write) && ours.start.max(theirs.start) < ours.end.min(theirs.end)
    }

    /// Whether all that conflicts with `other` conflicts with this.
    fn hides(&self, other: &Self) -> bool {
        let (ours, theirs) = (&self.memory, &other.memory);
        self.is_write >= other.is_write && ours.start <= theirs.start && theirs.end <= ours.end
    }
}

impl fmt::Display for Touch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Range { start, end }, is_write) = (&self.memory, self.is_write);
        write!(f, "{} of {start:#x}..{end:#x}", if is_write { "write" } else { "read" })
    }
}

/// A touch that the host does not know to be complete.
#[derive(Debug)]
struct Pending {
    touch: Touch,
    stream: StreamHandle,
    step: usize,
}

#[derive(Debug, Default)]
struct Queue {
    work: VecDeque<Work>,
    done: usize,
    /// What its next step will come after.
    clock: Clock,
    is_destroyed: bool,
}

#[derive(Debug, Default)]
pub(super) struct Schedule {
    /// One that is destroyed stays until its work is done.
    queues: HashMap<StreamHandle, Queue>,
    events: HashMap<EventHandle, Clock>,
    pending: Vec<Pending>,
    handles_made: usize,
}

impl Schedule {
    pub(super) fn create_stream(&mut self) -> StreamHandle {
        self.handles_made += 1;
        self.queues.insert(StreamHandle(self.handles_made), Queue::default());
        StreamHandle(self.handles_made)
    }

    pub(super) fn destroy_stream(&mut self, stream: StreamHandle) -> Result<(), String> {
        self.queue(stream)?.is_destroyed = true;
        self.advance(stream, 0);
        Ok(())
    }

    pub(super) fn record(&mut self, stream: StreamHandle) -> Result<EventHandle, String> {
        let clock = self.end_of(stream)?;
        self.handles_made += 1;
        self.events.insert(EventHandle(self.handles_made), clock);
        Ok(EventHandle(self.handles_made))
    }

    pub(super) fn destroy_event(&mut self, event: EventHandle) -> Result<(), String> {
        self.time_of(event).map(|_| drop(self.events.remove(&event)))
    }

    pub(super) fn end_of(&mut self, stream: StreamHandle) -> Result<Clock, String> {
        Ok(self.queue(stream)?.clock.clone())
    }

    pub(super) fn time_of(&self, event: EventHandle) -> Result<Clock, String> {
        self.events.get(&event).cloned().ok_or_else(|| format!("there is no event {}", event.0))
    }

    /// The caller has checked that the memory which `work` touches is there.
    pub(super) fn enqueue(
        &mut self,
        stream: StreamHandle,
        work: Work,
        touches: &[Touch],
    ) -> Result<(), String> {
        let Clock(mut clock) = self.end_of(stream)?;
        if let Work::Wait(Clock(other)) = &work {
            for (&other, &steps) in other {
                clock.entry(other).and_modify(|ours| *ours = steps.max(*ours)).or_insert(steps);
            }
            // Or clocks would grow with every stream that there has ever been.
            let matters = |it| self.pending.iter().any(|pending| pending.stream == it);
            clock.retain(|&it, _| {
                self.queues.contains_key(&StreamHandle(it)) || matters(StreamHandle(it))
            });
        }
        let step = *clock.entry(stream.0).and_modify(|steps| *steps += 1).or_insert(1);
        let clock = Clock(clock);
        for touch in touches {
            self.check(&clock, touch).map_err(|race| format!("stream {}'s {race}", stream.0))?;
        }
        for touch in touches {
            self.pending.retain(|it| !(touch.hides(&it.touch) && clock.covers(it)));
            self.pending.push(Pending { touch: touch.clone(), stream, step });
        }
        let queue = self.queue(stream)?;
        queue.clock = clock;
        queue.work.push_back(work);
        Ok(())
    }

    /// Fails if a touch that comes just after `clock` is a race. The host's clock is empty.
    pub(super) fn check(&self, clock: &Clock, touch: &Touch) -> Result<(), String> {
        let race =
            self.pending.iter().find(|it| it.touch.conflicts_with(touch) && !clock.covers(it));
        race.map_or(Ok(()), |Pending { touch: earlier, stream, .. }| {
            Err(format!("{touch} races with stream {}'s {earlier}", stream.0))
        })
    }

    /// Whether all before `clock` is done, which the host then knows.
    pub(super) fn observe(&mut self, clock: &Clock) -> bool {
        let is_done = clock.0.iter().all(|(&it, &steps)| self.lag(StreamHandle(it), steps) == 0);
        if is_done {
            self.pending.retain(|pending| !clock.covers(pending));
        }
        is_done
    }

    /// Does all that is before `clock`, and no more.
    pub(super) fn run_until(&mut self, clock: &Clock) {
        for (&stream, &steps) in &clock.0 {
            self.advance(StreamHandle(stream), self.lag(StreamHandle(stream), steps));
        }
    }

    pub(super) fn advance(&mut self, stream: StreamHandle, steps: usize) {
        for _ in 0..steps {
            let Some(queue) = self.queues.get_mut(&stream) else { break };
            let Some(work) = queue.work.pop_front() else { break };
            queue.done += 1;
            match work {
                // SAFETY: `Driver::copy`'s caller keeps both for us until the copy is complete.
                Work::Copy { to, from, bytes } => unsafe { pages::copy(to, from, bytes) },
                // SAFETY: the same, of `Driver::fill`.
                Work::Fill { memory, pattern } => unsafe { pages::fill(memory, &pattern) },
                Work::Kernel => {}
                // That is all older than the wait, so it never leads back here.
                Work::Wait(clock) => self.run_until(&clock),
            }
        }
        if self.queues.get(&stream).is_some_and(|it| it.is_destroyed && it.work.is_empty()) {
            self.queues.remove(&stream);
        }
    }

    pub(super) fn objects(&self) -> usize {
        self.events.len() + self.queues.values().filter(|queue| !queue.is_destroyed).count()
    }

    /// How many of a stream's first `steps` are not done.
    fn lag(&self, stream: StreamHandle, steps: usize) -> usize {
        self.queues.get(&stream).map_or(0, |queue| steps.saturating_sub(queue.done))
    }

    fn queue(&mut self, stream: StreamHandle) -> Result<&mut Queue, String> {
        let queue = self.queues.get_mut(&stream).filter(|queue| !queue.is_destroyed);
        queue.ok_or_else(|| format!("there is no stream {}", stream.0))
    }
}
