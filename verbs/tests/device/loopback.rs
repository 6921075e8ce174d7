//! Two queue pairs on one device, connected to each other.

use std::time::{Duration, Instant};

use farside_verbs::{
    Buffer, Completion, CompletionQueue, Device, Failure, ProtectionDomain, QueuePair,
    QueuePairBuilder, RemoteAccess,
};

/// One end, with a protection domain and a completion queue of its own.
pub(crate) struct End {
    pub(crate) domain: ProtectionDomain,
    pub(crate) completions: CompletionQueue,
    pub(crate) queue_pair: QueuePair,
}

impl End {
    pub(crate) fn buffer(&self, contents: &[u8]) -> Buffer {
        let mut buffer = self.domain.buffer(contents.len()).unwrap();
        buffer.extend_from_slice(contents);
        buffer
    }

    pub(crate) fn post_receive(&mut self, capacity: usize) {
        let buffer = self.domain.buffer(capacity).unwrap();
        self.queue_pair.post_recv(buffer, Default::default()).unwrap();
    }

    #[track_caller]
    pub(crate) fn success(&mut self) -> Completion<'_> {
        let completion = self.completions.wait(deadline()).unwrap();
        completion.status().unwrap();
        completion
    }

    #[track_caller]
    pub(crate) fn failure(&mut self) -> Failure {
        self.completions.wait(deadline()).unwrap().status().unwrap_err()
    }
}

/// Far enough away that only a hang reaches it.
pub(crate) fn deadline() -> Instant {
    Instant::now() + Duration::from_secs(60)
}

/// Bytes in which a shifted or repeated packet would show.
pub(crate) fn pattern(len: usize) -> Vec<u8> {
    (0..len).map(|index| (index % 251) as u8).collect()
}

/// A pair that allows all remote access.
pub(crate) fn pair() -> (End, End) {
    pair_with(|builder| builder.remote_access(RemoteAccess::all()))
}

pub(crate) fn pair_with(
    configure: impl Fn(QueuePairBuilder<'_>) -> QueuePairBuilder<'_>,
) -> (End, End) {
    let device = Device::open().unwrap();
    let ends = [(); 2].map(|()| {
        let domain = device.protection_domain().unwrap();
        let mut completions = device.completion_queue(128).unwrap();
        let queue_pair = configure(domain.queue_pair(&mut completions)).reliable().unwrap();
        (domain, completions, queue_pair)
    });
    let mut peers = [ends[1].2.address(), ends[0].2.address()].into_iter();
    ends.map(|(domain, completions, queue_pair)| End {
        domain,
        completions,
        queue_pair: queue_pair.connect(&peers.next().unwrap()).unwrap(),
    })
    .into()
}
