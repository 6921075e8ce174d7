//! `farside-bench solve` finds the right answer however it is split, and says why when it cannot.
