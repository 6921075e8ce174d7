//! Collectives as values.
//!
//! Each function here takes the arguments of the blocking [`Comm`](crate::Comm) method of the same
//! name, and gives a [`Collective`] that has not started. It takes its buffers by value: pass a
//! vector to give it away until the collective is over, or a reference to lend it. The arguments
//! are checked when it runs, so that a mistake fails it on the other ranks too.
//!
//! ```
//! use farside_msgpass::Sum;
//! use farside_msgpass::collective::{self, Collective};
//!
//! let sum = collective::allreduce(vec![1.0, 2.0], Sum);
//! assert_eq!(sum.into_buffers(), [1.0, 2.0]);
//! ```

mod call;
mod combine;
mod located;
mod moving;
mod neighbors;
mod operation;
mod reducing;
mod reduction;

pub(crate) use call::Call;
pub use located::Located;
pub use moving::{
    allgather, allgather_varying, alltoall, alltoall_varying, barrier, broadcast, gather,
    gather_varying, scatter, scatter_varying,
};
pub use neighbors::{
    neighbor_allgather, neighbor_allgather_varying, neighbor_alltoall, neighbor_alltoall_varying,
};
pub use operation::Collective;
pub(crate) use operation::{Operands, Operation, Planner, in_place, separate};
pub use reducing::{
    allreduce, allreduce_into, exscan, exscan_into, reduce, reduce_into, reduce_scatter,
    reduce_scatter_varying, scan, scan_into,
};
pub use reduction::{BitAnd, BitOr, BitXor, Max, MaxLoc, Min, MinLoc, Product, Reduction, Sum};
