//! Kinds of memory, settings in code, and workers.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread;

use farside_gpumem::{Attachment, Error, Kind, Location, Result, Toward, Worker};

use crate::rig::{Rig, assert_empty, assert_misuse, settings};

on_every_driver! {
    each_kind_is_zeroed_and_aligned_or_says_that_it_needs_a_gpu,
    the_host_touches_only_the_kinds_that_it_can_reach,
    only_kinds_that_kernels_reach_have_a_device_pointer,
    any_pointer_can_be_located,
    a_prefetch_keeps_the_contents_of_every_kind,
    only_the_kind_that_is_made_for_it_is_exported,
    with_pools_off_each_buffer_is_released_as_it_is_dropped,
    managed_memory_can_stand_in_for_the_devices,
    a_worker_runs_closures_on_one_thread_of_its_own,
    a_worker_passes_on_a_panic_and_survives_it,
    a_worker_refuses_to_wait_for_itself,
}

fn each_kind_is_zeroed_and_aligned_or_says_that_it_needs_a_gpu(rig: &Rig) -> Result<()> {
    for (&kind, len) in Kind::ALL.iter().flat_map(|it| [(it, 1), (it, 999), (it, 20_000)]) {
        if kind.needs_device() && !rig.has_device() {
            let error = rig.context.alloc::<u32>(kind, len).unwrap_err();
            assert!(matches!(error, Error::NoDevice(_)), "{error:?}");
            assert!(error.to_string().contains(&format!("{kind} memory, which needs a GPU")));
            continue;
        }
        rig.context.alloc_uninit::<u32>(kind, len)?.fill_bytes(0xff)?;
        let buffer = rig.context.alloc::<u32>(kind, len)?;
        assert_eq!((buffer.kind(), buffer.len(), buffer.byte_len()), (kind, len, 4 * len));
        assert_eq!(buffer.as_ptr().addr() % 256, 0, "{kind}");
        assert_eq!(buffer.to_vec()?, vec![0; len], "{kind}");
    }
    Ok(())
}

fn the_host_touches_only_the_kinds_that_it_can_reach(rig: &Rig) -> Result<()> {
    for kind in rig.kinds() {
        let mut buffer = rig.context.alloc::<u16>(kind, 3)?;
        if kind.is_host_visible() {
            buffer.host_mut()?[1] = 9;
            assert_eq!((buffer.host()?, &*buffer.to_vec()?), (&[0, 9, 0][..], &[0, 9, 0][..]));
        } else {
            assert_misuse(buffer.host(), "the host cannot touch");
            assert_misuse(buffer.host_mut(), "the host cannot touch");
        }
    }
    Ok(())
}

fn only_kinds_that_kernels_reach_have_a_device_pointer(rig: &Rig) -> Result<()> {
    let stream = rig.context.stream()?;
    for kind in rig.kinds() {
        let buffer = rig.context.alloc::<u64>(kind, 10)?;
        if kind.needs_device() {
            let (first, part) = (buffer.device_pointer()?.as_raw(), buffer.slice(3..7)?);
            assert_eq!(part.device_pointer()?.as_raw(), first + 24);
            let lent = stream.lend(part)?;
            assert_eq!((lent.pointer().as_raw(), lent.len()), (first + 24, 4));
        } else {
            assert_misuse(buffer.device_pointer(), "Kind::Mapped");
            assert_misuse(stream.lend(&buffer), "Kind::Mapped");
        }
    }
    Ok(())
}

fn any_pointer_can_be_located(rig: &Rig) -> Result<()> {
    let (stranger, pools) = (rig.context_with(settings())?, rig.pools()?);
    let own = rig.kinds().map(|kind| rig.context.alloc::<u8>(kind, 1000));
    for buffer in own.chain(pools.iter().map(|pool| pool.alloc(1000))) {
        let buffer = buffer?;
        let expected = match buffer.kind() {
            Kind::Host => Location::Host,
            Kind::Pinned | Kind::Mapped => Location::PageLocked,
            Kind::Managed(_) => Location::Managed,
            _ => Location::Device,
        };
        for pointer in [buffer.as_ptr(), buffer.slice(999..)?.as_ptr()] {
            assert_eq!(rig.context.locate(pointer)?, expected, "{buffer:?}");
            // Only a device's driver knows of memory that is in another ledger.
            if rig.has_device() {
                assert_eq!(stranger.locate(pointer)?, expected, "{buffer:?}");
            }
        }
    }
    for pointer in [&raw const stranger, std::ptr::null()] {
        assert_eq!(rig.context.locate(pointer)?, Location::Host);
    }
    Ok(())
}

