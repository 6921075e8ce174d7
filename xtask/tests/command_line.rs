//! Bad input to `cargo xtask` is refused with its cause, before anything boots.

use std::process::Command;

/// What xtask says when it refuses `arguments`.
fn refusal(arguments: &[&str]) -> String {
    let output = Command::new(env!("CARGO_BIN_EXE_xtask")).args(arguments).output().unwrap();
    assert!(!output.status.success(), "{arguments:?} was accepted");
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn a_host_count_out_of_range_is_refused_with_the_range() {
    for count in ["0", "9", "300", "two"] {
        assert!(refusal(&["rxe", "--hosts", count, "--", "true"]).contains("1 to 8 hosts"));
    }
}

#[test]
fn a_timeout_of_zero_is_refused() {
    assert!(refusal(&["rxe", "--timeout", "0", "--", "true"]).contains("--timeout"));
}

#[test]
fn the_lab_asks_for_a_command_when_it_has_none() {
    assert!(refusal(&["rxe", "--hosts", "2"]).contains("<CMD>"));
}

#[test]
fn an_unknown_medium_is_refused_with_the_known_ones() {
    assert!(refusal(&["demo", "--on", "udp"]).contains("shm, tcp, rxe"));
}
