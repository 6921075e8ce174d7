//! Which messages a link may send, so that each finds a receive in the peer's shared queue.
//!
//! A message costs a credit, which comes back in the immediate of any send the other way. When
//! there is none to ride on, a refund is sent: an empty send that costs nothing. Each refund carries
//! at least half a window, which cannot be spent again before it is received.

/// The receives that one peer's refunds can take.
pub(super) const REFUNDS: usize = 2;

#[derive(Debug)]
pub(super) struct Credits {
    available: u8,
    /// The window that the peer gave us.
    granted: u8,
    /// Receives that we have posted again, and not told the peer of.
    owed: u8,
    refund_at: u8,
}

/// What a send is. It is the second byte of the immediate, whose first is a count of credits.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    Frame,
    /// News of the queue pair for reads.
    Note,
    /// Its receive must be posted again before the next message is sent.
    Refund,
}

impl Credits {
    /// Each end chooses the window of messages that it receives.
    pub(super) fn new(ours: u8, theirs: u8) -> Self {
        Self {
            available: theirs,
            granted: theirs,
            owed: 0,
            refund_at: ours.div_ceil(REFUNDS as u8),
        }
    }

    #[inline]
    pub(super) fn can_send(&self) -> bool {
        self.available > 0
    }

    #[inline]
    pub(super) fn is_refund_due(&self) -> bool {
        self.owed >= self.refund_at
    }

    /// Pays for a send, and gives its immediate.
    #[inline]
    pub(super) fn spend(&mut self, kind: Kind) -> u32 {
        self.available -= u8::from(kind != Kind::Refund);
        u32::from_le_bytes([std::mem::take(&mut self.owed), kind as u8, 0, 0])
    }

    /// Notes that a message was read, and its receive posted again.
    #[inline]
    pub(super) fn release(&mut self) {
        self.owed = self.owed.saturating_add(1);
    }

    /// Takes in the immediate of a send, or gives `None` if it makes no sense.
    #[inline]
    pub(super) fn handle(&mut self, immediate: u32) -> Option<Kind> {
        let kind = *[Kind::Frame, Kind::Note, Kind::Refund].get(immediate as usize >> 8)?;
        let sum = self.available.checked_add(immediate as u8);
        self.available = sum.filter(|&sum| sum <= self.granted)?;
        Some(kind)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    struct End {
        window: u8,
        credits: Credits,
        /// Immediates that have taken a receive, and are not polled yet.
        unpolled: VecDeque<u32>,
        unread: usize,
    }

    #[derive(Clone, Copy, Debug)]
    enum Step {
        Send,
        Poll,
        Read,
    }

    fn take(step: Step, us: &mut End, peer: &mut End) {
        match step {
            Step::Send if us.credits.can_send() => {
                peer.unpolled.push_back(us.credits.spend(Kind::Frame));
            }
            Step::Poll => {
                let kind = us.unpolled.pop_front().map(|sent| us.credits.handle(sent).unwrap());
                us.unread += usize::from(kind == Some(Kind::Frame));
            }
            Step::Read if us.unread > 0 => {
                us.unread -= 1;
                us.credits.release();
                if us.credits.is_refund_due() {
                    peer.unpolled.push_back(us.credits.spend(Kind::Refund));
                }
            }
            Step::Send | Step::Read => {}
        }
        let receives = usize::from(peer.window) + REFUNDS;
        assert!(peer.unpolled.len() + peer.unread <= receives, "a send found no receive");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn every_send_finds_a_receive_and_reading_always_unblocks_the_sender(
            windows in [8..=48_u8, 8..=48_u8],
            bursts in prop::collection::vec(
                (any::<bool>(), prop::sample::select(&[Step::Send, Step::Poll, Step::Read][..]), 1..64),
                0..60,
            )
        ) {
            let [mut a, mut b] = [0, 1].map(|n| {
                let credits = Credits::new(windows[n], windows[1 - n]);
                End { window: windows[n], credits, unpolled: VecDeque::new(), unread: 0 }
            });
            let catch_up = [Step::Poll, Step::Read, Step::Poll].into_iter().flat_map(|step| [(true, step, 64), (false, step, 64)]);
            for (is_a, step, count) in bursts.into_iter().chain(catch_up) {
                let (us, peer) = if is_a { (&mut a, &mut b) } else { (&mut b, &mut a) };
                (0..count).for_each(|_| take(step, us, peer));
            }
            prop_assert!(a.credits.can_send() && b.credits.can_send());
        }
    }

    #[test]
    fn credits_that_were_never_spent_and_unknown_kinds_are_refused() {
        let handled = [1, 0x2ff, 0x300, u32::MAX].map(|sent| Credits::new(8, 8).handle(sent));
        assert_eq!(handled, [None; 4]);
    }
}
