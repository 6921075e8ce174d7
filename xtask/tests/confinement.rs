//! A whole job where the system grants it little. Each test starts this program again, to run that
//! same test as a rank.

use std::error::Error;
use std::io::{BufRead, BufReader};
use std::net::Ipv4Addr;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{self, Child, Command, Stdio};
use std::sync::atomic::{AtomicU16, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;
use std::{env, fs, iter, thread};

use farside_msgpass::{Comm, Node, SharedBuffer, Tag};
use farside_sst::group::{Delivery, Group};
use farside_sst::{Schema, Table};
use nix::errno::Errno;
use nix::libc;
use nix::sys::prctl;
use nix::sys::signal::{SigHandler, Signal, kill, killpg, signal};
use nix::unistd::{Pid, geteuid};

const PATIENCE: Duration = Duration::from_secs(180);
const AS_RANK: &str = "RUN_TEST_AS_NODE";
/// Words in a message that is too long to be sent eagerly.
const LONG: usize = 34_000;

type Outcome<T> = Result<T, Box<dyn Error>>;

fn is_rank() -> bool {
    env::var_os(AS_RANK).is_some()
}

/// Does the work, and reports what carried it or what went wrong.
fn be_a_rank() {
    let joined: Outcome<_> = Node::from_env().map_err(Into::into);
    let outcome = joined.and_then(|node| {
        let carriers = [exchange_messages(&node)?, fill_a_table(&node)?];
        multicast(&node)?;
        Ok(carriers.join(" and "))
    });
    println!("> {}", outcome.unwrap_or_else(|error| error.to_string().replace('\n', " ")));
}

/// Short and long ones, each way, between every two kinds of buffer.
fn exchange_messages(node: &Node) -> Outcome<String> {
    let world = Comm::world(node)?;
    let other = u32::from(world.rank() == 0);
    for (length, from) in [(1, 0), (1, 1), (LONG, 0), (LONG, 1)] {
        let words: Vec<u64> = (1..=length as u64).collect();
        let mut shared = SharedBuffer::zeroed(length)?;
        if world.rank() == from {
            shared.copy_from_slice(&words);
            for _ in 0..3 {
                world.send(other, Tag(0), &words[..])?;
                world.start_send(other, Tag(0), words.clone())?.wait()?;
                world.send(other, Tag(0), &shared)?;
            }
            continue;
        }
        for _ in 0..3 {
            let mut borrowed = vec![0_u64; length];
            world.recv(other, Tag(0), &mut borrowed[..])?;
            assert!(borrowed == words);
        }
        for _ in 0..3 {
            assert!(world.start_recv(other, Tag(0), vec![0_u64; length])?.wait()?.0 == words);
        }
        for _ in 0..3 {
            shared.fill(0);
            shared = world.start_recv(other, Tag(0), shared)?.wait()?.0;
            assert!(*shared == words);
        }
    }
    let carrier = world.transport(other)?.to_owned();
    node.barrier(PATIENCE)?;
    Ok(carrier)
}

fn fill_a_table(node: &Node) -> Outcome<String> {
    let mut schema = Schema::new();
    let step = schema.counter("step");
    let mut table = Table::create(node, "confined", schema)?;
    table.advance_to(step, 1);
    table.put()?;
    table.wait_until(PATIENCE, |rows| rows.min(step) == 1)?;
    let carrier = table.transport(node.peers()[0].id())?.to_string();
    node.barrier(PATIENCE)?;
    Ok(carrier)
}

fn multicast(node: &Node) -> Outcome<()> {
    let mut group = Group::builder("confined").ring_bytes(16 << 10).create(node)?;
    group.send(&node.id().0.to_le_bytes(), PATIENCE)?;
    let mut heard = 0;
    while heard < 2 {
        if let Delivery::Message(message) = group.recv(PATIENCE)? {
            assert_eq!(message.payload(), message.source().id().0.to_le_bytes());
            heard += 1;
        }
    }
    Ok(group.leave(PATIENCE)?)
}

/// A process in a group of its own, all of which is killed when this is dropped.
struct Rank {
    process: Child,
    reports: Receiver<String>,
}

impl Rank {
    /// This test, as the last words of a line for the shell.
    fn command(prefix: &str) -> Command {
        let mut command = Command::new("sh");
        command.arg("-c").arg(format!(r#"{prefix} "$@""#)).arg("sh");
        command.arg(env::current_exe().unwrap()).arg(thread::current().name().unwrap());
        command.args(["--exact", "--include-ignored", "--nocapture", "--quiet"]).env(AS_RANK, "1");
        // Beyond our patience, so that a rank which waits it out counts as hanging.
        command.env("FARSIDE_JOIN_TIMEOUT", "600");
        command
    }

    fn start(command: &mut Command) -> Self {
        let mut process = command.process_group(0).stdout(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(process.stdout.take().unwrap()).lines().map_while(Result::ok);
        let (sender, reports) = mpsc::channel();
        let report = |line: String| Some(line.split_once("> ")?.1.to_owned());
        thread::spawn(move || lines.filter_map(report).try_for_each(|it| sender.send(it)));
        Self { process, reports }
    }

    /// The two ranks of a job, each behind its own prefix.
    fn pair(prefixes: [&str; 2]) -> [Self; 2] {
        // No other process has this loopback address, and no other job of ours has the port.
        static PORT: AtomicU16 = AtomicU16::new(7470);
        let address = Ipv4Addr::from_bits(127 << 24 | 1 << 23 | process::id());
        let root = format!("{address}:{}", PORT.fetch_add(1, Ordering::Relaxed));
        [0, 1].map(|rank| {
            let mut command = Self::command(prefixes[rank]);
            command.envs([("FARSIDE_ROOT", &*root), ("FARSIDE_SIZE", "2")]);
            Self::start(command.env("FARSIDE_RANK", rank.to_string()))
        })
    }

    fn pid(&self) -> Pid {
        Pid::from_raw(self.process.id() as _)
    }

    /// `None` once the process and all that it started have exited.
    fn next_report(&self) -> Option<String> {
        let report = self.reports.recv_timeout(PATIENCE);
        assert_ne!(report, Err(RecvTimeoutError::Timeout), "the rank hangs");
        report.ok()
    }

    fn report(&self) -> String {
        self.next_report().expect("the rank has crashed")
    }
}

impl Drop for Rank {
    fn drop(&mut self) {
        if let Ok(None) = self.process.try_wait() {
            let _ = killpg(self.pid(), Signal::SIGKILL);
            let _ = self.process.wait();
        }
    }
}

#[track_caller]
fn assert_works_on(driver: &str, prefixes: [&str; 2]) {
    let reports = Rank::pair(prefixes).each_ref().map(Rank::report);
    assert_eq!(reports, [(); 2].map(|()| format!("{driver} and {driver}")), "{prefixes:?}");
}

/// Raises one rank's limit until the job works.
fn sweep_descriptor_limit(limited: usize) {
    if is_rank() {
        return be_a_rank();
    }
    // The loader needs one beside the standard three.
    for limit in 4..64 {
        let (confined, mut prefixes) = (format!("ulimit -n {limit} && exec"), ["exec"; 2]);
        prefixes[limited] = &confined;
        let report = Rank::pair(prefixes)[limited].report();
        if report == "shm and shm" {
            return assert!(limit > 4, "the limit had no effect");
        }
        let is_explained = report.contains("RLIMIT_NOFILE") && report.contains("`ulimit -n");
        assert!(is_explained, "with {limit} descriptors: {report}");
    }
    panic!("two ranks need too many descriptors");
}

#[test]
fn a_rank_that_is_dialled_works_or_names_the_descriptor_limit_whatever_it_is() {
    sweep_descriptor_limit(0);
}

#[test]
fn a_rank_that_dials_works_or_names_the_descriptor_limit_whatever_it_is() {
    sweep_descriptor_limit(1);
}

#[test]
fn a_job_stays_on_shared_memory_where_seccomp_refuses_process_vm_calls() {
    if !is_rank() {
        assert_works_on("shm", ["REFUSE=1 exec"; 2]);
        return assert_works_on("shm", ["REFUSE=1 exec", "exec"]);
    }
    if env::var_os("REFUSE").is_some() {
        refuse_process_vm_calls();
    }
    be_a_rank();
}

/// Binds this thread and those that it starts.
fn refuse_process_vm_calls() {
    let step = |code: u32, jt, k| libc::sock_filter { code: code as u16, jt, jf: 0, k };
    let mut steps = [
        // The call's number is the first word.
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ, 2, libc::SYS_process_vm_readv as u32),
        step(libc::BPF_JMP | libc::BPF_JEQ, 1, libc::SYS_process_vm_writev as u32),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32),
    ];
    let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    let mode = libc::c_ulong::from(libc::SECCOMP_MODE_FILTER);
    prctl::set_no_new_privs().unwrap();
    // SAFETY: the call only reads `program`.
    Errno::result(unsafe { libc::prctl(libc::PR_SET_SECCOMP, mode, &raw const program) }).unwrap();
}

#[test]
fn a_job_stays_on_shared_memory_where_its_ranks_are_not_dumpable() {
    if !is_rank() {
        // Root could read them all the same.
        let exec = match geteuid().is_root() {
            true => "exec setpriv --bounding-set=-sys_ptrace",
            false => "exec",
        };
        let closed = &*format!("CLOSED=1 {exec}");
        assert_works_on("shm", [closed; 2]);
        return assert_works_on("shm", [exec, closed]);
    }
    prctl::set_dumpable(env::var_os("CLOSED").is_none()).unwrap();
    be_a_rank();
}

/// Starts three ranks as a user would, and has `interrupt` signal them in mid-job.
fn interrupt_a_job(interrupt: fn(Pid, Signal) -> nix::Result<()>) -> Vec<String> {
    let scratch = tempfile::tempdir().unwrap();
    let mut job = Rank::start(Rank::command("exec").current_dir(&scratch).env("TMPDIR", "."));
    assert_eq!(job.report(), "ready");
    interrupt(job.pid(), Signal::SIGINT).unwrap();

    let last_words = iter::from_fn(|| job.next_report()).collect();
    assert_eq!(job.process.wait().unwrap().signal(), Some(libc::SIGINT));
    assert_eq!(fs::read_dir(&scratch).unwrap().count(), 0);
    last_words
}

fn wait_to_be_interrupted() {
    // SAFETY: this installs no handler. A job in the background inherits SIGINT as ignored.
    unsafe { signal(Signal::SIGINT, SigHandler::SigDfl) }.unwrap();
    let node = Node::from_env_or_spawn(3).unwrap();
    let world = Comm::world(&node).unwrap();
    let _group = Group::builder("interrupted").ring_bytes(16 << 10).create(&node).unwrap();
    let mut buffer = SharedBuffer::<u64>::zeroed(LONG).unwrap();
    node.barrier(PATIENCE).unwrap();
    if world.rank() == 0 {
        println!("> ready");
        return thread::sleep(2 * PATIENCE);
    }
    println!("> {}", world.recv(0, Tag(0), &mut buffer).unwrap_err());
}

#[test]
fn ctrl_c_leaves_no_process_and_no_file() {
    if is_rank() {
        return wait_to_be_interrupted();
    }
    interrupt_a_job(killpg);
}

#[test]
fn interrupting_the_first_rank_alone_ends_the_others_which_say_why() {
    if is_rank() {
        return wait_to_be_interrupted();
    }
    let errors = interrupt_a_job(kill);
    let is_named = |error: &String| error.contains("node 0 (pid ") && error.contains("died");
    assert!(errors.len() == 2 && errors.iter().all(is_named), "{errors:#?}");
}

mod as_root {
    use super::*;

    const NOBODY: &str = "setpriv --reuid 65534 --regid 65534 --clear-groups";

    #[test]
    #[ignore = "needs root and an RDMA device"]
    fn an_unprivileged_user_with_the_usual_locked_memory_has_shared_memory_and_rdma() {
        if is_rank() {
            assert!(!geteuid().is_root());
            return be_a_rank();
        }
        assert_works_on("shm", [&format!("ulimit -l 0 && exec {NOBODY}"); 2]);
        let on_rdma = format!("ulimit -l 8192 && FARSIDE_TRANSPORT=rdma exec {NOBODY}");
        assert_works_on("rdma", [&on_rdma; 2]);
    }

    #[test]
    #[ignore = "needs root"]
    fn a_job_needs_no_room_in_dev_shm() {
        if is_rank() {
            let filled = fs::write("/dev/shm/filler", vec![0; 1 << 20]);
            assert_eq!(filled.unwrap_err().raw_os_error(), Some(libc::ENOSPC));
            return be_a_rank();
        }
        let shrink = r#"mount -t tmpfs -o size=1 tiny /dev/shm && exec "$@""#;
        assert_works_on("shm", [&format!("exec unshare --mount sh -c '{shrink}' sh"); 2]);
    }

    /// Without randomised addresses, a rank that took the other's id on trust would find its own
    /// buffers where it looked for the other's.
    #[test]
    #[ignore = "needs root"]
    fn ranks_with_one_process_id_in_separate_namespaces_stay_on_shared_memory() {
        if is_rank() {
            assert_eq!(process::id() == 1, env::var_os("APART").is_some());
            return be_a_rank();
        }
        let apart = "APART=1 exec setarch -R unshare --pid --fork --kill-child";
        assert_works_on("shm", [apart; 2]);
        // The outer rank sees the inner one, but not the reverse.
        assert_works_on("shm", ["exec", apart]);
    }
}
