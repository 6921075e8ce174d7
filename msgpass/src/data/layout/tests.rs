//! Layouts against plain lists of positions.

use std::collections::HashSet;
use std::ops::Range;

use fastrand::Rng;

use super::tree::MAX_ELEMENTS;
use super::{Layout, overlap};
use crate::error::{Error, Result};

const SEEDS: u64 = if cfg!(miri) { 30 } else { 2000 };
const UNITS: [usize; 7] = [1, 2, 3, 4, 8, 16, 24];

/// A layout, and the positions that it should name.
struct Case {
    layout: Layout,
    positions: Vec<usize>,
}

impl Case {
    fn new(layout: Result<Layout>, positions: impl IntoIterator<Item = usize>) -> Self {
        Self { layout: layout.unwrap(), positions: positions.into_iter().collect() }
    }

    fn random(rng: &mut Rng, depth: u32) -> Self {
        match rng.u32(..if depth == 0 { 5 } else { 14 }) {
            0 => {
                let len = count(rng) * rng.usize(1..20);
                Self::new(Layout::contiguous(len), 0..len)
            }
            1 => {
                let (count, len, stride) = (count(rng), count(rng), rng.usize(..12));
                let blocks = (0..count).flat_map(|index| index * stride..index * stride + len);
                Self::new(Layout::strided(count, len, stride), blocks)
            }
            2 => Self::subarray(rng),
            3 => {
                let starts: Vec<_> = (0..count(rng)).map(|_| rng.usize(..20)).collect();
                let ranges: Vec<_> = starts.iter().map(|&at| at..at + count(rng)).collect();
                Self::new(Layout::indexed(ranges.clone()), ranges.into_iter().flatten())
            }
            4 => Self::view(rng),
            5..=7 => {
                let (part, offset) = (Self::random(rng, depth - 1), rng.usize(..100));
                Self::new(part.layout.shift(offset), part.positions.iter().map(|at| at + offset))
            }
            8..=10 => {
                let part = Self::random(rng, depth - 1);
                let strides = [part.layout.len(), part.layout.extent(), rng.usize(..40)];
                let (count, stride) = (count(rng), rng.choice(strides).unwrap());
                let copy = |index: usize| part.positions.iter().map(move |at| at + index * stride);
                Self::new(part.layout.repeat(count, stride), (0..count).flat_map(copy))
            }
            _ => {
                let parts: Vec<_> = (0..count(rng)).map(|_| Self::random(rng, depth - 1)).collect();
                let layout = Layout::concat(parts.iter().map(|part| part.layout.clone()));
                Self::new(layout, parts.into_iter().flat_map(|part| part.positions))
            }
        }
    }

    fn subarray(rng: &mut Rng) -> Self {
        let (mut shape, mut ranges, mut positions) = (Vec::new(), Vec::new(), vec![0]);
        for _ in 0..rng.usize(..5) {
            let start = rng.usize(..2);
            let range = start..start + count(rng);
            let len = range.end + rng.usize(..2);
            let row = |outer: usize| range.clone().map(move |index| outer * len + index);
            positions = positions.into_iter().flat_map(row).collect();
            shape.push(len);
            ranges.push(range);
        }
        Self::new(Layout::subarray(&shape, &ranges), positions)
    }

    fn view(rng: &mut Rng) -> Self {
        let shape: Vec<_> = (0..rng.usize(..4)).map(|_| count(rng)).collect();
        let strides: Vec<_> = shape.iter().map(|_| rng.isize(-6..=6)).collect();
        let mut offsets = vec![0];
        for (&len, &stride) in shape.iter().zip(&strides) {
            let row = |outer: isize| (0..len.cast_signed()).map(move |at| outer + at * stride);
            offsets = offsets.into_iter().flat_map(row).collect();
        }
        let lowest = offsets.iter().copied().min().unwrap_or(0);
        let positions = offsets.iter().map(|offset| offset.abs_diff(lowest));
        Self::new(Layout::from_strides(&shape, &strides), positions)
    }

    /// The buffer's index for each byte of the message.
    fn bytes(&self, unit: usize) -> Vec<usize> {
        self.positions.iter().flat_map(|at| at * unit..(at + 1) * unit).collect()
    }
}

/// A small number, now and then zero.
fn count(rng: &mut Rng) -> usize {
    if rng.u32(..16) == 0 { 0 } else { rng.usize(1..5) }
}

fn for_random_cases(check: impl Fn(&Case, &mut Rng, u64)) {
    for seed in 0..SEEDS {
        let mut rng = Rng::with_seed(seed);
        check(&Case::random(&mut rng, 3), &mut rng, seed);
    }
}

