//! Choosing a device, registering memory, and building and connecting queue pairs.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{env, thread};

use farside_verbs::{Device, Error, Failure, Lid, Mtu, PortState, QueueKey, Request, Token};
use nix::sys::resource::{Resource, setrlimit};

use crate::loopback::{deadline, pattern};

#[test]
#[ignore = "needs an RDMA device"]
fn the_chosen_port_is_active_and_can_be_asked_for_by_name() {
    let chosen = Device::open().unwrap();
    assert_eq!(chosen.port().state, PortState::Active);
    assert!(Device::list().unwrap().iter().any(|info| info.name == chosen.info().name));

    let options = Device::options().name(&chosen.info().name).port(chosen.port().number);
    for entry in &chosen.port().gids {
        assert_eq!(options.clone().gid_index(entry.index).open().unwrap().gid(), entry);
    }
}

#[test]
#[ignore = "needs an RDMA device"]
fn asking_for_a_device_that_is_not_there_lists_those_that_are() {
    let error = Device::options().name("absent0").open().unwrap_err().to_string();
    assert!(error.contains("absent0") && error.contains(&Device::open().unwrap().info().name));
}

#[test]
#[ignore = "needs an RDMA device"]
fn sizes_beyond_the_device_are_errors_that_give_the_limit() {
    let device = Device::open().unwrap();
    let (domain, limits) = (device.protection_domain().unwrap(), device.info().limits);
    let mut completions = device.completion_queue(8).unwrap();
    assert!(matches!(
        device.completion_queue(usize::MAX),
        Err(Error::OutOfRange { most, .. }) if most == limits.completion_queue_capacity
    ));
    assert!(matches!(
        domain.queue_pair(&mut completions).send_depth(usize::MAX).reliable(),
        Err(Error::OutOfRange { most, .. }) if most == limits.queue_depth
    ));
    assert!(matches!(domain.buffer(0), Err(Error::OutOfRange { least: 1, .. })));
    assert!(domain.buffers(usize::MAX, usize::MAX).is_err());
}

#[test]
#[ignore = "needs an RDMA device"]
fn exhausting_locked_memory_names_the_limit_and_the_cure() {
    const IS_LIMITED: &str = "FARSIDE_TEST_IS_LIMITED";
    const CAP_IPC_LOCK: nix::libc::c_ulong = 14;
    if env::var_os(IS_LIMITED).is_some() {
        setrlimit(Resource::RLIMIT_MEMLOCK, 64 << 10, 64 << 10).unwrap();
        let domain = Device::open().unwrap().protection_domain().unwrap();
        return println!("{}", domain.buffer(1 << 20).unwrap_err());
    }

    let mut child = Command::new(env::current_exe().unwrap());
    let this_test = thread::current().name().unwrap().to_owned();
    child.args(["--ignored", "--nocapture", "--exact", &this_test]).env(IS_LIMITED, "1");
    // SAFETY: the closure makes one system call. Only root has the capability, or may drop it.
    unsafe {
        child.pre_exec(|| {
            nix::libc::prctl(nix::libc::PR_CAPBSET_DROP, CAP_IPC_LOCK);
            Ok(())
        });
    }
    let output = child.output().unwrap();
    let said = String::from_utf8_lossy(&output.stdout);
    assert!(said.contains("cannot register 1 MiB: RLIMIT_MEMLOCK is 64 KiB"), "{output:?}");
    assert!(said.contains("ulimit -l"));
}

#[test]
#[ignore = "needs an RDMA device"]
fn buffers_of_one_registration_are_aligned_and_disjoint() {
    let domain = Device::open().unwrap().protection_domain().unwrap();
    let mut buffers = domain.buffers(5, 100).unwrap();
    for (buffer, byte) in buffers.iter_mut().zip(1..) {
        buffer.extend_from_slice(&[byte; 100]);
    }
    let tail = buffers[0].split_off(30);
    assert_eq!((&buffers[0][..], &tail[..]), (&[1; 30][..], &[1; 70][..]));
    for (buffer, byte) in buffers[1..].iter().zip(2..) {
        assert_eq!((&buffer[..], buffer.capacity()), (&[byte; 100][..], 100));
        assert_eq!((buffer.as_ptr().addr() % 64, buffer.as_raw()), (0, tail.as_raw()));
    }
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_completion_queue_of_another_device_is_refused() {
    let domain = Device::open().unwrap().protection_domain().unwrap();
    let mut completions = Device::open().unwrap().completion_queue(128).unwrap();
    let built = domain.queue_pair(&mut completions).reliable();
    assert!(matches!(built, Err(Error::ForeignCompletionQueue)));
}

#[test]
#[ignore = "needs an RDMA device"]
fn ends_that_offer_different_mtus_agree_on_the_smaller() {
    let device = Device::open().unwrap();
    let domain = device.protection_domain().unwrap();
    let mut completions = device.completion_queue(256).unwrap();
    let wide = domain.queue_pair(&mut completions).reliable().unwrap();
    let narrow = domain.queue_pair(&mut completions).mtu(Mtu::Bytes256).reliable().unwrap();
    let (to_wide, to_narrow) = (wide.address(), narrow.address());
    let (mut wide, mut narrow) =
        (wide.connect(&to_narrow).unwrap(), narrow.connect(&to_wide).unwrap());
    assert_eq!([wide.mtu(), narrow.mtu()], [Mtu::Bytes256; 2]);

    let mut message = domain.buffer(3000).unwrap();
    message.extend_from_slice(&pattern(3000));
    narrow.post_recv(domain.buffer(3000).unwrap(), Token(0)).unwrap();
    wide.post(Request::send(message)).unwrap();
    for _ in 0..2 {
        let completion = completions.wait(deadline()).unwrap();
        completion.status().unwrap();
        assert_eq!(*completion.into_buffer().unwrap(), pattern(3000));
    }
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_failed_connection_says_why_and_gives_back_its_receives() {
    let device = Device::open().unwrap();
    let domain = device.protection_domain().unwrap();
    let mut completions = device.completion_queue(128).unwrap();
    let mut queue_pair = domain.queue_pair(&mut completions).reliable().unwrap();
    queue_pair.post_recv(domain.buffer(8).unwrap(), Token(0)).unwrap();

    // No LID for InfiniBand, and the other IP version for RoCE.
    let mut peer = queue_pair.address();
    peer.lid = Lid(0);
    peer.gid = match peer.gid.to_ip() {
        IpAddr::V4(_) => IpAddr::from(Ipv6Addr::LOCALHOST).into(),
        IpAddr::V6(_) => IpAddr::from(Ipv4Addr::LOCALHOST).into(),
    };
    let error = queue_pair.connect(&peer).unwrap_err().to_string();
    assert!(error.contains(&device.to_string()) && error.contains("choose"), "{error}");

    let completion = completions.poll().unwrap().unwrap();
    assert_eq!(completion.status(), Err(Failure::Abandoned));
    assert_eq!(completion.into_buffer().unwrap().capacity(), 8);
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_queue_pair_that_the_device_refuses_reserves_nothing() {
    let device = Device::open().unwrap();
    let domain = device.protection_domain().unwrap();
    let mut completions = device.completion_queue(128).unwrap();
    let error = domain.queue_pair(&mut completions).inline_limit(1 << 20).datagram(QueueKey(1));
    assert!(error.unwrap_err().to_string().contains("inline limit"));
    let error = domain.queue_pair(&mut completions).list_limit(33).unreliable();
    assert!(matches!(error, Err(Error::OutOfRange { requested: 33, .. })));
    // This takes every entry.
    domain.queue_pair(&mut completions).datagram(QueueKey(1)).unwrap();
}
