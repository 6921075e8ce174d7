//! The check, on small made-up crates.

use std::fs;
use std::path::Path;

use anyhow::Result;

/// What is printed for the crate that has these files.
fn report(files: &[(&str, &str)]) -> Result<String> {
    let workspace = tempfile::tempdir()?;
    for (name, text) in files {
        let file = workspace.path().join("src").join(name);
        fs::create_dir_all(file.parent().unwrap())?;
        fs::write(file, text)?;
    }
    Ok(super::find(workspace.path(), Path::new("src"))?.iter().map(ToString::to_string).collect())
}

/// Whether `code`, as module `low`, closes a cycle with `high`, which imports it.
fn closes_a_cycle(root: &str, code: &str) -> bool {
    let root = format!("mod high; mod low; mod other; {root}");
    let high = "use crate::low::Low; pub use crate::other::Passed; pub struct High;
                made! { Made } #[macro_export] macro_rules! shout { () => {} }";
    let other = "pub struct Other; pub struct Passed;";
    let files = [("lib.rs", &*root), ("high.rs", high), ("low.rs", code), ("other.rs", other)];
    !report(&files).unwrap().is_empty()
}

#[test]
fn layers_have_no_cycle_and_one_module_may_have_cycles_inside() -> Result<()> {
    let files = [
        ("lib.rs", "mod a; mod b; mod c; pub use a::A;"),
        ("a/mod.rs", "mod x; mod y; use crate::{b::B, c::C}; pub struct A;"),
        ("a/x.rs", "use super::y::Y; use crate::A;"),
        ("a/y.rs", "use crate::a::x::X;"),
        ("b.rs", "use super::c::C;"),
        ("c.rs", ""),
    ];
    assert_eq!(report(&files)?, "");
    Ok(())
}

#[test]
fn the_shortest_cycle_comes_first_with_a_file_and_a_line_for_each_import() -> Result<()> {
    let files = [
        ("lib.rs", "mod a; mod b; mod c; mod d { use crate::a; }"),
        ("a.rs", "use crate::b::B;"),
        ("b.rs", "mod deep;"),
        ("b/deep.rs", "\nuse super::super::c::C;"),
        ("c.rs", "use crate::{\n    a::A,\n    b::B,\n};"),
    ];
    let expected = "\
b -> c -> b
    src/b/deep.rs:2: super::super::c::C
    src/c.rs:3: crate::b::B
a -> b -> c -> a
    src/a.rs:1: crate::b::B
    src/b/deep.rs:2: super::super::c::C
    src/c.rs:2: crate::a::A
";
    assert_eq!(report(&files)?, expected);
    Ok(())
}

#[test]
fn a_path_is_an_import_wherever_it_is_written() {
    for code in [
        "use crate::high::{self as up};",
        "use super::high::*;",
        "fn f() { use crate::high::High; }",
        "fn f(_: Vec<crate::high::High>) {}",
        "fn f() { <crate::high::High as Default>::default(); }",
        "mod inner { impl super::super::high::High {} }",
        "fn f() { assert!(g([crate::high::High])); }",
        "fn f() { m!(field: crate::high::High); }",
        "m! { use crate::{other::Other, high::High}; }",
        "macro_rules! m { () => { $crate::high::High } }",
        "fn f() { crate::shout!(); }",
        "#[error(\"{}\", crate::high::High)] struct E;",
        "#[cfg(not(test))] use crate::high::High;",
        "#[cfg(any(test, feature = \"x\"))] use crate::high::High;",
        "#[cfg(test)] fn t() {} use crate::high::High;",
        "fn f() { #[cfg(test)] t(); crate::high::High; }",
    ] {
        assert!(closes_a_cycle("", code), "{code}");
    }
}

#[test]
fn tests_documentation_and_other_crates_are_no_imports() {
    for code in [
        "#[cfg(test)] mod tests;",
        "#[cfg(test)] mod tests { use crate::high::High; }",
        "#![cfg(test)] fn f() {} use crate::high::High;",
        "#[cfg(all(unix, test))] use crate::high::High;",
        "impl Low { #[cfg(test)] fn f() { g(); crate::high::High; } }",
        "struct Low { #[cfg(test)] high: crate::high::High }",
        "fn f() { #[cfg(test)] crate::high::g(); }",
        "#[cfg_attr(test, derive(crate::high::High))] struct Low;",
        "/// [`crate::high::High`]\n struct Low;",
        "#[cfg(doc)] use crate::high::High;",
        "use elsewhere::high::High; fn f(high: u8) { m!(high, \"crate::high\"); }",
        "mod high {} mod inner { use super::high; pub(super) struct Low; }",
    ] {
        assert!(!closes_a_cycle("", code), "{code}");
    }
}

#[test]
fn a_name_from_the_crate_root_belongs_to_the_module_that_defines_it() {
    for (root, name, is_from_high) in [
        ("pub use high::High;", "High", true),
        ("use self::high::High as Tall; use Tall as Taller;", "Taller", true),
        ("pub use high::Made;", "Made", true),
        ("pub use high::Passed;", "Passed", false),
        ("pub use {high::*, other::*};", "High", true),
        ("pub use {high::*, other::*};", "Made", true),
        ("pub use {high::*, other::*};", "Other", false),
        ("pub use elsewhere::High;", "High", false),
        ("pub use same::same;", "same", false),
    ] {
        let code = format!("use crate::{name};");
        assert_eq!(closes_a_cycle(root, &code), is_from_high, "{name} after {root}");
    }
}

#[test]
fn the_roots_own_items_count_as_a_module() {
    assert!(closes_a_cycle("type Alias = high::High;", "use crate::Alias;"));
    assert!(!closes_a_cycle("pub use high::High; fn f(high: u8) { high; }", "use crate::f;"));
}

#[test]
fn what_cannot_be_followed_is_an_error_that_says_where() {
    for (code, problem) in [
        ("use super::*;", "src/a.rs:1: super: a glob or an alias of the crate root"),
        ("mod missing;", "cannot read src/a/missing.rs"),
        ("\nfn fn() {}", "src/a.rs:2: "),
    ] {
        let error = report(&[("lib.rs", "mod a;"), ("a.rs", code)]).unwrap_err().to_string();
        assert!(error.starts_with(problem), "{error}");
    }
}
