//! Makes a module of each block of Rust in the manual, so that one build compiles them all.

mod markdown;

use std::path::PathBuf;
use std::{env, fs, io};

use markdown::{Page, pages, root};

/// Follows each program, whose own `main` is private to its module.
const RUN_MAIN: &str =
    "pub(crate) fn run_main() -> crate::ExitCode { std::process::Termination::report(main()) }";

fn main() -> io::Result<()> {
    for source in ["README.md", "docs"] {
        println!("cargo::rerun-if-changed={}", root().join(source).display());
    }
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it"));
    let (mut modules, mut table, mut tests) = (String::new(), String::new(), String::new());
    for page in pages("docs").chain([Page::read("README.md")]) {
        for block in page.blocks.iter().filter(|block| block.is_rust()) {
            let name = page.name(block);
            let module = name.to_lowercase().replace(|it: char| !it.is_ascii_alphanumeric(), "_");
            // A file of its own, so that a stall report gives the line that a reader would get.
            let file = out.join(&module).join("src/main.rs");
            fs::create_dir_all(out.join(&module).join("src"))?;
            let declaration = format!("#[path = {file:?}] mod {module};\n");
            if block.is_program() {
                fs::write(&file, block.code.clone() + RUN_MAIN)?;
                modules += &declaration;
                table += &format!("({name:?}, Some({module}::run_main)),\n");
            } else {
                fs::write(&file, &block.code)?;
                let list = if block.code.contains("#[test]") { &mut tests } else { &mut modules };
                *list += &format!("#[allow(dead_code)] {declaration}");
                table += &format!("({name:?}, None),\n");
            }
        }
    }
    fs::write(
        out.join("snippets.rs"),
        format!("{modules}const SNIPPETS: &[Snippet] = &[{table}];"),
    )?;
    fs::write(out.join("tests.rs"), tests)
}
