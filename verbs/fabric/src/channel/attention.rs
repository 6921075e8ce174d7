//! Which channels a poll looks at, so that silent peers cost a busy one nothing.

/// A channel that is woken again and again must be silent for longer each time, up to this many
/// reviews, since muting it is dear.
const MOST_PATIENCE: u8 = 64;

/// How one channel has behaved.
#[derive(Debug)]
pub(super) struct Attention {
    is_muted: bool,
    /// Reviews since its last frame.
    silence: u8,
    /// How many of those it takes to be muted.
    patience: u8,
}

impl Attention {
    pub(super) const NEW: Self = Self { is_muted: false, silence: 0, patience: 2 };

    pub(super) fn is_muted(&self) -> bool {
        self.is_muted
    }

    #[inline(always)]
    pub(super) fn note_frame(&mut self) {
        self.silence = 0;
    }

    /// Calls `mute` if it has been silent for long enough. True if that worked.
    pub(super) fn review(&mut self, mute: impl FnOnce() -> bool) -> bool {
        self.silence = self.silence.saturating_add(1);
        self.is_muted = self.silence >= self.patience && mute();
        self.is_muted
    }

    pub(super) fn wake(&mut self) {
        *self = Self { patience: MOST_PATIENCE.min(2 * self.patience), ..Self::NEW };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_channel_must_be_silent_for_longer_each_time_it_has_been_woken() {
        let mut attention = Attention::NEW;
        let reviews = [(); 7].map(|()| {
            let reviews = (1..).find(|_| attention.review(|| true));
            attention.wake();
            reviews.unwrap()
        });
        assert_eq!(reviews, [2, 4, 8, 16, 32, 64, 64]);
    }

    #[test]
    fn a_channel_with_a_frame_between_reviews_is_never_muted() {
        let mut attention = Attention::NEW;
        for _ in 0..300 {
            assert!(!attention.review(|| true));
            attention.note_frame();
        }
    }
}
