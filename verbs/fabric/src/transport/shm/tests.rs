//! Long messages between two ends in one process.

#![allow(unsafe_code)]

use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::ptr::NonNull;
use std::time::{Duration, Instant};
use std::{fs, thread};

use nix::libc;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::*;
use crate::job::local_job;
use crate::transport::region::{MemoryExt, RegionExt};
use crate::transport::{
    Access, Bulk, Event, Memory, Plan, Region, Started, Token, Transport, TransportError,
};
use crate::{Node, Peer};

const LENGTH: usize = 200_003;
const ALL: Range<usize> = 0..LENGTH;

/// One end of a link.
struct Side {
    shm: ShmTransport,
    peer: Peer,
    _node: Node,
}

fn pair() -> [Side; 2] {
    let nodes = local_job(2, &Node::builder());
    let side = |node: Node| Side {
        shm: ShmTransport::new(&node).unwrap(),
        peer: node.peers()[0],
        _node: node,
    };
    let mut sides = <[Node; 2]>::try_from(nodes).unwrap().map(side);
    let addresses = sides.each_mut().map(|side| side.shm.address(side.peer).unwrap());
    for (side, address) in sides.iter_mut().zip(addresses.iter().rev()) {
        side.shm.connect(side.peer, address).unwrap();
    }
    let start = Instant::now();
    while sides.iter().any(|side| side.shm.0.get(side.peer).is_none()) {
        assert!(sides.iter_mut().all(|side| side.shm.poll().is_none()));
        assert!(start.elapsed() < Duration::from_secs(60), "the link did not open");
        thread::yield_now();
    }
    sides
}

impl Side {
    fn plan(&self, buffer: &mut Buffer) -> Plan {
        self.shm.plan(self.peer, buffer.part(ALL))
    }

    fn register(&mut self, memory: Memory<'_>, access: Access) -> Result<Vec<u8>, TransportError> {
        let mut key = Vec::new();
        // SAFETY: no test writes with a key whose memory is gone or in use.
        unsafe { self.shm.register(self.peer, memory, access, &mut key) }?;
        assert!(key.len() <= 40);
        Ok(key)
    }

    fn read(&mut self, key: &[u8], offset: usize, into: Memory<'_>) -> Result<(), TransportError> {
        // SAFETY: `into` borrows its buffer, and the transfer ends in the call.
        let started = unsafe { self.shm.read(self.peer, key, offset, into, Token(0)) };
        started.map(|started| assert_eq!(started, Started::Finished))
    }

    fn write(&mut self, key: &[u8], from: Memory<'_>) -> Result<(), TransportError> {
        // SAFETY: as in `read`.
        let started = unsafe { self.shm.write(self.peer, key, from, Token(0)) };
        started.map(|started| assert_eq!(started, Started::Finished))
    }

    /// Reads all of the memory that `owner` has in `buffer`.
    fn fetch(&mut self, owner: &mut Self, buffer: &mut Buffer) -> Result<Vec<u8>, TransportError> {
        let (key, mut into) = (owner.register(buffer.part(ALL), Access::Read)?, plain(0));
        self.read(&key, 0, into.part(ALL))?;
        Ok(into.bytes().to_vec())
    }
}

enum Buffer {
    Plain(Vec<u8>),
    Shared(Region),
}

fn pattern(seed: u8) -> Vec<u8> {
    let mut bytes: Vec<u8> = (0..251).map(|byte| byte ^ seed).collect();
    bytes = bytes.repeat(LENGTH.div_ceil(251));
    bytes.truncate(LENGTH);
    bytes
}

fn plain(seed: u8) -> Buffer {
    Buffer::Plain(pattern(seed))
}

fn shared(seed: u8) -> Buffer {
    let mut buffer = Buffer::Shared(Region::new(LENGTH).unwrap());
    buffer.bytes().copy_from_slice(&pattern(seed));
    buffer
}

impl Buffer {
    fn part(&mut self, range: Range<usize>) -> Memory<'_> {
        match self {
            Self::Plain(bytes) => Memory::new(NonNull::from(&mut bytes[range]), None),
            Self::Shared(region) => Memory::new(region.bytes(), Some(region)).part(range),
        }
    }

    fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the memory is this buffer's, and no transfer is ever under way.
        unsafe { self.part(ALL).bytes().as_mut() }
    }

    /// Of the file behind a shared buffer.
    fn inode(&mut self) -> u64 {
        let start = self.bytes().as_ptr().addr();
        mappings().into_iter().find(|mapping| mapping.start == start).unwrap().inode
    }
}

struct Mapping {
    start: usize,
    inode: u64,
    resident: usize,
}

