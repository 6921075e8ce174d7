//! Who waits for whom and what that costs, which only the simulator's late streams and counts show.

use farside_gpumem::{Attachment, Buffer, Kind, Result, Simulator, Toward};

use crate::rig::{CAPACITY, GRANULARITY, KIB, Rig, assert_unharmed, out_of_memory, settings};

on_the_simulators! {
    a_stream_has_its_own_block_again_with_no_event_wait_or_allocation,
    another_stream_has_a_block_only_once_its_work_is_done,
    pinned_memory_is_not_reused_early_even_by_its_own_stream,
    a_successor_that_moves_to_another_stream_waits_for_the_last_user,
    a_kernel_with_a_bare_pointer_holds_back_reuse,
    a_loan_orders_other_streams_and_the_host,
    readers_do_not_wait_for_each_other,
    trim_neither_waits_nor_takes_what_a_stream_uses,
    a_stream_that_is_never_idle_still_gives_up_its_old_blocks,
    a_full_device_takes_back_every_pools_cache,
    a_full_device_fails_and_stays_usable,
    managed_memory_may_exceed_the_device,
    a_loan_prefetches_only_if_that_is_set,
    streams_that_come_and_go_do_not_pile_up,
}

fn a_stream_has_its_own_block_again_with_no_event_wait_or_allocation(rig: &Rig) -> Result<()> {
    let (pool, stream) = (rig.context.pool(Kind::Device).create()?, rig.context.stream()?);
    let (first, before) = (pool.alloc_on::<u8>(&stream, 5000)?.as_ptr(), rig.simulator().counts());
    for len in 4000..5000 {
        let mut buffer = pool.alloc_on::<u8>(&stream, len)?;
        drop(stream.lend_mut(&mut buffer)?);
        assert_eq!(buffer.as_ptr(), first);
    }
    assert_eq!(rig.simulator().counts(), before);
    assert_eq!((before.events, before.waits, before.allocations), (0, 0, 1));
    Ok(())
}

fn another_stream_has_a_block_only_once_its_work_is_done(rig: &Rig) -> Result<()> {
    let pool = rig.context.pool(Kind::Device).create()?;
    let (first, second) = (rig.context.stream()?, rig.context.stream()?);
    let used = pool.alloc_on::<u8>(&first, 256 * KIB)?.as_ptr();
    let early = pool.alloc_on::<u8>(&second, 256 * KIB)?;
    assert_ne!(early.as_ptr(), used);
    rig.simulator().advance(&first, 1)?;
    assert_eq!(pool.alloc_on::<u8>(&second, 256 * KIB)?.as_ptr(), used);
    assert_eq!(rig.simulator().counts().waits, 0);
    Ok(())
}

fn pinned_memory_is_not_reused_early_even_by_its_own_stream(rig: &Rig) -> Result<()> {
    let (pool, stream) = (rig.context.pool(Kind::Pinned).create()?, rig.context.stream()?);
    let used = pool.alloc_on::<u8>(&stream, 256 * KIB)?.as_ptr();
    assert_eq!(rig.simulator().counts().events, 0);
    let early = pool.alloc_uninit_on::<u8>(&stream, 256 * KIB)?;
    assert_ne!(early.as_ptr(), used);
    rig.simulator().advance(&stream, 1)?;
    assert_eq!(pool.alloc_uninit::<u8>(256 * KIB)?.as_ptr(), used);
    assert_eq!(rig.simulator().counts().waits, 0);
    Ok(())
}

fn a_successor_that_moves_to_another_stream_waits_for_the_last_user(rig: &Rig) -> Result<()> {
    let pool = rig.context.pool(Kind::Device).create()?;
    let (home, other) = (rig.context.stream()?, rig.context.stream()?);
    let used = pool.alloc_on::<u8>(&home, 100)?.as_ptr();
    let mut successor = pool.alloc_uninit_on::<u8>(&home, 100)?;
    assert_eq!(successor.as_ptr(), used);
    other.fill(&mut successor, 1)?;
    other.synchronize()?;
    assert!(home.is_idle()?);
    assert_eq!(successor.to_vec()?, [1; 100]);
    Ok(())
}

fn a_kernel_with_a_bare_pointer_holds_back_reuse(rig: &Rig) -> Result<()> {
    let stream = rig.context.stream()?;
    for kind in rig.pool_kinds() {
        let pool = rig.context.pool(kind).limit(GRANULARITY).create()?;
        let buffer = pool.alloc_uninit_on::<u8>(&stream, GRANULARITY)?;
        rig.simulator().launch(&stream, buffer.as_ptr(), buffer.len())?;
        drop(buffer);
        assert!(!stream.is_idle()?);
        let _successor = pool.alloc::<u8>(GRANULARITY)?;
        assert!(stream.is_idle()?);
    }
    Ok(())
}

