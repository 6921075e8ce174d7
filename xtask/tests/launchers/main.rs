//! Starting a job. Each test starts this program again, once for each rank, where it is `job::rank`.

mod job;
mod mistakes;
mod mpi;
mod variables;
