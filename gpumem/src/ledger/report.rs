//! What a ledger says.

use std::fmt;

use crate::Kind;

/// A number of bytes, and the most that it has been.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Gauge {
    /// At present.
    pub now: usize,
    /// Since the context was made.
    pub peak: usize,
}

/// The figures for one kind of memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// What live buffers asked for.
    pub live: Gauge,
    /// What the driver has been asked for.
    pub reserved: Gauge,
}

impl Usage {
    /// What pools hold that no buffer asked for.
    pub fn cached(&self) -> usize {
        self.reserved.now.saturating_sub(self.live.now)
    }
}

/// A ledger's figures at one moment.
#[derive(Clone, Debug)]
#[doc(alias = "printPeakMemUsage")]
pub struct Report {
    pub(super) kinds: [Usage; Kind::ALL.len()],
    pub(super) page_locked: Gauge,
    pub(super) host: Gauge,
}

impl Report {
    /// Those of one kind.
    pub fn of(&self, kind: Kind) -> Usage {
        self.kinds[kind.index()]
    }

    /// The pinned and mapped memory that is reserved.
    pub fn page_locked(&self) -> Gauge {
        self.page_locked
    }

    /// That, and ordinary host memory.
    pub fn host(&self) -> Gauge {
        self.host
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut row = |name: &dyn fmt::Display, cells: [&dyn fmt::Display; 5]| {
            write!(f, "{name:<22}")?;
            cells.iter().try_for_each(|cell| write!(f, "{cell:>15}"))?;
            writeln!(f)
        };
        row(&"bytes", [&"in use", &"peak in use", &"cached", &"reserved", &"peak reserved"])?;
        for (kind, usage) in Kind::ALL.iter().zip(self.kinds).filter(|it| it.1.reserved.peak > 0) {
            let Usage { live, reserved } = usage;
            row(kind, [&live.now, &live.peak, &usage.cached(), &reserved.now, &reserved.peak])?;
        }
        row(&"all page-locked", [&"", &"", &"", &self.page_locked.now, &self.page_locked.peak])?;
        row(&"all on the host", [&"", &"", &"", &self.host.now, &self.host.peak])
    }
}
