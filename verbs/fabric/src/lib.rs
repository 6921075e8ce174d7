//! Joins the processes of a job over shared memory, RDMA or TCP.