fn a_prefetch_keeps_the_contents_of_every_kind(rig: &Rig) -> Result<()> {
    let stream = rig.context.stream()?;
    for kind in rig.kinds() {
        let mut buffer = rig.context.alloc::<u32>(kind, 5000)?;
        buffer.fill(77)?;
        stream.prefetch(&buffer, Toward::Device)?;
        stream.prefetch(buffer.slice(..0)?, Toward::Device)?;
        stream.prefetch(buffer.slice(100..)?, Toward::Host)?;
        assert_eq!(buffer.to_vec()?, [77; 5000], "{kind}");
    }
    Ok(())
}

fn only_the_kind_that_is_made_for_it_is_exported(rig: &Rig) -> Result<()> {
    for kind in rig.kinds() {
        let buffer = rig.context.alloc::<u8>(kind, 1)?;
        if kind != Kind::DevicePinned {
            // SAFETY: no handle is opened.
            assert_misuse(unsafe { buffer.export_handle() }, "device-pinned");
        }
        if kind != Kind::Communication {
            // SAFETY: no dma-buf is used.
            assert_misuse(unsafe { buffer.export_dma_buf() }, "communication");
        }
    }
    Ok(())
}

fn with_pools_off_each_buffer_is_released_as_it_is_dropped(rig: &Rig) -> Result<()> {
    let context = rig.context_with(settings().pools(false))?;
    for kind in rig.pool_kinds() {
        let (pool, stream) = (context.pool(kind).create()?, context.stream()?);
        let (first, second) = (pool.alloc::<u8>(1024)?, pool.alloc_on::<u8>(&stream, 4096)?);
        assert_eq!(pool.usage().reserved, 5120);
        drop(second);
        assert_eq!(pool.usage().reserved, 1024);
        drop(first);
        assert_empty(&context);
    }
    Ok(())
}

fn managed_memory_can_stand_in_for_the_devices(rig: &Rig) -> Result<()> {
    let context = rig.context_with(settings().managed(true))?;
    assert_eq!(context.alloc::<u8>(Kind::Pinned, 1)?.kind(), Kind::Pinned);
    if !rig.has_device() {
        assert!(matches!(context.alloc::<u8>(Kind::Device, 1), Err(Error::NoDevice(_))));
        return Ok(());
    }
    let (pool, stream) = (context.pool(Kind::Device).create()?, context.stream()?);
    for mut buffer in [context.alloc::<u32>(Kind::Device, 8)?, pool.alloc_on(&stream, 8)?] {
        assert_eq!(buffer.kind(), Kind::Managed(Attachment::Global));
        stream.fill(&mut buffer, 5)?;
        assert_eq!(buffer.host()?, [5; 8]);
    }
    assert_eq!(context.ledger().report().of(Kind::Device).reserved.peak, 0);
    Ok(())
}

fn a_worker_runs_closures_on_one_thread_of_its_own(rig: &Rig) -> Result<()> {
    let worker = Worker::new(&rig.context)?;
    let thread = worker.run(|_| thread::current().id())?;
    assert_ne!(thread, thread::current().id());
    for kind in rig.kinds() {
        let (buffer, again) =
            worker.run(move |context| (context.alloc::<u8>(kind, 2), thread::current().id()))?;
        assert_eq!((buffer?.to_vec()?, again), (vec![0, 0], thread));
    }
    Ok(())
}

fn a_worker_passes_on_a_panic_and_survives_it(rig: &Rig) -> Result<()> {
    let worker = Worker::new(&rig.context)?;
    let fail = || worker.run(|_| std::panic::resume_unwind(Box::new(17_u8)));
    let panic = catch_unwind(AssertUnwindSafe(fail)).map(|_: Result<()>| ()).unwrap_err();
    assert_eq!(panic.downcast_ref(), Some(&17_u8));
    assert_eq!(worker.run(|context| context.name())?, rig.context.name());
    Ok(())
}

fn a_worker_refuses_to_wait_for_itself(rig: &Rig) -> Result<()> {
    let worker = Arc::new(Worker::new(&rig.context)?);
    let same = worker.clone();
    assert_misuse(worker.run(move |_| same.run(|_| ()))?, "itself");
    Ok(())
}
