//! Buffers, their slices and cursors, and the calls that block.

use std::fmt::Debug;
use std::io::{ErrorKind, Read, Seek, SeekFrom, Write};
use std::ops::Bound;

use farside_gpumem::{Context, Kind, Pod, Result, Simulator, SliceMut};

use crate::rig::{Rig, assert_misuse, assert_unharmed, numbers, out_of_memory, settings};

on_every_driver! {
    any_kind_is_copied_to_any_other,
    any_kind_is_copied_to_and_from_another_device_on_one_thread,
    a_long_copy_between_devices_arrives_whole,
    a_copy_between_unequal_lengths_is_refused,
    a_slice_changes_only_its_own_elements,
    a_range_that_reaches_outside_is_refused,
    one_half_of_a_buffer_is_copied_to_the_other,
    elements_of_any_size_are_filled_in,
    a_cursor_reads_writes_and_seeks_within_its_buffer,
    an_empty_buffer_allows_every_call,
    elements_of_no_size_allow_every_call,
    an_absurd_length_is_an_error,
}

fn copy_between(to: (&Context, Kind), from: (&Context, Kind), len: usize) -> Result<()> {
    let (mut source, mut target) = (from.0.alloc(from.1, len)?, to.0.alloc(to.1, len)?);
    let (expected, stream) = (numbers(1, len), from.0.stream()?);
    source.copy_from_slice(&expected)?;
    // Both have work outstanding, which the copy must come after.
    stream.fill(source.slice_mut(..1)?, 9)?;
    to.0.stream()?.fill(&mut target, 8)?;
    target.copy_from(&source)?;
    source.fill(0)?;
    let found = target.to_vec()?;
    assert!(found[0] == 9 && found[1..] == expected[1..], "{} to {}", from.1, to.1);
    Ok(())
}

fn any_kind_is_copied_to_any_other(rig: &Rig) -> Result<()> {
    let mut pairs = rig.kinds().flat_map(|to| rig.kinds().map(move |from| (to, from)));
    pairs.try_for_each(|(to, from)| copy_between((&rig.context, to), (&rig.context, from), 301))
}

fn any_kind_is_copied_to_and_from_another_device_on_one_thread(rig: &Rig) -> Result<()> {
    let simulator = Simulator::new(1 << 20);
    for other in [simulator.context_with(settings())?, rig.context_with(settings())?] {
        let is_host = other.name() == "host";
        for &theirs in Kind::ALL.iter().filter(|kind| !(is_host && kind.needs_device())) {
            for ours in rig.kinds() {
                copy_between((&rig.context, ours), (&other, theirs), 33)?;
                copy_between((&other, theirs), (&rig.context, ours), 33)?;
            }
        }
    }
    assert_unharmed(&simulator);
    Ok(())
}

fn a_long_copy_between_devices_arrives_whole(rig: &Rig) -> Result<()> {
    // It takes several stages, which the pattern does not divide.
    const LEN: usize = 3_000_000;
    let other = Simulator::new(16 << 20).context_with(settings())?;
    let mut source = other.alloc::<[u8; 3]>(Kind::Device, LEN)?;
    source.fill([1, 2, 3])?;
    let kind = if rig.has_device() { Kind::Device } else { Kind::Host };
    let mut target = rig.context.alloc(kind, LEN)?;
    target.copy_from(&source)?;
    assert!(target.to_vec()?.as_flattened() == [1, 2, 3].repeat(LEN));
    Ok(())
}

fn a_copy_between_unequal_lengths_is_refused(rig: &Rig) -> Result<()> {
    for kind in rig.kinds() {
        let (mut four, five) = (rig.context.alloc::<u32>(kind, 4)?, rig.context.alloc(kind, 5)?);
        assert_misuse(four.copy_from(&five), "5 elements into 4");
        assert_misuse(four.copy_from_slice(&[1; 3]), "3 elements into 4");
        assert_misuse(four.copy_to_slice(&mut [1; 5]), "4 elements into 5");
        assert_misuse(rig.context.stream()?.copy(&mut four, &five), "5 elements into 4");
        assert_eq!(four.to_vec()?, [0; 4]);
    }
    Ok(())
}

