//! The cluster file.
//!
//! A mistyped key can end up in any name or value, so an error gives a line's number and never its
//! text.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::net::SocketAddr;
use std::ops::Range;
use std::path::Path;

use toml::de::{DeTable, DeValue};

use crate::{Error, NodeId, Result, settings};

/// A kibibyte for each node of the largest job.
const MAX_BYTES: u64 = 4 << 20;

#[cfg_attr(test, derive(Debug, PartialEq))]
pub(super) struct Cluster {
    pub(super) key: Option<String>,
    pub(super) nodes: BTreeMap<NodeId, SocketAddr>,
}

impl Cluster {
    pub(super) fn read(path: &Path) -> Result<Self> {
        (File::open(path).map_err(|error| error.to_string()))
            .and_then(|file| Self::parse(&read_text(file)?))
            .map_err(|problem| Error::ClusterFile { path: path.to_owned(), problem })
    }

    fn parse(text: &str) -> Result<Self, String> {
        let file = DeTable::parse(text).map_err(|error| syntax_error(text, &error))?;
        let (mut key, mut nodes) = (None, None);
        for (name, value) in file.get_ref() {
            let mistake = |problem| Err(on_line(text, name.span(), problem));
            match (&**name.get_ref(), value.get_ref()) {
                ("key", DeValue::String(phrase)) => key = Some(phrase.to_string()),
                ("key", _) => return mistake("`key` must be text; put it in quotes"),
                ("nodes", DeValue::Table(table)) => nodes = Some(table),
                _ => return mistake("expected `key = \"...\"` or `[nodes]`"),
            }
        }
        let nodes =
            nodes.ok_or("it has no `[nodes]`, with a line `ID = \"host:port\"` for each")?;
        let key = key.filter(|phrase| !phrase.trim().is_empty());
        Ok(Self { key, nodes: addresses(text, nodes)? })
    }
}

fn read_text(file: impl Read) -> Result<String, String> {
    let mut bytes = Vec::new();
    file.take(MAX_BYTES + 1).read_to_end(&mut bytes).map_err(|error| error.to_string())?;
    if bytes.len() as u64 > MAX_BYTES {
        let most = MAX_BYTES >> 20;
        return Err(format!("it has over {most} MiB, the most that a cluster file may have"));
    }
    // Without a byte-order mark, UTF-16 passes for UTF-8 with many zeros.
    (String::from_utf8(bytes).ok().filter(|text| !text.contains('\0')))
        .ok_or_else(|| "it is not UTF-8 text; a cluster file is TOML, so save it as UTF-8".into())
}

fn addresses(text: &str, table: &DeTable<'_>) -> Result<BTreeMap<NodeId, SocketAddr>, String> {
    super::join::check_size(table.len()).map_err(|error| error.to_string())?;
    let mut nodes = BTreeMap::new();
    let mut add = |name: &str, value: &DeValue<'_>| {
        if name.eq_ignore_ascii_case("key") {
            return Err("`key` is under `[nodes]`; move it above that line".to_owned());
        }
        let id = (settings::whole_number(name))
            .map_err(|problem| format!("a name under `[nodes]` is a node id: {problem}"))?;
        let address = value.as_str().ok_or("expected \"host:port\", in quotes")?;
        match nodes.insert(NodeId(id), settings::host_and_port(address)?) {
            Some(_) => Err(format!("node {id} is listed twice")),
            None => Ok(()),
        }
    };
    for (name, value) in table {
        add(name.get_ref(), value.get_ref()).map_err(|it| on_line(text, name.span(), it))?;
    }
    Ok(nodes)
}

/// The library's `Display` quotes the line. Its `message` has only words of its own.
fn syntax_error(text: &str, error: &toml::de::Error) -> String {
    let span = error.span().unwrap_or_default();
    let is_ours = |name: &&str| ["key", "nodes"].contains(name) || name.parse::<u32>().is_ok();
    match (error.message(), text.get(span.clone()).filter(is_ours)) {
        ("duplicate key", Some(name)) => on_line(text, span, format!("`{name}` is listed twice")),
        ("duplicate key", None) => on_line(text, span, "this name is listed twice"),
        (message, _) => on_line(text, span, message),
    }
}

fn on_line(text: &str, span: Range<usize>, problem: impl Display) -> String {
    let line = text.bytes().take(span.start).filter(|&byte| byte == b'\n').count() + 1;
    format!("line {line}: {problem}")
}

#[cfg(test)]
mod tests {
    use std::io;

    use super::*;
    use crate::Node;

