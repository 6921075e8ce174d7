//! What Farside's other crates need of this one. It is outside the compatibility promise.

/// Waiting for work, and sharing a table or endpoint with the threads that serve it.
pub mod progress {
    pub use crate::progress::{
        BiasedLock, Interest, Poller, Progress, ProgressThread, RankThread, ReadGuard, Signal,
        Sleeper, Step, WeakBiasedLock, WriteGuard, is_only_runnable_thread, is_only_thread,
        may_spin, wait, wait_a_while,
    };
}

/// What must happen when the process forks or exits.
pub mod process {
    pub use crate::process::exit::{Exit, ExitHook, Flush, flush_first, flush_served};
    pub use crate::process::{INHERITED, check_origin};
}

/// The members of a job, their losses, and control messages between them.
pub mod job {
    pub use crate::job::control::{StatusHandler, decode, encode};
    pub use crate::job::{ControlChannel, Membership};
    pub use crate::peer::{PeerLostExt, name_nodes, worst};
    pub use crate::peer_map::PeerMap;
    pub use crate::settings::Settings;
}

/// The built-in transports, and how to describe memory to any.
pub mod transport {
    pub use crate::transport::rdma::RdmaTransport;
    pub use crate::transport::region::{MemoryExt, RegionExt};
    pub use crate::transport::shm::{ShmTransport, between_polls, copy_short};
    pub use crate::transport::tcp::TcpTransport;
}

/// Opening something together with its members, and connecting to them.
pub mod connect {
    pub use crate::connect::WireUp;
}

/// What tables and groups are built on.
pub mod window {
    pub use crate::window::RawWindow;
}

/// What reaches the user's terminal.
pub mod text {
    pub use crate::text::{debug_error, print_warning, printable, warn};
}

/// Whole jobs inside a test.
pub mod testing {
    pub use crate::job::local_job;
    pub use crate::testing::{imagined_peer, run_job};
}
