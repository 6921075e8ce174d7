//! Figures, the leak check and traces.

use farside_gpumem::{Error, Kind, Result, Simulator, Trace};

use crate::rig::{KIB, Rig, out_of_memory, settings};

on_every_driver! {
    each_kind_has_its_own_figures_and_peaks,
    the_totals_peak_with_their_sum,
    what_a_pool_caches_is_apart_from_what_is_in_use,
    the_report_has_a_row_for_each_kind_that_was_used,
    the_leak_check_names_each_call_site_of_every_kind,
    running_out_names_the_five_largest_call_sites,
    a_trace_has_one_kind_and_starts_with_what_is_alive,
}

fn each_kind_has_its_own_figures_and_peaks(rig: &Rig) -> Result<()> {
    let mut kept = Vec::new();
    for (n, kind) in (1..).zip(rig.kinds()) {
        kept.push(rig.context.alloc::<u16>(kind, 100 * n)?);
        drop(rig.context.alloc::<u8>(kind, 1000)?);
        drop(rig.context.alloc::<u8>(kind, 10)?);
    }
    for (n, kind) in (1..).zip(rig.kinds()) {
        let usage = rig.context.ledger().report().of(kind);
        assert_eq!((usage.live.now, usage.live.peak), (200 * n, 200 * n + 1000), "{kind}");
        assert_eq!((usage.reserved, usage.cached()), (usage.live, 0), "{kind}");
    }
    Ok(())
}

fn the_totals_peak_with_their_sum(rig: &Rig) -> Result<()> {
    drop(rig.context.alloc::<u8>(Kind::Host, 150)?);
    let all = rig.kinds().map(|kind| rig.context.alloc::<u8>(kind, 100));
    let all = all.collect::<Result<Vec<_>>>()?;
    let locked = if rig.has_device() { 200 } else { 100 };
    let report = rig.context.ledger().report();
    assert_eq!((report.page_locked().now, report.host().now), (locked, locked + 100));
    drop(all);
    let report = rig.context.ledger().report();
    assert_eq!((report.page_locked().now, report.host().now), (0, 0));
    assert_eq!((report.page_locked().peak, report.host().peak), (locked, locked + 100));
    Ok(())
}

fn what_a_pool_caches_is_apart_from_what_is_in_use(rig: &Rig) -> Result<()> {
    for (kind, pool) in rig.pool_kinds().zip(rig.pools()?) {
        let _kept = pool.alloc::<u8>(1000)?;
        drop(pool.alloc::<u8>(500)?);
        let (usage, reserved) = (rig.context.ledger().report().of(kind), pool.usage().reserved);
        assert_eq!((usage.live.now, usage.live.peak), (1000, 1500));
        assert_eq!((usage.reserved.now, usage.cached()), (reserved, reserved - 1000));
    }
    Ok(())
}

fn the_report_has_a_row_for_each_kind_that_was_used(rig: &Rig) -> Result<()> {
    let _kept = rig.context.alloc::<u8>(Kind::Pinned, 300)?;
    drop(rig.context.alloc::<u8>(Kind::Pinned, 50)?);
    let table = rig.context.ledger().report().to_string();
    let rows = table.lines().map(|row| row.split_whitespace().collect::<Vec<_>>().join(" "));
    let expected = [
        "bytes in use peak in use cached reserved peak reserved",
        "pinned 300 350 0 300 350",
        "all page-locked 300 350",
        "all on the host 300 350",
    ];
    assert_eq!(rows.collect::<Vec<_>>(), expected);
    assert!(table.lines().all(|row| row.len() == table.find('\n').unwrap()), "{table}");
    Ok(())
}

