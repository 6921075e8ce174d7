//! Long messages, and the memory that they lock.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::ptr::NonNull;
use std::time::Instant;
use std::{env, fs, thread};

use farside_fabric::internal::testing::run_job;
use farside_fabric::internal::transport::{MemoryExt, RegionExt};
use farside_fabric::transport::{
    Access, Bulk, Event, Grant, Memory, Plan, Region, Started, Token, Transport, TransportError,
};
use farside_fabric::{Driver, Window};
use nix::sys::resource::{Resource, setrlimit};

use crate::end::{End, PATIENCE};

type Result<T> = std::result::Result<T, TransportError>;

/// Its period divides no piece.
fn pattern(len: usize) -> Vec<u8> {
    let mut bytes = (0..251).collect::<Vec<u8>>().repeat(len.div_ceil(251));
    bytes.truncate(len);
    bytes
}

/// Each test declares its memory before its ends, and leaves it alone while they use it.
impl End {
    fn grant(&mut self, bytes: &[u8]) -> Result<(Grant, Vec<u8>)> {
        self.grant_memory(Memory::new(bytes.into(), None))
    }

    fn grant_memory(&mut self, memory: Memory<'_>) -> Result<(Grant, Vec<u8>)> {
        let mut key = Vec::new();
        // SAFETY: see above.
        let grant = unsafe { self.transport.register(self.peer, memory, Access::Read, &mut key) }?;
        Ok((grant, key))
    }

    fn revoke(&mut self, grant: Grant) {
        self.transport.revoke(self.peer, grant);
    }

    fn start(&mut self, key: &[u8], offset: usize, into: &mut [u8], token: u64) -> Result<()> {
        self.start_into(key, offset, Memory::new(into.into(), None), token)
    }

    fn start_into(
        &mut self,
        key: &[u8],
        offset: usize,
        into: Memory<'_>,
        token: u64,
    ) -> Result<()> {
        // SAFETY: see above.
        let started = unsafe { self.transport.read(self.peer, key, offset, into, Token(token)) };
        started.map(|started| assert_eq!(started, Started::Pending))
    }

    fn finish(&mut self, expected: u64) -> Result<()> {
        self.wait(|end| match end.transport.poll()? {
            Event::Finished(_, token, outcome) if token == Token(expected) => Some(outcome),
            other => panic!("{other:?}"),
        })
    }

    fn can_read(&self) -> bool {
        self.transport.plan(self.peer, Memory::new(NonNull::from(&[0][..]), None)) != Plan::Frames
    }
}

/// Passes frames both ways until reads work again, and then shows that they do.
fn recover(a: &mut End, b: &mut End) {
    fn pass(from: &mut End, to: &mut End) {
        from.send(b"still here");
        assert_eq!(to.receive(), b"still here");
    }
    fn read(from: &mut End, by: &mut End) {
        let mut into = [0; 5];
        let (grant, key) = from.grant(b"again").unwrap();
        by.start(&key, 0, &mut into, 9).and_then(|()| by.finish(9)).unwrap();
        from.revoke(grant);
        assert_eq!(&into, b"again");
    }
    let deadline = Instant::now() + PATIENCE;
    loop {
        pass(a, b);
        pass(b, a);
        if a.can_read() && b.can_read() {
            break;
        }
        assert!(Instant::now() < deadline);
    }
    read(a, b);
    read(b, a);
}

