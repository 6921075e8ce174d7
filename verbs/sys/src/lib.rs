//! Declarations of rdma-core, loaded at run time.
