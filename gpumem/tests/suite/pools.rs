//! Pools, as far as every driver shows them alike.

use std::any::Any;
use std::sync::mpsc;
use std::thread;

use farside_gpumem::{Buffer, Error, Kind, Pool, Result, Simulator};

use crate::rig::{KIB, Rig, assert_empty, assert_misuse, out_of_memory, settings};

on_every_driver! {
    a_pool_is_of_device_or_pinned_memory,
    a_pool_refuses_a_stream_of_another_context,
    reused_memory_is_zeroed_unless_asked_otherwise,
    a_block_is_split_and_merged_again,
    a_pool_stays_within_its_limit,
    a_limit_of_nothing_gives_nothing,
    trim_and_release_give_back_only_what_is_free,
    a_full_pool_waits_for_pending_frees,
    running_out_says_where_the_memory_went,
    a_freed_block_is_kept_for_every_stream_that_still_reads_it,
    buffer_pool_stream_and_context_are_dropped_in_any_order,
    a_buffer_works_after_its_pool_stream_and_context_are_gone,
    threads_that_fit_a_limit_together_never_run_out,
    threads_share_a_pool_and_free_each_others_buffers,
}

/// Below a GPU's granularity, and little enough to lock.
const LIMIT: usize = 256 * KIB;

fn limited(rig: &Rig) -> Result<Vec<Pool>> {
    rig.pool_kinds().map(|kind| rig.context.pool(kind).limit(LIMIT).create()).collect()
}

fn a_pool_is_of_device_or_pinned_memory(rig: &Rig) -> Result<()> {
    for &kind in Kind::ALL {
        match (kind, rig.context.pool(kind).create()) {
            (Kind::Device, pool) if !rig.has_device() => {
                assert!(matches!(pool, Err(Error::NoDevice(why)) if why.contains("needs a GPU")));
            }
            (Kind::Device | Kind::Pinned, pool) => assert_eq!(pool?.alloc::<u8>(1)?.kind(), kind),
            (_, pool) => assert_misuse(pool, "device or pinned"),
        }
    }
    Ok(())
}

fn a_pool_refuses_a_stream_of_another_context(rig: &Rig) -> Result<()> {
    let stream = rig.context_with(settings())?.stream()?;
    for pool in rig.pools()? {
        assert_misuse(pool.alloc_on::<u8>(&stream, 1), "another context");
    }
    Ok(())
}

fn reused_memory_is_zeroed_unless_asked_otherwise(rig: &Rig) -> Result<()> {
    let stream = rig.context.stream()?;
    for pool in limited(rig)? {
        // There is room for one, so each has the memory of the last.
        let dirty = |mut buffer: Buffer<u8>| stream.fill(&mut buffer, 0xee);
        dirty(pool.alloc_uninit(LIMIT)?)?;
        for round in 0..4 {
            let buffer = if round < 2 { pool.alloc(LIMIT) } else { pool.alloc_on(&stream, LIMIT) }?;
            assert!(buffer.to_vec()? == [0; LIMIT]);
            dirty(buffer)?;
        }
        assert!(pool.alloc_uninit_on::<u8>(&stream, LIMIT)?.to_vec()? == [0xee; LIMIT]);
    }
    Ok(())
}

fn a_block_is_split_and_merged_again(rig: &Rig) -> Result<()> {
    for pool in limited(rig)? {
        let start = pool.alloc_uninit::<u8>(LIMIT)?.as_ptr();
        let parts = (0..64).map(|_| pool.alloc_uninit::<u8>(LIMIT / 64));
        let mut parts = parts.collect::<Result<Vec<_>>>()?;
        parts.sort_by_key(Buffer::as_ptr);
        for (n, part) in parts.iter().enumerate() {
            assert_eq!(part.as_ptr(), start.wrapping_add(n * LIMIT / 64));
        }
        assert_eq!((pool.usage().live, pool.usage().largest_free), (LIMIT, 0));
        fastrand::Rng::with_seed(1).shuffle(&mut parts);
        drop(parts);
        assert_eq!((pool.usage().live, pool.usage().largest_free), (0, LIMIT));
    }
    Ok(())
}

fn a_pool_stays_within_its_limit(rig: &Rig) -> Result<()> {
    for pool in limited(rig)? {
        let report = out_of_memory(pool.alloc::<u8>(LIMIT + 1));
        assert!(report.cause.contains(&format!("limit is {LIMIT}")), "{report}");
        let all: Vec<_> = (0..100).map_while(|_| pool.alloc::<u8>(4 * KIB).ok()).collect();
        assert_eq!((all.len(), pool.usage().reserved), (64, LIMIT));
        assert_eq!(rig.context.ledger().report().of(all[0].kind()).reserved.peak, LIMIT);
    }
    Ok(())
}

