//! The names in the manual are the names in the code.

use crate::markdown::{files, pages, read};

#[test]
fn every_method_and_variant_that_is_named_with_its_type_is_public() {
    // Without generic arguments, as the manual writes them.
    let listings: String = files("ci/api").into_iter().map(read).collect();
    let api: String = listings
        .split('<')
        .map(|part| {
            part.split_once(">::")
                .map_or_else(|| format!("<{part}"), |(_, rest)| format!("::{rest}"))
        })
        .collect();
    let is_word = |letter: char| letter.is_alphanumeric() || letter == '_';
    let (mut named, mut unknown) = (0, Vec::new());
    for page in pages("") {
        for code in page.prose.split('`').skip(1).step_by(2) {
            let path = code.split(|letter| !is_word(letter) && letter != ':').next().unwrap();
            if path.starts_with(char::is_uppercase) && path.contains("::") {
                named += 1;
                if !api.split(path).skip(1).any(|rest| !rest.starts_with(is_word)) {
                    unknown.push(format!("{}: {path}", page.path.display()));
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