fn random_bytes(rng: &mut Rng, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    rng.fill(&mut bytes);
    bytes
}

/// Ranges that cover `0..len` in order. Some are empty.
fn random_pieces(rng: &mut Rng, len: usize) -> Vec<Range<usize>> {
    let mut cuts: Vec<_> = (0..rng.usize(..12)).map(|_| rng.usize(..=len)).collect();
    cuts.extend([0, len]);
    cuts.sort_unstable();
    cuts.windows(2).map(|pair| pair[0]..pair[1]).collect()
}

fn pack(layout: &Layout, buffer: &[u8], unit: usize, bytes: Range<usize>) -> Vec<u8> {
    assert!(layout.extent() * unit <= buffer.len());
    let mut packed = vec![0; bytes.len()];
    // SAFETY: the buffer is borrowed, and holds the layout.
    unsafe { layout.pack(buffer.as_ptr(), unit, bytes.start, &mut packed) };
    packed
}

fn misuse(layout: Result<Layout>) -> String {
    match layout {
        Err(Error::Misuse(problem)) => problem,
        other => panic!("{other:?} is no misuse"),
    }
}

#[test]
fn a_layout_knows_its_length_its_extent_and_its_first_element() {
    for_random_cases(|Case { layout, positions }, _, seed| {
        let extent = positions.iter().max().map_or(0, |highest| highest + 1);
        assert_eq!((layout.len(), layout.extent()), (positions.len(), extent), "seed {seed}");
        assert_eq!(layout.first(), positions.first().copied().unwrap_or(0), "seed {seed}");
    });
}

#[test]
fn a_layout_is_one_run_exactly_when_its_elements_follow_each_other() {
    for_random_cases(|Case { layout, positions }, _, seed| {
        let first = positions.first().copied().unwrap_or(0);
        let run = first..first + positions.len();
        let expected = run.clone().eq(positions.iter().copied()).then_some(run);
        assert_eq!(layout.as_run(), expected, "seed {seed}");
    });
}

#[test]
fn a_layout_overlaps_exactly_when_it_names_an_element_twice() {
    for_random_cases(|Case { layout, positions }, _, seed| {
        let distinct = positions.iter().collect::<HashSet<_>>().len();
        assert_eq!(layout.overlaps(), distinct < positions.len(), "seed {seed}");
    });
}

#[test]
fn any_range_of_bytes_is_packed_from_the_right_places() {
    for_random_cases(|case, rng, seed| {
        let unit = rng.choice(UNITS).unwrap();
        let buffer = random_bytes(rng, case.layout.extent() * unit);
        let message: Vec<_> = case.bytes(unit).into_iter().map(|index| buffer[index]).collect();
        for piece in random_pieces(rng, message.len()) {
            let packed = pack(&case.layout, &buffer, unit, piece.clone());
            assert_eq!(packed, message[piece], "seed {seed}");
        }
    });
}

#[test]
fn unpacking_writes_its_range_of_bytes_and_nothing_else() {
    for_random_cases(|case, rng, seed| {
        let unit = rng.choice(UNITS).unwrap();
        let places = case.bytes(unit);
        let message = random_bytes(rng, places.len());
        let mut buffer = random_bytes(rng, case.layout.extent() * unit);
        let mut expected = buffer.clone();
        for piece in random_pieces(rng, message.len()) {
            let from = &message[piece.clone()];
            // SAFETY: the buffer is ours alone, and as long as the layout's extent.
            unsafe { case.layout.unpack(buffer.as_mut_ptr(), unit, piece.start, from) };
            for index in piece {
                expected[places[index]] = message[index];
            }
            assert_eq!(buffer, expected, "seed {seed}");
        }
    });
}

#[test]
#[should_panic(expected = "bytes 5..9 are outside a message of 8")]
fn packing_past_the_end_of_the_message_panics() {
    pack(&Layout::strided(2, 1, 2).unwrap(), &[0; 12], 4, 5..9);
}

#[test]
fn axes_that_continue_each_other_become_one() -> Result<()> {
    let depth = |layout: Layout| layout.tree().depth();
    assert_eq!(depth(Layout::subarray(&[128; 3], &[0..128, 0..128, 5..6])?), 1);
    assert_eq!(depth(Layout::subarray(&[130; 3], &[1..129, 1..2, 1..129])?), 1);
    assert_eq!(depth(Layout::subarray(&[130; 3], &[1..129, 1..129, 1..2])?), 2);
    assert_eq!(depth(Layout::from_strides(&[4, 1, 5], &[-5, 7, -1])?), 1);
    Ok(())
}

