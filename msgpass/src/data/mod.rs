//! What is sent: where a message's elements lie in memory.

mod layout;

pub use layout::Layout;
