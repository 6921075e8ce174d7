//! Work on streams, and what waits for it.

use std::{mem, thread};

use farside_gpumem::{Kind, Result, Simulator};

use crate::rig::{Rig, assert_misuse, assert_unharmed, numbers, settings};

on_every_driver! {
    any_kind_is_copied_to_any_other_on_a_stream,
    the_host_sees_a_streams_writes_and_cannot_spoil_its_reads,
    streams_take_turns_with_a_buffer_that_they_share,
    a_source_may_be_dropped_while_it_is_being_copied,
    a_stream_is_idle_once_one_that_waits_for_it_has_finished,
    a_stream_takes_another_devices_host_memory_and_no_other_kind,
    threads_read_one_buffer_on_their_own_streams,
    a_forgotten_loan_still_holds_back_the_host_and_the_free,
}

fn any_kind_is_copied_to_any_other_on_a_stream(rig: &Rig) -> Result<()> {
    let (context, stream) = (&rig.context, rig.context.stream()?);
    for (to, from) in rig.kinds().flat_map(|to| rig.kinds().map(move |from| (to, from))) {
        let (mut source, mut target) = (context.alloc(from, 100)?, context.alloc(to, 100)?);
        source.copy_from_slice(&numbers(2, 100))?;
        stream.copy(&mut target, &source)?;
        assert_eq!(target.to_vec()?, numbers(2, 100), "{from} to {to}");
    }
    Ok(())
}

fn the_host_sees_a_streams_writes_and_cannot_spoil_its_reads(rig: &Rig) -> Result<()> {
    let stream = rig.context.stream()?;
    for kind in rig.kinds().filter(|kind| kind.is_host_visible()) {
        let (mut first, mut second) = (rig.context.alloc(kind, 9)?, rig.context.alloc(kind, 9)?);
        stream.fill(&mut first, 1_u32)?;
        assert_eq!(first.host()?, [1; 9]);
        stream.copy(&mut second, &first)?;
        first.host_mut()?.fill(2);
        assert_eq!(second.host()?, [1; 9]);
        stream.fill_bytes(&mut first, 3)?;
        first.fill(4)?;
        stream.synchronize()?;
        assert_eq!(first.host()?, [4; 9]);
    }
    Ok(())
}

fn streams_take_turns_with_a_buffer_that_they_share(rig: &Rig) -> Result<()> {
    let (writer, reader) = (rig.context.stream()?, rig.context.stream()?);
    for kind in rig.kinds() {
        let (mut shared, mut log) = (rig.context.alloc(kind, 1)?, rig.context.alloc(kind, 50)?);
        for (n, value) in numbers(3, 50).into_iter().enumerate() {
            writer.fill(&mut shared, value)?;
            reader.copy(log.slice_mut(n..=n)?, &shared)?;
        }
        assert_eq!(log.to_vec()?, numbers(3, 50), "{kind}");
    }
    Ok(())
}

fn a_source_may_be_dropped_while_it_is_being_copied(rig: &Rig) -> Result<()> {
    for kind in rig.kinds() {
        let mut source = rig.context.alloc::<u32>(kind, 20_000)?;
        let (mut target, stream) = (rig.context.alloc(kind, 20_000)?, rig.context.stream()?);
        stream.fill(&mut source, 6)?;
        stream.copy(&mut target, &source)?;
        drop((stream, source));
        let _successor = rig.context.alloc::<u32>(kind, 20_000)?;
        assert_eq!(target.to_vec()?, [6; 20_000], "{kind}");
    }
    Ok(())
}

fn a_stream_is_idle_once_one_that_waits_for_it_has_finished(rig: &Rig) -> Result<()> {
    for other in [rig.context.clone(), Simulator::new(0).context_with(settings())?] {
        let (first, second) = (rig.context.stream()?, other.stream()?);
        let mut buffer = rig.context.alloc::<u8>(Kind::Pinned, 4096)?;
        first.fill(&mut buffer, 1)?;
        first.wait_for(&first)?;
        second.wait_for(&first)?;
        second.synchronize()?;
        assert!(first.is_idle()? && second.is_idle()?);
    }
    Ok(())
}

fn a_stream_takes_another_devices_host_memory_and_no_other_kind(rig: &Rig) -> Result<()> {
    let simulator = Simulator::new(1 << 20);
    let other = simulator.context_with(settings())?;
    for &kind in Kind::ALL {
        let (ours, mut buffer) = (rig.context.stream()?, other.alloc::<u8>(kind, 3)?);
        other.stream()?.fill(&mut buffer, 1)?;
        let outcome = ours.fill(buffer.slice_mut(1..)?, 2);
        if kind.needs_device() {
            assert_misuse(outcome, "another context");
        } else {
            outcome?;
            other.stream()?.fill(buffer.slice_mut(2..)?, 3)?;
            assert_eq!(buffer.host()?, [1, 2, 3]);
        }
    }
    drop(other);
    assert_unharmed(&simulator);
    Ok(())
}

fn threads_read_one_buffer_on_their_own_streams(rig: &Rig) -> Result<()> {
    let (context, writer) = (&rig.context, rig.context.stream()?);
    for kind in rig.pool_kinds() {
        let mut shared = context.alloc::<u32>(kind, 64)?;
        writer.fill(&mut shared, 5)?;
        let read = || -> Result<_> {
            let mut copy = context.alloc(kind, 64)?;
            context.stream()?.copy(&mut copy, &shared).map(|()| copy)
        };
        let copies = thread::scope(|scope| [(); 4].map(|()| scope.spawn(read)).map(|it| it.join()));
        writer.fill(&mut shared, 6)?;
        writer.synchronize()?;
        for copy in copies {
            assert_eq!(copy.unwrap()?.to_vec()?, [5; 64]);
        }
    }
    Ok(())
}

fn a_forgotten_loan_still_holds_back_the_host_and_the_free(rig: &Rig) -> Result<()> {
    let stream = rig.context.stream()?;
    for kind in rig.kinds() {
        let mut buffer = rig.context.alloc::<u8>(kind, 10)?;
        let mut witness = rig.context.alloc::<u8>(Kind::Pinned, 10)?;
        match stream.lend_mut(&mut buffer) {
            Ok(loan) => {
                assert!(loan.is_lent_to(&stream) && !loan.is_lent_to(&rig.context.stream()?));
                mem::forget(loan);
            }
            refused => {
                assert_misuse(refused, "kernels cannot reach");
                continue;
            }
        }
        // Any later work on the stream might be a kernel that has the buffer.
        stream.fill(&mut witness, 1)?;
        assert_eq!(buffer.to_vec()?, [0; 10]);
        assert!(stream.is_idle()?, "{kind}");
        stream.fill(&mut witness, 2)?;
        drop(buffer);
        assert!(stream.is_idle()?, "{kind}");
    }
    Ok(())
}