/// This process's mappings of shared memory.
fn mappings() -> Vec<Mapping> {
    let table = fs::read_to_string("/proc/self/smaps").unwrap();
    let mut lines = table.lines();
    let mut mappings = Vec::new();
    while let Some(line) = lines.find(|line| line.contains("/memfd:farside")) {
        let resident = lines.find_map(|line| line.strip_prefix("Rss:")).unwrap();
        mappings.push(Mapping {
            start: usize::from_str_radix(line.split('-').next().unwrap(), 16).unwrap(),
            inode: line.split_whitespace().nth(4).unwrap().parse().unwrap(),
            resident: resident.trim_end_matches("kB").trim().parse::<usize>().unwrap() << 10,
        });
    }
    mappings
}

/// How many mappings and descriptors this process has of these files.
fn holds(inodes: &[u64]) -> (usize, usize) {
    let descriptors = (fs::read_dir("/proc/self/fd").unwrap().map(|entry| entry.unwrap().path()))
        .filter(|path| fs::read_link(path).is_ok_and(|to| to.to_string_lossy().contains("memfd:")))
        .filter(|path| fs::metadata(path).is_ok_and(|file| inodes.contains(&file.ino())));
    (mappings().iter().filter(|one| inodes.contains(&one.inode)).count(), descriptors.count())
}

/// Runs `test` on a thread to which a seccomp filter refuses `process_vm_*`, as a container does.
fn refused<T: Send>(test: impl FnOnce() -> T + Send) -> T {
    let step = |code: u32, jt, k| libc::sock_filter { code: code as u16, jt, jf: 0, k };
    let mut steps = [
        // The call's number is the first word.
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ, 2, libc::SYS_process_vm_readv as u32),
        step(libc::BPF_JMP | libc::BPF_JEQ, 1, libc::SYS_process_vm_writev as u32),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32),
    ];
    let filtered = || {
        let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
        let (on, off, mode): (libc::c_ulong, libc::c_ulong, libc::c_ulong) =
            (1, 0, libc::SECCOMP_MODE_FILTER.into());
        // SAFETY: the calls only read `program`, and bind only this thread and those it starts.
        unsafe {
            assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, on, off, off, off), 0);
            assert_eq!(libc::prctl(libc::PR_SET_SECCOMP, mode, &raw const program), 0);
        }
        test()
    };
    thread::scope(|scope| scope.spawn(filtered).join().unwrap())
}

/// Moves a message as the endpoint does, from inside one buffer to elsewhere inside the other.
fn move_by_halves([sender, receiver]: &mut [Side; 2], mut from: Buffer, mut to: Buffer) {
    let mut expected = to.bytes().to_vec();
    expected[7..150_007].copy_from_slice(&from.bytes()[3..150_003]);

    let offer = sender.register(from.part(3..150_003), Access::Read).unwrap();
    let back = receiver.register(to.part(7..70_007), Access::Write).unwrap();
    sender.write(&back, from.part(3..70_003)).unwrap();
    receiver.read(&offer, 70_000, to.part(70_007..150_007)).unwrap();
    assert!(to.bytes() == expected);
}

#[test]
fn each_side_copies_its_half_between_any_kinds_of_memory_and_nothing_around_it() {
    let mut sides = pair();
    for from in [plain, shared] {
        assert_eq!(sides[0].plan(&mut from(0)), Plan::Halves);
        for to in [plain, shared] {
            move_by_halves(&mut sides, from(1), to(2));
            sides.reverse();
        }
    }
}

#[test]
fn a_refusal_is_found_on_connecting_and_shared_buffers_still_take_one_copy() {
    refused(|| {
        let mut sides = pair();
        assert_eq!(sides[0].plan(&mut plain(0)), Plan::Frames);
        assert_eq!(sides[0].plan(&mut shared(0)), Plan::Halves);
        move_by_halves(&mut sides, shared(1), shared(2));

        // Only the far end of a copy has to be shared.
        let [ours, theirs] = &mut sides;
        let mut far = shared(3);
        assert!(ours.fetch(theirs, &mut far).unwrap() == pattern(3));
        let key = theirs.register(far.part(ALL), Access::Write).unwrap();
        ours.write(&key, plain(4).part(ALL)).unwrap();
        assert!(far.bytes() == pattern(4));
        assert!(theirs.register(plain(0).part(ALL), Access::Write).is_err());
    });
}

#[test]
fn a_later_refusal_names_its_cure_is_remembered_by_both_sides_and_spares_frames() {
    let [mut sender, mut receiver] = pair();
    let (mut from, mut to) = (plain(1), plain(2));
    let key = sender.register(from.part(ALL), Access::Read).unwrap();
    let error = refused(|| receiver.read(&key, 0, to.part(ALL))).unwrap_err();
    assert!(error.to_string().contains("seccomp"), "{error}");

    // This thread has no filter, so a system call would succeed.
    assert!(receiver.read(&key, 0, to.part(ALL)).is_err());
    assert_eq!([sender.plan(&mut from), receiver.plan(&mut to)], [Plan::Frames; 2]);
    assert!(sender.shm.try_send(sender.peer, &[b"on"]).unwrap().is_taken());
    let event = Transport::poll(&mut receiver.shm);
    assert!(matches!(event, Some(Event::Frame(_, b"on"))));
}

