//! Links of one's own, polled by their waiters and by a thread.

use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;
use std::thread;
use std::time::Duration;

use farside_fabric::internal::testing::run_job;
use farside_fabric::verbs::{self, Buffer, Failure};
use farside_fabric::{Departure, Driver, Error, Node, NodeId, PollingThread, RdmaLink};

const PATIENCE: Duration = Duration::from_secs(60);
/// Long enough for a waiter to have gone to sleep.
const PAUSE: Duration = Duration::from_millis(200);
const FIRST: NodeId = NodeId(0);

/// Runs `program` on both ends of a link: once polled inline, and once by a thread.
fn both_ways(program: impl Fn(&Node, RdmaLink) + Sync) {
    for has_thread in [false, true] {
        run_job(2, Driver::Rdma, |node| {
            let link = RdmaLink::create(&node, "test", node.peers()[0], 8192).unwrap();
            let thread = has_thread.then(|| PollingThread::start([&link]).unwrap());
            program(&node, link);
            thread.map(PollingThread::stop).transpose().unwrap();
        });
    }
}

fn buffer(node: &Node, contents: &[u8], capacity: usize) -> Buffer {
    let mut buffer = node.protection_domain().unwrap().buffer(capacity).unwrap();
    buffer.extend_from_slice(contents);
    buffer
}

fn failure<T: std::fmt::Debug>(outcome: Result<T, Error>) -> Failure {
    match outcome {
        Err(Error::Verbs(verbs::Error::Failed(failure))) => failure,
        other => panic!("expected a failed request, not {other:?}"),
    }
}

#[test]
#[ignore = "needs an RDMA device"]
fn writes_and_reads_meet_at_their_offsets_and_stay_in_bounds() {
    both_ways(|node, link| {
        let (ours, theirs) = (node.id().0 as u8 + 1, link.peer().id().0 as u8 + 1);
        let mut large = link.write(1000, buffer(node, &[ours; 3000], 3000)).unwrap();
        assert!(link.write(8184, &[ours; 8]).unwrap().wait(PATIENCE).unwrap().is_none());
        assert_eq!(large.wait(PATIENCE).unwrap().unwrap().len(), 3000);
        assert!(matches!(large.wait(PATIENCE), Err(Error::Misuse(_))));

        let edge = link.read(998, 4, buffer(node, b"", 16)).unwrap().wait(PATIENCE).unwrap();
        assert_eq!(*edge.unwrap(), [0, 0, ours, ours]);
        assert!(link.write(8185, &[0; 8]).is_err() && link.write(8193, b"").is_err());
        let outside = link.read(usize::MAX, 2, buffer(node, b"", 16)).unwrap_err().to_string();
        assert!(outside.contains("exposes 8192 bytes"), "{outside}");

        node.barrier(PATIENCE).unwrap();
        assert_eq!(link.exposed()[1023].load(Acquire), u64::from_ne_bytes([theirs; 8]));
    });
}

