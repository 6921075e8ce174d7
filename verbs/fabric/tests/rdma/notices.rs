//! Waking the reader of a window.

use std::sync::atomic::Ordering::Acquire;
use std::thread;
use std::time::Duration;

use farside_fabric::internal::testing::run_job;
use farside_fabric::{Driver, NodeId, Sleep, Window};

use crate::end::{PATIENCE, turns_readable};

#[test]
#[ignore = "needs an RDMA device"]
fn a_quiet_reader_stops_napping_and_a_notice_wakes_it_each_time() {
    let (writer, reader) = (NodeId(0), NodeId(1));
    run_job(2, Driver::Rdma, |node| {
        let mut window = Window::create(&node, "notice", 1).unwrap();
        for round in 1..=2 {
            if node.id() == writer {
                node.barrier(PATIENCE).unwrap();
                assert!(window.write(reader, 0, &[round]).unwrap().is_taken());
                continue;
            }
            let mut naps = 0;
            while let Sleep::AtMost(nap) = window.arm().unwrap() {
                thread::sleep(nap);
                naps += 1;
            }
            assert!(naps < 24, "{naps} naps do not double");
            assert!(!turns_readable(&window, Duration::ZERO));
            node.barrier(PATIENCE).unwrap();
            assert!(turns_readable(&window, PATIENCE));
            assert_eq!(window.inbox(writer).unwrap()[0].load(Acquire), round);
        }
        node.barrier(PATIENCE).unwrap();
    });
}
