//! The commands for GPU memory, on a host that has no GPU or hides it.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Output};

use farside_gpumem::{Kind, Simulator};
use serde_json::Value;

fn bench_in(folder: &Path, arguments: &[&str]) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_farside-bench"));
    command.args(arguments).current_dir(folder).env("CUDA_VISIBLE_DEVICES", "").output().unwrap()
}

fn json(output: Output) -> Value {
    assert!(output.status.success(), "{output:?}");
    assert_eq!(output.stdout.iter().filter(|&&byte| byte == b'\n').count(), 1);
    serde_json::from_slice(&output.stdout).unwrap()
}

fn complaint(output: Output) -> String {
    assert!(!output.status.success() && output.stdout.is_empty(), "{output:?}");
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn a_trace_that_a_ledger_recorded_on_two_streams_replays_to_the_same_peaks() {
    let context = Simulator::new(1 << 30).context().unwrap();
    let pool = context.pool(Kind::Device).create().unwrap();
    let streams = [(); 2].map(|()| context.stream().unwrap());
    context.ledger().start_trace(Kind::Device);
    let (mut random, mut live) = (fastrand::Rng::with_seed(1), Vec::new());
    for _ in 0..200 {
        let (stream, size) = (&streams[random.usize(..2)], random.usize(..1 << 20));
        live.push(pool.alloc_uninit_on::<u8>(stream, size).unwrap());
        live.retain(|_| random.u8(..10) > 0);
    }
    let folder = tempfile::tempdir().unwrap();
    let file = File::create(folder.path().join("trace.csv")).unwrap();
    context.ledger().stop_trace().write_csv(file).unwrap();

    let report = json(bench_in(folder.path(), &["replay", "trace.csv", "--json"]));
    let usage = context.ledger().report().of(Kind::Device);
    assert_eq!(
        [&report["peak_live"], &report["peak_reserved"], &report["streams"]],
        [usage.live.peak, usage.reserved.peak, 2]
    );
}

#[test]
fn a_plot_has_the_traces_name_as_text_even_when_the_trace_is_empty() {
    let (folder, name) = (tempfile::tempdir().unwrap(), "<b>&\u{1}.csv");
    for (rows, peak) in [("", 0), ("alloc,8,300,1\nfree,8,300,2\nalloc,8,200,2\n", 300)] {
        fs::write(folder.path().join(name), format!("action,addr,size,stream\n{rows}")).unwrap();
        let report = json(bench_in(folder.path(), &["replay", name, "--json", "--plot", "a.svg"]));
        assert_eq!(report["peak_live"], peak);
        let svg = fs::read_to_string(folder.path().join("a.svg")).unwrap();
        for text in ["&lt;b&gt;&amp;?.csv", "live, at most", "reserved, at most"] {
            assert!(svg.contains(text), "{svg}");
        }
    }
}

#[test]
fn a_trace_that_fills_the_largest_gpu_replays_on_a_host_with_less_memory() {
    let (folder, size) = (tempfile::tempdir().unwrap(), 96_u64 << 30);
    let text = format!("id,lower,upper,size\na,0,3,{size}\nb,1,3,{size}\nc,2,3,{size}\n");
    fs::write(folder.path().join("trace.csv"), text).unwrap();
    let report = json(bench_in(folder.path(), &["replay", "trace.csv", "--json"]));
    assert_eq!(report["peak_reserved"], 3 * size);
}

#[test]
fn a_replay_that_fails_names_the_file_and_the_line() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name, first: u64, second: u64| {
        let text = format!("id,lower,upper,size\na,0,2,{first}\nb,1,2,{second}\n");
        fs::write(folder.path().join(name), text).unwrap();
    };
    write("trace.csv", 1, 1 << 40);
    write("sum.csv", 300 << 30, 300 << 30);
    for (arguments, reason) in [
        (&["replay", "trace.csv"][..], "trace.csv: line 3: size "),
        (&["replay", "sum.csv"], "sum.csv: line 3: the pool needs over 512 GiB"),
        (&["replay", "/dev/zero"], "/dev/zero: it is not UTF-8 text"),
        (&["replay", "absent\u{1b}[2J.csv"], r"absent\u{1b}[2J.csv: No such file"),
        (&["replay", "trace.csv", "--plot", "trace.csv"], "must end in .svg"),
    ] {
        let complaint = complaint(bench_in(folder.path(), arguments));
        assert!(complaint.contains(reason), "{complaint}");
    }
}

#[test]
fn a_pool_pair_is_timed_beside_its_peer_for_each_count_of_live_blocks() {
    let report = json(super::bench("pool-pair --live 500,0 --samples 2 --json"));
    assert!(report["driver"].as_str().unwrap().contains("simulated"), "{report}");
    let (fewest, most) = (&report["rows"][0], &report["rows"][1]);
    assert_eq!([&fewest["live"], &most["live"]], [0, 500]);
    assert!(report["unit"] == "ns" && report["median"] == most["median"], "{report}");
    for figure in [&report["median"], &report["growth"], &most["peer_ratio"]] {
        assert!(figure.as_f64().unwrap() > 0.0, "{report}");
    }
}

#[test]
fn without_a_gpu_the_cases_that_need_one_fail_and_the_doctor_gives_the_same_reason() {
    let run = |arguments| bench_in(Path::new("."), arguments);
    let diagnosis = String::from_utf8(run(&["doctor"]).stdout).unwrap();
    for arguments in [&["gpu-copy"][..], &["pool-pair", "--driver", "cuda"]] {
        let complaint = complaint(run(arguments));
        let reason = complaint.strip_prefix("farside-bench: ").unwrap();
        assert!(diagnosis.contains(&format!("GPU\n  none: {reason}")), "{complaint}{diagnosis}");
    }
}