    const CLEAN: &str = "key = \"secret\"\n[nodes]\n0 = \"127.0.0.1:7000\"\n10 = \"[::1]:7001\"\n";

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        let nodes = [(0, "127.0.0.1:7000"), (10, "[::1]:7001")];
        let nodes = nodes.map(|(id, address)| (NodeId(id), address.parse().unwrap())).into();
        let expected = Cluster { key: Some("secret".to_owned()), nodes };
        for text in [
            CLEAN.to_owned(),
            format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")),
            CLEAN.replace("127.0.0.1:7000", " localhost:7000 ").replace('"', "'"),
            CLEAN.replace('\n', "  # note\n\n\t"),
            "nodes = { 0 = '127.0.0.1:7000', '10' = '[::1]:7001' }\nkey = 'secret'".to_owned(),
        ] {
            assert_eq!(Cluster::parse(&text).as_ref(), Ok(&expected), "{text:?}");
        }
    }

    #[test]
    fn an_empty_key_is_no_key() {
        for empty in ["", " \\t"] {
            assert_eq!(Cluster::parse(&CLEAN.replace("secret", empty)).unwrap().key, None);
        }
    }

    #[test]
    fn a_mistake_is_named_with_its_line() {
        for (from, to, message) in [
            ("\"secret\"", "\"secret", "line 1: invalid basic string"),
            ("\"secret\"", "12345", "line 1: `key` must be text; put it in quotes"),
            ("[nodes]", "key = ''\n[nodes]", "line 2: `key` is listed twice"),
            ("[nodes]", "[node]", "line 2: expected `key = \"...\"` or `[nodes]`"),
            ("10 =", "0 =", "line 4: `0` is listed twice"),
            ("10 =", "00 =", "line 4: node 0 is listed twice"),
            ("10 =", "key =", "line 4: `key` is under `[nodes]`"),
            ("10 =", "alpha =", "line 4: a name under `[nodes]` is a node id"),
            (":7000", "", "line 3: expected host:port"),
            ("\"127.0.0.1:7000\"", "7000", "line 3: expected \"host:port\", in quotes"),
            (CLEAN, "", "it has no `[nodes]`"),
        ] {
            let problem = Cluster::parse(&CLEAN.replace(from, to)).unwrap_err();
            assert!(problem.starts_with(message), "{problem}");
        }
    }

    #[test]
    fn no_error_shows_the_key_or_an_escape_code_however_the_key_is_mistyped() {
        let keys = [
            "75319",
            "-75319",
            "75319.5",
            "75319753197531975319753197531975319753197",
            "0x75319",
            "ab75319",
            "ab75319==",
            "ab 75319",
            "7531-09-01",
            "\u{1b}[2J75319",
            "\\u001b[2J75319",
            "\\q75319",
        ];
        let lines = [
            "key = @",
            "key = \"@",
            "key = \"\"\"@",
            "key = @\"",
            "key = \u{201c}@\u{201d}",
            "key = [\"@\"]",
            "key = { \"@\" = 1 }",
            "key = \"\" @",
            "key = \"@\"\nkey = \"@\"",
            "key =\n\"@\"",
            "key: \"@\"",
            "key.\"@\" = 1",
            "[key]\n\"@\" = 1",
            "Key = \"@\"",
            "secret = \"@\"",
            "nodes = \"@\"",
            "1 = \"@\"",
            "1 = @",
            "\"@\" = \"key\"",
            "[\"@\"]",
            "@",
        ];
        let nodes = "[nodes]\n0 = '127.0.0.1:7000'";
        for line in lines.iter().flat_map(|line| keys.map(|key| line.replace('@', key))) {
            for text in [line.clone(), format!("{line}\n{nodes}"), format!("{nodes}\n{line}")] {
                let problem = Cluster::parse(&text).unwrap_err();
                let is_clean = !problem.contains("7531") && !problem.contains(char::is_control);
                assert!(is_clean, "{text:?}: {problem:?}");
            }
        }
    }

    #[test]
    fn the_largest_job_fits_the_limit_and_an_endless_file_is_refused() {
        let note = "x".repeat(900);
        let line = |id| format!("{id} = '127.0.0.1:{}' # {note}\n", 7000 + id);
        let text = "[nodes]\n".to_owned() + &String::from_iter((0..Node::MAX_NODES).map(line));
        let cluster = Cluster::parse(&read_text(text.as_bytes()).unwrap()).unwrap();
        assert_eq!(cluster.nodes.len(), Node::MAX_NODES as usize);

        let problem = read_text(io::repeat(b'#')).unwrap_err();
        assert!(problem.contains("over 4 MiB"), "{problem}");
    }
}
