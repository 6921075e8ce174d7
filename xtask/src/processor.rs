//! The processor family of this host, and so of its guests, which run the host's binaries.

use anyhow::{Result, bail};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Processor {
    X86_64,
    Aarch64,
}

impl Processor {
    pub(crate) fn of_host() -> Result<Self> {
        match std::env::consts::ARCH {
            "x86_64" => Ok(Self::X86_64),
            "aarch64" => Ok(Self::Aarch64),
            other => bail!("the lab runs on x86_64 and aarch64, and this host is {other}"),
        }
    }

    /// The name that `uname -m`, QEMU and rpm use.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::X86_64 => "x86_64",
            Self::Aarch64 => "aarch64",
        }
    }

    pub(crate) fn debian_name(self) -> &'static str {
        match self {
            Self::X86_64 => "amd64",
            Self::Aarch64 => "arm64",
        }
    }
}