fn a_limit_of_nothing_gives_nothing(rig: &Rig) -> Result<()> {
    for kind in rig.pool_kinds() {
        let pool = rig.context.pool(kind).limit(0).create()?;
        assert_eq!(out_of_memory(pool.alloc::<u8>(1)).kind, kind);
    }
    Ok(())
}

fn trim_and_release_give_back_only_what_is_free(rig: &Rig) -> Result<()> {
    let stream = rig.context.stream()?;
    for (kind, pool) in rig.pool_kinds().zip(rig.pools()?) {
        // No less than a pool grows by.
        let piece = if kind == Kind::Device { 2 << 20 } else { 256 * KIB };
        let [a, mut kept, c] = [(); 3].map(|()| pool.alloc::<u8>(piece).unwrap());
        kept.fill(3)?;
        drop((a, c));
        for (keep, pieces) in [(usize::MAX, 3), (3 * piece, 3), (2 * piece, 2), (0, 1)] {
            pool.trim(keep)?;
            assert_eq!(pool.usage().reserved, pieces * piece, "{kind}, keeping {keep}");
        }
        drop(pool.alloc_on::<u8>(&stream, piece)?);
        pool.release()?;
        assert_eq!(pool.usage().reserved, piece);
        assert!(kept.to_vec()? == vec![3; piece]);
        drop(kept);
        pool.release()?;
        assert_empty(&rig.context);
    }
    Ok(())
}

fn a_full_pool_waits_for_pending_frees(rig: &Rig) -> Result<()> {
    let streams = [rig.context.stream()?, rig.context.stream()?, rig.context.stream()?];
    for pool in limited(rig)? {
        let halves = [0, 1].map(|n| pool.alloc_on::<u8>(&streams[n], LIMIT / 2).unwrap());
        drop(halves);
        let mut whole = pool.alloc_uninit_on::<u8>(&streams[2], LIMIT)?;
        streams[2].fill(&mut whole, 1)?;
        streams.iter().rev().try_for_each(|stream| stream.synchronize())?;
        assert!(whole.to_vec()? == [1; LIMIT]);
    }
    Ok(())
}

fn running_out_says_where_the_memory_went(rig: &Rig) -> Result<()> {
    for (kind, pool) in rig.pool_kinds().zip(limited(rig)?) {
        drop(pool.alloc_uninit::<u8>(LIMIT)?);
        let (_small, small_line) = (pool.alloc::<u8>(16 * KIB)?, line!());
        let gap = pool.alloc::<u8>(96 * KIB)?;
        let (_large, large_line) = ([(); 2].map(|()| pool.alloc::<u8>(56 * KIB)), line!());
        drop(gap);

        let report = out_of_memory(pool.alloc::<u32>(25 * KIB));
        assert_eq!((report.kind, report.asked, report.live), (kind, 100 * KIB, 128 * KIB));
        assert_eq!((report.cached, report.largest_free), (128 * KIB, 96 * KIB));
        let top: Vec<_> = report.top.iter().map(|it| (it.location.line(), it.bytes)).collect();
        assert_eq!(top, [(large_line, 112 * KIB), (small_line, 16 * KIB)]);
        for words in ["102400", "131072", "98304", &format!("{}:{large_line}", file!())] {
            assert!(report.to_string().contains(words), "{report}");
        }
        assert_eq!(pool.alloc::<u8>(96 * KIB)?.len(), 96 * KIB);
    }
    Ok(())
}

fn a_freed_block_is_kept_for_every_stream_that_still_reads_it(rig: &Rig) -> Result<()> {
    let [home, first, second] = [(); 3].map(|()| rig.context.stream().unwrap());
    for pool in limited(rig)? {
        let mut copies = [(); 2].map(|()| rig.context.alloc::<u8>(Kind::Pinned, KIB).unwrap());
        let mut source = pool.alloc_on::<u8>(&home, LIMIT)?;
        home.fill(&mut source, 1)?;
        first.copy(&mut copies[0], source.slice(..KIB)?)?;
        second.copy(&mut copies[1], source.slice(LIMIT - KIB..)?)?;
        drop(source);
        home.fill(&mut pool.alloc_uninit_on::<u8>(&home, LIMIT)?, 2)?;
        home.synchronize()?;
        assert_eq!([copies[0].host()?, copies[1].host()?], [[1; KIB]; 2]);
    }
    Ok(())
}

fn buffer_pool_stream_and_context_are_dropped_in_any_order(rig: &Rig) -> Result<()> {
    for (kind, order) in rig.pool_kinds().flat_map(|kind| (0..24).map(move |order| (kind, order))) {
        let context = rig.context_with(settings())?;
        let (pool, stream) = (context.pool(kind).create()?, context.stream()?);
        let mut buffer = pool.alloc_on::<u8>(&stream, 100)?;
        let mut witness = rig.context.alloc::<u8>(Kind::Host, 100)?;
        stream.fill(&mut buffer, order as u8 + 1)?;
        stream.copy(&mut witness, &buffer)?;

        let mut left: Vec<Box<dyn Any>> =
            vec![Box::new(buffer), Box::new(pool), Box::new(stream), Box::new(context)];
        for position in [order / 6, order / 2 % 3, order % 2, 0] {
            drop(left.remove(position));
        }
        assert_eq!(witness.host()?, [order as u8 + 1; 100]);
    }
    Ok(())
}