fn a_loan_orders_other_streams_and_the_host(rig: &Rig) -> Result<()> {
    let (first, second) = (rig.context.stream()?, rig.context.stream()?);
    let mut buffer = rig.context.alloc::<u8>(Kind::Mapped, 100)?;
    drop(first.lend_mut(&mut buffer)?);
    drop(second.lend(&buffer)?);
    buffer.host()?;
    assert!(first.is_idle()? && !second.is_idle()?);
    buffer.host_mut()?;
    assert!(second.is_idle()?);
    Ok(())
}

fn readers_do_not_wait_for_each_other(rig: &Rig) -> Result<()> {
    let (first, second) = (rig.context.stream()?, rig.context.stream()?);
    let [source, mut a, mut b] =
        [(); 3].map(|()| rig.context.alloc::<u8>(Kind::Device, 9).unwrap());
    first.copy(&mut a, &source)?;
    second.copy(&mut b, &source)?;
    assert_eq!((b.to_vec()?, source.to_vec()?), (vec![0; 9], vec![0; 9]));
    assert!(!first.is_idle()?);
    Ok(())
}

fn trim_neither_waits_nor_takes_what_a_stream_uses(rig: &Rig) -> Result<()> {
    let stream = rig.context.stream()?;
    for pool in rig.pools()? {
        drop(pool.alloc_on::<u8>(&stream, 256 * KIB)?);
        pool.trim(0)?;
        assert_eq!(pool.usage().reserved, 256 * KIB);
        rig.simulator().advance(&stream, 1)?;
        pool.trim(0)?;
        assert_eq!(pool.usage().reserved, 0);
    }
    assert_eq!(rig.simulator().counts().waits, 0);
    Ok(())
}

fn a_stream_that_is_never_idle_still_gives_up_its_old_blocks(rig: &Rig) -> Result<()> {
    let (pool, stream) = (rig.context.pool(Kind::Pinned).create()?, rig.context.stream()?);
    let mut busy = rig.context.alloc::<u8>(Kind::Device, 1)?;
    (0..3).try_for_each(|_| stream.fill(&mut busy, 1))?;
    for _ in 0..200 {
        drop(pool.alloc_on::<u8>(&stream, 64 * KIB)?);
        rig.simulator().advance(&stream, 1)?;
    }
    assert!(!stream.is_idle()?);
    assert!(pool.usage().reserved <= 1 << 20, "{:?}", pool.usage());
    Ok(())
}

fn a_full_device_takes_back_every_pools_cache(rig: &Rig) -> Result<()> {
    let [first, second] = [(); 2].map(|()| rig.context.pool(Kind::Device).create().unwrap());
    let stream = rig.context.stream()?;
    let occupy = |mut buffer: Buffer<u8>| stream.lend_mut(&mut buffer).map(drop);
    occupy(first.alloc_uninit(CAPACITY)?)?;
    occupy(second.alloc_uninit(CAPACITY / 2)?)?;
    assert_eq!(first.usage().reserved, 0);
    occupy(second.alloc_uninit(CAPACITY)?)?;
    occupy(rig.context.alloc_uninit(Kind::Communication, CAPACITY)?)?;
    assert_eq!(second.usage().reserved, 0);
    Ok(())
}

fn a_full_device_fails_and_stays_usable(rig: &Rig) -> Result<()> {
    let pool = rig.context.pool(Kind::Device).create()?;
    // It is of another kind, and still the reason.
    let _half = rig.context.alloc_uninit::<u8>(Kind::DevicePinned, CAPACITY / 2)?;
    let report = out_of_memory(pool.alloc_uninit::<u8>(CAPACITY / 2 + 1));
    assert_eq!((report.live, report.cached, report.top.len()), (CAPACITY / 2, 0, 1));
    let _rest = pool.alloc_uninit::<u8>(CAPACITY / 2)?;
    assert_eq!(out_of_memory(rig.context.alloc::<u8>(Kind::Device, 1)).live, CAPACITY);
    Ok(())
}

fn managed_memory_may_exceed_the_device(rig: &Rig) -> Result<()> {
    let pool = rig.context_with(settings().managed(true))?.pool(Kind::Device).create()?;
    assert_eq!(pool.alloc_uninit::<u8>(2 * CAPACITY)?.len(), 2 * CAPACITY);
    Ok(())
}

