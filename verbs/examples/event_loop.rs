//! Waits for completions under tokio: two tasks on one thread pass a counter back and forth.
//!
//! A completion queue is a descriptor, so the crate needs no runtime of its own. If either task
//! blocked the thread, the other could never answer it.

use std::io;
use std::time::Duration;

use anyhow::{Result, ensure};
use farside_verbs::{Buffer, CompletionQueue, Device, QueuePair, Request, Token};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::runtime;
use tokio::time::timeout;

const MESSAGES: u64 = 100;

fn main() -> Result<()> {
    let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async { timeout(Duration::from_secs(60), play()).await? })
}

async fn play() -> Result<()> {
    let (mut even, odd) = pair(&Device::open()?)?;
    let odd = tokio::spawn(odd.count(1));
    even.send(1)?;
    let wake_ups = even.count(2).await? + odd.await??;
    println!("counted to {MESSAGES}, with {wake_ups} wake-ups by a descriptor");
    Ok(())
}

struct End {
    queue_pair: QueuePair,
    completions: AsyncFd<CompletionQueue>,
    wake_ups: u64,
}

impl End {
    /// Expects every second number from `first`, and answers each with the next.
    async fn count(mut self, first: u64) -> Result<u64> {
        for number in (first..=MESSAGES).step_by(2) {
            let buffer = self.receive().await?;
            ensure!(*buffer == number.to_be_bytes(), "expected {number}, got {:?}", &*buffer);
            self.queue_pair.post_recv(buffer, Token(0))?;
            if number < MESSAGES {
                self.send(number + 1)?;
            }
        }
        // Dropping the queue pair would abandon a send that is still in flight.
        while self.queue_pair.sends_in_flight() > 0 {
            self.complete().await?;
        }
        Ok(self.wake_ups)
    }

    fn send(&mut self, number: u64) -> Result<()> {
        Ok(self.queue_pair.post(Request::send(&number.to_be_bytes()))?)
    }

    /// Sends are inline here, so only receives have a buffer.
    async fn receive(&mut self) -> Result<Buffer> {
        loop {
            if let Some(buffer) = self.complete().await? {
                return Ok(buffer);
            }
        }
    }

    /// Waits for one completion. Cancelling it loses nothing: the queue keeps the buffers.
    async fn complete(&mut self) -> Result<Option<Buffer>> {
        let mut is_armed = false;
        loop {
            let queue = self.completions.get_mut();
            if let Some(completion) = queue.poll()? {
                completion.status()?;
                return Ok(completion.into_buffer());
            }
            // An entry that came before arming wakes nobody, so poll again before sleeping.
            if is_armed {
                self.completions.readable().await?.clear_ready();
                self.wake_ups += 1;
            } else {
                queue.arm()?;
            }
            is_armed = !is_armed;
        }
    }
}

fn pair(device: &Device) -> Result<(End, End)> {
    let domain = device.protection_domain()?;
    let unconnected = || -> Result<_> {
        let mut completions = device.completion_queue(128)?;
        let builder = domain.queue_pair(&mut completions).ack_timeout(Duration::from_secs(1));
        let mut queue_pair = builder.reliable()?;
        queue_pair.post_recv(domain.buffer(8)?, Token(0))?;
        // SAFETY: a completion queue keeps one descriptor open for life, and we never replace it.
        let watched = unsafe { AsyncFd::register_with_interest(completions, Interest::READABLE) };
        Ok((queue_pair, watched.map_err(io::Error::from)?))
    };
    let ((left, left_completions), (right, right_completions)) = (unconnected()?, unconnected()?);
    let (to_left, to_right) = (left.address(), right.address());
    let end = |queue_pair, completions| End { queue_pair, completions, wake_ups: 0 };
    Ok((
        end(left.connect(&to_right)?, left_completions),
        end(right.connect(&to_left)?, right_completions),
    ))
}
