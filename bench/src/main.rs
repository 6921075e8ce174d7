//! Benchmarks and workloads for Farside.

fn main() {}
