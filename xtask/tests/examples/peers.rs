//! Running the verbs examples against rdma-core's programs, and judging the result.

use std::path::{Path, PathBuf};

pub(crate) const SCRIPT: &str = include_str!("peers.sh");

/// Where `cargo test --workspace` leaves the examples.
pub(crate) fn examples() -> PathBuf {
    let folder = Path::new(env!("CARGO_BIN_EXE_xtask")).with_file_name("examples");
    assert!(folder.join("rping").exists(), "run `cargo build --package farside-verbs --examples`");
    folder
}

/// Checks that each of the eight programs of [`SCRIPT`] did all its work.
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
        let has_said = |words| output.contains(&format!("{program}: {words}"));
        assert!(has_said(proof), "{program} did not say {proof:?}:\n{output}");
        // rdma-core 44's rping frees its event channel while a thread still reads it, so its exit
        // status is a matter of luck. Its client prints a ping only after comparing it.
        assert!(has_said("passed") || program.starts_with("C rping"), "{program}:\n{output}");
    }
}