fn a_buffer_works_after_its_pool_stream_and_context_are_gone(rig: &Rig) -> Result<()> {
    for kind in rig.pool_kinds() {
        let context = rig.context_with(settings())?;
        let mut buffer = context.pool(kind).create()?.alloc_on::<u8>(&context.stream()?, 3)?;
        drop(context);
        buffer.slice_mut(1..)?.fill(4)?;
        assert_eq!(buffer.to_vec()?, [0, 4, 4]);
    }
    Ok(())
}

fn threads_that_fit_a_limit_together_never_run_out(rig: &Rig) -> Result<()> {
    const THREADS: usize = 4;
    for pool in limited(rig)? {
        let churn = || -> Result<()> {
            let streams = [rig.context.stream()?, rig.context.stream()?];
            let mut turns = streams.iter().cycle().take(1000);
            turns.try_for_each(|stream| {
                let mut buffer = pool.alloc_uninit_on::<u8>(stream, LIMIT / THREADS)?;
                stream.fill(buffer.slice_mut(..1)?, 1)
            })
        };
        let outcomes =
            thread::scope(|scope| [(); THREADS].map(|()| scope.spawn(churn)).map(|it| it.join()));
        outcomes.into_iter().try_for_each(|outcome| outcome.unwrap())?;
    }
    Ok(())
}

fn threads_share_a_pool_and_free_each_others_buffers(rig: &Rig) -> Result<()> {
    let common = rig.context.stream()?;
    for pool in rig.pools()? {
        let (sender, receiver) = mpsc::sync_channel::<(u32, Buffer<u32>)>(4);
        let produce = |seed: u32, sender: mpsc::SyncSender<_>| -> Result<()> {
            let (own, mut random) = (rig.context.stream()?, fastrand::Rng::with_seed(seed.into()));
            for value in (0..100).map(|n| seed << 16 | n) {
                let (stream, len) =
                    (if random.bool() { &own } else { &common }, random.usize(1..2000));
                let mut scratch = pool.alloc_uninit_on(stream, len)?;
                let mut result = pool.alloc_uninit(len)?;
                stream.fill(&mut scratch, value)?;
                own.copy(&mut result, &scratch)?;
                sender.send((value, result)).unwrap();
                if value % 25 == 0 {
                    pool.trim(0)?;
                }
            }
            Ok(())
        };
        let checked = thread::scope(|scope| {
            for (seed, sender) in (1..).zip(vec![sender; 3]) {
                scope.spawn(move || produce(seed, sender).unwrap());
            }
            let is_whole = |(value, buffer): &(u32, Buffer<u32>)| {
                buffer.to_vec().unwrap() == vec![*value; buffer.len()]
            };
            receiver.into_iter().filter(is_whole).count()
        });
        assert_eq!((checked, pool.usage().live), (300, 0));
    }
    Ok(())
}

#[test]
fn a_pool_that_cannot_grow_finds_the_one_block_that_fits_among_thousands() -> Result<()> {
    // Both sizes are in one class, and the one that fits is the last in it.
    let (fits, too_small, holes) = (32 * KIB + 256, 32 * KIB, 2000);
    let all = fits + 256 + holes * (too_small + 256);
    let context = Simulator::new(all).without_mapping().context_with(settings())?;
    let (pool, stream) = (context.pool(Kind::Device).create()?, context.stream()?);
    let alloc = |bytes| pool.alloc_uninit_on::<u8>(&stream, bytes);
    drop(alloc(all)?);
    let sizes = [fits].into_iter().chain([too_small].repeat(holes));
    let pairs = sizes.map(|bytes| Ok((alloc(bytes)?, alloc(256)?)));
    let (freed, _fences): (Vec<_>, Vec<_>) = pairs.collect::<Result<_>>()?;
    let hole = freed[0].as_ptr();
    drop(freed);
    assert_eq!(alloc(fits)?.as_ptr(), hole);
    Ok(())
}

#[test]
fn a_pool_lets_go_of_streams_that_it_has_no_block_of() -> Result<()> {
    for kind in [Kind::Device, Kind::Pinned] {
        let simulator = Simulator::new(1 << 30);
        let context = simulator.context_with(settings())?;
        let pool = context.pool(kind).limit(LIMIT).create()?;
        for _ in 0..100 {
            drop(pool.alloc_on::<u8>(&context.stream()?, LIMIT)?);
            out_of_memory(pool.alloc_on::<u8>(&context.stream()?, 2 * LIMIT));
        }
        assert!(simulator.counts().objects < 10, "{kind}: {:?}", simulator.counts());
    }
    Ok(())
}
