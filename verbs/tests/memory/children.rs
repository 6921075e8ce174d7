//! Starting child processes while memory is registered, and starting without libibverbs.

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::{env, fs, mem, ptr, thread};

use farside_verbs::{Device, Error, RemoteAccess, Request, Token};
use nix::libc;

use crate::loopback::{pair, pattern};

fn forked(program: &str) -> Command {
    let mut command = Command::new(program);
    // SAFETY: the closure does nothing. Having one makes the standard library use `fork`.
    unsafe { command.pre_exec(|| Ok(())) };
    command
}

#[test]
#[ignore = "needs an RDMA device"]
fn transfers_land_in_the_parent_after_it_has_started_a_child() {
    let (mut a, mut b) = pair();
    let mut room = b.domain.register(vec![0_u8; 3000]).unwrap();
    let regions = [
        b.domain.expose(3000, RemoteAccess::WRITE).unwrap(),
        b.domain.expose_owned(vec![0_u8; 3000], RemoteAccess::WRITE).unwrap(),
    ];

    // Pages that a fork left shared would part from the device's at these writes.
    let mut child = forked("cat").stdin(Stdio::piped()).spawn().unwrap();
    room.fill(1);
    regions.iter().for_each(|region| region.copy_in(0, &[1; 3000]));

    for region in &regions {
        a.queue_pair.post(Request::write(a.buffer(&pattern(3000)), region.remote())).unwrap();
    }
    b.queue_pair.post_recv(room, Token(0)).unwrap();
    a.queue_pair.post(Request::send(a.buffer(&pattern(3000)))).unwrap();
    assert_eq!(*b.success().into_buffer().unwrap(), pattern(3000));
    for region in &regions {
        let mut landed = vec![0; 3000];
        region.copy_out(0, &mut landed);
        assert_eq!(landed, pattern(3000));
    }
    assert!(child.wait().unwrap().success());
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_child_inherits_no_descriptor_of_the_device() {
    let (a, _b) = pair();
    let _events = a.domain.device().events().unwrap();
    let descriptors_of = |process: &str| {
        let folder = format!("/proc/{process}/fd");
        String::from_utf8(forked("ls").args(["-l", &folder]).output().unwrap().stdout).unwrap()
    };
    let (ours, theirs) = (descriptors_of(&std::process::id().to_string()), descriptors_of("self"));
    assert!(ours.contains("/dev/infiniband/") && ours.contains("[infinibandevent]"), "{ours}");
    assert!(theirs.contains("pipe:") && !theirs.contains("infiniband"), "{theirs}");
}

#[test]
#[ignore = "needs an RDMA device"]
fn part_of_a_page_is_refused_when_libibverbs_would_keep_all_of_it_from_children() {
    if env::var_os("RDMAV_FORK_SAFE").is_some() {
        let domain = Device::open().unwrap().protection_domain().unwrap();
        assert!(domain.buffer(24).is_ok());
        return println!("{}", domain.register(vec![7_u8; 24]).unwrap_err());
    }
    let output = Command::new(env::current_exe().unwrap())
        .args(["--nocapture", "--ignored", "--exact", thread::current().name().unwrap()])
        .env("RDMAV_FORK_SAFE", "1")
        .output()
        .unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("register whole pages"), "{output:?}");
}

#[test]
#[ignore = "needs an RDMA device"]
fn children_keep_the_heap_after_another_library_has_called_ibv_fork_init() {
    const IS_CHILD: &str = "FARSIDE_TEST_CALLS_FORK_INIT";
    if env::var_os(IS_CHILD).is_none() {
        let mut child = Command::new(env::current_exe().unwrap());
        child.args(["--ignored", "--exact", thread::current().name().unwrap()]).env(IS_CHILD, "1");
        let output = child.output().unwrap();
        return assert!(output.status.success(), "{output:?}");
    }
    // SAFETY: the library has a function of that name and type, and nothing is registered yet.
    let code = unsafe {
        let library = libc::dlopen(c"libibverbs.so.1".as_ptr(), libc::RTLD_NOW);
        let function = libc::dlsym(library, c"ibv_fork_init".as_ptr());
        mem::transmute::<*mut libc::c_void, extern "C" fn() -> libc::c_int>(function)()
    };
    assert_eq!(code, 0);

    let domain = Device::open().unwrap().protection_domain().unwrap();
    let buffer = domain.register(vec![7_u8; 24]).unwrap();
    let (address, mut child) = (buffer.as_ptr().expose_provenance(), Command::new("true"));
    // SAFETY: the closure reads a byte that nobody writes, and dies if the child lacks its page.
    unsafe {
        child.pre_exec(move || {
            ptr::with_exposed_provenance::<u8>(address).read_volatile();
            Ok(())
        });
    }
    assert!(child.status().unwrap().success());
}

#[test]
fn without_a_usable_library_opening_says_what_to_install() {
    const IS_CHILD: &str = "FARSIDE_TEST_LACKS_LIBRARY";
    if env::var_os(IS_CHILD).is_some() {
        let error = Device::open().unwrap_err();
        assert!(matches!(error, Error::NoLibrary(_)));
        return println!("{error}");
    }

    // The loader stops at the first file of the name, so an empty one hides the system's.
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("libibverbs.so.1"), "").unwrap();
    let output = Command::new(env::current_exe().unwrap())
        .args(["--nocapture", "--exact", thread::current().name().unwrap()])
        .env(IS_CHILD, "1")
        .env("LD_LIBRARY_PATH", folder.path())
        .output()
        .unwrap();
    let said = String::from_utf8_lossy(&output.stdout);
    assert!(said.contains("cannot load libibverbs") && said.contains("apt install"), "{output:?}");
}
