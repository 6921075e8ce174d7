//! Finding Open MPI and UCX, or installing them.

use std::env;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use nix::fcntl::{Flock, FlockArg};

use super::process;

const PROGRAMS: [&str; 3] = ["mpicc", "mpirun", "ucx_perftest"];
const INSTALLERS: [&str; 3] = ["micromamba", "mamba", "conda"];

/// Where the peers' programs are: in this folder, or else on the PATH.
#[derive(Debug, Default)]
pub(super) struct Peers(pub(super) Option<PathBuf>);

impl Peers {
    /// With only some of the programs and no installer, the others fail when their turn comes.
    pub(super) fn find() -> Result<Self> {
        if PROGRAMS.into_iter().all(is_on_the_path) && Self(None).has_open_mpi_5() {
            return Ok(Self(None));
        }
        let cache = dirs::cache_dir().context("this user has no home; set XDG_CACHE_HOME")?;
        let cache = cache.join("farside/race");
        if !cache.join("installed").exists() {
            match INSTALLERS.into_iter().find(|name| is_on_the_path(name)) {
                Some(installer) => install(installer, &cache)?,
                None if PROGRAMS.into_iter().any(is_on_the_path) => return Ok(Self(None)),
                None => bail!(
                    "the race needs Open MPI 5 and UCX. Put mpicc, mpirun and ucx_perftest on the \
                     PATH, or put micromamba, mamba or conda there to have them installed"
                ),
            }
        }
        Ok(Self(Some(cache.join("peers/bin"))))
    }

    fn has_open_mpi_5(&self) -> bool {
        let version = self.version("mpirun", "--version");
        let number = version.split_once("(Open MPI) ").and_then(|(_, rest)| rest.split_once('.'));
        number.is_some_and(|(major, _)| major.parse().is_ok_and(|major: u32| major >= 5))
    }

    pub(super) fn command(&self, program: &str) -> Command {
        Command::new(self.0.as_deref().unwrap_or(Path::new("")).join(program))
    }

    /// The first line that a program prints about itself.
    pub(super) fn version(&self, program: &str, option: &str) -> String {
        let output = process::run(self.command(program).arg(option)).unwrap_or_default();
        output.lines().next().unwrap_or("not found").trim_start_matches("# ").to_owned()
    }

    /// Builds `bench/peers/mpi.c` in `folder`.
    pub(super) fn build_mpi_program(&self, folder: &Path) -> Result<PathBuf> {
        let (source, program) = (folder.join("mpi.c"), folder.join("mpi"));
        fs::write(&source, include_str!("../../../bench/peers/mpi.c"))?;
        let mut mpicc = self.command("mpicc");
        // conda-forge's wrapper would call a compiler that does not come with it.
        mpicc.env("OMPI_CC", env::var_os("OMPI_CC").unwrap_or("cc".into()));
        // As rustc does by default: vectors and unrolling, for the baseline of this architecture.
        process::run(mpicc.args(["-O3", "-funroll-loops", "-o"]).args([&program, &source]))
            .context("cannot build the MPI program, which needs mpicc and cc")?;
        Ok(program)
    }
}

fn install(installer: &str, cache: &Path) -> Result<()> {
    let lock = fs::create_dir_all(cache).and_then(|()| File::create(cache.join("lock")));
    let lock = lock.with_context(|| {
        format!("cannot write to {}; set XDG_CACHE_HOME to another folder", cache.display())
    })?;
    let _lock = Flock::lock(lock, FlockArg::LockExclusive).map_err(|(_, error)| error)?;
    let (prefix, mark) = (cache.join("peers"), cache.join("installed"));
    if mark.exists() {
        return Ok(());
    }
    if prefix.exists() {
        fs::remove_dir_all(&prefix).context("cannot remove an interrupted installation")?;
    }
    eprintln!("installing Open MPI and UCX in {}", prefix.display());
    let status = Command::new(installer)
        .args(["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge"])
        .arg("--prefix")
        .arg(&prefix)
        .args(["openmpi=5", "ucx"])
        .stdout(io::stderr())
        .status()?;
    ensure!(status.success(), "{installer} failed; put Open MPI 5 and UCX on the PATH yourself");
    Ok(fs::write(mark, "")?)
}

fn is_on_the_path(program: &str) -> bool {
    let path = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&path).any(|folder| folder.join(program).is_file())
}
