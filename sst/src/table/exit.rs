//! Landing the last puts when the process exits with the table still open.

use std::sync::Arc;
use std::time::Duration;

use farside_fabric::internal::exit::{self, Exit, Flush};
use farside_fabric::internal::{Served, WeakServed};

use super::replica::Replica;

/// How long an exit waits for a call to let go of the table. A call sends what it can by itself.
const CALL: Duration = Duration::from_secs(1);

pub(super) struct ExitHook(WeakServed<Replica>);

impl ExitHook {
    pub(super) fn install(replica: &Served<Replica>) -> Arc<Self> {
        let hook = Arc::new(Self(replica.downgrade()));
        exit::flush_first(Arc::<Self>::downgrade(&hook));
        hook
    }
}

impl Flush for ExitHook {
    /// A link drains without the help of its peer's application, or else the peer is lost.
    fn flush(&self, exit: Exit) -> bool {
        let has_landed = self.0.visit(|replica| replica.flush(Duration::ZERO.into()).is_ok());
        has_landed.unwrap_or_else(|| exit.since.elapsed() > CALL)
    }
}

impl std::fmt::Debug for ExitHook {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ExitHook").finish_non_exhaustive()
    }
}
