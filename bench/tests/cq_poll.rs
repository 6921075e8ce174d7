//! `cq-poll` drains what it posted, and prints what it promises. How fast is no concern here.

use std::process::Command;

use serde_json::Value;

fn cq_poll(configure: impl FnOnce(&mut Command) -> &mut Command) -> Value {
    let mut command = Command::new(env!("CARGO_BIN_EXE_farside-bench"));
    let output = configure(command.args(["cq-poll", "--samples", "1", "--json"])).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    assert_eq!(output.stdout.iter().filter(|&&byte| byte == b'\n').count(), 1);
    serde_json::from_slice(&output.stdout).unwrap()
}

#[test]
#[ignore = "needs an RDMA device, a C compiler and the libibverbs headers"]
fn classic_extended_and_direct_are_timed_against_c() {
    let report = cq_poll(|command| command);
    assert_eq!([&report["case"], &report["unit"]], ["cq-poll", "ns"]);
    assert_eq!(report["median"], report[report["best"].as_str().unwrap()]["median"]);
    for name in ["c", "classic", "extended", "extended_plus_4", "direct"] {
        assert!(report[name]["c_ratio"].as_f64().is_some_and(|ratio| ratio > 0.0), "{report}");
    }
}

#[test]
#[ignore = "needs an RDMA device"]
fn without_a_compiler_c_is_shown_as_skipped_with_the_reason() {
    let report = cq_poll(|command| command.env("PATH", "/nonexistent"));
    assert!(report["c"]["skipped"].as_str().unwrap().contains("cannot run `cc`"));
    assert!(report["classic"]["median"].is_f64() && report["classic"]["c_ratio"].is_null());
}
