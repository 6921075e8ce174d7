//! Frames through the queues that all peers share.

use std::thread;

use farside_fabric::transport::{Event, Transport};

use crate::end::{End, PATIENCE, turns_readable};

/// Empty, inline, staged and full frames by turns.
fn frame(number: usize) -> Vec<u8> {
    let mut frame = vec![number as u8; [0, 8, 200, 300, 4160][number % 5]];
    frame.iter_mut().step_by(61).zip(number..).for_each(|(byte, count)| *byte = !count as u8);
    frame
}

/// Sends until the credits run out, and gives the number of frames.
fn flood(sender: &mut End) -> usize {
    let mut sent = 0;
    while sender.try_send(&frame(sent)) {
        // A send that found no receive would never drain.
        sender.drain();
        sent += 1;
    }
    sent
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
    assert_eq!(flood(&mut sender), 48);
    let _ = sender.transport.arm();
    (0..48).for_each(|number| assert_eq!(receiver.receive(), frame(number)));
    assert!(turns_readable(sender.transport.descriptor().unwrap(), PATIENCE));
    // Several send queues' worth, none of which asks for a completion of its own accord.
    for number in 0..300_u32 {
        sender.send(&number.to_le_bytes());
        assert_eq!(receiver.receive(), number.to_le_bytes());
    }
}

#[test]
#[ignore = "needs an RDMA device"]
fn peers_that_flood_and_never_poll_hold_up_no_other() {
    let mut hub = End::new(0, 63);
    let mut idle: Vec<_> = (1..=12).map(|id| End::new(id, 63)).collect();
    for peer in &mut idle {
        hub.join(peer);
        assert_eq!([flood(&mut hub), flood(peer)], [8, 8]);
    }
    let mut busy = End::new(13, 63);
    hub.join(&mut busy);
    assert_eq!(flood(&mut busy), 8);
    for number in 0..40 {
        hub.send(&frame(number));
        assert_eq!(busy.receive(), frame(number));
    }

    let mut heard = [0; 14];
    while let Some(event) = hub.transport.poll() {
        let Event::Frame(from, bytes) = event else { panic!("{event:?}") };
        let count = &mut heard[from.id().0 as usize];
        assert_eq!(bytes, frame(*count));
        *count += 1;
    }
    assert_eq!(heard[1..], [8; 13]);
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_peer_that_does_not_answer_leaves_staging_buffers_for_the_others() {
    let (mut hub, mut gone, mut other) = (End::new(0, 2), End::new(1, 1), End::new(2, 1));
    hub.join(&mut gone);
    drop(gone);
    let mut taken = 0;
    while hub.transport.try_send(hub.peer, &[&frame(4)]).is_ok_and(|attempt| attempt.is_taken()) {
        taken += 1;
    }
    assert!(taken <= 32, "it took {taken} of 64");
    hub.join(&mut other);
    assert!(hub.try_send(&frame(4)));
    assert_eq!(other.receive(), frame(4));
}

#[test]
#[ignore = "needs an RDMA device"]
fn disconnecting_in_mid_flood_loses_no_buffer_and_no_frame_reaches_the_next_link() {
    // The smallest window, and more rounds than there is room for queue pairs.
    let (mut hub, mut peer) = (End::new(0, 1), End::new(1, 63));
    for _ in 0..12 {
        hub.join(&mut peer);
        for _ in 0..8 {
            peer.send(&frame(4));
            hub.send(&frame(4));
        }
        assert_eq!(hub.receive(), frame(4));
        assert!(peer.try_send(&frame(4)));
        hub.transport.disconnect(hub.peer);
        assert_eq!(hub.try_receive(), None);
    }
    hub.join(&mut peer);
    assert_eq!([flood(&mut peer), flood(&mut hub)], [48, 8]);
    (0..48).for_each(|number| assert_eq!(hub.receive(), frame(number)));
    (0..8).for_each(|number| assert_eq!(peer.receive(), frame(number)));
}

#[test]
#[ignore = "needs an RDMA device"]
fn drained_frames_outlive_their_sender_and_come_before_the_error() {
    let [mut sender, mut receiver] = End::pair();
    (0..20).for_each(|number| sender.send(&frame(number)));
    sender.drain();
    drop(sender);

    assert!(receiver.try_send(b"too late"));
    receiver.wait(|end| end.transport.drained(end.peer).inspect(|&is| assert!(!is)).err());
    (0..20).for_each(|number| assert_eq!(receiver.try_receive(), Some(frame(number))));
    let Some(Event::Failed(_, error)) = receiver.transport.poll() else { panic!("not broken") };
    assert!(error.to_string().contains("does not answer"), "{error}");
    assert_eq!(receiver.try_receive(), None);
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_malformed_address_is_an_error() {
    let (mut end, peer) = (End::new(0, 1), End::new(1, 1).us);
    for length in [0, 27, 56, 76] {
        let address = end.transport.address(peer).unwrap();
        let error = end.transport.connect(peer, &address[..length]).unwrap_err();
        assert!(error.to_string().contains("malformed"), "{error}");
    }
}
