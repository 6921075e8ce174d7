//! The most that a trace may ask for. Up to these, time and memory grow linearly with its length.

/// Of the file.
pub(super) const FILE_BYTES: usize = 256 << 20;
/// Each field of a row costs more to hold than the comma that makes it.
pub(super) const LINE_BYTES: usize = 1 << 20;
/// That are not empty.
pub(super) const LINES: usize = 10_000_000;
pub(super) const STREAMS: usize = 100_000;
/// What the pool may reserve, and so one buffer's size. It is more than any GPU has.
pub(super) const DEVICE_BYTES: usize = 512 << 30;
