//! The manual says what the code does.

mod links;
#[path = "../../markdown.rs"]
mod markdown;
mod names;
mod programs;
mod snippets;
mod transports;

const SNIPPETS: &str = env!("CARGO_BIN_EXE_snippets");

// The blocks that are tests themselves.
include!(concat!(env!("OUT_DIR"), "/tests.rs"));
