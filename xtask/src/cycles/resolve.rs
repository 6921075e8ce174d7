//! From the paths that a crate mentions to the top-level modules that they lead to.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};

use super::graph::{Graph, Import};
use super::source::{Crate, Mention, Segments};

const ROOT: &str = "crate";

pub(super) fn imports(krate: &Crate) -> Result<Graph> {
    let mut graph = Graph::default();
    for (module, contents) in &krate.modules {
        for mention in contents.mentions.iter().filter(|it| can_import(krate, module, it)) {
            let Mention { path, is_use, file, line } = mention;
            let place = || format!("{}:{line}: {}", file.display(), path.join("::"));
            let target = absolute(module, path);
            ensure!(
                !(*is_use && target.is_empty()),
                "{}: a glob or an alias of the crate root hides what is imported; name the items",
                place()
            );
            for to in owners(krate, &target) {
                graph.add(Import { from: top_level(module), to, place: place() });
            }
        }
    }
    Ok(graph)
}

fn can_import(krate: &Crate, module: &[String], mention: &Mention) -> bool {
    match module {
        // A `use` here only passes a name on, and a module's name alone is that of a variable.
        [] => !mention.is_use && !krate.modules.contains_key(&mention.path),
        // Any other path stays in the module, or starts with a name whose `use` is a mention too.
        _ => ["crate", "self", "super"].contains(&mention.path[0].as_str()),
    }
}

/// `path` as it is written in `module`, from the crate root.
fn absolute(module: &[String], path: &[String]) -> Segments {
    let mut absolute = module.to_vec();
    for segment in path {
        match segment.as_str() {
            "crate" => absolute.clear(),
            "super" => _ = absolute.pop(),
            "self" => {}
            _ => absolute.push(segment.clone()),
        }
    }
    absolute
}

/// The top-level modules that an absolute path depends on: one, or none if it leaves the crate.
fn owners(krate: &Crate, path: &[String]) -> Vec<String> {
    let Some(name) = path.get(..1) else { return Vec::new() };
    if krate.modules.contains_key(name) {
        return vec![top_level(name)];
    }
    if let Some(module) = definition(krate, path, &mut BTreeSet::new()) {
        return vec![top_level(&module)];
    }
    // A macro may have defined the name, in any module that leads here.
    let root = &krate.modules[&name[..0]];
    let sources = match root.aliases.get(&name[0]) {
        Some(source) => std::slice::from_ref(source),
        None => &root.globs,
    };
    let sources = sources.iter().map(|source| absolute(&[], source));
    let modules = sources.filter(|it| it.get(..1).is_some_and(|it| krate.modules.contains_key(it)));
    modules.map(|module| top_level(&module)).collect()
}

/// The module that defines what an absolute path names, behind any number of re-exports.
fn definition(krate: &Crate, path: &[String], tried: &mut BTreeSet<Segments>) -> Option<Segments> {
    let depth = (1..=path.len()).take_while(|&n| krate.modules.contains_key(&path[..n])).count();
    let (module, rest) = path.split_at(depth);
    let Some((name, tail)) = rest.split_first() else { return Some(module.to_vec()) };
    // Globs can import each other, and `use name::name` seems to import itself.
    if !tried.insert(path[..=depth].to_vec()) {
        return None;
    }
    let contents = &krate.modules[module];
    if contents.items.contains(name) {
        return Some(module.to_vec());
    }
    let mut follow = |source: &Segments, rest: &[String]| {
        definition(krate, &[&absolute(module, source), rest].concat(), tried)
    };
    match contents.aliases.get(name) {
        Some(source) => follow(source, tail),
        None => contents.globs.iter().find_map(|glob| follow(glob, rest)),
    }
}

fn top_level(module: &[String]) -> String {
    module.first().map_or(ROOT, String::as_str).to_owned()
}
