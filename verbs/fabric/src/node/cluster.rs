//! The cluster file.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::Path;

use serde::Deserialize;

use crate::{Error, NodeId, Result, settings};

#[derive(Debug, PartialEq)]
pub(super) struct Cluster {
    pub(super) key: Option<String>,
    pub(super) nodes: BTreeMap<NodeId, SocketAddr>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    key: Option<String>,
    nodes: BTreeMap<String, String>,
}

impl Cluster {
    pub(super) fn read(path: &Path) -> Result<Self> {
        (std::fs::read(path).map_err(|error| error.to_string()))
            .and_then(|bytes| Self::parse(as_text(&bytes)?))
            .map_err(|problem| Error::ClusterFile { path: path.to_owned(), problem })
    }

    fn parse(text: &str) -> Result<Self, String> {
        // The library's own message quotes the line, which may hold the key.
        let file: File = toml::from_str(text).map_err(|error| {
            let span = error.span().unwrap_or_default();
            let line = text.get(..span.start).unwrap_or_default().matches('\n').count() + 1;
            match (error.message(), text.get(span)) {
                ("duplicate key", Some(name)) => format!("line {line}: `{name}` is listed twice"),
                (message, _) => format!("line {line}: {message}"),
            }
        })?;
        super::join::check_size(file.nodes.len()).map_err(|error| error.to_string())?;
        let mut nodes = BTreeMap::new();
        for (id, address) in &file.nodes {
            let number = (settings::whole_number(id))
                .map_err(|problem| format!("{id:?} under [nodes] is no node id: {problem}"))?;
            let address = (settings::host_and_port(address))
                .map_err(|problem| format!("node {id} is at {address:?}: {problem}"))?;
            if nodes.insert(NodeId(number), address).is_some() {
                return Err(format!("node {number} is listed twice"));
            }
        }
        Ok(Self { key: file.key, nodes })
    }
}

fn as_text(bytes: &[u8]) -> Result<&str, String> {
    // Without a byte-order mark, UTF-16 passes for UTF-8 with many zeros.
    (str::from_utf8(bytes).ok().filter(|text| !text.contains('\0')))
        .ok_or_else(|| "it is not UTF-8 text; save it as UTF-8".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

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
        ] {
            assert_eq!(Cluster::parse(&text).as_ref(), Ok(&expected), "{text:?}");
        }
    }

    #[test]
    fn a_mistake_is_named_without_showing_the_key() {
        for (from, to, message) in [
            ("\"secret\"", "\"secret", "line 1"),
            ("[nodes]", "[node]", "line 2: unknown field `node`"),
            ("10 =", "0 =", "line 4: `0` is listed twice"),
            ("10 =", "00 =", "node 0 is listed twice"),
            ("10 =", "alpha =", "\"alpha\" under [nodes] is no node id"),
            (":7000", "", "node 0 is at \"127.0.0.1\": expected host:port"),
        ] {
            let problem = Cluster::parse(&CLEAN.replace(from, to)).unwrap_err();
            assert!(problem.contains(message) && !problem.contains("secret"), "{problem}");
        }
    }
}
