//! What a guest boots: a cached kernel and modules, and a RAM disk made for each run.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use cpio::newc::{self, ModeFileType};
use nix::fcntl::{Flock, FlockArg};
use nix::sys::memfd::{MFdFlags, memfd_create};
use xshell::cmd;

use super::hosts::HostCount;
use super::job::Job;
use super::kernel::{self, Kernel};
use crate::processor::Processor;
use crate::shell;

/// Raise this when an image of the same kernel and modules comes to hold something else.
const FORMAT: u32 = 2;

/// A folder in the user's cache that holds `kernel` and `modules.cpio`. It never changes.
#[derive(Debug)]
pub(crate) struct Image(PathBuf);

impl Image {
    /// Finds the image, or builds it. Any number of processes may do so at once.
    pub(super) fn cached() -> Result<Self> {
        let cache = dirs::cache_dir().context("this user has no home; set XDG_CACHE_HOME")?;
        let cache = cache.join("farside/lab");
        let own_kernel = Kernel::of_host();
        let image = Self(cache.join(name(own_kernel.as_ref())?));
        if image.0.exists() {
            return Ok(image);
        }

        let lock = fs::create_dir_all(&cache).and_then(|()| File::create(cache.join("lock")));
        let lock = lock.with_context(|| {
            format!("cannot write to {}; set XDG_CACHE_HOME to another folder", cache.display())
        })?;
        let _lock = Flock::lock(lock, FlockArg::LockExclusive).map_err(|(_, error)| error)?;
        if !image.0.exists() {
            // The name is fixed, so what a killed build left behind goes with the next.
            let (shell, scratch) = (shell::system()?, cache.join("partial"));
            shell.remove_path(&scratch)?;
            let built = image.build(own_kernel, &shell.create_dir(&scratch)?);
            shell.remove_path(&scratch)?;
            built.context("cannot build the guest image")?;
        }
        Ok(image)
    }

    fn build(&self, own_kernel: Option<Kernel>, scratch: &Path) -> Result<()> {
        let kernel = own_kernel.map(Ok).unwrap_or_else(|| {
            eprintln!("Downloading a kernel that has soft-RoCE; later runs will reuse it");
            Kernel::download(scratch)
        })?;
        let staged = scratch.join("image");
        fs::create_dir(&staged)?;
        fs::write(staged.join("kernel"), kernel.bootable_image()?)?;

        let mut archive = Archive(File::create(staged.join("modules.cpio"))?);
        archive.folder("modules")?;
        for (order, module) in kernel.modules().enumerate() {
            let (name, contents) = module?;
            archive.file(&format!("modules/{order:03}-{name}.ko"), &contents)?;
        }
        archive.finish()?.sync_all()?;
        File::open(staged.join("kernel"))?.sync_all()?;
        fs::rename(staged, &self.0)?;
        eprintln!("Cached Linux {} in {}", kernel.release, self.0.display());
        Ok(())
    }

    pub(super) fn kernel(&self) -> PathBuf {
        self.0.join("kernel")
    }

    /// An unnamed file: the cached archive, then one for this run. Linux unpacks both.
    pub(super) fn ram_disk(&self, job: &Job, count: HostCount) -> Result<File> {
        let mut disk = File::from(memfd_create("ram-disk", MFdFlags::MFD_CLOEXEC)?);
        let mut modules = File::open(self.0.join("modules.cpio"))
            .with_context(|| format!("the guest image is damaged; remove {}", self.0.display()))?;
        io::copy(&mut modules, &mut disk)?;

        let shell = shell::system()?;
        let busybox = cmd!(shell, "sh -c 'command -v busybox'").read();
        let busybox = busybox.context("a guest needs a statically linked busybox")?;

        let mut archive = Archive(disk);
        archive.file("init", include_bytes!("boot.sh"))?;
        archive.folder(".lab")?;
        archive.file(".lab/start.sh", include_bytes!("start.sh"))?;
        archive.file(".lab/busybox", &shell.read_binary_file(busybox)?)?;
        // Not by its path, where a later build may have put another version.
        archive.file(".lab/xtask", &shell.read_binary_file("/proc/self/exe")?)?;
        archive.file(".lab/hosts", count.name_table().as_bytes())?;
        archive.file(".lab/job.json", &serde_json::to_vec(job)?)?;
        archive.finish()
    }
}

/// A name that changes with all that goes into an image, bar updates to a downloaded kernel.
fn name(own_kernel: Option<&Kernel>) -> Result<String> {
    let mut recipe = DefaultHasher::new();
    (FORMAT, kernel::REQUIRED_MODULES, kernel::OPTIONAL_MODULES).hash(&mut recipe);
    let source = own_kernel.map_or("downloaded", |kernel| &kernel.release);
    Ok(format!("{}-{source}-{:016x}", Processor::of_host()?.name(), recipe.finish()))
}

/// A cpio archive in the format that Linux unpacks at boot.
struct Archive(File);

impl Archive {
    fn folder(&mut self, name: &str) -> Result<()> {
        self.add(name, ModeFileType::Directory, &[])
    }

    fn file(&mut self, name: &str, contents: &[u8]) -> Result<()> {
        self.add(name, ModeFileType::Regular, contents)
    }

    fn add(&mut self, name: &str, kind: ModeFileType, contents: &[u8]) -> Result<()> {
        let header = newc::Builder::new(name).mode(0o755).set_mode_file_type(kind);
        let mut entry = header.write(&mut self.0, contents.len().try_into()?);
        entry.write_all(contents)?;
        entry.finish()?;
        Ok(())
    }

    fn finish(self) -> Result<File> {
        Ok(newc::trailer(self.0)?)
    }
}
