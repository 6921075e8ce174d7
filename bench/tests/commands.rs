//! The commands run, and print what they promise. How fast is no concern here.

mod gpu;
mod solve;

use std::process::{Command, Output};

use farside_fabric::{Driver, on_every_driver};

on_every_driver!(every_case_prints_one_line_of_json, recovery_is_timed_for_each_kill);

const BRIEF: &str = "--samples 2 --batch 200 --no-p99 --json";

fn bench(arguments: &str) -> Output {
    let program = env!("CARGO_BIN_EXE_farside-bench");
    Command::new(program).args(arguments.split(' ')).output().unwrap()
}

fn every_case_prints_one_line_of_json(driver: Driver) {
    for (case, size, unit) in [
        ("am-latency", 0, "ns"),
        ("am-rate", 20_000, "msg/s"),
        ("tag-latency", 5, "ns"),
        ("tag-rate", 8, "msg/s"),
        ("allreduce", 24, "ns"),
        ("sst-latency", 64, "ns"),
        ("group-latency", 64, "ns"),
        ("group-rate", 200, "msg/s"),
    ] {
        let output = bench(&format!("{case} --transport {driver} --size {size} {BRIEF}"));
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

fn reports(arguments: &str) -> Vec<serde_json::Value> {
    let output = bench(&format!("{arguments} {BRIEF}"));
    assert!(output.status.success(), "{arguments}: {output:?}");
    serde_json::Deserializer::from_slice(&output.stdout).into_iter().map(Result::unwrap).collect()
}

#[test]
fn a_sweep_checks_and_reports_each_size_with_every_kind_of_buffer() {
    for (case, unit) in [
        ("tag-bandwidth --buffers owned", "B/s"),
        ("tag-bandwidth --buffers borrowed --touch", "B/s"),
        ("tag-bandwidth --buffers library", "B/s"),
        ("tag-latency --buffers library --touch --queued 3", "ns"),
        ("am-latency --touch", "ns"),
        ("allreduce --processes 3 --touch", "ns"),
    ] {
        let reports = reports(&format!("{case} --size 8,40008"));
        assert_eq!(reports.iter().map(|report| &report["size"]).collect::<Vec<_>>(), [8, 40_008]);
        for report in reports {
            assert!(report["unit"] == unit && report["median"].as_f64() > Some(0.0), "{report}");
            assert_eq!(report["taken"].as_array().unwrap().len(), 2);
        }
    }
}

#[test]
fn a_latency_has_a_99th_percentile_and_a_rate_has_none() {
    for (case, has_p99) in [("tag-latency", true), ("tag-rate", false)] {
        let output = bench(&format!("{case} --samples 1 --batch 200 --json"));
        let report: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
        assert_eq!(report["p99"].as_f64() > Some(0.0), has_p99, "{report}");
    }
}

#[test]
fn a_comparison_gives_each_variants_ratio_to_the_first() {
    for buffers in ["owned", "borrowed"] {
        let reports = reports(&format!("compare pending-receives --buffers {buffers} --size 8,99"));
        assert_eq!(reports.iter().map(|report| &report["size"]).collect::<Vec<_>>(), [8, 99]);
        let variants = reports[0]["variants"].as_array().unwrap();
        assert_eq!(variants.len(), 4);
        assert!(variants[0]["name"] == "plain" && variants[0]["ratio"] == 1.0, "{variants:?}");
        assert!(variants.iter().all(|it| it["ratio"].as_f64() > Some(0.0)), "{variants:?}");
    }
}

#[test]
fn collectives_are_compared_in_every_form_and_faces_on_every_axis() {
    let forms = &["blocking", "started", "in a scope", "persistent"][..];
    for (comparison, cases, names) in [
        ("collectives --processes 3 --size 8,40008", ["allreduce", "allreduce", "barrier"], forms),
        ("faces", ["face-x", "face-y", "face-z"], &["by hand", "by layout"]),
    ] {
        let reports = reports(&format!("compare {comparison}"));
        assert_eq!(reports.iter().map(|report| &report["case"]).collect::<Vec<_>>(), cases);
        for report in reports {
            let variants = report["variants"].as_array().unwrap();
            assert_eq!(variants.iter().map(|it| &it["name"]).collect::<Vec<_>>(), names);
            assert!(variants.iter().all(|it| it["ratio"].as_f64() > Some(0.0)), "{report}");
        }
    }
}

#[test]
fn every_stream_for_callgrind_arrives_whole_and_gives_its_length() {
    for calls in ["blocking", "owned --wildcard", "scoped", "active", "allreduce"] {
        let output = bench(&format!("instructions receiver {calls}"));
        assert!(output.status.success() && output.stdout == b"32768\n", "{calls}: {output:?}");
    }
}

#[test]
fn growth_gives_every_cost_of_a_job_with_silent_ranks() {
    let [report] = &reports("growth --processes 4 --idle 20")[..] else { panic!("not one line") };
    assert!(report["case"] == "growth" && report["processes"] == 4, "{report}");
    for cost in
        ["median", "start_ns", "memory_bytes", "memory_after_alltoall_bytes", "empty_poll_ns"]
    {
        assert!(report[cost].as_f64() > Some(0.0), "{report}");
    }
    assert!(report["idle_share"].is_f64(), "{report}");
}

fn recovery_is_timed_for_each_kill(driver: Driver) {
    // Processes are slow to start in the lab.
    let kills = if driver == Driver::Rdma { 1 } else { 3 };
    let output = bench(&format!("group-recovery --transport {driver} --samples {kills} --json"));
    assert!(output.status.success(), "{output:?}");
    let report: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!([&report["transport"], &report["unit"]], [driver.name(), "ns"]);
    let [median, worst] = ["median", "worst"].map(|name| report[name].as_f64().unwrap());
    assert!(report["samples"] == kills && 0.0 < median && median <= worst, "{report}");
}

#[test]
fn what_cannot_be_measured_is_refused_with_the_reason() {
    for (arguments, reason) in [
        ("floor --transport tcp", "the floor needs shared memory"),
        ("sst-latency --size 9", "takes a --size of [8, 64, 512, 4096]"),
        ("group-rate --size 300000000", "takes a --size of up to 268435456"),
        ("allreduce --size 8,12", "takes a --size of 8, 16, 24"),
        ("am-rate --transport smh", "possible values: shm, rdma, tcp"),
    ] {
        let output = bench(arguments);
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && stderr.contains(reason), "{stderr}");
    }
}

#[test]
#[ignore = "needs an RDMA device"]
fn write_latency_runs_on_rdma() {
    let output = bench("write-latency --samples 5 --json");
    assert!(output.status.success(), "{output:?}");
    let report: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!([&report["transport"], &report["unit"]], ["rdma", "ns"]);
    assert!(report["median"].as_f64().unwrap() > 0.0);
}

fn doctor(variable: &str, value: &str) -> (bool, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_farside-bench"));
    let output = command.arg("doctor").env(variable, value).output().unwrap();
    (output.status.success(), String::from_utf8(output.stdout).unwrap())
}

#[test]
fn the_doctor_tries_each_transport_and_names_the_one_that_the_settings_choose() {
    for (allowed, chosen) in [("", "on this host: shm"), ("tcp", "between hosts: tcp")] {
        let (_, report) = doctor("FARSIDE_TRANSPORT", allowed);
        for line in ["shm: works", "tcp: works", "locked memory: ", chosen] {
            assert!(report.contains(line), "{report}");
        }
    }
    let (is_healthy, report) = doctor("FARSIDE_TRANSPORT", "smh");
    assert!(!is_healthy && report.contains("expected one or more of shm, rdma, tcp"), "{report}");
}

#[test]
#[ignore = "needs an RDMA device"]
fn the_doctor_lists_the_device_and_says_what_is_wrong_with_a_bad_gid() {
    let (is_healthy, report) = doctor("FARSIDE_RDMA_GID", "");
    assert!(is_healthy, "{report}");
    for line in [": Active, ", "MTU ", "      GID 0 (", "rdma: works, on ", "rdma, or else tcp"] {
        assert!(report.contains(line), "{report}");
    }
    let (is_healthy, report) = doctor("FARSIDE_RDMA_GID", "250");
    assert!(!is_healthy && report.contains("Problem: ") && report.contains("250"), "{report}");
}
