//! Running the verbs examples against rdma-core's programs, and judging the result.

use std::path::{Path, PathBuf};

pub(crate) const SCRIPT: &str = include_str!("peers.sh");

/// Where `cargo test --workspace` leaves the examples.
pub(crate) fn examples() -> PathBuf {
    let folder = Path::new(env!("CARGO_BIN_EXE_xtask")).with_file_name("examples");
    assert!(folder.join("rping").exists(), "run `cargo build --package farside-verbs --examples`");
    folder
}

/// Checks that all eight programs of [`SCRIPT`] passed, and that each did all its work.
#[track_caller]
pub(crate) fn assert_all_passed(output: &str) {
    let proofs = [
        ("our pingpong client", "exchanged 100 messages of 4096 bytes"),
        ("our pingpong server", "exchanged 100 messages of 4096 bytes"),
        ("C pingpong client", "100 iters in"),
        ("C pingpong server", "100 iters in"),
        ("our rping client", "5 pings of 3001 bytes came back intact"),
        ("our rping server", "served 5 intact pings"),
        ("C rping client", "ping data: rdma-ping-4: EFGH"),
        ("C rping server", "server ping data: rdma-ping-4: EFGH"),
    ];
    for (program, proof) in proofs {
        for said in [proof, "passed"] {
            let line = format!("{program}: {said}");
            assert!(output.contains(&line), "no {line:?} in:\n{output}");
        }
    }
}