#[test]
fn reading_memory_that_is_gone_harms_no_later_transfer() {
    let [mut sender, mut receiver] = pair();
    // Nothing is ever mapped at the bottom of an address space.
    let unmapped = Memory::new(NonNull::slice_from_raw_parts(NonNull::dangling(), 100), None);
    let key = sender.register(unmapped, Access::Read).unwrap();
    assert!(receiver.read(&key, 0, plain(0).part(0..100)).is_err());

    for make in [plain, shared] {
        let key = sender.register(make(1).part(ALL), Access::Read).unwrap();
        let _error_or_any_bytes = receiver.read(&key, 0, plain(0).part(ALL));
        assert_eq!(receiver.plan(&mut plain(0)), Plan::Halves);
        assert!(receiver.fetch(&mut sender, &mut make(2)).unwrap() == pattern(2));
    }
}

#[test]
fn a_key_serves_only_its_own_range_use_and_link() {
    for make in [plain, shared] {
        let ([mut owner, mut user], [_, mut stranger]) = (pair(), pair());
        let (mut far, mut near) = (make(1), plain(2));
        let to_read = owner.register(far.part(10..110), Access::Read).unwrap();
        let to_write = owner.register(far.part(10..110), Access::Write).unwrap();

        for (offset, length) in [(0, 101), (1, 100), (100, 1), (usize::MAX, 2)] {
            assert!(user.read(&to_read, offset, near.part(0..length)).is_err());
        }
        assert!(user.write(&to_write, near.part(0..101)).is_err());
        assert!(user.write(&to_read, near.part(0..100)).is_err());
        assert!(stranger.write(&to_write, near.part(0..100)).is_err());
        for at in 0..to_write.len() {
            let mut damaged = to_write.clone();
            damaged[at] ^= 1;
            assert!(user.write(&damaged, near.part(0..100)).is_err());
            assert!(user.write(&to_write[..at], near.part(0..100)).is_err());
        }
        owner.shm.disconnect(owner.peer);
        assert!(user.write(&to_write, near.part(0..100)).is_err());
        assert!(far.bytes() == pattern(1) && near.bytes() == pattern(2));
    }
}

#[test]
fn a_range_past_the_end_of_its_region_is_an_error() {
    let [mut owner, mut user] = pair();
    let region = Region::new(64).unwrap();
    let too_long = NonNull::slice_from_raw_parts(region.bytes().cast(), 65);
    let key = owner.register(Memory::new(too_long, Some(&region)), Access::Read).unwrap();
    assert!(user.read(&key, 0, plain(0).part(0..65)).is_err());
}

#[test]
fn a_region_is_mapped_once_freed_at_its_drop_and_unmapped_by_a_peer_that_slept() {
    let [mut owner, mut user] = pair();
    let mut buffer = shared(1);
    let inode = buffer.inode();
    for _ in 0..3 {
        assert!(user.fetch(&mut owner, &mut buffer).unwrap() == pattern(1));
    }
    assert_eq!(holds(&[inode]), (2, 1));

    let _ = user.shm.arm();
    drop(buffer);
    let theirs = mappings().into_iter().find(|mapping| mapping.inode == inode).unwrap();
    // SAFETY: the call takes no pointers.
    let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
    assert!(theirs.resident <= page, "{} bytes are left", theirs.resident);

    let mut poller = [PollFd::new(user.shm.descriptor().unwrap(), PollFlags::POLLIN)];
    assert_eq!(poll(&mut poller, PollTimeout::ZERO), Ok(1));
    let _ = user.shm.arm();
    assert_eq!(holds(&[inode]), (0, 0));
}

#[test]
fn regions_that_come_and_go_leave_nothing_behind_and_are_never_taken_for_each_other() {
    refused(|| {
        let [mut owner, mut user] = pair();
        let mut inodes = Vec::new();
        for seed in 0..20 {
            let mut buffer = shared(seed);
            inodes.push(buffer.inode());
            assert!(user.fetch(&mut owner, &mut buffer).unwrap() == pattern(seed));
        }
        assert_eq!(holds(&inodes), (1, 0));
    });
}

#[test]
fn regions_that_a_busy_peer_never_takes_hold_up_no_transfer() {
    let [mut owner, mut user] = pair();
    // More than the socket has room for.
    for _ in 0..1000 {
        let mut buffer = Buffer::Shared(Region::new(1).unwrap());
        owner.register(buffer.part(0..1), Access::Read).unwrap();
    }
    assert!(user.fetch(&mut owner, &mut shared(1)).unwrap() == pattern(1));
    assert!(refused(|| user.fetch(&mut owner, &mut shared(2))).unwrap() == pattern(2));
}

#[test]
fn an_allocation_that_cannot_be_met_says_why() {
    for length in [1 << 50, usize::MAX] {
        let error = Region::new(length).unwrap_err().to_string();
        assert!(error.contains(&length.to_string()) && error.contains("available"), "{error}");
    }
}
