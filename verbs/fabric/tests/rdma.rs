//! What only the rdma driver has to get right: credits, completions and notices.

use std::os::fd::AsFd;
use std::sync::atomic::Ordering::Acquire;
use std::thread;
use std::time::{Duration, Instant};

use farside_fabric::internal::{Arrival, Channel, Channels, RdmaChannel, local_job, run_job};
use farside_fabric::{Driver, Node, NodeId, Peer, Sleep, Window};
use nix::poll::{PollFd, PollFlags, ppoll};

const PATIENCE: Duration = Duration::from_secs(60);

/// One end of a channel.
struct End {
    channels: Channels<RdmaChannel>,
    peer: Peer,
}

impl End {
    fn pair() -> [Self; 2] {
        let nodes = local_job(2, &Node::builder());
        let mut ends = [0, 1].map(|n| Self {
            channels: Channels::new(&nodes[n]).unwrap(),
            peer: nodes[1 - n].as_peer(),
        });
        let addresses = ends.each_mut().map(|end| end.channels.address(end.peer).unwrap());
        for (end, address) in ends.iter_mut().zip(addresses.iter().rev()) {
            end.channels.connect(end.peer, address).unwrap();
            assert!(end.channels.poll().is_none());
        }
        ends
    }

    fn try_send(&mut self, frame: &[u8]) -> bool {
        let (head, tail) = frame.split_at(frame.len() / 3);
        self.channels.try_send(self.peer, &[head, tail]).unwrap().is_taken()
    }

    fn try_receive(&mut self) -> Option<Vec<u8>> {
        self.channels.poll().map(|arrival| match arrival {
            Arrival::Frame(_, frame) => frame.to_vec(),
            Arrival::Broken(_, error) => panic!("{error}"),
        })
    }

    /// Sleeps between attempts, so a lost wake-up fails the test.
    fn wait<T>(&mut self, mut attempt: impl FnMut(&mut Self) -> Option<T>) -> T {
        loop {
            assert_eq!(self.channels.arm(), Sleep::UntilWoken);
            if let Some(outcome) = attempt(self) {
                return outcome;
            }
            assert!(turns_readable(self.channels.poller(), PATIENCE));
        }
    }

    fn drain(&mut self) {
        self.wait(|end| end.channels.drained(end.peer).unwrap().then_some(()));
    }
}

fn turns_readable(descriptor: impl AsFd, within: Duration) -> bool {
    let mut descriptors = [PollFd::new(descriptor.as_fd(), PollFlags::POLLIN)];
    ppoll(&mut descriptors, Some(within.into()), None).unwrap() == 1
}

/// Empty, inline, staged and full frames by turns.
fn frame(number: usize) -> Vec<u8> {
    let length = [0, 8, 200, 300, RdmaChannel::MAX_FRAME][number % 5];
    (0..length).map(|index| (number + index % 251) as u8).collect()
}

#[test]
#[ignore = "needs an RDMA device"]
fn frames_of_every_size_cross_both_ways_in_order_between_sleepers() {
    const COUNT: usize = 400;
    thread::scope(|scope| {
        let threads = End::pair().map(|mut end| {
            scope.spawn(move || {
                let (mut sent, mut received) = (0, 0);
                while sent < COUNT || received < COUNT {
                    end.wait(|end| {
                        if sent < COUNT && end.try_send(&frame(sent)) {
                            sent += 1;
                        } else {
                            assert_eq!(end.try_receive()?, frame(received));
                            received += 1;
                        }
                        Some(())
                    });
                }
                end.drain();
                end
            })
        });
        threads.map(|thread| thread.join().unwrap())
    });
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_receiver_that_computes_makes_the_sender_busy_and_reading_wakes_it() {
    let [mut sender, mut receiver] = End::pair();
    for _ in 0..3 {
        let mut sent = 0;
        while sender.try_send(&frame(sent)) {
            // A send that found no receive would fail here.
            sender.drain();
            sent += 1;
        }
        assert!(sent >= 32, "only {sent} frames were taken");

        let _ = sender.channels.arm();
        for number in 0..sent {
            assert_eq!(receiver.wait(End::try_receive), frame(number));
        }
        assert!(turns_readable(sender.channels.poller(), PATIENCE));
        sender.wait(|end| end.try_send(b"again").then_some(()));
        assert_eq!(receiver.wait(End::try_receive), b"again");
        // A frame the other way returns every credit that is still owed.
        assert_eq!(receiver.try_receive(), None);
        assert!(receiver.try_send(b"credits"));
        assert_eq!(sender.wait(End::try_receive), b"credits");
    }
}

#[test]
#[ignore = "needs an RDMA device"]
fn drained_frames_outlive_their_sender_and_come_before_the_error() {
    let [mut sender, mut receiver] = End::pair();
    (0..20).for_each(|number| assert!(sender.try_send(&frame(number))));
    sender.drain();
    drop(sender);

    assert!(receiver.try_send(b"too late"));
    let deadline = Instant::now() + PATIENCE;
    while let Ok(is_drained) = receiver.channels.drained(receiver.peer) {
        assert!(!is_drained && Instant::now() < deadline);
        thread::sleep(Duration::from_millis(10));
    }
    (0..20).for_each(|number| assert_eq!(receiver.try_receive(), Some(frame(number))));
    let Some(Arrival::Broken(_, error)) = receiver.channels.poll() else { panic!("not broken") };
    assert!(error.to_string().contains("does not answer"), "{error}");
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_malformed_address_is_an_error() {
    let nodes = local_job(2, &Node::builder());
    let (mut channels, peer) =
        (Channels::<RdmaChannel>::new(&nodes[0]).unwrap(), nodes[1].as_peer());
    for length in [0, 27, 47] {
        let address = channels.address(peer).unwrap();
        let error = channels.connect(peer, &address[..length]).unwrap_err();
        assert!(error.to_string().contains("malformed"), "{error}");
    }
}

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