fn the_leak_check_names_each_call_site_of_every_kind(rig: &Rig) -> Result<()> {
    let (context, stream, mut kept, mut expected) =
        (&rig.context, rig.context.stream()?, Vec::new(), Vec::new());
    let mut keep = |buffer: farside_gpumem::Buffer<u8>, line| {
        expected.push((file!(), line, buffer.kind(), buffer.len()));
        kept.push(buffer);
    };
    for (n, kind) in rig.kinds().enumerate() {
        keep(context.alloc(kind, n)?, line!());
        keep(context.alloc_uninit(kind, 10 + n)?, line!());
    }
    for (n, pool) in rig.pools()?.into_iter().enumerate() {
        keep(pool.alloc(20 + n)?, line!());
        keep(pool.alloc_uninit(30 + n)?, line!());
        keep(pool.alloc_on(&stream, 40 + n)?, line!());
        keep(pool.alloc_uninit_on(&stream, 50 + n)?, line!());
    }
    expected.sort_by_key(|site| std::cmp::Reverse(site.3));

    let error = context.ledger().check_leaks().unwrap_err();
    assert_eq!(error.to_string().matches(file!()).count(), expected.len(), "{error}");
    let Error::Leaks(sites) = error else { panic!("{error:?}") };
    let found = sites.iter().map(|it| (it.location.file(), it.location.line(), it.kind, it.bytes));
    assert_eq!(found.collect::<Vec<_>>(), expected);
    drop(kept);
    context.ledger().check_leaks()
}

fn running_out_names_the_five_largest_call_sites(rig: &Rig) -> Result<()> {
    let (context, kind) = (&rig.context, Kind::Pinned);
    let _kept = [
        context.alloc::<u8>(kind, 3)?,
        context.alloc(kind, 1)?,
        context.alloc(kind, 6)?,
        context.alloc(kind, 2)?,
        context.alloc(kind, 5)?,
        context.alloc(kind, 4)?,
        context.alloc(Kind::Host, 100)?,
    ];
    let report = out_of_memory(context.pool(kind).limit(0).create()?.alloc::<u8>(1));
    assert_eq!(report.top.iter().map(|site| site.bytes).collect::<Vec<_>>(), [6, 5, 4, 3, 2]);
    Ok(())
}

fn a_trace_has_one_kind_and_starts_with_what_is_alive(rig: &Rig) -> Result<()> {
    let csv = |trace: Trace| {
        let mut text = Vec::new();
        trace.write_csv(&mut text).unwrap();
        String::from_utf8(text).unwrap()
    };
    let (ledger, stream) = (rig.context.ledger(), rig.context.stream()?);
    for (kind, pool) in rig.pool_kinds().zip(rig.pools()?) {
        drop(pool.alloc::<u8>(5)?);
        let early = pool.alloc::<u8>(10)?;
        ledger.start_trace(kind);
        let (late, own) = (pool.alloc_on::<u16>(&stream, 10)?, rig.context.alloc::<u8>(kind, 30)?);
        let [a, b, c] = [early.as_ptr().addr(), late.as_ptr().addr(), own.as_ptr().addr()];
        drop((late, early, rig.context.alloc::<u8>(Kind::Host, 40)?));
        let expected = format!(
            "action,addr,size,stream\nalloc,{a},10,0\nalloc,{b},20,1\nalloc,{c},30,0\n\
             free,{b},20,1\nfree,{a},10,0\n"
        );
        assert_eq!(csv(ledger.stop_trace()), expected);
        drop(own);
        assert_eq!(csv(ledger.stop_trace()), "action,addr,size,stream\n");
    }
    Ok(())
}

#[test]
fn a_main_that_returns_an_error_prints_its_message() -> Result<()> {
    let context = Simulator::new(KIB).context_with(settings())?;
    let _held = context.alloc::<u8>(Kind::Device, KIB)?;
    let leaks = context.ledger().check_leaks().unwrap_err();
    assert!(format!("{leaks:?}").starts_with("memory is still allocated:\n  1024 bytes of"));
    let full = out_of_memory(context.alloc::<u8>(Kind::Device, 1));
    assert_eq!(format!("{full:?}"), full.to_string());
    Ok(())
}
