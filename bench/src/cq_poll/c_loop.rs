//! The C loop, compiled at run time so that building the bench takes only cargo.

use std::ffi::{CStr, CString, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::process::Command;
use std::{fs, mem};

use anyhow::{Context, Result, bail, ensure};
use farside_verbs::{CompletionQueue, sys};
use nix::libc;

use super::readers::Tally;

type Drain = unsafe extern "C" fn(*mut sys::ibv_cq, *mut Tally) -> c_int;

/// The function of `drain.c`, which stays loaded until the process ends.
#[derive(Clone, Copy)]
pub(super) struct CLoop(Drain);

impl CLoop {
    pub(super) fn compile() -> Result<Self> {
        let folder = tempfile::tempdir().context("cannot make a folder to compile in")?;
        let (source, library) = (folder.path().join("drain.c"), folder.path().join("drain.so"));
        fs::write(&source, include_str!("drain.c"))?;
        let output = Command::new("cc")
            .args(["-O3", "-shared", "-fPIC", "-o"])
            .args([&library, &source])
            .output()
            .context("cannot run `cc`; install a C compiler")?;
        if !output.status.success() {
            let report = String::from_utf8_lossy(&output.stderr);
            let cause = report.lines().find_map(|line| Some(line.split_once("error: ")?.1));
            bail!("`cc` needs the headers of libibverbs: {}", cause.unwrap_or(report.trim()));
        }

        let path = CString::new(library.as_os_str().as_bytes())?;
        // SAFETY: the library is ours. It runs nothing as it loads, and its `drain` has this type.
        unsafe {
            let library = loaded(libc::dlopen(path.as_ptr(), libc::RTLD_NOW))?;
            let drain = loaded(libc::dlsym(library, c"drain".as_ptr()))?;
            Ok(Self(mem::transmute::<*mut c_void, Drain>(drain)))
        }
    }

    /// Takes the entries behind the back of `queue`, which then never hears of their requests.
    pub(super) fn drain(self, queue: &mut CompletionQueue) -> Result<Tally> {
        let mut tally = Tally::default();
        // SAFETY: the queue is live and is the provider's, and `Tally` is laid out as in C.
        ensure!(unsafe { self.0(queue.as_raw(), &mut tally) } == 0, "a request failed");
        Ok(tally)
    }
}

fn loaded(result: *mut c_void) -> Result<*mut c_void> {
    if !result.is_null() {
        return Ok(result);
    }
    // SAFETY: the loader has just failed on this thread, so it has a message.
    let cause = unsafe { CStr::from_ptr(libc::dlerror()) };
    bail!("cannot load the compiled loop: {}", cause.to_string_lossy())
}
