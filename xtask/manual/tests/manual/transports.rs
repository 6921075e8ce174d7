//! The pages on transports say what the example and the kit do.

use crate::markdown::{Page, read};

#[test]
fn the_guides_transport_is_the_example() {
    let guide = Page::read("docs/guide/transports.md");
    let program = guide.blocks.iter().find(|block| block.is_program()).unwrap();
    assert_eq!(program.code, read("msgpass/examples/datagram.rs"));
}

#[test]
fn the_reference_lists_every_rule() {
    let (code, page) =
        (read("msgpass/src/conformance/rule.rs"), read("docs/reference/transports.md"));
    let arms = code.lines().filter_map(|line| line.trim().strip_prefix("Self::"));
    let rules: Vec<_> = arms.filter_map(|arm| Some(arm.split_once(" =>")?.0)).collect();
    assert!(!rules.is_empty());
    for rule in rules {
        assert!(page.contains(&format!("| `{rule}` |")), "{rule} is missing");
    }
}
