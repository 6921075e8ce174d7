//! Tests that change the system, each in a lab guest of its own. They start on the host.

#[allow(dead_code)]
#[path = "../device/loopback.rs"]
mod loopback;

mod memory;
mod ports;

use std::path::Path;
use std::process::Command;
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
