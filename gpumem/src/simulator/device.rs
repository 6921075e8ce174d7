//! The simulator as a driver: each call is checked, and a wrong one is refused and remembered.

use std::fmt;
use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::SimulatorCounts;
use super::schedule::{Clock, Schedule, Touch, Work};
use super::space::{Source, Space};
use crate::driver::{Address, Driver, EventHandle, Mapping, Refusal, StreamHandle};
use crate::{Error, Kind, Location, Result, Toward};

pub(super) struct Device {
    pub(super) capacity: usize,
    granularity: Option<usize>,
    state: Mutex<State>,
}

#[derive(Default)]
pub(super) struct State {
    pub(super) space: Space,
    pub(super) schedule: Schedule,
    pub(super) counts: SimulatorCounts,
    pub(super) faults: Vec<String>,
}

impl Device {
    pub(super) fn new(capacity: usize, granularity: Option<usize>) -> Self {
        Self { capacity, granularity, state: Mutex::default() }
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn enqueue(
        &self,
        stream: StreamHandle,
        work: Work,
        touches: &[Touch],
    ) -> Result<()> {
        self.checked(|State { space, schedule, .. }| {
            touches.iter().try_for_each(|touch| space.check_present(&touch.memory))?;
            schedule.enqueue(stream, work, touches)
        })
    }

    fn checked<T>(&self, call: impl FnOnce(&mut State) -> Result<T, String>) -> Result<T> {
        let mut state = self.state();
        call(&mut state).map_err(|fault| state.refuse(fault))
    }

    fn check_room(&self, state: &State, bytes: usize) -> Result<(), Refusal> {
        let (capacity, free) = (self.capacity, self.capacity - state.space.device_bytes);
        match bytes <= free {
            true => Ok(()),
            false => {
                Err(Refusal::Exhausted(format!("the device has {free} of {capacity} bytes free")))
            }
        }
    }

    fn granularity(&self) -> Result<usize> {
        self.granularity.ok_or_else(|| self.lacks("ranges of addresses"))
    }

    /// # Safety
    ///
    /// The host has no more use for it.
    unsafe fn release(&self, memory: Range<Address>, source: Source) -> Result<()> {
        self.checked(|State { space, schedule, .. }| {
            let race = schedule.check(&Clock::default(), &Touch::write(memory.clone()));
            race.map_err(|race| format!("a free's {race}"))?;
            // SAFETY: as the caller promises, and no stream has either.
            unsafe { space.release(memory, source) }
        })
    }
}

impl State {
    fn refuse(&mut self, fault: String) -> Error {
        let error = Error::driver("go on with the simulation", &fault);
        self.faults.push(fault);
        error
    }

    fn block_until(&mut self, clock: &Clock) {
        if !self.schedule.observe(clock) {
            self.counts.waits += 1;
            self.schedule.run_until(clock);
            self.schedule.observe(clock);
        }
    }
}

impl Driver for Device {
    fn name(&self) -> String {
        "simulated".to_owned()
    }

    fn allocate(&self, kind: Kind, bytes: usize) -> Result<Address, Refusal> {
        let mut state = self.state();
        self.check_room(&state, if kind.is_host_visible() { 0 } else { bytes })?;
        state.space.allocate(kind, bytes).inspect(|_| state.counts.allocations += 1)
    }

    unsafe fn free(&self, kind: Kind, memory: Range<Address>) -> Result<()> {
        // SAFETY: as the caller promises.
        unsafe { self.release(memory, Source::Allocated(kind)) }
    }

    fn locate(&self, address: Address) -> Result<Location> {
        Ok(match self.state().space.at(address).map(|(_, source)| source) {
            None | Some(Source::Allocated(Kind::Host)) => Location::Host,
            Some(Source::Allocated(Kind::Managed(_))) => Location::Managed,
            Some(Source::Allocated(kind)) if kind.is_page_locked() => Location::PageLocked,
            Some(_) => Location::Device,
        })
    }

    fn mapping(&self) -> Option<Mapping> {
        self.granularity.map(|granularity| Mapping { granularity, capacity: self.capacity })
    }

    fn reserve(&self, bytes: usize) -> Result<Address, Refusal> {
        self.state().space.reserve(bytes, self.granularity()?)
    }

    unsafe fn unreserve(&self, range: Range<Address>) -> Result<()> {
        self.checked(|state| state.space.unreserve(range))
    }

    unsafe fn map(&self, piece: Range<Address>) -> Result<(), Refusal> {
        let mut state = self.state();
        self.check_room(&state, piece.len())?;
        state.space.map(piece, self.granularity()?).map_err(|fault| state.refuse(fault))?;
        state.counts.allocations += 1;
        Ok(())
    }

    unsafe fn unmap(&self, piece: Range<Address>) -> Result<()> {
        // SAFETY: as the caller promises.
        unsafe { self.release(piece, Source::Mapped) }
    }

