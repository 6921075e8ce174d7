//! The commands run, and print what they promise. How fast is no concern here.

use std::process::{Command, Output};

use farside_fabric::{Driver, on_every_driver};

on_every_driver!(every_case_prints_one_line_of_json);

fn bench(arguments: &str) -> Output {
    let program = env!("CARGO_BIN_EXE_farside-bench");
    Command::new(program).args(arguments.split(' ')).output().unwrap()
}

fn every_case_prints_one_line_of_json(driver: Driver) {
    for (case, size, unit) in [
        ("am-latency", 0, "ns"),
        ("am-rate", 20_000, "msg/s"),
        ("tag-latency", 5, "ns"),
        ("sst-latency", 64, "ns"),
    ] {
        let output =
            bench(&format!("{case} --transport {driver} --size {size} --samples 5 --json"));
        assert!(output.status.success(), "{output:?}");
        assert_eq!(output.stdout.iter().filter(|&&byte| byte == b'\n').count(), 1);
        let report: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
        assert_eq!(
            [&report["case"], &report["transport"], &report["unit"]],
            [case, driver.name(), unit]
        );
        assert!(report["median"].as_f64().unwrap() > 0.0);
    }
}

#[test]
fn what_cannot_be_measured_is_refused_with_the_reason() {
    for (arguments, reason) in [
        ("floor --transport tcp", "the floor needs shared memory"),
        ("sst-latency --size 9", "takes a --size of [8, 64, 512, 4096]"),
        ("am-rate --transport smh", "possible values: shm, rdma, tcp"),
    ] {
        let output = bench(arguments);
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && stderr.contains(reason), "{stderr}");
    }
}
