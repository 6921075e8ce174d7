//! No block of Rust escapes the compiler.

use std::io;
use std::process::Command;

use crate::SNIPPETS;
use crate::markdown::{Block, Page, pages, read, root};

/// A misspelt language would hide a block from the compiler, and so would `rust,ignore`.
const LANGUAGES: [&str; 8] =
    ["rust", "rust,no_run", "console", "sh", "text", "toml", "json", "python"];

#[test]
fn every_block_of_rust_on_every_page_is_compiled() -> io::Result<()> {
    let compiled = String::from_utf8(Command::new(SNIPPETS).output()?.stdout).unwrap();
    for page in pages("") {
        // A library runs its own README as a doctest.
        let library = page.path.with_file_name("src/lib.rs");
        let is_doctest = page.path.ends_with("README.md")
            && root().join(&library).exists()
            && read(library).contains("#[doc = include_str!(\"../README.md\")]");
        for block in &page.blocks {
            let (name, language) = (page.name(block), block.language.as_str());
            assert!(LANGUAGES.contains(&language), "{name}: `{language}` is not in {LANGUAGES:?}");
            let is_compiled = is_doctest || compiled.lines().any(|it| it == name);
            assert!(is_compiled || !block.is_rust(), "{name} is not compiled");
        }
    }
    Ok(())
}

#[test]
fn the_readmes_program_is_the_one_that_msgpass_runs_as_a_test() {
    let program = |path| Page::read(path).blocks.into_iter().find(Block::is_program).unwrap().code;
    assert_eq!(program("README.md"), program("msgpass/README.md"));
}
