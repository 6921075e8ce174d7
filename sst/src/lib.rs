//! A state table replicated by one-sided writes.