#[test]
#[ignore = "needs an RDMA device"]
fn each_of_many_sleeping_threads_gets_its_own_completion() {
    both_ways(|node, link| {
        if node.id() == FIRST {
            let receives = (0..6).map(|_| link.recv(buffer(node, b"", 8)).unwrap());
            thread::scope(|scope| {
                for (n, mut receive) in (0_u8..).zip(receives) {
                    scope.spawn(move || assert_eq!(*receive.wait(PATIENCE).unwrap().unwrap(), [n]));
                }
            });
        } else {
            for n in 0..6 {
                thread::sleep(PAUSE / 4);
                link.send(&[n]).unwrap().wait(PATIENCE).unwrap();
            }
        }
        node.barrier(PATIENCE).unwrap();
    });
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_send_waits_for_its_receive_and_a_wait_that_timed_out_resumes() {
    both_ways(|node, link| {
        if node.id() == FIRST {
            let mut send = link.send(b"early").unwrap();
            assert!(matches!(send.wait(PAUSE), Err(Error::TimedOut { .. })));
            node.barrier(PATIENCE).unwrap();
            send.wait(PATIENCE).unwrap();
        } else {
            node.barrier(PATIENCE).unwrap();
            let received = link.recv(buffer(node, b"", 8)).unwrap().wait(PATIENCE).unwrap();
            assert_eq!(*received.unwrap(), *b"early");
        }
        node.barrier(PATIENCE).unwrap();
    });
}

#[test]
#[ignore = "needs an RDMA device"]
fn an_error_completion_reaches_its_owner_and_explains_what_follows() {
    both_ways(|node, link| {
        if node.id() == FIRST {
            let mut bystander = link.recv(buffer(node, b"", 8)).unwrap();
            let too_long = failure(link.send(&[0; 32]).unwrap().wait(PATIENCE));
            assert!(matches!(too_long, Failure::Rejected | Failure::FailedAtPeer), "{too_long:?}");
            assert_eq!(failure(bystander.wait(PATIENCE)), too_long);
            assert_eq!(failure(link.send(b"")), too_long);
        } else {
            let too_small = failure(link.recv(buffer(node, b"", 8)).unwrap().wait(PATIENCE));
            assert!(matches!(too_small, Failure::BufferTooSmall | Failure::FailedLocally));
        }
        node.barrier(PATIENCE).unwrap();
    });
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_receive_fails_when_either_end_is_dropped() {
    both_ways(|node, link| {
        let mut receive = link.recv(buffer(node, b"", 8)).unwrap();
        node.barrier(PATIENCE).unwrap();
        if node.id() == FIRST {
            thread::sleep(PAUSE);
            drop(link);
            assert_eq!(failure(receive.wait(PATIENCE)), Failure::Abandoned);
        } else {
            let Err(Error::PeerLost(lost)) = receive.wait(PATIENCE) else { panic!("it completed") };
            assert_eq!((lost.peer(), lost.departure()), (link.peer(), Departure::Left));
            assert!(matches!(link.write(0, b"x"), Err(Error::PeerLost(_))));
        }
    });
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_sleeper_outlives_the_threads_that_start_and_stop_around_it() {
    run_job(3, Driver::Rdma, |node| {
        let link = |peer| RdmaLink::create(&node, "star", peer, 8).unwrap();
        if node.id() == FIRST {
            let links: Vec<_> = node.peers().into_iter().map(link).collect();
            let mut polling = Some(PollingThread::start(&links).unwrap());
            thread::scope(|scope| {
                for link in &links {
                    let mut receive = link.recv(buffer(&node, b"", 8)).unwrap();
                    let id = link.peer().id().0 as u8;
                    scope
                        .spawn(move || assert_eq!(*receive.wait(PATIENCE).unwrap().unwrap(), [id]));
                }
                for has_thread in [false, true, false] {
                    thread::sleep(PAUSE);
                    polling = has_thread.then(|| PollingThread::start(&links).unwrap());
                }
                node.barrier(PATIENCE).unwrap();
            });
            node.barrier(PATIENCE).unwrap();
        } else {
            let link = link(node.peers()[0]);
            node.barrier(PATIENCE).unwrap();
            link.send(&[node.id().0 as u8]).unwrap().wait(PATIENCE).unwrap();
            node.barrier(PATIENCE).unwrap();
        }
    });
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_full_link_refuses_and_the_refused_memory_may_use_the_link_as_it_drops() {
    struct Lease(Vec<u8>, Arc<RdmaLink>);
    impl AsMut<[u8]> for Lease {
        fn as_mut(&mut self) -> &mut [u8] {
            &mut self.0
        }
    }
    impl Drop for Lease {
        fn drop(&mut self) {
            assert_eq!(self.1.receive_room().unwrap(), 0);
        }
    }
    run_job(2, Driver::Rdma, |node| {
        let link =
            Arc::new(RdmaLink::builder("l", node.peers()[0], 8).depth(1).create(&node).unwrap());
        assert_eq!((link.receive_room().unwrap(), link.send_room().unwrap()), (1, 1));
        let _posted = link.recv(buffer(&node, b"", 8)).unwrap();
        let lease = node.protection_domain().unwrap().register(Lease(vec![0; 8], link.clone()));
        let full = link.recv(lease.ok().unwrap()).unwrap_err().to_string();
        assert!(full.contains("full") && Arc::strong_count(&link) == 1, "{full}");
        node.barrier(PATIENCE).unwrap();
    });
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_failed_request_gives_its_buffer_back_and_one_in_flight_does_not() {
    both_ways(|node, link| {
        if node.id() == FIRST {
            let mut bystander = link.recv(buffer(node, b"stale", 24)).unwrap();
            let mut send = link.send(buffer(node, &[7; 32], 32)).unwrap();
            assert!(matches!(send.wait(PAUSE), Err(Error::TimedOut { .. })));
            assert!(send.take_buffer().is_none());
            node.barrier(PATIENCE).unwrap();

            let too_long = failure(send.wait(PATIENCE));
            assert_eq!(*send.take_buffer().unwrap(), [7; 32]);
            assert!(send.take_buffer().is_none());
            assert_eq!(failure(send.wait(PATIENCE)), too_long);
            assert_eq!(failure(bystander.wait(PATIENCE)), too_long);
            let unfilled = bystander.take_buffer().unwrap();
            assert_eq!((unfilled.len(), unfilled.capacity()), (0, 24));
        } else {
            node.barrier(PATIENCE).unwrap();
            let mut too_small = link.recv(buffer(node, b"", 8)).unwrap();
            failure(too_small.wait(PATIENCE));
            assert_eq!(too_small.take_buffer().unwrap().capacity(), 8);
        }
        node.barrier(PATIENCE).unwrap();
    });
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_buffer_comes_back_when_either_end_is_dropped() {
    both_ways(|node, link| {
        let mut receive = link.recv(buffer(node, b"", 8)).unwrap();
        node.barrier(PATIENCE).unwrap();
        if node.id() == FIRST {
            drop(link);
            assert_eq!(receive.take_buffer().unwrap().capacity(), 8);
        } else {
            assert!(matches!(receive.wait(PATIENCE), Err(Error::PeerLost(_))));
            let mut kept = receive.take_buffer();
            assert!(matches!(link.recv(&mut kept), Err(Error::PeerLost(_))));
            assert!(matches!(link.send(&mut kept), Err(Error::PeerLost(_))));
            assert_eq!(kept.unwrap().capacity(), 8);
        }
    });
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_refused_request_leaves_its_buffer_in_the_option_and_a_posted_one_takes_it() {
    run_job(2, Driver::Rdma, |node| {
        let link = RdmaLink::builder("l", node.peers()[0], 8).depth(1).create(&node).unwrap();
        let _fills_the_queue = link.recv(buffer(&node, b"", 8)).unwrap();
        let mut kept = Some(buffer(&node, b"mine", 4));
        for (refused, reason) in [
            (link.recv(&mut kept), "full"),
            (link.write(9, &mut kept), "exposes 8 bytes"),
            (link.write(6, &mut kept), "do not fit"),
            (link.read(6, 4, &mut kept), "exposes 8 bytes"),
            (link.read(0, 8, &mut kept), "do not fit"),
        ] {
            let error = refused.unwrap_err().to_string();
            assert!(error.contains(reason), "{error}");
        }

        let mut write = link.write(0, &mut kept).unwrap();
        assert!(matches!(link.send(&mut kept), Err(Error::Misuse(_))));
        assert_eq!(*write.wait(PATIENCE).unwrap().unwrap(), *b"mine");
        node.barrier(PATIENCE).unwrap();
    });
}
