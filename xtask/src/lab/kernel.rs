//! A Linux kernel that has soft-RoCE: the host's own, or one from the distribution.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::utsname::uname;
use xshell::{Shell, cmd};

use crate::packages::Manager;
use crate::processor::Processor;
use crate::shell;

/// The modules that a guest cannot do without.
pub(super) const REQUIRED_MODULES: &[&str] = &[
    "virtio_pci",
    "virtio_console",
    "virtio_net",
    "9pnet_virtio",
    "9p",
    "overlay",
    "dummy",
    "ib_uverbs",
    "rdma_ucm",
    "rdma_rxe",
];

/// Loaded where the kernel has them. Older kernels' rxe needs the first; tests lose packets with
/// the second.
pub(super) const OPTIONAL_MODULES: &[&str] = &["crc32_generic", "sch_netem"];

#[derive(Debug)]
pub(super) struct Kernel {
    pub(super) release: String,
    image: PathBuf,
    /// Whether QEMU can enter the uncompressed kernel directly, by the PVH boot protocol.
    has_pvh_entry: bool,
    /// Whether it loads a module that has no signature.
    takes_unsigned: bool,
    /// The files of the modules that a guest loads, each after those that it depends on.
    modules: Vec<PathBuf>,
}

impl Kernel {
    /// The running kernel, if this user can read it and it has all that a guest needs.
    pub(super) fn of_host() -> Option<Self> {
        Self::under(Path::new("/"), uname().ok()?.release().to_str()?).ok()
    }

    /// Downloads the distribution's kernel and unpacks it in the empty `folder`, without root.
    pub(super) fn download(folder: &Path) -> Result<Self> {
        let shell = shell::system()?;
        shell.change_dir(folder);
        let root = shell.create_dir("root")?;
        match Manager::of_host() {
            Some(Manager::Apt) => unpack_debs(&shell, &root)?,
            Some(Manager::Dnf) => unpack_rpms(&shell, &root)?,
            None => bail!("this host's kernel cannot be a guest's, and it has neither apt nor dnf"),
        }

        // kmod looks in /lib, and newer packages install to /usr/lib.
        if !root.join("lib").exists() {
            symlink("usr/lib", root.join("lib"))?;
        }
        let releases = shell.read_dir(root.join("lib/modules"))?;
        let release = releases.last().and_then(|path| path.file_name()?.to_str());
        let release = release.context("the kernel's packages hold no modules")?;
        cmd!(shell, "depmod --basedir {root} {release}").output()?;
        Self::under(&root, release)
    }

    /// The file to boot. An emulated processor would take five seconds to decompress an x86
    /// kernel, so that is done here if the result can be booted.
    pub(super) fn bootable_image(&self) -> Result<Vec<u8>> {
        let image = fs::read(&self.image)?;
        if !self.has_pvh_entry {
            return Ok(image);
        }
        let payload = payload(&image).context("the kernel image is cut short")?;
        Ok(decompress(payload)?.unwrap_or(image))
    }

    /// Each module's name and contents in loading order, decompressed for busybox's sake.
    pub(super) fn modules(&self) -> impl Iterator<Item = Result<(String, Vec<u8>)>> {
        self.modules.iter().map(|file| {
            let name = file.file_stem().unwrap_or_default().display().to_string();
            let bytes =
                fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
            let module = decompress(&bytes)?.unwrap_or(bytes);
            Ok((name, if self.takes_unsigned { unchecked(module) } else { module }))
        })
    }

    fn under(root: &Path, release: &str) -> Result<Self> {
        let find = |name: &str| {
            [format!("boot/{name}-{release}"), format!("lib/modules/{release}/{name}")]
                .into_iter()
                .map(|path| root.join(path))
                .find(|path| File::open(path).is_ok())
                .with_context(|| format!("kernel {release} has no readable {name}"))
        };
        let image = find("vmlinuz")?;
        let config = fs::read_to_string(find("config")?)?;
        let has_pvh_entry = config.contains("\nCONFIG_PVH=y\n");
        let takes_unsigned = !config.contains("\nCONFIG_MODULE_SIG_FORCE=y\n");

        let shell = shell::system()?;
        let mut modules = Vec::new();
        for name in OPTIONAL_MODULES.iter().chain(REQUIRED_MODULES) {
            let modprobe = cmd!(
                shell,
                "modprobe --config /dev/null --dirname {root} --set-version {release} --show-depends {name}"
            );
            let Ok(steps) = modprobe.ignore_stderr().read() else {
                ensure!(OPTIONAL_MODULES.contains(name), "kernel {release} has no module {name}");
                continue;
            };
            for file in steps.lines().filter_map(|step| step.strip_prefix("insmod ")) {
                let file = PathBuf::from(file.trim_end());
                if !modules.contains(&file) {
                    modules.push(file);
                }
            }
        }
        Ok(Self { release: release.to_owned(), image, has_pvh_entry, takes_unsigned, modules })
    }
}

