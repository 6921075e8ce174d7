//! The soft-RoCE lab, the demo and the test runner.

fn main() {}
