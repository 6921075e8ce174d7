//! One timed drain of a full completion queue.

use std::hint::black_box;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use farside_verbs::{
    Completion, CompletionQueue, Failure, ProtectionDomain, Reader, RemoteAccess, Request, Token,
};

/// Completions in one drain: enough that reading the clock is lost in it.
/// An unoptimised build only checks the drain.
pub(super) const ENTRIES: u32 = if cfg!(debug_assertions) { 200 } else { 4_000 };
const PAYLOAD: &[u8; 8] = b"farside!";
/// Writes that are posted before we wait for the last of them.
const BURST: u32 = 50;
const PATIENCE: Duration = Duration::from_secs(60);

/// Sums over what was drained.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub(super) struct Tally {
    count: u64,
    bytes: u64,
    immediates: u64,
    tokens: u64,
}

impl Tally {
    /// What a program does with each completion.
    #[inline(always)]
    fn add<R: Reader>(&mut self, completion: &Completion<'_, R>) -> Result<(), Failure> {
        completion.status()?;
        self.count += 1;
        self.bytes += completion.byte_len() as u64;
        self.tokens += completion.token().0;
        self.immediates += u64::from(completion.immediate().unwrap_or(0));
        Ok(())
    }
}

/// `more` reads any optional fields.
#[inline(never)]
pub(super) fn drain<R: Reader>(
    queue: &mut CompletionQueue<R>,
    more: impl Fn(&Completion<'_, R>),
) -> Result<Tally> {
    let mut tally = Tally::default();
    queue.drain(
        #[inline(always)]
        |completion| {
            more(&completion);
            anyhow::Ok(tally.add(&completion)?)
        },
    )?;
    Ok(tally)
}

/// The same, one call for each completion.
#[inline(never)]
pub(super) fn poll_each<R: Reader>(queue: &mut CompletionQueue<R>) -> Result<Tally> {
    let mut tally = Tally::default();
    while let Some(completion) = queue.poll()? {
        tally.add(&completion)?;
    }
    Ok(tally)
}

/// Whether a drain sees the tokens that were posted. C sees the library's own `wr_id` instead.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Tokens {
    Posted,
    Opaque,
}

/// Fills a new queue with receives, and returns the nanoseconds that `drain` takes for each.
pub(super) fn time<R: Reader>(
    domain: &ProtectionDomain,
    tokens: Tokens,
    drain: impl FnOnce(&mut CompletionQueue<R>) -> Result<Tally>,
) -> Result<f64> {
    let mut receives = domain.device().completion_queue_with::<R>(ENTRIES as usize)?;
    let mut sends = domain.device().completion_queue(2 * BURST as usize)?;
    let region = domain.expose(PAYLOAD.len(), RemoteAccess::WRITE)?;
    let queue_pair = domain
        .queue_pair(&mut sends)
        .send_depth(2 * BURST as usize)
        .receive_completions(&mut receives)
        .receive_depth(ENTRIES as usize)
        .remote_access(RemoteAccess::WRITE)
        .reliable()?;
    let address = queue_pair.address();
    let mut queue_pair = queue_pair.connect(&address)?;

    for number in 1..=ENTRIES {
        queue_pair.post_recv_immediate(Token(number.into()))?;
        let write = Request::write_with_immediate(PAYLOAD, region.remote(), number);
        if number % BURST == 0 {
            queue_pair.post(write)?;
            sends.wait(Instant::now() + PATIENCE)?.status()?;
        } else {
            queue_pair.post(write.unsignaled())?;
        }
    }
    // A device may acknowledge a write before it reports the receive, but not by a whole round trip.
    queue_pair.post(Request::write(PAYLOAD, region.remote()))?;
    sends.wait(Instant::now() + PATIENCE)?.status()?;

    let start = Instant::now();
    let tally = black_box(drain(&mut receives));
    let elapsed = start.elapsed();

    let (tally, count) = (tally?, u64::from(ENTRIES));
    let sum = count * (count + 1) / 2;
    let expected = Tally {
        count,
        bytes: count * PAYLOAD.len() as u64,
        immediates: sum,
        tokens: if tokens == Tokens::Posted { sum } else { tally.tokens },
    };
    ensure!(tally == expected, "drained {tally:?}, but posted {expected:?}");
    Ok(elapsed.as_nanos() as f64 / f64::from(ENTRIES))
}

const _: () = assert!(ENTRIES.is_multiple_of(BURST));
