//! A queue pair that is connected to itself, so that one queue hears of both ends.

use std::thread;
use std::time::{Duration, Instant};

use farside_verbs::{
    Completion, CompletionQueue, Device, ExposedRegion, ProtectionDomain, QueuePair, Reader,
    RemoteAccess, Request, Token,
};

pub(crate) struct Rig<R> {
    pub(crate) domain: ProtectionDomain,
    pub(crate) completions: CompletionQueue<R>,
    pub(crate) queue_pair: QueuePair,
    pub(crate) region: ExposedRegion,
}

impl<R: Reader> Rig<R> {
    /// Its completion queue has not one entry to spare.
    pub(crate) fn new(sends: usize, receives: usize) -> Self {
        let device = Device::open().unwrap();
        let domain = device.protection_domain().unwrap();
        let mut completions = device.completion_queue_with(sends + receives).unwrap();
        let builder = domain.queue_pair(&mut completions).remote_access(RemoteAccess::all());
        let queue_pair = builder.send_depth(sends).receive_depth(receives).reliable().unwrap();
        let address = queue_pair.address();
        let queue_pair = queue_pair.connect(&address).unwrap();
        let region = domain.expose(64, RemoteAccess::all()).unwrap();
        Self { domain, completions, queue_pair, region }
    }

    pub(crate) fn write(&mut self, token: u64) {
        let request = Request::write(b"farside!", self.region.remote()).token(Token(token));
        self.queue_pair.post(request).unwrap();
    }

    pub(crate) fn next<T>(&mut self, look: impl FnOnce(Completion<'_, R>) -> T) -> T {
        next(&mut self.completions, look)
    }

    pub(crate) fn next_token(&mut self) -> u64 {
        self.next(|completion| completion.status().map(|()| completion.token().0)).unwrap()
    }

    #[track_caller]
    pub(crate) fn assert_drained(&mut self) {
        for _ in 0..100 {
            assert!(self.completions.poll().unwrap().is_none());
        }
    }
}

/// Polls until there is a completion, and hands it to `look`.
pub(crate) fn next<R: Reader, T>(
    completions: &mut CompletionQueue<R>,
    look: impl FnOnce(Completion<'_, R>) -> T,
) -> T {
    let deadline = deadline();
    loop {
        if let Some(completion) = completions.poll().unwrap() {
            return look(completion);
        }
        assert!(Instant::now() < deadline, "no completion came");
        thread::yield_now();
    }
}

/// Far enough away that only a hang reaches it.
pub(crate) fn deadline() -> Instant {
    Instant::now() + Duration::from_secs(60)
}
