//! Messages between real processes, one of which is killed, is stopped, or leaves.
//!
//! Each test starts this program again, to run that same test as a job of three ranks.

use std::alloc::{GlobalAlloc, Layout, System};
use std::fmt::Debug;
use std::process::{self, Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use farside_fabric::on_every_driver;
use farside_msgpass::{Comm, Departure, Driver, Error, Node, Source, Sum, Tag};
use nix::sys::signal::{Signal, kill, raise};
use nix::sys::socket::{Shutdown, SockaddrIn, getpeername, shutdown};
use nix::unistd::Pid;

const PATIENCE: Duration = Duration::from_secs(120);
const AS_NODE: &str = "RUN_TEST_AS_NODE";
const VICTIM: u32 = 2;
/// Too long to be sent before it is received.
const LONG: usize = 270_000;
/// The length of the buffers that the victim is asked to write to, and of nothing else.
const LENT: usize = LONG + 1;

/// Counts the blocks of `LENT` bytes that are freed.
struct Allocator(AtomicUsize);

#[global_allocator]
static ALLOCATOR: Allocator = Allocator(AtomicUsize::new(0));

// SAFETY: the system's allocator does all the work.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise is passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        self.0.fetch_add(usize::from(layout.size() == LENT), Relaxed);
        // SAFETY: as above.
        unsafe { System.dealloc(block, layout) }
    }
}

on_every_driver!(
    a_killed_rank_fails_just_the_calls_that_need_it,
    a_rank_that_has_left_does_the_same_and_its_last_messages_arrive,
    a_rank_that_is_stopped_in_mid_transfer_does_the_same_and_harms_nothing_when_it_wakes,
);

/// The two ranks that are not the victim have a communicator of their own.
struct Job {
    world: Comm,
    part: Comm,
    node: Node,
}

/// Runs `program` in three processes, of which `finishers` must reach its end.
fn run(driver: Driver, (peer_timeout, finishers): (&str, usize), program: impl FnOnce(Job)) {
    const FINISHED: &str = "> finished";
    if env::var_os(AS_NODE).is_some() {
        let node = Node::builder().transports([driver]).from_env_or_spawn(3).unwrap();
        let world = Comm::world(&node).unwrap();
        world.set_deadline(PATIENCE);
        let part = world.split(u32::from(world.rank() == VICTIM), 0).unwrap();
        node.barrier(PATIENCE).unwrap();
        program(Job { world, part, node });
        return println!("{FINISHED}");
    }
    let job = Command::new(env::current_exe().unwrap())
        .arg(thread::current().name().unwrap())
        .args(["--exact", "--include-ignored", "--nocapture", "--quiet"])
        .envs([(AS_NODE, "1"), ("FARSIDE_PEER_TIMEOUT", peer_timeout)])
        .stderr(Stdio::inherit())
        .output()
        .unwrap();
    let output = String::from_utf8(job.stdout).unwrap();
    assert!(job.status.success(), "{output}");
    assert_eq!(output.matches(FINISHED).count(), finishers, "{output}");
}

#[track_caller]
fn assert_lost<T: Debug>(outcome: Result<T, Error>, how: Departure) {
    match outcome {
        Err(Error::PeerLost(lost)) => {
            assert_eq!((lost.peer().id().0, lost.departure()), (VICTIM, how), "{lost}");
        }
        other => panic!("expected the victim's loss, not {other:?}"),
    }
}

impl Job {
    /// For the two other ranks, from before the victim goes until after.
    fn survive(&self, how: Departure) {
        let Self { world, part, .. } = self;
        let other = 1 - world.rank().0;
        let incoming = world.start_recv(other, Tag(1), vec![0_u8; LONG]).unwrap();
        let doomed = world.start_send(VICTIM, Tag(9), vec![1_u8; LONG]);

        for outcome in [world.allreduce(&mut [1_u64], Sum), world.barrier()] {
            let error = outcome.unwrap_err();
            assert!(matches!(error, Error::PeerLost(_) | Error::Collective { .. }), "{error}");
            assert!(error.to_string().contains("node 2"), "{error}");
        }
        assert_lost(world.recv_vec::<u8>(VICTIM, Tag(9)), how);
        assert_lost(world.send(VICTIM, Tag(9), b""), how);
        match doomed.and_then(|request| request.wait().map(drop)) {
            Err(Error::Refused { .. }) => assert_eq!(how, Departure::Left),
            outcome => assert_lost(outcome, how),
        }
        if how.is_failure() {
            assert_lost(world.recv_vec::<u8>(Source::Any, Tag(9)), how);
        }

        world.send(other, Tag(1), &vec![7_u8; LONG]).unwrap();
        assert!(incoming.wait().unwrap().0 == vec![7; LONG]);
        let mut sum = [1_u64];
        part.allreduce(&mut sum, Sum).unwrap();
        assert_eq!(sum, [2]);
    }
}

fn a_killed_rank_fails_just_the_calls_that_need_it(driver: Driver) {
    run(driver, ("60", 2), |job| {
        if job.world.rank() == VICTIM {
            let _offers = [0, 1].map(|to| job.world.start_send(to, Tag(0), vec![1_u8; LONG]));
            for from in 0..2 {
                job.world.probe(from, Tag(9)).unwrap();
            }
            raise(Signal::SIGKILL).unwrap();
        }
        let offered = job.world.probe_matched(VICTIM, Tag(0)).unwrap();
        job.survive(Departure::Exited);
        assert_lost(offered.recv_vec::<u8>(), Departure::Exited);
    });
}