fn a_loan_prefetches_only_if_that_is_set(rig: &Rig) -> Result<()> {
    for (is_set, so_far) in [(false, 1), (true, 3)] {
        let context = rig.context_with(settings().prefetch(is_set))?;
        let stream = context.stream()?;
        for kind in [Kind::Device, Kind::Managed(Attachment::Global)] {
            let buffer = context.alloc::<u8>(kind, 1)?;
            drop(stream.lend(&buffer)?);
            stream.prefetch(&buffer, Toward::Host)?;
        }
        assert_eq!(rig.simulator().counts().prefetches, so_far);
    }
    Ok(())
}

fn streams_that_come_and_go_do_not_pile_up(rig: &Rig) -> Result<()> {
    let (pools, mut lasting) = (rig.pools()?, rig.context.alloc::<u8>(Kind::Device, 1)?);
    for _ in 0..300 {
        let stream = rig.context.stream()?;
        stream.fill(&mut lasting, 1)?;
        pools.iter().try_for_each(|pool| pool.alloc_on::<u8>(&stream, 64 * KIB).map(drop))?;
        rig.simulator().advance(&stream, usize::MAX)?;
    }
    assert!(rig.simulator().counts().objects < 50, "{:?}", rig.simulator().counts());
    Ok(())
}

#[test]
fn free_blocks_merge_across_growth_where_memory_is_mapped() -> Result<()> {
    const PIECE: usize = 2 << 20;
    let simulator = Simulator::new(1 << 30);
    let pool = simulator.context_with(settings())?.pool(Kind::Device).create()?;
    let start = [(); 3].map(|()| pool.alloc_uninit::<u8>(PIECE).unwrap())[0].as_ptr();
    assert_eq!((simulator.counts().allocations, pool.usage().largest_free), (3, 3 * PIECE));

    // Only what is lacking is added.
    let mut whole = pool.alloc_uninit::<u8>(4 * PIECE)?;
    assert_eq!((whole.as_ptr(), pool.usage().reserved), (start, 4 * PIECE));
    whole.fill(1)?;
    drop((whole, pool));
    assert_unharmed(&simulator);
    Ok(())
}

#[test]
fn a_busy_streams_small_free_does_not_keep_the_memory_beside_it_from_others() -> Result<()> {
    const LARGE: usize = 64 << 20;
    let simulator = Simulator::new(1 << 30);
    let context = simulator.context_with(settings())?;
    let (pool, busy) = (context.pool(Kind::Device).create()?, context.stream()?);
    drop(pool.alloc_on::<u8>(&busy, 256)?);
    (0..8).try_for_each(|_| pool.alloc_uninit::<u8>(LARGE).map(drop))?;
    assert!(pool.usage().reserved < 2 * LARGE && !busy.is_idle()?);

    // The stream itself can still have the two as one.
    let reserved = pool.usage().reserved;
    drop(pool.alloc_uninit_on::<u8>(&busy, reserved)?);
    assert_eq!(pool.usage().reserved, reserved);
    Ok(())
}

#[test]
fn a_request_for_more_than_the_device_has_maps_nothing() -> Result<()> {
    let simulator = Simulator::new(1 << 30);
    let pool = simulator.context_with(settings())?.pool(Kind::Device).create()?;
    let (_live, before) = (pool.alloc_uninit::<u8>(1)?, simulator.counts().allocations);
    assert!(pool.alloc_uninit::<u8>(2 << 30).is_err());
    assert_eq!(simulator.counts().allocations, before);
    Ok(())
}

#[test]
fn mapping_makes_one_buffer_of_the_gaps_between_others() -> Result<()> {
    let simulator = Simulator::new(8 * GRANULARITY).with_granularity(GRANULARITY);
    let pool = simulator.context_with(settings())?.pool(Kind::Device).create()?;
    let all = [(); 8].map(|()| pool.alloc::<u8>(GRANULARITY).unwrap());
    let kept: Vec<_> = all.into_iter().step_by(2).collect();
    assert_eq!(pool.usage().largest_free, GRANULARITY);
    assert_eq!(pool.alloc::<u8>(4 * GRANULARITY)?.len(), 4 * GRANULARITY);
    drop((kept, pool));
    assert_unharmed(&simulator);
    Ok(())
}

#[test]
fn a_growth_that_fails_midway_leaves_nothing_mapped() -> Result<()> {
    let simulator = Simulator::new(1 << 30);
    let context = simulator.context_with(settings())?;
    let _most = context.alloc_uninit::<u8>(Kind::Device, 800 << 20)?;
    let pool = context.pool(Kind::Device).create()?;
    assert_eq!(out_of_memory(pool.alloc_uninit::<u8>(300 << 20)).cached, 0);
    assert_eq!((simulator.counts().device_bytes, simulator.faults()), (800 << 20, vec![]));
    Ok(())
}
