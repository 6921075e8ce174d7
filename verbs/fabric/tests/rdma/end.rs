//! One node's transport, driven by hand.

use std::os::fd::AsFd;
use std::time::Duration;

use farside_fabric::internal::transport::RdmaTransport;
use farside_fabric::transport::{Event, Transport};
use farside_fabric::{Node, NodeId, Peer, Sleep};
use nix::poll::{PollFd, PollFlags, ppoll};

pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

pub(crate) struct End {
    pub(crate) transport: RdmaTransport,
    pub(crate) us: Peer,
    /// The one that it was joined to last.
    pub(crate) peer: Peer,
}

impl End {
    pub(crate) fn new(id: u32, peers: usize) -> Self {
        let node = Node::builder().alone(NodeId(id)).unwrap();
        let us = node.as_peer();
        Self { transport: RdmaTransport::for_peers(&node, peers).unwrap(), us, peer: us }
    }

    pub(crate) fn pair() -> [Self; 2] {
        let [mut a, mut b] = [0, 1].map(|id| Self::new(id, 1));
        a.join(&mut b);
        [a, b]
    }

    pub(crate) fn join(&mut self, other: &mut Self) {
        (self.peer, other.peer) = (other.us, self.us);
        let ours = self.transport.address(self.peer).unwrap();
        let theirs = other.transport.address(other.peer).unwrap();
        self.transport.connect(self.peer, &theirs).unwrap();
        other.transport.connect(other.peer, &ours).unwrap();
    }

    pub(crate) fn try_send(&mut self, frame: &[u8]) -> bool {
        let (head, tail) = frame.split_at(frame.len() / 3);
        self.transport.try_send(self.peer, &[head, tail]).unwrap().is_taken()
    }

    pub(crate) fn send(&mut self, frame: &[u8]) {
        self.wait(|end| end.try_send(frame).then_some(()));
    }

    pub(crate) fn try_receive(&mut self) -> Option<Vec<u8>> {
        self.transport.poll().map(|event| match event {
            Event::Frame(from, frame) if from == self.peer => frame.to_vec(),
            other => panic!("{other:?}"),
        })
    }

    pub(crate) fn receive(&mut self) -> Vec<u8> {
        self.wait(Self::try_receive)
    }

    /// Sleeps between attempts, so a lost wake-up fails the test.
    pub(crate) fn wait<T>(&mut self, mut attempt: impl FnMut(&mut Self) -> Option<T>) -> T {
        loop {
            assert_eq!(self.transport.arm(), Sleep::UntilWoken);
            if let Some(outcome) = attempt(self) {
                return outcome;
            }
            assert!(turns_readable(self.transport.descriptor().unwrap(), PATIENCE));
        }
    }

    pub(crate) fn drain(&mut self) {
        self.wait(|end| end.transport.drained(end.peer).unwrap().then_some(()));
    }
}

pub(crate) fn turns_readable(descriptor: impl AsFd, within: Duration) -> bool {
    let mut descriptors = [PollFd::new(descriptor.as_fd(), PollFlags::POLLIN)];
    ppoll(&mut descriptors, Some(within.into()), None).unwrap() == 1
}
