//! The lab's promises, checked on real guests. `cargo xtask test` runs this target on the host.
//!
//! Every run here passes `--hosts`, so that it is in a guest also on a host that has a device.

mod group;
#[path = "../examples/peers.rs"]
mod peers;
#[path = "../group_faults/replica.rs"]
mod replica;
mod verbs;
mod visit;

use std::collections::BTreeSet;
use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, Output, Stdio};
use std::thread::sleep;
use std::time::Duration;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

const XTASK: &str = env!("CARGO_BIN_EXE_xtask");
const LAB_FAILURE: i32 = 125;

fn lab(options: &[&str], script: &str) -> Command {
    let mut command = Command::new(XTASK);
    command.arg("rxe").args(options).args(["--", "sh", "-c", script, "sh"]);
    command
}

fn guest(script: &str) -> Command {
    lab(&["--hosts", "1"], script)
}

/// Runs `command`, which must end with `code`, and gives its standard output and error.
#[track_caller]
fn expect(code: i32, command: &mut Command) -> (String, String) {
    let Output { status, stdout, stderr } = command.output().unwrap();
    let [stdout, stderr] =
        [stdout, stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    assert_eq!(status.code(), Some(code), "stdout:\n{stdout}\nstderr:\n{stderr}");
    (stdout, stderr)
}

#[test]
#[ignore = "boots a guest"]
fn long_output_arrives_whole_on_its_own_stream_though_a_signal_ends_the_command() {
    let script = "sleep 1000 & seq 50000; seq 50001 100000 >/dev/stderr; kill -KILL $$";
    let (stdout, stderr) = expect(128 + 9, &mut guest(script));
    let lines =
        |first, last| (first..=last).map(|number: u32| format!("{number}\n")).collect::<String>();
    assert!(stdout == lines(1, 50_000), "{} bytes of output", stdout.len());
    // A first run says beforehand that it builds the image.
    assert!(stderr.ends_with(&lines(50_001, 100_000)), "{} bytes of errors", stderr.len());
}

#[test]
#[ignore = "boots a guest"]
fn a_hang_fails_the_run_and_shows_the_console() {
    let (_, stderr) =
        expect(LAB_FAILURE, &mut lab(&["--hosts", "1", "--timeout", "1"], "sleep 1000"));
    assert!(stderr.contains("host0: rxe0 is up"), "{stderr}");
    assert!(stderr.contains("host0 did not finish the command within 1s"), "{stderr}");
}

#[test]
#[ignore = "boots a guest"]
fn a_kernel_panic_fails_the_run_and_shows_the_console() {
    let script = "[ -d /.lab ] && echo c >/proc/sysrq-trigger";
    let (_, stderr) = expect(LAB_FAILURE, &mut guest(script));
    assert!(stderr.contains("Kernel panic"), "{stderr}");
    assert!(stderr.contains("host0 stopped before the run was over"), "{stderr}");
}

#[test]
#[ignore = "boots a guest"]
fn output_is_live_and_a_guest_dies_when_xtask_is_killed() {
    let mut xtask = guest("echo running; sleep 1000").stdout(Stdio::piped()).spawn().unwrap();
    let mut line = String::new();
    BufReader::new(xtask.stdout.take().unwrap()).read_line(&mut line).unwrap();
    let children = living_processes(|_, parent| parent == xtask.id());
    xtask.kill().unwrap();
    xtask.wait().unwrap();

    assert_eq!(line, "running\n");
    let [qemu] = children[..] else { panic!("xtask had these children: {children:?}") };
    eventually("QEMU to die", || living_processes(|id, _| id == qemu).is_empty().then_some(()));
}

#[test]
#[ignore = "boots guests"]
fn ctrl_c_ends_every_guest_and_leaves_no_file() {
    let scratch = tempfile::tempdir().unwrap();
    // A job in the background inherits SIGINT as ignored.
    let mut xtask = Command::new("env");
    xtask.args(["--default-signal=INT", XTASK, "rxe", "--hosts", "2", "--", "sleep", "1000"]);
    xtask.current_dir(&scratch).env("TMPDIR", scratch.path()).process_group(0);
    let mut xtask = xtask.spawn().unwrap();
    let is_qemu = |id| fs::read(format!("/proc/{id}/comm")).is_ok_and(|it| it.starts_with(b"qemu"));
    let guests = eventually("two guests to start", || {
        Some(living_processes(|id, parent| parent == xtask.id() && is_qemu(id)))
            .filter(|guests| guests.len() == 2)
    });

    killpg(Pid::from_raw(xtask.id() as _), Signal::SIGINT).unwrap();
    assert_eq!(xtask.wait().unwrap().signal(), Some(Signal::SIGINT as _));
    let survivors = || living_processes(|id, _| guests.contains(&id));
    eventually("QEMU to die", || survivors().is_empty().then_some(()));
    assert_eq!(fs::read_dir(&scratch).unwrap().count(), 0);
}

#[track_caller]
fn eventually<T>(goal: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let outcome = (0..3000).find_map(|_| {
        sleep(Duration::from_millis(100));
        attempt()
    });
    outcome.unwrap_or_else(|| panic!("gave up waiting for {goal}"))
}

/// The processes, zombies aside, whose own id and parent's id are as wanted.
fn living_processes(is_wanted: impl Fn(u32, u32) -> bool) -> Vec<u32> {
    let processes = fs::read_dir("/proc").unwrap().filter_map(|entry| {
        let stat = fs::read_to_string(entry.ok()?.path().join("stat")).ok()?;
        let id = stat.split_once(' ')?.0.parse().ok()?;
        let mut fields = stat.rsplit_once(") ")?.1.split(' ');
        let (state, parent) = (fields.next()?, fields.next()?.parse().ok()?);
        (state != "Z" && is_wanted(id, parent)).then_some(id)
    });
    processes.collect()
}

#[test]
#[ignore = "boots guests"]
fn three_hosts_form_one_job_reach_each_other_over_rdma_and_have_no_route_out() {
    let (stdout, stderr) = expect(7, &mut lab(&["--hosts", "3"], include_str!("three_hosts.sh")));
    let said =
        |topic| stdout.lines().filter_map(|line| line.strip_prefix(topic)).collect::<BTreeSet<_>>();

    assert_eq!(said("place: "), ["host0 0/3 0/3", "host1 1/3 1/3", "host2 2/3 2/3"].into());
    assert_eq!(said("addresses: "), ["192.0.2.1 192.0.2.2 192.0.2.3"].into());
    assert_eq!(said("root: "), ["192.0.2.1:7470"].into());
    assert_eq!(said("key: ").iter().map(|key| key.len()).collect::<Vec<_>>(), [64]);
    assert_eq!(said("interfaces: "), ["eth0 lo"].into());
    assert_eq!(said("route: "), ["192.0.2.0/24", "fe80::/64"].into());
    assert_eq!(said("reached: "), ["192.0.2.1", "192.0.2.2"].into());
    assert!(stderr.contains("host1: the command ended with status 7"), "{stderr}");
}