fn a_slice_changes_only_its_own_elements(rig: &Rig) -> Result<()> {
    for kind in rig.kinds() {
        let mut buffer = rig.context.alloc::<u16>(kind, 8)?;
        let mut middle = buffer.slice_mut(1..=6)?;
        middle.fill(7)?;
        middle.slice_mut(1..3)?.copy_from_slice(&[1, 2])?;
        middle.slice_mut(5..)?.fill_bytes(1)?;
        assert_eq!(buffer.to_vec()?, [0, 7, 1, 2, 7, 7, 257, 0], "{kind}");

        let part = buffer.slice(2..)?.slice(1..3)?;
        assert_eq!((part.len(), part.byte_len(), part.kind()), (2, 4, kind));
        assert_eq!((part.as_ptr(), part.to_vec()?), (buffer.as_ptr().wrapping_add(3), vec![2, 7]));
    }
    Ok(())
}

fn a_range_that_reaches_outside_is_refused(rig: &Rig) -> Result<()> {
    use Bound::{Excluded, Included, Unbounded};
    let mut buffer = rig.context.alloc::<u64>(Kind::Host, 4)?;
    for range in [
        (Unbounded, Included(4)),
        (Included(5), Unbounded),
        (Included(3), Excluded(2)),
        (Unbounded, Included(usize::MAX)),
        (Excluded(usize::MAX), Unbounded),
        // In bytes, this would wrap round to a range inside.
        (Included(0), Excluded(usize::MAX / 8 + 2)),
    ] {
        assert_misuse(buffer.slice(range), "within 4 elements");
        assert_misuse(buffer.slice_mut(range), "within 4 elements");
    }
    assert_misuse(buffer.slice(..2)?.slice(..3), "within 2 elements");
    assert_misuse(SliceMut::from(&mut buffer).split_at(5), "within 4 elements");
    assert!(buffer.slice(4..)?.is_empty());
    Ok(())
}

fn one_half_of_a_buffer_is_copied_to_the_other(rig: &Rig) -> Result<()> {
    let stream = rig.context.stream()?;
    for kind in rig.kinds() {
        let mut buffer = rig.context.alloc::<u8>(kind, 4)?;
        let (mut low, mut high) = SliceMut::from(&mut buffer).split_at(2)?;
        low.copy_from_slice(&[1, 2])?;
        stream.copy(&mut high, low.as_slice())?;
        low.slice_mut(..1)?.copy_from(high.as_slice().slice(1..)?)?;
        assert_eq!(buffer.to_vec()?, [2, 2, 1, 2], "{kind}");
    }
    Ok(())
}

fn elements_of_any_size_are_filled_in(rig: &Rig) -> Result<()> {
    fn check<T: Pod + PartialEq + Debug>(rig: &Rig, value: T) -> Result<()> {
        let stream = rig.context.stream()?;
        for (kind, len) in rig.kinds().flat_map(|kind| [(kind, 1), (kind, 2), (kind, 77)]) {
            let mut buffer = rig.context.alloc::<T>(kind, 2 * len + 3)?;
            buffer.slice_mut(1..=len)?.fill(value)?;
            stream.fill(buffer.slice_mut(len + 2..2 * len + 2)?, value)?;
            let (gap, run) = (vec![T::zeroed()], vec![value; len]);
            assert_eq!(buffer.to_vec()?, [&gap[..], &run, &gap, &run, &gap].concat(), "{kind}");
        }
        Ok(())
    }
    fn bytes<const N: usize>() -> [u8; N] {
        std::array::from_fn(|n| n as u8 | 0x80)
    }
    check(rig, 0x0102_u16)?;
    check(rig, -1.5_f32)?;
    check(rig, 0x0102_0304_0506_0708_u64)?;
    check(rig, [9_u8; 5])?;
    // These start at addresses that are no multiple of their size, or of anything.
    check(rig, bytes::<1>())?;
    check(rig, bytes::<3>())?;
    check(rig, bytes::<4>())?;
    check(rig, bytes::<7>())?;
    check(rig, bytes::<12>())?;
    check(rig, bytes::<301>())
}

