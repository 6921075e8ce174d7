//! Tests that change the system or need soft-RoCE, each in a lab guest of its own. They start on the host.

#[allow(dead_code)]
#[path = "../device/loopback.rs"]
mod loopback;

mod memory;
mod ports;
mod queues;

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, thread};

/// Boots a guest, and runs the calling test again there, where it runs `body`.
fn in_a_guest(body: impl FnOnce()) {
    const IS_INSIDE: &str = "FARSIDE_TEST_IS_IN_ITS_GUEST";
    if env::var_os(IS_INSIDE).is_some() {
        assert!(Path::new("/.lab").exists(), "{IS_INSIDE} is set outside a guest");
        return body();
    }

    // With `--hosts`, it is a guest also on a host that has a device.
    let output = Command::new(env!("CARGO"))
        .args(["xtask", "rxe", "--hosts", "1", "--"])
        .arg(env::current_exe().unwrap())
        .args(["--ignored", "--exact", thread::current().name().unwrap()])
        .env(IS_INSIDE, "1")
        .output()
        .unwrap();
    let [stdout, stderr] =
        [&output.stdout, &output.stderr].map(|said| String::from_utf8_lossy(said));
    assert!(output.status.success() && stdout.contains(" 1 passed"), "{stdout}\n{stderr}");
}

fn eventually<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    let deadline = loopback::deadline();
    loop {
        if let Some(value) = attempt() {
            return value;
        }
        assert!(Instant::now() < deadline, "it never happened");
        thread::sleep(Duration::from_millis(20));
    }
}
