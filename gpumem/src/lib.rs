//! Typed GPU and pinned memory, stream-ordered pools, and a ledger that finds leaks.
//!
//! ```
//! use farside_gpumem::{Context, Kind};
//!
//! # fn main() -> farside_gpumem::Result<()> {
//! // `Context::cuda(0)?` is a GPU. This one needs none.
//! let context = Context::host()?;
//! let (stream, pool) = (context.stream()?, context.pool(Kind::Pinned).create()?);
//!
//! let mut samples = context.alloc::<f32>(Kind::Host, 1024)?;
//! samples.fill(1.5)?;
//! let mut staged = pool.alloc::<f32>(1024)?;
//! stream.copy(&mut staged, &samples)?;
//! assert_eq!(staged.host()?[1023], 1.5); // This waits for the copy.
//!
//! drop((samples, staged));
//! context.ledger().check_leaks()
//! # }
//! ```
//!
//! | Type | Is |
//! |---|---|
//! | [`Context`] | one device, or the host alone; it allocates every [`Kind`] of memory |
//! | [`Buffer`] | typed memory, freed on drop, with [`Slice`]s and a [`Cursor`] |
//! | [`Stream`] | work that the device does in order, while the caller goes on |
//! | [`Pool`] | allocation in constant time, with reuse in stream order |
//! | [`Ledger`] | bytes now and at peak, and where each live buffer was allocated |
//! | [`Worker`] | a thread that is bound to one device |

#[cfg(not(all(target_os = "linux", target_pointer_width = "64")))]
compile_error!("Farside needs 64-bit Linux");

mod buffer;
mod call_site;
mod context;
mod cuda;
#[cfg(feature = "cust")]
mod cust;
mod driver;
mod error;
mod kind;
mod ledger;
mod pool;
mod settings;
mod simulator;
mod stream;
mod suballocator;
mod timeline;
mod worker;

pub use buffer::{Buffer, Cursor, DevicePointer, IpcHandle, Lent, LentMut, Slice, SliceMut};
pub use bytemuck::Pod;
pub use call_site::CallSite;
pub use context::Context;
#[doc(hidden)]
pub use cuda::bare;
pub use driver::{Location, Toward};
pub use error::{Error, OutOfMemory, Result};
pub use kind::{Attachment, Kind};
pub use ledger::{Gauge, Ledger, Report, Trace, Usage};
pub use pool::{Pool, PoolBuilder};
pub use settings::Settings;
pub use simulator::Simulator;
pub use stream::Stream;
pub use suballocator::PoolUsage;
pub use worker::Worker;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
