//! Numbered messages that a receiver can work out for itself, and so check to the last byte.

use std::cmp::Ordering;
use std::hash::{DefaultHasher, Hash, Hasher};

use anyhow::{Context, Result, bail, ensure};
use fastrand::Rng;
use serde::{Deserialize, Serialize};

/// The longest tagged message that does not wait for its receive.
pub(super) const EAGER: usize = 32 << 10;
/// A message repeats this many random bytes. It is prime, so a misplaced piece shows.
const PERIOD: usize = 251;

/// The messages from one sender to one receiver, each of which keeps a copy of this.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(super) struct Stream {
    key: u64,
    longest: usize,
    next: u64,
}

pub(super) fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

impl Stream {
    /// `longest` is above [`EAGER`].
    pub(super) fn new(name: impl Hash, longest: usize) -> Self {
        Self { key: hash(name), longest, next: 0 }
    }

    /// How many messages have been made or checked.
    pub(super) fn count(&self) -> u64 {
        self.next
    }

    /// Makes the next message, which starts with its number.
    pub(super) fn produce(&mut self) -> Vec<u8> {
        let mut rng = Rng::with_seed(hash((self.key, self.next)));
        let length = match rng.u8(..16) {
            0..8 => rng.usize(8..=128),
            8..12 => rng.usize(129..=4200),
            12 => rng.usize(4201..EAGER),
            13 => rng.usize(EAGER - 1..=EAGER + 1),
            _ => rng.usize(EAGER + 1..=self.longest),
        };
        let mut pattern = [0; PERIOD];
        rng.fill(&mut pattern);
        let mut message = pattern.repeat(length.div_ceil(PERIOD));
        message.truncate(length);
        message[..8].copy_from_slice(&self.next.to_le_bytes());
        self.next += 1;
        message
    }

    /// Fails unless this is the next message.
    pub(super) fn check(&mut self, message: &[u8]) -> Result<()> {
        let due = self.next;
        let number = message.first_chunk().with_context(|| format!("message {due} is a stump"))?;
        let number = u64::from_le_bytes(*number);
        match number.cmp(&due) {
            Ordering::Less => bail!("message {number} is doubled: {due} was due"),
            Ordering::Greater => bail!("message {due} is lost or overtaken: {number} came"),
            Ordering::Equal => {}
        }
        let sent = self.produce();
        let (length, wanted) = (message.len(), sent.len());
        ensure!(length == wanted, "message {due} is changed: {length} bytes came, of {wanted}");
        if message != sent {
            let at = message.iter().zip(&sent).take_while(|(came, sent)| came == sent).count();
            bail!("message {due} is changed at byte {at} of {length}");
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(meddle: impl FnOnce(&mut Vec<Vec<u8>>)) -> String {
        let mut sender = Stream::new("test", 2 * EAGER);
        let mut receiver = sender.clone();
        let mut messages = Vec::from_iter((0..100).map(|_| sender.produce()));
        meddle(&mut messages);
        let outcome = messages.iter().try_for_each(|message| receiver.check(message));
        outcome.map_or_else(|error| error.to_string(), |()| "sound".to_owned())
    }

    #[test]
    fn a_lost_doubled_or_overtaken_message_is_named() {
        assert_eq!(verdict(|_| {}), "sound");
        assert_eq!(verdict(|all| drop(all.remove(7))), "message 7 is lost or overtaken: 8 came");
        assert_eq!(verdict(|all| all.swap(7, 9)), "message 7 is lost or overtaken: 9 came");
        assert_eq!(verdict(|all| all.insert(7, all[6].clone())), "message 6 is doubled: 7 was due");
    }

    #[test]
    fn a_changed_message_is_caught() {
        let meddlings: [fn(&mut Vec<u8>); 4] = [
            |message| *message.last_mut().unwrap() ^= 1,
            |message| message.truncate(EAGER),
            |message| message.copy_within(4096..8192, 8192),
            |message| message[8..].fill(0),
        ];
        for meddle in meddlings {
            let verdict =
                verdict(|all| meddle(all.iter_mut().find(|it| it.len() > EAGER).unwrap()));
            assert!(verdict.contains("is changed"), "{verdict}");
        }
    }
}