#[test]
#[ignore = "needs an RDMA device"]
fn constants_the_stack_and_the_heap_are_read_at_any_alignment() {
    static CONSTANT: [u8; 9000] = [7; 9000];
    let (stack, heap, mut into) = ([9_u8; 100], pattern(300_000), vec![0; 300_000]);
    let [mut sender, mut reader] = End::pair();
    for source in [&CONSTANT[1..], &stack[3..], &heap[5..]] {
        let (grant, key) = sender.grant(source).unwrap();
        let len = source.len() - 2;
        into.fill(0xee);
        reader.start(&key, 2, &mut into[1..=len], 1).and_then(|()| reader.finish(1)).unwrap();
        assert!(into[1..=len] == source[2..] && [into[0], into[len + 1]] == [0xee; 2]);

        assert!(reader.start(&key, 3, &mut into[..len], 2).is_err());
        assert!(reader.start(&key, usize::MAX, &mut into[..1], 2).is_err());
        assert!(reader.start(&key[1..], 0, &mut into[..1], 2).is_err());
        sender.revoke(grant);
    }
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_revoked_key_fails_the_read_while_frames_flow_and_later_reads_work() {
    let (source, mut into) = (pattern(5000), vec![0; 5000]);
    let [mut sender, mut reader] = End::pair();
    for _ in 0..3 {
        let (grant, key) = sender.grant(&source).unwrap();
        sender.revoke(grant);
        reader.start(&key, 0, &mut into, 1).unwrap();
        let error = reader.finish(1).unwrap_err();
        assert!(error.to_string().contains("denied access"), "{error}");
        assert!(!reader.can_read());
        recover(&mut sender, &mut reader);
    }
}

#[test]
#[ignore = "needs an RDMA device"]
fn an_aborted_read_has_no_event_and_its_memory_is_left_alone() {
    const LEN: usize = 256 << 10;
    let (source, mut intos) = (pattern(LEN), [vec![0; LEN], vec![0; LEN]]);
    let mut ends = End::pair();
    let keys = ends.each_mut().map(|end| end.grant(&source).unwrap().1);
    // Both at once, so that their notes cross.
    for ((end, into), key) in ends.iter_mut().zip(&mut intos).zip(keys.iter().rev()) {
        end.start(key, 0, into, 1).unwrap();
    }
    for (end, into) in ends.iter_mut().zip(&mut intos) {
        end.transport.abort(end.peer, Token(1));
        into.fill(0xee);
    }
    let [a, b] = &mut ends;
    recover(a, b);
    assert!(intos.iter().all(|into| *into == [0xee; LEN]));
}

#[test]
#[ignore = "needs an RDMA device"]
fn revoking_or_disconnecting_in_mid_read_harms_neither_side() {
    const LEN: usize = 256 << 10;
    let (source, mut into) = (pattern(LEN), vec![0; LEN]);
    let [mut sender, mut reader] = End::pair();
    let (grant, key) = sender.grant(&source).unwrap();
    reader.start(&key, 0, &mut into, 1).unwrap();
    sender.revoke(grant);
    assert!(reader.finish(1).is_err() || into == source);
    recover(&mut sender, &mut reader);

    let (_, key) = sender.grant(&source).unwrap();
    reader.start(&key, 0, &mut into, 2).unwrap();
    reader.transport.disconnect(reader.peer);
    into.fill(0xee);
    reader.join(&mut sender);
    recover(&mut sender, &mut reader);
    assert!(into == [0xee; LEN]);
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_region_is_registered_once_and_other_memory_for_each_transfer() {
    let regions = [(); 2].map(|()| Region::new(20_000).unwrap());
    let [from, into] = regions.each_ref().map(|region| Memory::new(region.bytes(), Some(region)));
    let [mut sender, mut reader] = End::pair();

    let (part, ordinary) = (from.part(1001..9001), Memory::new(from.bytes(), None));
    assert_eq!(sender.transport.plan(sender.peer, from), Plan::Whole);
    assert!(matches!(sender.transport.plan(sender.peer, ordinary), Plan::Pieces(_)));
    let keys = [part, part, ordinary, ordinary].map(|it| sender.grant_memory(it).unwrap().1);
    assert!(keys[0] == keys[1] && keys[2] != keys[3] && keys[0].len() <= 40);

    // SAFETY: no transfer has started.
    unsafe { part.bytes().as_mut() }.fill(7);
    reader.start_into(&keys[0], 0, into.part(3..8003), 5).and_then(|()| reader.finish(5)).unwrap();
    // SAFETY: the transfer is over.
    let bytes = unsafe { into.bytes().as_ref() };
    assert!(bytes[3..8003] == [7; 8000] && [bytes[2], bytes[8003]] == [0; 2]);
}

fn locked_kib() -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmPin:")).unwrap();
    line.trim_end_matches("kB").trim().parse().unwrap()
}

/// Runs the calling test again in a child, which alone calls `test`.
fn with_8_mib_to_lock(test: impl FnOnce()) {
    const IS_LIMITED: &str = "FARSIDE_TEST_IS_LIMITED";
    const CAP_IPC_LOCK: nix::libc::c_ulong = 14;
    if env::var_os(IS_LIMITED).is_some() {
        setrlimit(Resource::RLIMIT_MEMLOCK, 8 << 20, 8 << 20).unwrap();
        return test();
    }
    let mut child = Command::new(env::current_exe().unwrap());
    child.args(["--ignored", "--exact", thread::current().name().unwrap()]).env(IS_LIMITED, "1");
    // SAFETY: the closure makes one system call. Only root has the capability, or may drop it.
    unsafe {
        child.pre_exec(|| {
            nix::libc::prctl(nix::libc::PR_CAPBSET_DROP, CAP_IPC_LOCK);
            Ok(())
        });
    }
    let said = String::from_utf8(child.output().unwrap().stdout).unwrap();
    assert!(said.contains("ok. 1 passed"), "{said}");
}

#[test]
#[ignore = "needs an RDMA device"]
fn one_of_64_ranks_reads_and_opens_a_window_within_8_mib_of_locked_memory() {
    with_8_mib_to_lock(|| {
        const LEN: usize = (1 << 20) + 1;
        let (source, mut into) = (pattern(LEN), vec![0; 6 * LEN]);
        let region = Region::new(LEN).unwrap();
        let shared = Memory::new(region.bytes(), Some(&region)).part(0..LEN);
        // SAFETY: nothing else uses the region yet.
        unsafe { shared.bytes().as_mut() }.copy_from_slice(&source);
        let (mut reader, mut sender) = (End::new(0, 63), End::new(63, 63));
        for id in 1..63 {
            reader.transport.address(End::new(id, 0).us).unwrap();
        }
        assert!(locked_kib() <= 3 << 10, "{} KiB", locked_kib());
        reader.join(&mut sender);
        let at_rest = locked_kib();

        let (lasting, key) = sender.grant_memory(shared).unwrap();
        for (into, token) in into.chunks_mut(LEN).zip(0..) {
            reader.start(&key, 0, into, token).unwrap();
        }

        // Grants take what the reads have left, and still a window opens.
        let error = (0..20).find_map(|_| sender.grant(&source[..128 << 10]).err()).unwrap();
        assert!(error.to_string().contains("ulimit -l"), "{error}");
        run_job(2, Driver::Rdma, |node| {
            let _window = Window::create(&node, "late", 1024).unwrap();
            node.barrier(PATIENCE).unwrap();
        });
        (0..6).for_each(|token| reader.finish(token).unwrap());
        assert!(into.chunks(LEN).all(|into| into == source));

        reader.start(&key, 0, &mut into[..LEN], 6).unwrap();
        reader.transport.abort(reader.peer, Token(6));
        sender.revoke(lasting);
        sender.transport.disconnect(sender.peer);
        drop(region);
        assert_eq!(locked_kib(), at_rest);
    });
}
