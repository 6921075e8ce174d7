//! Which frames a channel may send, so that each finds a receive posted.
//!
//! A frame costs a credit, which comes back in the immediate of any send the other way. When there
//! is none to ride on, a refund is sent: an empty send that costs nothing. Each refund carries at
//! least `REFUND_AT` credits that cannot be spent again before it is received, which bounds the
//! receives that refunds can take.

/// Frames that can be on their way, or waiting to be read.
const FRAMES: u32 = 48;
const REFUND_AT: u32 = FRAMES / 3;
/// The receives that each end keeps posted.
pub(super) const RECEIVES: usize = (FRAMES + FRAMES / REFUND_AT) as usize;

/// Marks a refund, since a frame may be empty too. The rest of an immediate is a count of credits.
const REFUND: u32 = 1 << 31;

#[derive(Debug)]
pub(super) struct Credits {
    available: u32,
    /// Receives that we have posted again, and not told the peer of.
    owed: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    Frame,
    /// Its receive must be posted again before the next frame is sent.
    Refund,
}

impl Credits {
    pub(super) fn new() -> Self {
        Self { available: FRAMES, owed: 0 }
    }

    #[inline]
    pub(super) fn can_send(&self) -> bool {
        self.available > 0
    }

    /// Pays for a frame, and gives its immediate.
    #[inline]
    pub(super) fn spend(&mut self) -> u32 {
        self.available -= 1;
        std::mem::take(&mut self.owed)
    }

    /// Notes that a frame was read, and its receive posted again.
    #[inline]
    pub(super) fn release(&mut self) {
        self.owed += 1;
    }

    /// The immediate of a refund, if one is due. It must then be sent.
    #[inline]
    pub(super) fn poll_refund(&mut self) -> Option<u32> {
        (self.owed >= REFUND_AT).then(|| REFUND | std::mem::take(&mut self.owed))
    }

    /// Takes in the immediate of a send, or gives `None` if it returns more than was spent.
    #[inline]
    pub(super) fn handle(&mut self, immediate: u32) -> Option<Kind> {
        self.available =
            Some(self.available + (immediate & !REFUND)).filter(|&sum| sum <= FRAMES)?;
        Some(if immediate & REFUND == 0 { Kind::Frame } else { Kind::Refund })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use proptest::prelude::*;

    use super::*;

    struct End {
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
            Step::Send if us.credits.can_send() => peer.unpolled.push_back(us.credits.spend()),
            Step::Poll => {
                let kind = us.unpolled.pop_front().map(|sent| us.credits.handle(sent).unwrap());
                us.unread += usize::from(kind == Some(Kind::Frame));
            }
            Step::Read if us.unread > 0 => {
                us.unread -= 1;
                us.credits.release();
                peer.unpolled.extend(us.credits.poll_refund());
            }
            Step::Send | Step::Read => {}
        }
        assert!(peer.unpolled.len() + peer.unread <= RECEIVES, "a send found no receive");
    }

    proptest! {
        #[test]
        fn every_send_finds_a_receive_and_reading_always_unblocks_the_sender(
            bursts in prop::collection::vec(
                (any::<bool>(), prop::sample::select(&[Step::Send, Step::Poll, Step::Read][..]), 1..64),
                0..60,
            )
        ) {
            let [mut a, mut b] = [(); 2].map(|()| End { credits: Credits::new(), unpolled: VecDeque::new(), unread: 0 });
            let catch_up = [Step::Poll, Step::Read, Step::Poll].into_iter().flat_map(|step| [(true, step, 64), (false, step, 64)]);
            for (is_a, step, count) in bursts.into_iter().chain(catch_up) {
                let (us, peer) = if is_a { (&mut a, &mut b) } else { (&mut b, &mut a) };
                (0..count).for_each(|_| take(step, us, peer));
            }
            prop_assert!(a.credits.can_send() && b.credits.can_send());
        }
    }

    #[test]
    fn credits_that_were_never_spent_are_refused() {
        assert_eq!([1, REFUND | 1, u32::MAX].map(|sent| Credits::new().handle(sent)), [None; 3]);
    }
}