fn a_rank_that_has_left_does_the_same_and_its_last_messages_arrive(driver: Driver) {
    run(driver, ("60", 3), |job| {
        if job.world.rank() == VICTIM {
            for to in 0..2 {
                drop(job.world.start_send(to, Tag(0), vec![3_u8; LONG]).unwrap());
                (0..50_u32).for_each(|n| job.world.send(to, Tag(0), &[n; 500]).unwrap());
            }
            drop(job.part);
            return job.world.close(PATIENCE).unwrap();
        }
        assert!(job.world.recv_vec::<u8>(VICTIM, Tag(0)).unwrap().0 == vec![3; LONG]);
        job.survive(Departure::Left);
        for n in 0..50 {
            assert_eq!(job.world.recv_vec::<u32>(VICTIM, Tag(0)).unwrap().0, [n; 500]);
        }
    });
}

/// Ends a test in which the victim is stopped, and was asked to write half of each lent buffer.
fn wake_the_victim(Job { world, node, .. }: &Job, driver: Driver, pid: i32) {
    let freed = ALLOCATOR.0.load(Relaxed);
    kill(Pid::from_raw(pid), Signal::SIGCONT).unwrap();
    node.wait_for_copies(PATIENCE).unwrap();
    // Only shared memory cannot revoke, and it lends nothing where a sandbox forbids the copy.
    if driver == Driver::Shm && world.traffic(VICTIM).unwrap().bulk_bytes > 0 {
        assert_eq!(freed, 0);
    }
}

fn wait_until_stopped(pid: i32) {
    let start = Instant::now();
    while !fs::read_to_string(format!("/proc/{pid}/stat")).unwrap().contains(") T ") {
        assert!(start.elapsed() < PATIENCE);
        thread::sleep(Duration::from_millis(5));
    }
}

fn a_rank_that_is_stopped_in_mid_transfer_does_the_same_and_harms_nothing_when_it_wakes(
    driver: Driver,
) {
    run(driver, ("3", 3), |job| {
        let world = &job.world;
        if world.rank() == VICTIM {
            world.probe(0, Tag(2)).unwrap();
            let outgoing = [0, 1].map(|_| world.start_send(0, Tag(0), vec![5_u8; LONG]).unwrap());
            world.send(0, Tag(3), &[process::id() as i32]).unwrap();
            let incoming = world.start_recv(0, Tag(2), vec![0_u8; LONG]).unwrap();
            raise(Signal::SIGSTOP).unwrap();

            // What was under way may still finish on this side, but never with wrong bytes.
            for request in outgoing.into_iter().chain([incoming]) {
                match request.wait() {
                    Ok((buffer, _)) => assert!(buffer == vec![5; LONG]),
                    Err(error) => assert!(matches!(error, Error::PeerLost(_)), "{error}"),
                }
            }
            return assert!(matches!(world.probe(0, Tag(8)), Err(Error::PeerLost(_))));
        }
        if world.rank() == 1 {
            return job.survive(Departure::Suspected);
        }

        drop(world.start_send(VICTIM, Tag(2), vec![5_u8; LONG]).unwrap());
        let pid = world.recv_vec::<i32>(VICTIM, Tag(3)).unwrap().0[0];
        wait_until_stopped(pid);
        // On shared memory, each of these asks the victim to write half of its buffer.
        let [kept, dropped] =
            [0, 1].map(|_| world.start_recv(VICTIM, Tag(0), vec![0_u8; LENT]).unwrap());
        drop(dropped);
        job.survive(Departure::Suspected);
        assert_lost(kept.wait(), Departure::Suspected);

        let canaries: Vec<_> = (0..8).map(|_| vec![0xcc_u8; LENT]).collect();
        wake_the_victim(&job, driver, pid);
        assert!(canaries.iter().all(|canary| *canary == vec![0xcc; LENT]));
    });
}

fn end_our_tcp_connections() {
    for entry in fs::read_dir("/proc/self/fd").unwrap() {
        let descriptor = entry.unwrap().file_name().to_str().unwrap().parse().unwrap();
        if getpeername::<SockaddrIn>(descriptor).is_ok() {
            // The node's thread may have closed it already.
            let _ = shutdown(descriptor, Shutdown::Both);
        }
    }
}

#[test]
fn a_buffer_is_not_freed_while_a_rank_that_only_seems_to_have_exited_could_write_to_it() {
    run(Driver::Shm, ("120", 3), |job| {
        let world = &job.world;
        if world.rank() == VICTIM {
            // Neither of the others is still in the barrier.
            for other in [0, 1] {
                world.recv_vec::<u8>(other, Tag(2)).unwrap();
            }
            let outgoing = world.start_send(0, Tag(0), vec![5_u8; LONG]).unwrap();
            world.send(0, Tag(3), &[process::id() as i32]).unwrap();
            raise(Signal::SIGSTOP).unwrap();
            end_our_tcp_connections();
            raise(Signal::SIGSTOP).unwrap();
            return drop(outgoing.wait());
        }
        world.send(VICTIM, Tag(2), b"").unwrap();
        if world.rank() == 1 {
            return;
        }

        let pid = world.recv_vec::<i32>(VICTIM, Tag(3)).unwrap().0[0];
        wait_until_stopped(pid);
        let incoming = world.start_recv(VICTIM, Tag(0), vec![0_u8; LENT]).unwrap();
        kill(Pid::from_raw(pid), Signal::SIGCONT).unwrap();
        assert_lost(incoming.wait().map(drop), Departure::Exited);
        wait_until_stopped(pid);
        wake_the_victim(&job, Driver::Shm, pid);
    });
}