    fn create_stream(&self) -> Result<StreamHandle> {
        Ok(self.state().schedule.create_stream())
    }

    fn destroy_stream(&self, stream: StreamHandle) {
        _ = self.checked(|state| state.schedule.destroy_stream(stream));
    }

    fn is_idle(&self, stream: StreamHandle) -> Result<bool> {
        self.checked(|State { schedule, .. }| {
            schedule.end_of(stream).map(|it| schedule.observe(&it))
        })
    }

    fn synchronize(&self, stream: StreamHandle) -> Result<()> {
        self.checked(|state| state.schedule.end_of(stream).map(|end| state.block_until(&end)))
    }

    fn record(&self, stream: StreamHandle) -> Result<EventHandle> {
        self.checked(|state| state.schedule.record(stream).inspect(|_| state.counts.events += 1))
    }

    fn destroy_event(&self, event: EventHandle) {
        _ = self.checked(|state| state.schedule.destroy_event(event));
    }

    fn has_happened(&self, event: EventHandle) -> Result<bool> {
        self.checked(|State { schedule, .. }| {
            schedule.time_of(event).map(|it| schedule.observe(&it))
        })
    }

    fn wait_for(&self, event: EventHandle) -> Result<()> {
        self.checked(|state| state.schedule.time_of(event).map(|time| state.block_until(&time)))
    }

    fn order_after(&self, stream: StreamHandle, event: EventHandle) -> Result<()> {
        self.checked(|State { schedule, .. }| {
            schedule.enqueue(stream, Work::Wait(schedule.time_of(event)?), &[])
        })
    }

    unsafe fn copy(
        &self,
        stream: StreamHandle,
        to: Address,
        from: Address,
        bytes: usize,
    ) -> Result<()> {
        if bytes == 0 || to.abs_diff(from) < bytes {
            return Err(self.state().refuse(format!("the copy to {to:x} is empty or overlaps")));
        }
        let touches = [Touch::read(from..from + bytes), Touch::write(to..to + bytes)];
        self.enqueue(stream, Work::Copy { to, from, bytes }, &touches)
    }

    unsafe fn fill(
        &self,
        stream: StreamHandle,
        memory: Range<Address>,
        pattern: &[u8],
    ) -> Result<()> {
        if memory.is_empty() || memory.len().checked_rem(pattern.len()) != Some(0) {
            return Err(self.state().refuse(format!("{memory:x?} is no whole number of patterns")));
        }
        let touch = Touch::write(memory.clone());
        self.enqueue(stream, Work::Fill { memory, pattern: pattern.into() }, &[touch])
    }

    fn prefetch(&self, stream: StreamHandle, memory: Range<Address>, _: Toward) -> Result<()> {
        self.state().counts.prefetches += 1;
        self.enqueue(stream, Work::Kernel, &[Touch::read(memory)])
    }

    fn before_host_access(&self, memory: Range<Address>, is_write: bool) -> Result<()> {
        self.checked(|State { space, schedule, .. }| {
            if !memory.is_empty() && space.is_on_device(memory.start) {
                return Err(format!("the host touches {memory:x?}, which is on the device"));
            }
            let race = schedule.check(&Clock::default(), &Touch { memory, is_write });
            race.map_err(|race| format!("the host's {race}"))
        })
    }

    fn after_foreign_work(&self, stream: StreamHandle, memory: Range<Address>, is_write: bool) {
        _ = self.enqueue(stream, Work::Kernel, &[Touch { memory, is_write }]);
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a simulated device of {} bytes", self.capacity)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wrong_frees_and_mappings_are_refused() {
        let device = Device::new(1 << 20, Some(512));
        let (own, range) =
            (device.allocate(Kind::Device, 9).unwrap(), device.reserve(2048).unwrap());
        let stream = device.create_stream().unwrap();
        // SAFETY: no memory is touched, and this driver checks each call before it acts.
        unsafe {
            assert!(device.free(Kind::Device, own..own + 8).is_err());
            assert!(device.free(Kind::Communication, own..own + 9).is_err());
            device.free(Kind::Device, own..own + 9).unwrap();
            assert!(device.free(Kind::Device, own..own + 9).is_err());

            device.map(range..range + 1024).unwrap();
            for wrong in [512..1536, 1024..1280, 1536..2560] {
                assert!(device.map(range + wrong.start..range + wrong.end).is_err());
            }
            assert!(device.unmap(range..range + 512).is_err());
            assert!(device.unreserve(range..range + 2048).is_err());
            device.after_foreign_work(stream, range..range + 1, false);
            assert!(device.unmap(range..range + 1024).is_err());
            device.synchronize(stream).unwrap();
            device.unmap(range..range + 1024).unwrap();
            device.unreserve(range..range + 2048).unwrap();
        }
        device.destroy_stream(stream);
        assert!(device.record(stream).is_err());
        assert_eq!(device.state().faults.len(), 10);
    }
}