fn a_cursor_reads_writes_and_seeks_within_its_buffer(rig: &Rig) -> Result<()> {
    for kind in rig.kinds() {
        let mut buffer = rig.context.alloc::<[u8; 2]>(kind, 4)?;
        let (mut cursor, mut read) = (buffer.cursor(), Vec::new());
        cursor.write_all(b"abc").unwrap();
        assert_eq!(cursor.seek(SeekFrom::End(-2)).unwrap(), 6);
        assert_eq!(cursor.write(b"xyz").unwrap(), 2);
        assert_eq!(cursor.write_all(b"z").unwrap_err().kind(), ErrorKind::WriteZero);
        assert_eq!(cursor.seek(SeekFrom::Current(-9)).unwrap_err().kind(), ErrorKind::InvalidInput);
        assert_eq!(cursor.seek(SeekFrom::Current(-7)).unwrap(), 1);
        cursor.read_to_end(&mut read).unwrap();
        assert_eq!(read, b"bc\0\0\0xy");

        cursor.seek(SeekFrom::Start(u64::MAX)).unwrap();
        assert_eq!((cursor.read(&mut read).unwrap(), cursor.write(b"a").unwrap()), (0, 0));
        assert!(cursor.seek(SeekFrom::Current(1)).is_err());
        assert_eq!(buffer.to_vec()?.as_flattened(), b"abc\0\0\0xy");
    }
    Ok(())
}

fn use_no_bytes<T: Pod>(rig: &Rig, len: usize) -> Result<()> {
    let (stream, pools) = (rig.context.stream()?, rig.pools()?);
    let own = rig.kinds().map(|kind| rig.context.alloc::<T>(kind, len));
    let pooled = pools.iter().flat_map(|pool| [pool.alloc(len), pool.alloc_on(&stream, len)]);
    for buffer in own.chain(pooled) {
        let mut buffer = buffer?;
        let other = rig.context.alloc::<T>(buffer.kind(), len)?;
        assert_eq!((buffer.len(), buffer.byte_len()), (len, 0));
        assert_ne!(buffer.as_ptr(), other.as_ptr());
        buffer.fill(T::zeroed())?;
        buffer.fill_bytes(1)?;
        buffer.copy_from(&other)?;
        buffer.copy_from_slice(&other.to_vec()?)?;
        stream.fill(&mut buffer, T::zeroed())?;
        stream.copy(&mut buffer, &other)?;
        assert_eq!(buffer.cursor().write(b"a").unwrap(), 0);
        assert_eq!(buffer.slice(len / 2..)?.to_vec()?.len(), len - len / 2);
        if buffer.kind().is_host_visible() {
            assert_eq!(buffer.host_mut()?.len(), len);
        }
    }
    Ok(())
}

fn an_empty_buffer_allows_every_call(rig: &Rig) -> Result<()> {
    use_no_bytes::<u64>(rig, 0)
}

fn elements_of_no_size_allow_every_call(rig: &Rig) -> Result<()> {
    use_no_bytes::<()>(rig, 5)?;
    use_no_bytes::<[u64; 0]>(rig, usize::MAX)
}

fn an_absurd_length_is_an_error(rig: &Rig) -> Result<()> {
    let (stream, pools) = (rig.context.stream()?, rig.pools()?);
    for len in [usize::MAX, usize::MAX / 8 + 2, isize::MAX as usize / 8 + 1] {
        assert_misuse(rig.context.alloc::<u64>(Kind::Host, len), "fit no memory");
        assert_misuse(pools[0].alloc::<u64>(len), "fit no memory");
    }
    for bytes in [isize::MAX as usize, 1 << 60] {
        for kind in rig.kinds() {
            assert_eq!(out_of_memory(rig.context.alloc::<u8>(kind, bytes)).asked, bytes);
        }
        for pool in &pools {
            let _small = pool.alloc::<u8>(1)?;
            assert_eq!(out_of_memory(pool.alloc::<u8>(bytes)).asked, bytes);
            assert_eq!(out_of_memory(pool.alloc_on::<u8>(&stream, bytes)).asked, bytes);
        }
    }
    Ok(())
}