fn unpack_debs(shell: &Shell, root: &Path) -> Result<()> {
    shell.write_file("apt.conf", include_str!("apt.conf"))?;
    shell.create_dir("lists/partial")?;
    shell.create_dir("cache")?;
    cmd!(shell, "apt-get -c apt.conf update").output().context("cannot list packages")?;

    // Debian's name for the current kernel, then Ubuntu's. apt-cache passes over the unknown one.
    let current =
        [&format!("linux-image-{}", Processor::of_host()?.debian_name()), "linux-image-generic"];
    let closure =
        cmd!(shell, "apt-cache -c apt.conf depends --recurse --important {current...}").read()?;
    let packages: Vec<_> = closure.lines().filter(|line| holds_kernel_files(line)).collect();
    ensure!(!packages.is_empty(), "apt offers neither {}", current.join(" nor "));

    cmd!(shell, "apt-get -c apt.conf download {packages...}").output()?;
    for package in files_ending_in(shell, "deb")? {
        cmd!(shell, "dpkg-deb --extract {package} {root}").output()?;
    }
    Ok(())
}

/// Whether a Debian or Ubuntu package is part of one particular kernel.
fn holds_kernel_files(package: &str) -> bool {
    ["linux-image-", "linux-binary-", "linux-modules-", "linux-modules-extra-"]
        .iter()
        .filter_map(|prefix| package.strip_prefix(prefix))
        .any(|release| release.starts_with(|first: char| first.is_ascii_digit()))
}

fn unpack_rpms(shell: &Shell, root: &Path) -> Result<()> {
    let packages = ["kernel-core", "kernel-modules-core", "kernel-modules", "kernel-modules-extra"];
    cmd!(shell, "dnf download {packages...}").output()?;
    for package in files_ending_in(shell, "rpm")? {
        let archive = cmd!(shell, "rpm2cpio {package}").output()?.stdout;
        let _in_root = shell.push_dir(root);
        cmd!(shell, "busybox cpio -i -d").stdin(archive).output()?;
    }
    Ok(())
}

fn files_ending_in(shell: &Shell, extension: &str) -> Result<Vec<PathBuf>> {
    let mut files = shell.read_dir(".")?;
    files.retain(|file| file.extension() == Some(extension.as_ref()));
    Ok(files)
}

/// The compressed kernel inside an x86 image, as `Documentation/arch/x86/boot.rst` lays it out.
fn payload(image: &[u8]) -> Option<&[u8]> {
    const SETUP_SECTS: usize = 0x1f1;
    const PAYLOAD_OFFSET: usize = 0x248;
    const PAYLOAD_LENGTH: usize = 0x24c;
    let field = |at: usize| Some(u32::from_le_bytes(*image.get(at..)?.first_chunk()?) as usize);

    let start = (usize::from(*image.get(SETUP_SECTS)?) + 1) * 512 + field(PAYLOAD_OFFSET)?;
    // The last four bytes give the uncompressed size, and are no part of the stream.
    image.get(start..start + field(PAYLOAD_LENGTH)?.checked_sub(4)?)
}

/// Hides a module's signature and its BTF section, which are slow to check under emulation.
fn unchecked(mut module: Vec<u8>) -> Vec<u8> {
    const MARKER: &[u8] = b"~Module signature appended~\n";
    const SECTION: &[u8] = b"\0.BTF\0";
    if module.ends_with(MARKER) {
        module.truncate(module.len() - MARKER.len());
    }
    // The sections' names are the last strings in the file.
    if let Some(at) = module.windows(SECTION.len()).rposition(|name| name == SECTION) {
        module[at..][..SECTION.len()].make_ascii_lowercase();
    }
    module
}

/// Decompresses `bytes` if they are in one of the two formats that distributions use.
fn decompress(bytes: &[u8]) -> Result<Option<Vec<u8>>> {
    let program = match bytes {
        [0xfd, b'7', b'z', b'X', b'Z', ..] => "xz",
        [0x28, 0xb5, 0x2f, 0xfd, ..] => "zstd",
        _ => return Ok(None),
    };
    let shell = shell::system()?;
    Ok(Some(cmd!(shell, "{program} --decompress").stdin(bytes).output()?.stdout))
}
