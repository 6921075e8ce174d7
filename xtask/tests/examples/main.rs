//! The examples of `farside-verbs`, run on a device.

mod peers;

use std::env;
use std::process::Command;

use farside_verbs::Device;

#[track_caller]
fn output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
#[ignore = "needs an RDMA device"]
fn the_examples_talk_to_rping_and_ibv_rc_pingpong_as_client_and_as_server() {
    let device = Device::open().unwrap();
    let address = env::var("LAB_ADDRESS").unwrap_or_else(|_| device.gid().gid.to_string());
    let mut script = Command::new("sh");
    script.args(["-c", peers::SCRIPT, "sh", "both"]).arg(peers::examples());
    script.args([&address, &device.info().name]);
    script.args([device.port().number, device.gid().index].map(|number| number.to_string()));
    peers::assert_all_passed(&output(&mut script));
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_completion_queue_wakes_a_tokio_task() {
    let said = output(&mut Command::new(peers::examples().join("event_loop")));
    assert!(said.starts_with("counted to 100, with ") && !said.contains(" 0 wake-ups"), "{said}");
}

#[test]
#[ignore = "needs an RDMA device"]
fn the_loopback_example_writes_a_word_that_both_sides_see() {
    let said = output(&mut Command::new(peers::examples().join("loopback")));
    assert!(said.ends_with("the server holds 42\n"), "{said}");
}
