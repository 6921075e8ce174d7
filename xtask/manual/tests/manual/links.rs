//! Whatever points into the manual, or from one page to another, leads somewhere.

use std::fs;
use std::path::Path;

use crate::markdown::{Page, files, pages, root};

/// The targets of a page's links and images, inline or by reference, that are in this repository.
fn links(page: &Page) -> impl Iterator<Item = &str> {
    let inline = page.prose.split("](").skip(1).filter_map(|rest| rest.split([')', ' ']).next());
    let defined =
        page.prose.lines().filter_map(|it| Some(it.strip_prefix('[')?.split_once("]: ")?.1));
    inline.chain(defined).filter(|link| !link.contains("://"))
}

/// What a link calls that heading.
fn anchor(heading: &str) -> String {
    let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
    words.replace(|letter: char| !letter.is_alphanumeric() && !"-_".contains(letter), "")
}

/// Whether `link` leads from the file `from` to a file that exists, and to one of its headings.
fn resolves(from: &Path, link: &str) -> bool {
    let (file, heading) = link.split_once('#').unwrap_or((link, ""));
    let target = if file.is_empty() { from.to_owned() } else { from.with_file_name(file) };
    let is_wanted = |line: &str| line.starts_with('#') && anchor(line) == heading;
    root().join(&target).exists()
        && (heading.is_empty() || Page::read(target).prose.lines().any(is_wanted))
}

#[test]
fn every_link_leads_to_a_file_and_a_heading_that_exist() {
    let (mut seen, mut broken) = (0, Vec::new());
    for page in pages("") {
        for link in links(&page) {
            seen += 1;
            if !resolves(&page.path, link) {
                broken.push(format!("{}: {link}", page.path.display()));
            }
        }
    }
    assert!(seen > 100 && broken.is_empty(), "of {seen}: {broken:#?}");
}

#[test]
fn every_path_into_the_manual_that_a_file_names_exists() {
    let is_in_path = |letter: char| letter.is_alphanumeric() || "/.-_#".contains(letter);
    let (mut seen, mut broken) = (0, Vec::new());
    for file in files("") {
        let Ok(text) = fs::read_to_string(root().join(&file)) else { continue };
        for word in text.split(|letter| !is_in_path(letter)) {
            let path = word.trim_start_matches(['.', '/']).trim_end_matches('.');
            if path.starts_with("docs/") {
                seen += 1;
                if !resolves("README.md".as_ref(), path) {
                    broken.push(format!("{}: {path}", file.display()));
                }
            }
        }
    }
    assert!(seen > 10 && broken.is_empty(), "of {seen}: {broken:#?}");
}

#[test]
fn every_page_is_in_the_index_of_its_folder() {
    for page in pages("docs").filter(|page| !page.path.ends_with("README.md")) {
        let index = Page::read(page.path.with_file_name("README.md"));
        let is_listed = links(&index).any(|link| page.path.file_name() == Some(link.as_ref()));
        assert!(is_listed, "{} lacks {}", index.path.display(), page.path.display());
    }
}
