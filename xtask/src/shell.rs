//! The shell through which system tools are run.

use std::env;

use anyhow::Result;
use xshell::Shell;

/// A shell that also finds `modprobe`, `rdma` and their kin, which a user's `PATH` often omits.
pub(crate) fn system() -> Result<Shell> {
    let shell = Shell::new()?;
    let mut path = env::var_os("PATH").unwrap_or_else(|| "/usr/bin:/bin".into());
    path.push(":/usr/sbin:/sbin");
    shell.set_var("PATH", path);
    Ok(shell)
}
