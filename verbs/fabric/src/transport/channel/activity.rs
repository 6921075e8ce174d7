//! Which channels a poll looks at, so that silent peers cost a busy one nothing.

/// A channel that is activated again and again must be silent for longer each time, up to this many
/// reviews, since marking it idle is dear.
const MOST_PATIENCE: u8 = 64;

/// How one channel has behaved.
#[derive(Debug)]
pub(super) struct Activity {
    is_idle: bool,
    /// Reviews since its last frame.
    silence: u8,
    /// How many of those it takes to be marked idle.
    patience: u8,
}

impl Activity {
    pub(super) const NEW: Self = Self { is_idle: false, silence: 0, patience: 2 };

    pub(super) fn is_idle(&self) -> bool {
        self.is_idle
    }

    #[inline(always)]
    pub(super) fn note_frame(&mut self) {
        self.silence = 0;
    }

    /// Calls `set_idle` if it has been silent for long enough. True if that worked.
    pub(super) fn review(&mut self, set_idle: impl FnOnce() -> bool) -> bool {
        self.silence = self.silence.saturating_add(1);
        self.is_idle = self.silence >= self.patience && set_idle();
        self.is_idle
    }

    pub(super) fn activate(&mut self) {
        *self = Self { patience: MOST_PATIENCE.min(2 * self.patience), ..Self::NEW };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_channel_must_be_silent_for_longer_each_time_it_has_been_activated() {
        let mut activity = Activity::NEW;
        let reviews = [(); 7].map(|()| {
            let reviews = (1..).find(|_| activity.review(|| true));
            activity.activate();
            reviews.unwrap()
        });
        assert_eq!(reviews, [2, 4, 8, 16, 32, 64, 64]);
    }

    #[test]
    fn a_channel_with_a_frame_between_reviews_is_never_idle() {
        let mut activity = Activity::NEW;
        for _ in 0..300 {
            assert!(!activity.review(|| true));
            activity.note_frame();
        }
    }
}