#[test]
fn arrays_transposes_and_lists_are_found_disjoint_without_a_pass_over_their_elements() -> Result<()>
{
    const N: usize = 1 << 20;
    for layout in [
        Layout::subarray(&[N; 3], &[1..N, 2..N, 3..N])?,
        Layout::strided(N, 1, N)?.repeat(N, 1)?,
        Layout::from_strides(&[N; 3], &[-1, 1 << 40, -1 << 20])?,
        Layout::indexed([N * N..2 * N * N, 0..N * N])?,
    ] {
        assert!(overlap::is_plainly_disjoint(layout.tree()), "{layout:?}");
    }
    Ok(())
}

#[test]
fn interleaved_columns_overlap_only_if_they_share_an_element() -> Result<()> {
    let column = Layout::strided(100, 1, 10)?;
    assert!(!Layout::concat([column.clone(), column.shift(9)?])?.overlaps());
    assert!(Layout::concat([column.clone(), column.shift(990)?])?.overlaps());
    Ok(())
}

#[test]
fn the_end_of_a_vast_layout_is_reached_without_passing_the_rest() -> Result<()> {
    let mut layout = Layout::indexed([2..3, 0..2])?.repeat(1 << 20, 0)?;
    for _ in 0..40 {
        layout = Layout::concat([layout.clone(), layout])?;
    }
    assert_eq!(layout.len(), 3 << 60);
    assert_eq!(pack(&layout, &[10, 11, 12], 1, layout.len() - 4..layout.len()), [11, 12, 10, 11]);
    assert!(layout.overlaps());
    Ok(())
}

#[test]
fn layouts_nest_to_the_stated_depth_and_no_further() -> Result<()> {
    let element = Layout::contiguous(1)?;
    let mut layout = element.clone();
    for level in 1..=Layout::MAX_DEPTH {
        layout = Layout::concat([element.shift(level)?, layout])?;
    }
    let buffer: Vec<_> = (0..=64).collect();
    assert!(pack(&layout, &buffer, 1, 0..65).iter().eq(buffer.iter().rev()));
    assert!(misuse(layout.repeat(2, 100)).contains("nested more than 64 deep"));
    assert!(misuse(Layout::concat([layout, element])).contains("nested more than 64 deep"));
    Ok(())
}

#[test]
fn a_bad_range_is_named() {
    let backwards = Range { start: 3, end: 2 };
    assert_eq!(
        misuse(Layout::subarray(&[4, 5], &[0..0, 2..6])),
        "the range 2..6 is outside axis 1 of the shape [4, 5]"
    );
    assert_eq!(
        misuse(Layout::subarray(&[4], &[0..1, 0..1])),
        "a subarray needs a range for each axis, but has [0..1, 0..1] for the shape [4]"
    );
    let ranges = [0..1, backwards];
    assert_eq!(misuse(Layout::subarray(&[4, 4], &ranges)), "the range 3..2 ends before it starts");
    assert_eq!(misuse(Layout::indexed(ranges)), "the range 3..2 ends before it starts");
}

#[test]
fn a_length_or_an_extent_past_the_limit_is_refused() -> Result<()> {
    let longest = Layout::contiguous(MAX_ELEMENTS)?;
    for too_wide in [
        Layout::contiguous(MAX_ELEMENTS + 1),
        Layout::strided(2, 1, usize::MAX),
        Layout::strided(1 << 32, 1, 1 << 33),
        Layout::indexed([0..1, MAX_ELEMENTS..usize::MAX]),
        Layout::from_strides(&[2], &[isize::MIN]),
        longest.shift(1),
        longest.shift(usize::MAX),
    ] {
        assert!(misuse(too_wide).contains("a buffer of more than isize::MAX elements"));
    }
    for too_long in [
        Layout::strided(usize::MAX, 2, 0),
        Layout::subarray(&[1 << 32; 2], &[0..1, 0..1]),
        Layout::concat([longest.clone(), longest]),
    ] {
        assert!(misuse(too_long).contains("more than isize::MAX elements"));
    }
    Ok(())
}

#[test]
fn a_stride_or_an_offset_that_moves_no_element_can_be_anything() -> Result<()> {
    assert_eq!(Layout::strided(1, 3, usize::MAX)?.as_run(), Some(0..3));
    assert_eq!(Layout::strided(usize::MAX, 0, usize::MAX)?.shift(usize::MAX)?.extent(), 0);
    Ok(())
}
