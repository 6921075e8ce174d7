//! Every frame that was submitted, so that whatever arrives can be recognised.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;

use super::rule::{Rule, Verdict};

/// A frame's bytes are the noise from its number on, so this many in a row are all different.
const STARTS: usize = 1 << 16;
/// A shorter frame could equal another by chance.
const RECOGNISABLE: usize = 8;

/// One direction between two stations.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Lane {
    pub(super) from: usize,
    pub(super) to: usize,
}

impl Lane {
    pub(super) fn back(self) -> Self {
        Self { from: self.to, to: self.from }
    }
}

impl fmt::Display for Lane {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "from node {} to node {}", self.from, self.to)
    }
}

#[derive(Default)]
pub(super) struct Ledger {
    noise: Vec<u8>,
    submissions: Vec<Submission>,
    accounts: BTreeMap<Lane, Account>,
    /// The length of the longest frame that has arrived.
    pub(super) longest: usize,
}

#[derive(Clone, Copy)]
pub(super) struct Submission {
    lane: Lane,
    /// How many frames its lane had taken before.
    ordinal: usize,
    pub(super) length: usize,
    fate: Fate,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Fate {
    Refused,
    Taken,
    /// Its receiver disconnected first.
    Void,
}

/// Frames are known here by their position in `submissions`.
#[derive(Default)]
struct Account {
    taken: usize,
    awaited: VecDeque<usize>,
    last_arrived: Option<usize>,
}

impl Ledger {
    pub(super) fn new(longest_frame: usize) -> Self {
        Self { noise: noise(0, STARTS + longest_frame), ..Self::default() }
    }

    /// The bytes of the next submission.
    pub(super) fn compose(&self, length: usize) -> Vec<u8> {
        self.noise[self.submissions.len() % STARTS..][..length].to_vec()
    }

    pub(super) fn handle_submission(&mut self, lane: Lane, length: usize, fate: Fate) {
        let account = self.accounts.entry(lane).or_default();
        let ordinal = account.taken;
        if fate == Fate::Taken {
            account.taken += 1;
            account.awaited.push_back(self.submissions.len());
        }
        self.submissions.push(Submission { lane, ordinal, length, fate });
    }

    /// A frame that overtakes another is no violation yet: the other may be late, or lost.
    pub(super) fn handle_arrival(&mut self, lane: Lane, frame: &[u8]) -> Verdict {
        let Some(place) = self.awaited(lane).position(|number| self.bytes(number) == frame) else {
            return self.explain(lane, frame);
        };
        let account = self.accounts.entry(lane).or_default();
        let number = account.awaited.remove(place).expect("it was just found");
        self.longest = self.longest.max(frame.len());
        match account.last_arrived.replace(number) {
            Some(last) if last > number => Rule::InOrder.broken(format!(
                "{} arrived after frame {}",
                self.submissions[number], self.submissions[last].ordinal
            )),
            _ => Ok(()),
        }
    }

    pub(super) fn handle_disconnect(&mut self, incoming: Lane) {
        for number in self.accounts.entry(incoming).or_default().awaited.drain(..) {
            self.submissions[number].fate = Fate::Void;
        }
    }

    pub(super) fn in_flight(&self, lane: Lane) -> usize {
        self.accounts.get(&lane).map_or(0, |account| account.awaited.len())
    }

    /// A lane that still owes a frame, and the oldest one.
    pub(super) fn missing(&self) -> Option<(Lane, Submission)> {
        (self.accounts.iter())
            .find_map(|(&lane, account)| Some((lane, self.submissions[*account.awaited.front()?])))
    }

    /// Whether a later frame has arrived than the oldest that `lane` owes.
    pub(super) fn is_overtaken(&self, lane: Lane) -> bool {
        let last = self.accounts.get(&lane).and_then(|account| account.last_arrived);
        self.awaited(lane).next().is_some_and(|oldest| Some(oldest) < last)
    }

    /// Whether the submission just after the oldest missing frame did not get through either, as is
    /// the way with a full queue.
    pub(super) fn looks_like_overflow(&self, lane: Lane) -> bool {
        let mut awaited = self.awaited(lane);
        awaited.next().is_some_and(|oldest| {
            awaited.next() == Some(oldest + 1)
                || self.submissions.get(oldest + 1).is_some_and(|next| next.fate == Fate::Refused)
        })
    }

    /// Says what is wrong with a frame that `lane` does not owe.
    fn explain(&self, lane: Lane, frame: &[u8]) -> Verdict {
        let known = (0..self.submissions.len()).rev().find(|&number| self.bytes(number) == frame);
        if let Some(submission) =
            known.filter(|_| frame.len() >= RECOGNISABLE).map(|n| self.submissions[n])
        {
            let Lane { from, to } = lane;
            return match submission.fate {
                _ if submission.lane != lane => Rule::RightPeer.broken(format!(
                    "{submission} arrived at node {to} as a frame from node {from}"
                )),
                Fate::Taken => Rule::NoDuplicates.broken(format!("{submission} arrived twice")),
                Fate::Refused => Rule::HonestBusy
                    .broken(format!("{submission} arrived, but was answered `Busy`")),
                Fate::Void => {
                    Rule::Forgets.broken(format!("{submission} arrived over the next connection"))
                }
            };
        }
        let length = frame.len();
        let Some(number) = self.awaited(lane).next() else {
            return Rule::Intact
                .broken(format!("{length} bytes arrived {lane}, but none were due"));
        };
        let submission = self.submissions[number];
        match difference(self.bytes(number), frame) {
            Some(difference) if submission.length == length => {
                Rule::Intact.broken(format!("in {submission}, {difference}"))
            }
            _ => Rule::Whole.broken(format!("{submission} arrived with {length} bytes")),
        }
    }

    fn awaited(&self, lane: Lane) -> impl Iterator<Item = usize> {
        self.accounts.get(&lane).into_iter().flat_map(|account| account.awaited.iter().copied())
    }

    fn bytes(&self, number: usize) -> &[u8] {
        &self.noise[number % STARTS..][..self.submissions[number].length]
    }
}

impl fmt::Display for Submission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "frame {} {} ({} bytes)", self.ordinal, self.lane, self.length)
    }
}

/// Bytes with no pattern that a fault could hide in. They are the same on every run.
pub(super) fn noise(seed: u64, length: usize) -> Vec<u8> {
    let mut state = (2 * seed + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let mut words = vec![0_u64; length.div_ceil(8)];
    for word in &mut words {
        state ^= state << 13;
        state ^= state >> 7;
        state ^= state << 17;
        *word = state;
    }
    bytemuck::cast_slice(&words)[..length].to_vec()
}

/// Describes the first byte that differs.
pub(super) fn difference(expected: &[u8], found: &[u8]) -> Option<String> {
    if expected == found {
        return None;
    }
    let at = expected.iter().zip(found).position(|(expected, found)| expected != found)?;
    Some(format!("byte {at} is {:#04x} and should be {:#04x}", found[at], expected[at]))
}
