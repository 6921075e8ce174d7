//! `cargo xtask api`: each library's public items, compared with the listing in `ci/api`.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use public_api::PublicItem;
use public_api::tokens::Token;

use crate::cargo::{self, LIBRARIES};

/// Traits that the compiler implements and that stable Rust cannot name.
const UNSTABLE_TRAITS: [&str; 3] = ["Freeze", "StructuralPartialEq", "UnsafeUnpin"];

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    /// Rewrite the listings, when the change is meant
    #[arg(long)]
    update: bool,
}

pub(crate) fn run(&Options { update }: &Options) -> Result<()> {
    let descriptions = describe_libraries()?;
    let mut changed = false;
    for library in LIBRARIES {
        let name = library.name.replace('-', "_");
        let now = listing(&descriptions.join(format!("{name}.json")), &name)?;
        let file = format!("ci/api/{}.txt", library.name);
        let path = cargo::workspace().join(&file);
        if update {
            fs::write(path, now).with_context(|| format!("cannot write {file}"))?;
            continue;
        }
        let before = fs::read_to_string(path).with_context(|| format!("cannot read {file}"))?;
        for change in changes(&before, &now) {
            println!("{file}: {change}");
            changed = true;
        }
    }
    ensure!(
        !changed,
        "the public API is not the one listed. If the change is meant, and breaks no program, \
         run `cargo xtask api --update`"
    );
    Ok(())
}

/// Has rustdoc describe every library, with every feature, in JSON. Returns the folder.
fn describe_libraries() -> Result<PathBuf> {
    let arguments = ["doc", "--quiet", "--no-deps", "--all-features"];
    let mut command = cargo::with_unstable_rustdoc(&arguments, &["--output-format=json"]);
    command.args(LIBRARIES.map(|library| format!("--package={}", library.name)));
    // With this set, `cust` does not look for the CUDA toolkit.
    command.env("DOCS_RS", "1");
    ensure!(command.status().context("cannot run cargo")?.success(), "`cargo doc` failed");
    Ok(cargo::target_directory()?.join("doc"))
}

/// One line for each item of the crate `name`.
fn listing(description: &Path, name: &str) -> Result<String> {
    let api = public_api::Builder::from_rustdoc_json(description)
        .omit_blanket_impls(true)
        .build()
        .context(
            "cannot read rustdoc's JSON, whose format is unstable; Rust 1.95 is known to work",
        )?;
    let implementations: HashSet<_> =
        api.items().filter(|item| implements_a_trait(item)).map(PublicItem::id).collect();
    // The trait has already said what the methods of an implementation are.
    let is_implied = |item: &PublicItem| {
        has(item, &Token::Kind("fn".into()))
            && item.parent_id().is_some_and(|parent| implementations.contains(&parent))
    };
    let is_unstable =
        |item: &PublicItem| UNSTABLE_TRAITS.iter().any(|it| has(item, &Token::Type((*it).into())));
    let items = api.items().filter(|item| !is_implied(item) && !is_unstable(item));
    Ok(items.map(|item| line(item, name) + "\n").collect())
}

fn has(item: &PublicItem, token: &Token) -> bool {
    item.tokens().any(|it| it == token)
}

fn implements_a_trait(item: &PublicItem) -> bool {
    has(item, &Token::Keyword("impl".into()))
        && has(item, &Token::Keyword("for".into()))
        && !has(item, &Token::Kind("fn".into()))
}

/// The item without the modules that other crates keep their types in, which may move.
fn line(item: &PublicItem, own: &str) -> String {
    let mut line = String::new();
    let mut root: Option<&str> = None;
    let mut tokens = item.tokens().peekable();
    while let Some(token) = tokens.next() {
        let Token::Identifier(module) = token else {
            root = None;
            line += token.text();
            continue;
        };
        if tokens.next_if(|next| next.text() == "::").is_none() {
            root = None;
            line += module;
            continue;
        }
        let is_shown = match root {
            None => module != own,
            Some(root) => root == own,
        };
        if is_shown {
            // Types move among these three, which all re-export through `std`.
            let is_std = root.is_none() && ["alloc", "core"].contains(&module.as_str());
            line += &format!("{}::", if is_std { "std" } else { module });
        }
        root.get_or_insert(module);
    }
    line
}

fn changes(before: &str, now: &str) -> Vec<String> {
    let only_in = |one: &str, other: &str, sign: char| {
        let other: HashSet<_> = other.lines().collect();
        let lines = one.lines().filter(|line| !other.contains(line));
        lines.map(|line| format!("{sign} {line}")).collect::<Vec<_>>()
    };
    let mut changes = [only_in(before, now, '-'), only_in(now, before, '+')].concat();
    if changes.is_empty() && !before.lines().eq(now.lines()) {
        changes.push("an item has moved, as to an `impl` with other bounds".to_owned());
    }
    changes
}

#[cfg(test)]
mod tests {
    use super::changes;

    #[test]
    fn a_changed_signature_is_a_removal_and_an_addition() {
        let found = changes("pub struct A\npub fn f(u8)\n", "pub struct A\npub fn f(u16)\n");
        assert_eq!(found, ["- pub fn f(u8)", "+ pub fn f(u16)"]);
    }

    #[test]
    fn a_method_that_moves_under_another_bound_is_a_change_and_line_endings_are_none() {
        let before = "impl<T> A<T>\npub fn f()\nimpl<T: Copy> A<T>\n";
        assert_eq!(changes(before, "impl<T> A<T>\nimpl<T: Copy> A<T>\npub fn f()\n").len(), 1);
        assert!(changes(&before.replace('\n', "\r\n"), before).is_empty());
    }
}
