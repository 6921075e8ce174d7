//! The guide says what the example and the kit do.

const GUIDE: &str = include_str!("../../../docs/guide/transports.md");
const EXAMPLE: &str = include_str!("../../../msgpass/examples/datagram.rs");
const RULES: &str = include_str!("../../../msgpass/src/conformance/rule.rs");

#[test]
fn the_example_is_as_short_as_the_guide_says() {
    assert!(GUIDE.contains("under 150 lines") && EXAMPLE.lines().count() < 150);
}

#[test]
fn the_guides_code_is_the_examples() {
    let unindented = |text: &str| text.lines().map(str::trim).collect::<Vec<_>>().join("\n");
    let blocks: Vec<_> =
        GUIDE.split("```").filter_map(|part| part.strip_prefix("rust\n")).collect();
    assert!(!blocks.is_empty());
    for block in blocks {
        assert!(unindented(EXAMPLE).contains(&unindented(block)), "not in the example:\n{block}");
    }
}

#[test]
fn the_guide_lists_every_rule() {
    let arms = RULES.lines().filter_map(|line| line.trim().strip_prefix("Self::"));
    let rules: Vec<_> = arms.filter_map(|arm| Some(arm.split_once(" =>")?.0)).collect();
    assert!(!rules.is_empty());
    for rule in rules {
        assert!(GUIDE.contains(&format!("| `{rule}` |")), "{rule} is missing");
    }
}
