//! Idle channels, on each driver that has them.

use std::thread;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::*;
use crate::job::local_job;
use crate::transport::shm::ShmTransport;
use crate::transport::tcp::TcpTransport;
use crate::transport::{Bulk, Transport};

const PEERS: usize = 5;
const PATIENCE: Duration = Duration::from_secs(60);

trait Channelled: Transport + Sized {
    fn open(node: &Node) -> Self;

    fn set(&mut self) -> &mut ChannelSet<impl Channel>;
}

impl Channelled for ShmTransport {
    fn open(node: &Node) -> Self {
        Self::new(node).unwrap()
    }

    fn set(&mut self) -> &mut ChannelSet<impl Channel> {
        &mut self.0
    }
}

impl Channelled for TcpTransport {
    fn open(node: &Node) -> Self {
        Self::new(node).unwrap()
    }

    fn set(&mut self) -> &mut ChannelSet<impl Channel> {
        &mut self.0
    }
}

/// One node, with a channel to each of the others.
struct Star<C> {
    hub: C,
    spokes: Vec<C>,
    nodes: Vec<Node>,
}

impl<C: Channelled> Star<C> {
    fn new() -> Self {
        let nodes = local_job(1 + PEERS as u32, &Node::builder());
        let mut spokes: Vec<_> = nodes.iter().map(C::open).collect();
        let (mut hub, centre) = (spokes.pop().unwrap(), nodes[PEERS].as_peer());
        let start = Instant::now();
        for (spoke, peer) in spokes.iter_mut().zip(nodes.iter().map(Node::as_peer)) {
            let (ours, theirs) = (hub.address(peer).unwrap(), spoke.address(centre).unwrap());
            hub.connect(peer, &theirs).and(spoke.connect(centre, &ours)).unwrap();
            while hub.set().get(peer).is_none() || spoke.set().get(centre).is_none() {
                // No review falls due, so all channels start alike, however long this takes.
                (hub.set().fruitless_looks, spoke.set().fruitless_looks) = (0, 0);
                assert!(hub.poll().is_none() && spoke.poll().is_none());
                assert!(start.elapsed() < PATIENCE);
            }
        }
        Self { hub, spokes, nodes }
    }

    fn make_all_idle(&mut self) {
        while self.hub.set().active > ALWAYS_ACTIVE {
            assert!(self.hub.poll().is_none());
            self.hub.set().review();
        }
    }

    fn send(&mut self, from: usize) {
        let attempt = self.spokes[from].try_send(self.nodes[PEERS].as_peer(), &[&[from as u8]]);
        assert!(attempt.unwrap().is_taken());
    }

    /// Who sent the next frame.
    fn receive(&mut self) -> usize {
        let start = Instant::now();
        loop {
            if let Some(Event::Frame(peer, frame)) = self.hub.poll() {
                assert_eq!(frame, [peer.id().0 as u8]);
                return peer.id().0 as usize;
            }
            assert!(start.elapsed() < PATIENCE, "a frame was never found");
        }
    }
}

fn idle_peers_are_heard<C: Channelled>() {
    let mut star = Star::<C>::new();
    star.make_all_idle();
    assert_eq!(star.hub.set().active, 0);

    // By a sleeper.
    while let Sleep::AtMost(nap) = star.hub.arm() {
        thread::sleep(nap);
    }
    star.send(3);
    let mut woken = [PollFd::new(star.hub.descriptor().unwrap(), PollFlags::POLLIN)];
    assert_eq!(poll(&mut woken, PollTimeout::try_from(PATIENCE).unwrap()), Ok(1));
    star.hub.disarm();
    assert_eq!((star.receive(), star.hub.set().active), (3, 1));

    // Through another's flood.
    (0..500).for_each(|_| star.send(3));
    star.send(1);
    let senders: Vec<_> = (0..=500).map(|_| star.receive()).collect();
    assert!(senders[..=2 * FRAMES_PER_UPKEEP as usize].contains(&1));

    // All at once, again and again, and when a channel before them has gone.
    star.hub.disconnect(star.nodes[0].as_peer());
    for _ in 0..3 {
        (1..PEERS).for_each(|from| star.send(from));
        let mut senders: Vec<_> = (1..PEERS).map(|_| star.receive()).collect();
        senders.sort();
        assert_eq!(senders, [1, 2, 3, 4]);
        star.make_all_idle();
    }
}

#[test]
fn a_silent_peer_on_shm_is_not_polled_and_is_heard_when_it_sends() {
    idle_peers_are_heard::<ShmTransport>();
}

#[test]
fn a_silent_peer_on_tcp_is_not_polled_and_is_heard_when_it_sends() {
    idle_peers_are_heard::<TcpTransport>();
}

#[test]
fn a_frame_that_came_just_before_its_channel_went_idle_is_found() {
    let mut star = Star::<ShmTransport>::new();
    star.hub.set().review();
    star.send(2);
    (0..2).for_each(|_| star.hub.set().review());
    assert_eq!((star.hub.set().active, star.receive()), (1, 2));
}

#[test]
fn a_channel_is_polled_for_one_more_review_after_its_peer_is_asked_to_signal() {
    let mut star = Star::<ShmTransport>::new();
    let polled = [(); 3].map(|()| {
        star.hub.set().review();
        star.hub.set().active
    });
    assert_eq!(polled, [PEERS, PEERS, 0]);
}

#[test]
fn a_sleeper_looks_again_once_after_each_arming() {
    let mut star = Star::<ShmTransport>::new();
    // With one peer, so that no other's flag has been up for longer.
    let spoke = &mut star.spokes[0];
    for _ in 0..2 {
        let Sleep::AtMost(nap) = spoke.arm() else { panic!("the barrier alone is trusted") };
        thread::sleep(nap);
        assert_eq!(spoke.arm(), Sleep::UntilWoken);
        spoke.disarm();
    }
}

#[test]
fn a_peer_may_write_until_its_channel_is_gone_even_if_its_node_has_parted_from_ours() {
    let Star { hub, mut spokes, nodes } = Star::<ShmTransport>::new();
    let (peer, centre) = (nodes[0].as_peer(), nodes[PEERS].id());
    nodes[0].remove_node(centre).unwrap();
    assert!(hub.may_still_write(peer));
    drop(spokes.remove(0));
    // Another test's child process may hold the socket for a moment.
    let start = Instant::now();
    while hub.may_still_write(peer) {
        assert!(start.elapsed() < PATIENCE);
    }
}
