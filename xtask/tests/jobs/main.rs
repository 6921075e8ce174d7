//! How jobs of real processes end, and what their ranks may do with processes of their own.

mod admission;
mod children;
mod endings;
mod exits;
mod job;
mod launched;
mod sequences;
mod survivors;
mod threads;

use std::fs;
use std::time::Duration;

const PATIENCE: Duration = Duration::from_secs(120);

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

/// Checks that the marked part of one of these files stands in a page of the manual.
fn assert_in_manual(file: &str, page: &str) {
    let read = |path| fs::read_to_string(format!("{}/{path}", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let ours = read(format!("tests/jobs/{file}"));
    let (_, rest) = ours.split_once("// From the manual.\n").unwrap();
    let (marked, _) = rest.split_once("// Up to here.\n").unwrap();
    assert!(read(format!("../docs/{page}")).contains(marked), "{page} lacks:\n{marked}");
}
