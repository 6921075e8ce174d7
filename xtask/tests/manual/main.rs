//! The manual says what the code does.

mod transports;

use std::fs;
use std::path::{Path, PathBuf};

const CRATES: [&str; 8] =
    ["bench", "gpumem", "msgpass", "sst", "verbs", "verbs/fabric", "verbs/sys", "xtask"];

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(root().join(path)).unwrap()
}

fn files(folder: &str) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(root().join(folder)).unwrap();
    entries.map(|entry| entry.unwrap().path()).filter(|path| path.is_file())
}

/// Every page, and its text outside blocks of code.
fn pages() -> Vec<(PathBuf, String)> {
    let readmes = CRATES.map(|folder| root().join(folder).join("README.md"));
    let folders = ["", "docs/guide", "docs/reference", "docs/internals"];
    let others =
        folders.into_iter().flat_map(files).filter(|it| it.extension() == Some("md".as_ref()));
    let prose = |path: &Path| read(path).split("```").step_by(2).collect();
    others.chain(readmes).map(|path| (path.clone(), prose(&path))).collect()
}

/// What a link calls that heading.
fn anchor(heading: &str) -> String {
    let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
    words.replace(|letter: char| !letter.is_alphanumeric() && letter != '-', "")
}

#[test]
fn every_link_leads_to_a_file_and_a_heading_that_exist() {
    let mut broken = Vec::new();
    for (page, text) in pages() {
        for link in text.split("](").skip(1).map(|rest| rest.split(')').next().unwrap()) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_heading = || {
                read(&target).lines().any(|line| line.starts_with('#') && anchor(line) == heading)
            };
            if !(target.exists() && (heading.is_empty() || has_heading())) {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn every_method_and_variant_that_is_named_with_its_type_is_public() {
    // Without generic arguments, as the manual writes them.
    let listings: String = files("ci/api").map(read).collect();
    let api: String = listings
        .split('<')
        .map(|part| {
            part.split_once(">::")
                .map_or_else(|| format!("<{part}"), |(_, rest)| format!("::{rest}"))
        })
        .collect();
    let is_word = |letter: char| letter.is_alphanumeric() || letter == '_';
    let (mut named, mut unknown) = (0, Vec::new());
    for (page, text) in pages() {
        for code in text.split('`').skip(1).step_by(2) {
            let path = code.split(|letter| !is_word(letter) && letter != ':').next().unwrap();
            if path.starts_with(char::is_uppercase) && path.contains("::") {
                named += 1;
                if !api.split(path).skip(1).any(|rest| !rest.starts_with(is_word)) {
                    unknown.push(format!("{}: {path}", page.display()));
                }
            }
        }
    }
    assert!(named > 100 && unknown.is_empty(), "of {named}: {unknown:#?}");
}

#[test]
fn every_variable_is_on_the_page_of_settings() {
    let (code, page) = (read("verbs/fabric/src/settings.rs"), read("docs/reference/settings.md"));
    let quoted = code.split("\"FARSIDE_").skip(1).map(|rest| rest.split('"').next().unwrap());
    let names: Vec<_> = quoted.filter(|name| !name.is_empty()).collect();
    assert!(!names.is_empty());
    for name in names {
        assert!(page.contains(&format!("`FARSIDE_{name}`")), "FARSIDE_{name} is missing");
    }
}

#[test]
fn the_readmes_program_is_the_one_that_msgpass_runs_as_a_test() {
    let program =
        |path| read(path).split("```").find(|it| it.starts_with("rust")).map(String::from);
    assert_eq!(program("README.md").unwrap(), program("msgpass/README.md").unwrap());
}
