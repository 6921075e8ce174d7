//! One QEMU process, which cannot outlive us.

use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::prctl;
use nix::sys::signal::Signal;
use nix::unistd::{getpid, getppid};

use super::hosts::Host;
use crate::processor::Processor;

/// The host pays only for the pages that a guest touches.
const MEMORY: &str = "2G";
const CORES: &str = "2";
/// Hardening, self-tests and housekeeping that are slow to emulate, and of no use to a guest.
const HASTE: &str = "mitigations=off nokaslr rodata=off init_on_alloc=0 cryptomgr.notests audit=0 \
                     lsm=yama noreplace-smp \
                     initcall_blacklist=trace_eval_init,tracer_init_tracefs,\
                     init_kprobe_trace,crypto_kdf108_init,slab_sysfs_init";
/// Without this, Linux distrusts an emulated processor's counter, and to read the clock is a system
/// call that takes QEMU's global lock.
const CLOCK: &str = "tsc=reliable";

/// A running guest. Dropping it pulls the plug, which is safe since a guest has no disk.
pub(super) struct Qemu {
    process: Child,
    /// The serial console, mixed with QEMU's own complaints.
    console: File,
}

impl Qemu {
    /// Starts a guest whose agent talks on `port`. Its network card, if it has any `cables`, is
    /// on one hub with all of them.
    ///
    /// The kernel kills the guest when the calling *thread* ends, however that happens.
    pub(super) fn start(
        host: Host,
        kernel: &Path,
        ram_disk: File,
        port: UnixStream,
        cables: Vec<UnixStream>,
    ) -> Result<Self> {
        let processor = Processor::of_host()?;
        let program = format!("qemu-system-{}", processor.name());
        let (machine, cpu, serial_port) = match processor {
            // With `erms` or `fsrm` the kernel copies by `rep movsb`, which QEMU emulates a byte at a
            // time. Soft-RoCE would then tear the aligned words that an adapter writes whole. The
            // other two only slow emulation down.
            Processor::X86_64 => ("q35", "max,erms=off,fsrm=off,la57=off,smap=off", "ttyS0"),
            Processor::Aarch64 => ("virt,gic-version=max", "max", "ttyAMA0"),
        };

        let mut qemu = Command::new(&program);
        qemu.args(["-nodefaults", "-no-user-config", "-display", "none", "-serial", "stdio"]);
        qemu.args(["-machine", machine, "-cpu", cpu, "-smp", CORES, "-m", MEMORY]);
        // QEMU takes the first accelerator that works.
        if may_have_kvm(processor) {
            qemu.args(["-accel", "kvm"]);
        }
        qemu.args(["-accel", "tcg,thread=multi"]);

        // Any oops is a panic, a panic reboots at once, and a reboot ends QEMU. On a busy host
        // the timer can seem broken to the check at boot, which is a panic too.
        qemu.arg("-no-reboot").arg("-append").arg(format!(
            "console={serial_port} quiet oops=panic panic=-1 no_timer_check {HASTE} {CLOCK} \
             GUEST_NAME={host} GUEST_ADDRESS={}",
            host.address()
        ));
        qemu.arg("-kernel").arg(kernel);
        qemu.arg("-initrd").arg(format!("/proc/self/fd/{}", ram_disk.as_raw_fd()));
        qemu.arg("-virtfs")
            .arg("local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap");
        qemu.arg("-chardev").arg(format!("socket,id=agent,fd={}", port.as_raw_fd()));
        qemu.args(["-device", "virtio-serial-pci", "-device", "virtserialport,chardev=agent"]);
        plug_in(&mut qemu, host, &cables);

        let console = File::from(memfd_create("console", MFdFlags::MFD_CLOEXEC)?);
        qemu.stdin(Stdio::null()).stdout(console.try_clone()?).stderr(console.try_clone()?);
        let sockets = cables.into_iter().chain([port]).map(OwnedFd::from);
        tie_to_this_thread(&mut qemu, sockets.chain([ram_disk.into()]).collect());
        let process = qemu.spawn().with_context(|| format!("cannot run {program}"))?;
        Ok(Self { process, console })
    }

    /// Stops the guest and gives all that it wrote to its console.
    pub(super) fn into_console(mut self) -> io::Result<String> {
        self.stop()?;
        let mut bytes = Vec::new();
        self.console.rewind()?;
        self.console.read_to_end(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).replace('\r', ""))
    }

    fn stop(&mut self) -> io::Result<()> {
        self.process.kill()?;
        self.process.wait().map(drop)
    }
}

impl Drop for Qemu {
    fn drop(&mut self) {
        // Should this fail, the guest still dies with this thread.
        let _ = self.stop();
    }
}

/// Some virtual machines offer a `/dev/kvm` that their processor cannot back.
fn may_have_kvm(processor: Processor) -> bool {
    match processor {
        Processor::X86_64 => fs::read_to_string("/proc/cpuinfo")
            .is_ok_and(|info| info.split_whitespace().any(|flag| matches!(flag, "vmx" | "svm"))),
        Processor::Aarch64 => Path::new("/dev/kvm").exists(),
    }
}

fn plug_in(qemu: &mut Command, host: Host, cables: &[UnixStream]) {
    if cables.is_empty() {
        return;
    }
    qemu.args(["-netdev", "hubport,id=card,hubid=0", "-device"]);
    qemu.arg(format!("virtio-net-pci,netdev=card,mac={},romfile=", host.mac_address()));
    for fd in cables.iter().map(AsRawFd::as_raw_fd) {
        qemu.arg("-netdev").arg(format!("socket,id=cable{fd},fd={fd}"));
        qemu.arg("-netdev").arg(format!("hubport,id=port{fd},hubid=0,netdev=cable{fd}"));
    }
}

/// Has the child inherit `descriptors`, and be killed when this thread ends.
fn tie_to_this_thread(command: &mut Command, descriptors: Vec<OwnedFd>) {
    let parent = getpid();
    let prepare = move || {
        for descriptor in &descriptors {
            fcntl(descriptor, FcntlArg::F_SETFD(FdFlag::empty()))?;
        }
        prctl::set_pdeathsig(Signal::SIGKILL)?;
        // If we died before that call, the signal will never come.
        if getppid() == parent { Ok(()) } else { Err(Errno::ESRCH.into()) }
    };
    // SAFETY: `prepare` makes three kinds of plain system call, and neither allocates nor locks.
    unsafe { command.pre_exec(prepare) };
}
