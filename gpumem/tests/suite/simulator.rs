//! The simulator finds what it is there to find. Its checks of frees are tested beside it.

use farside_gpumem::{Kind, Result, Simulator};

use crate::rig::{assert_misuse, assert_unharmed, settings};

#[track_caller]
fn assert_fault(simulator: &Simulator, words: &str) {
    let faults = simulator.faults();
    assert!(matches!(&faults[..], [fault] if fault.contains(words)), "{faults:?}");
}

#[test]
fn an_early_reuse_is_refused_even_if_the_earlier_work_happens_to_be_done() -> Result<()> {
    for steps in [0, 1] {
        let simulator = Simulator::new(1 << 30);
        let context = simulator.context_with(settings())?;
        let (pool, stream) = (context.pool(Kind::Device).create()?, context.stream()?);
        // It was not allocated on the stream, so the pool cannot know of this kernel.
        let buffer = pool.alloc::<u8>(100)?;
        simulator.launch(&stream, buffer.as_ptr(), 100)?;
        drop(buffer);
        simulator.advance(&stream, steps)?;
        assert!(pool.alloc_on::<u8>(&context.stream()?, 100).is_err());
        assert_fault(&simulator, "races with");
        stream.synchronize()?;
    }
    Ok(())
}

#[test]
fn order_passes_from_stream_to_stream_and_covers_only_earlier_work() -> Result<()> {
    let simulator = Simulator::new(1 << 20);
    let context = simulator.context_with(settings())?;
    let [a, b, c] = [(); 3].map(|()| context.stream().unwrap());
    let buffer = context.alloc::<u8>(Kind::Device, 2)?;
    let (low, high) = (buffer.as_ptr(), buffer.slice(1..)?.as_ptr());
    simulator.launch(&a, low, 1)?;
    b.wait_for(&a)?;
    simulator.launch(&a, high, 1)?;
    c.wait_for(&b)?;
    simulator.launch(&c, low, 1)?;
    assert!(simulator.launch(&c, high, 1).is_err());
    assert_fault(&simulator, "races with");
    a.synchronize().and(c.synchronize())
}

#[test]
fn the_host_may_neither_touch_nor_free_what_a_stream_is_using() -> Result<()> {
    for is_free in [false, true] {
        let simulator = Simulator::new(0);
        let context = simulator.context_with(settings())?;
        let (stream, buffer) = (context.stream()?, context.alloc::<u8>(Kind::Mapped, 8)?);
        simulator.launch(&stream, buffer.as_ptr(), 8)?;
        if is_free {
            drop(buffer);
            assert_fault(&simulator, "a free's write");
        } else {
            assert!(buffer.host().is_err());
            assert_fault(&simulator, "the host's read");
            stream.synchronize()?;
        }
    }
    Ok(())
}

#[test]
fn device_memory_that_is_not_there_is_refused() -> Result<()> {
    for case in ["freed", "unmapped", "overrun"] {
        let simulator = Simulator::new(1 << 30);
        let context = simulator.context_with(settings())?;
        let (pool, alive) = (context.pool(Kind::Device).create()?, context.alloc(Kind::Device, 7)?);
        let pointer: *mut u8 = match case {
            "freed" => context.alloc(Kind::Device, 8)?.as_ptr(),
            "unmapped" => pool.alloc(8)?.as_ptr(),
            _ => alive.as_ptr(),
        };
        pool.release()?;
        assert!(simulator.launch(&context.stream()?, pointer, 8).is_err(), "{case}");
        assert_fault(&simulator, "there is no memory");
    }
    Ok(())
}

#[test]
fn work_is_done_a_step_at_a_time_and_only_when_asked_for() -> Result<()> {
    let simulator = Simulator::new(0);
    let context = simulator.context_with(settings())?;
    let (stream, mut buffer) = (context.stream()?, context.alloc::<u8>(Kind::Pinned, 1)?);
    (1..=3).try_for_each(|value| stream.fill(&mut buffer, value))?;
    for done in 0..=3 {
        // SAFETY: it is host memory, and the simulator works only within calls on this thread.
        assert_eq!((unsafe { buffer.as_ptr().read() }, stream.is_idle()?), (done, done == 3));
        simulator.advance(&stream, 1)?;
    }
    assert_misuse(Simulator::new(0).advance(&stream, 1), "not of this simulator");
    Ok(())
}

#[test]
fn a_device_may_be_far_larger_than_the_host() -> Result<()> {
    for simulator in [Simulator::new(80 << 30), Simulator::new(80 << 30).without_mapping()] {
        let pool = simulator.context_with(settings())?.pool(Kind::Device).create()?;
        let mut all = pool.alloc_uninit::<u8>(80 << 30)?;
        all.slice_mut(all.len() - 1..)?.fill(1)?;
        assert_eq!(all.slice(all.len() - 1..)?.to_vec()?, [1]);
        assert_eq!(simulator.counts().device_bytes, 80 << 30);
        drop((all, pool));
        assert_unharmed(&simulator);
    }
    Ok(())
}
