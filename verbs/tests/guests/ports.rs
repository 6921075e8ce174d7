//! Ports that go down, devices that go away, and counters.

use std::iter;
use std::process::Command;

use farside_verbs::{Device, DeviceEvent, DeviceEvents, Error, PortEvent, Request};

use crate::loopback::{deadline, pair, pattern};
use crate::{eventually, in_a_guest};

fn run(line: &str) {
    let mut words = line.split(' ');
    let status = Command::new(words.next().unwrap()).args(words).status().unwrap();
    assert!(status.success(), "`{line}` failed");
}

#[track_caller]
fn expect(events: &DeviceEvents, event: PortEvent) {
    let mut all = iter::from_fn(|| events.wait(deadline()).ok());
    assert!(all.any(|seen| seen == DeviceEvent::Port(1, event)), "no {event:?} came");
}

#[test]
#[ignore = "boots a guest"]
fn a_port_that_goes_down_is_reported_refused_by_name_and_otherwise_passed_over() {
    in_a_guest(|| {
        // By its name, it is the first choice while it is up.
        let spare = Device::options().name("a_spare");
        run("ip link add spare type dummy");
        run("ip address add 198.51.100.1/24 dev spare");
        run("ip link set spare up");
        run("rdma link add a_spare type rxe netdev spare");
        eventually(|| Device::open().ok().filter(|device| device.info().name == "a_spare"));
        let events = spare.open().unwrap().events().unwrap();

        run("ip link set spare down");
        expect(&events, PortEvent::Down);
        let error = spare.open().unwrap_err().to_string();
        assert!(error.contains("a_spare port 1 is down") && error.contains("ip link"), "{error}");
        assert_eq!(Device::open().unwrap().info().name, "rxe0");

        run("ip link set spare up");
        expect(&events, PortEvent::Up);
        run("ip address add 198.51.100.2/24 dev spare");
        expect(&events, PortEvent::GidsChanged);
        spare.open().unwrap();

        // Removing soft-RoCE waits until nobody has it open.
        drop(events);
        run("rdma link delete a_spare");
        run("ip link delete spare");
    });
}

#[test]
#[ignore = "boots a guest"]
fn without_a_device_opening_says_how_to_add_one() {
    in_a_guest(|| {
        run("rdma link delete rxe0");
        assert!(Device::list().unwrap().is_empty());
        let error = Device::open().unwrap_err();
        assert!(matches!(error, Error::NoDevice) && error.to_string().contains("rdma link add"));
        run("rdma link add rxe0 type rxe netdev eth0");
        eventually(|| Device::open().ok());
    });
}

#[test]
#[ignore = "boots a guest"]
fn counters_count_a_message() {
    in_a_guest(|| {
        let (mut a, mut b) = pair();
        let device = a.domain.device().clone();
        let before = device.counters().unwrap().driver;
        let count = |name: &str| device.counters().unwrap().driver[name] - before[name];

        b.post_receive(3000);
        a.queue_pair.post(Request::send(a.buffer(&pattern(3000)))).unwrap();
        drop((a.success(), b.success()));
        let packets = 3000_usize.div_ceil(a.queue_pair.mtu().bytes()) as u64;
        eventually(|| (count("sent_pkts") >= packets && count("rdma_sends") == 1).then_some(()));
    });
}
