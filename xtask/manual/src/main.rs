//! Every block of Rust in the manual, in one program.
//!
//! `snippets docs/guide/sending.md:5` runs the block that opens on that line. With no argument, it
//! lists the blocks that were compiled.

use std::env;
use std::process::ExitCode;

/// A block's page and line, and its `main` if it has one.
type Snippet = (&'static str, Option<fn() -> ExitCode>);

include!(concat!(env!("OUT_DIR"), "/snippets.rs"));

fn main() -> ExitCode {
    let Some(wanted) = env::args().nth(1) else {
        SNIPPETS.iter().for_each(|(name, _)| println!("{name}"));
        return ExitCode::SUCCESS;
    };
    if let Some((_, Some(main))) = SNIPPETS.iter().find(|(name, _)| *name == wanted) {
        return main();
    }
    eprintln!("no program starts at {wanted}; run this with no argument for a list");
    ExitCode::FAILURE
}
