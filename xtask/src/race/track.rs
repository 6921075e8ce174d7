//! Running the contenders by turns.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;
use serde::Deserialize;
use serde_json::Value;
use xshell::{Shell, TempDir};

use super::peers::Peers;
use super::results::{Case, Contender, Key, Results, Sample, Transport};
use super::targets::OPEN_MPI;
use super::{perftest, process};

/// What else a launch of `growth` gives, and under which names.
const GROWTH: [(Case, &str); 5] = [
    (Case::StartUp, "/start_ns"),
    (Case::Memory, "/memory_bytes"),
    (Case::MemoryAfterAllToAll, "/memory_after_alltoall_bytes"),
    (Case::EmptyPoll, "/empty_poll_ns"),
    (Case::IdleShare, "/idle_share"),
];

#[derive(Clone, Copy, Debug)]
pub(super) enum Length {
    Rounds(u32),
    /// As many rounds as fit, and at least three.
    Time(Duration),
}

pub(super) struct Track<'a> {
    bench: &'a Path,
    peers: &'a Peers,
    /// Or why it could not be built.
    mpi: Result<PathBuf>,
    cores: [usize; 2],
    _folder: TempDir,
}

/// A line from `farside-bench` or from the MPI program.
#[derive(Deserialize)]
struct Report {
    size: u32,
    taken: Vec<Sample>,
    #[serde(default)]
    taken_p99: Option<Sample>,
}

impl<'a> Track<'a> {
    /// Confines this thread, and so every contender, to the first two of its cores.
    pub(super) fn new(bench: &'a Path, peers: &'a Peers, keys: &[Key]) -> Result<Self> {
        let (this_thread, mut two) = (Pid::from_raw(0), CpuSet::new());
        let allowed = sched_getaffinity(this_thread)?;
        let mut cores = (0..CpuSet::count()).filter(|&core| allowed.is_set(core) == Ok(true));
        let cores = cores.next().zip(cores.next()).context("the race needs two cores")?;
        two.set(cores.0).and(two.set(cores.1))?;
        sched_setaffinity(this_thread, &two)?;

        let folder = Shell::new()?.create_temp_dir()?;
        let mpi = if keys.iter().any(|key| OPEN_MPI.contains(&key.by)) {
            peers.build_mpi_program(folder.path())
        } else {
            Err(anyhow!("no row needs the MPI program"))
        };
        Ok(Self { bench, peers, mpi, cores: cores.into(), _folder: folder })
    }

    /// A launch that fails is noted in each of its series, and gets no more turns.
    pub(super) fn race(&self, keys: &[Key], length: Length, results: &mut Results) {
        let mut launches = BTreeMap::<_, BTreeSet<_>>::new();
        for &key in keys {
            launches.entry(launch_of(key)).or_default().insert(key);
        }
        let mut launches: Vec<_> = launches.into_iter().collect();
        let (started, is_terminal) = (Instant::now(), io::stderr().is_terminal());
        for round in 0.. {
            let progress = match length {
                Length::Rounds(rounds) if round < rounds => format!("of {rounds}"),
                Length::Time(time)
                    if round < 3 || started.elapsed() / round * (round + 1) < time =>
                {
                    format!("at {} of {} s", started.elapsed().as_secs(), time.as_secs())
                }
                _ => break,
            };
            if launches.is_empty() {
                break;
            } else if !is_terminal && (launches.len() > 10 || (round + 1).is_power_of_two()) {
                eprintln!("round {} {progress}", round + 1);
            }
            launches.retain(|(launch, keys)| {
                if is_terminal {
                    let (number, title) = (round + 1, launch.title());
                    eprint!("\r\x1b[Kround {number} {progress}: {title}, {}", launch.by);
                }
                let sizes = keys.iter().map(|key| key.size).collect();
                let Err(error) = self.turn(*launch, &sizes, round, results) else { return true };
                keys.iter()
                    .for_each(|&key| results.entry(key).failure = Some(format!("{error:#}")));
                false
            });
            // So that nobody always runs on the heels of the same contender.
            launches.reverse();
        }
        if is_terminal {
            eprint!("\r\x1b[K");
        }
    }

    fn turn(
        &self,
        key: Key,
        sizes: &BTreeSet<u32>,
        round: u32,
        results: &mut Results,
    ) -> Result<()> {
        if matches!(key.by, Contender::Ucp | Contender::Uct) {
            // Twice, since a launch gives a single sample.
            for key in sizes.iter().flat_map(|&size| [Key { size, ..key }; 2]) {
                let (mean, p99) = perftest::run(self.peers, key, self.cores, || self.floor(key))?;
                results.entry(key).samples.push(mean);
                results.entry(key).p99.extend(p99);
            }
            return Ok(());
        }
        let mut command = if OPEN_MPI.contains(&key.by) { self.mpi(key)? } else { self.ours(key)? };
        let output = process::run(command.args(method(key, sizes, round).split(' ')))?;
        let lines: Vec<_> = output.lines().filter(|line| line.starts_with('{')).collect();
        ensure!(lines.len() == sizes.len(), "{} results for {} sizes", lines.len(), sizes.len());
        lines.into_iter().try_for_each(|line| record(key, &serde_json::from_str(line)?, results))
    }

    fn ours(&self, key: Key) -> Result<Command> {
        let mut command = Command::new(self.bench);
        command.args([&key.case.to_string(), "--json", "--transport", &key.transport.to_string()]);
        match key.by {
            Contender::FarsideBorrowed => _ = command.arg("--buffers=borrowed"),
            Contender::FarsideLibrary => _ = command.arg("--buffers=library"),
            _ => {}
        }
        if key.processes != 2 {
            command.arg(format!("--processes={}", key.processes));
        }
        if key.transport == Transport::Rdma {
            command.env("FARSIDE_RDMA_DEVICE", perftest::rdma_device()?);
        }
        Ok(command)
    }

    fn mpi(&self, key: Key) -> Result<Command> {
        let program = self.mpi.as_ref().map_err(|error| anyhow!("{error:#}"))?;
        let settings: &[_] = match (key.by, key.transport) {
            // By default it takes UCX only where there is a NIC for it.
            (Contender::OmpiUcx, _) => {
                &[("pml", "ucx"), ("pml_ucx_tls", "any"), ("pml_ucx_devices", "any")]
            }
            (_, Transport::Tcp) => {
                &[("pml", "ob1"), ("btl", "self,tcp"), ("btl_tcp_if_include", "lo")]
            }
            _ => &[("pml", "ob1"), ("btl", "self,sm")],
        };
        let yields = ("mpi_yield_when_idle", if key.processes > 2 { "1" } else { "0" });
        let mut command = self.peers.command("mpirun");
        // The program pins itself, as ours does.
        command.args(["--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]);
        for (name, value) in settings.iter().chain([&yields]) {
            command.args(["--mca", name, value]);
        }
        command.env("UCX_TLS", "self,sm").args(["-n", &key.processes.to_string()]);
        command.arg(program).arg(key.case.to_string());
        Ok(command)
    }

    /// For a program that cannot take the floor itself.
    fn floor(&self, key: Key) -> Result<Option<f32>> {
        if key.transport == Transport::Rdma {
            return Ok(None);
        }
        let arguments = "floor --transport shm --samples 5 --batch 300 --no-p99 --json";
        let line = process::run(Command::new(self.bench).args(arguments.split(' ')))?;
        figure(&serde_json::from_str(&line)?, "/median").map(Some)
    }
}

/// Series with the same launch come from one run of one program.
fn launch_of(key: Key) -> Key {
    let is_of_growth = GROWTH.iter().any(|&(case, _)| case == key.case);
    let case = if is_of_growth { Case::Growth } else { key.case };
    let by = if key.by == Contender::C { Contender::Farside } else { key.by };
    Key { case, by, size: 0, ..key }
}

/// The options that our program and the MPI one share. Batches are short, so that few see a flip.
fn method(key: Key, sizes: &BTreeSet<u32>, round: u32) -> String {
    let list = Vec::from_iter(sizes.iter().map(u32::to_string)).join(",");
    let mut options = match (key.case, key.transport) {
        (Case::CqPoll, _) => "--samples 5".to_owned(),
        (Case::Growth, _) => "--samples 40 --batch 2000 --idle 2500".to_owned(),
        // These need to span the scheduler's time slices, or the emulator's.
        _ if key.processes > 2 || key.transport == Transport::Rdma => {
            format!("--size {list} --samples 5 --batch 20000")
        }
        _ => format!("--size {list} --samples {} --batch 2000", (120 / sizes.len()).clamp(5, 40)),
    };
    if key.touched {
        options += " --touch";
    }
    // A hundred single rounds of the longest messages take longer than all the batches.
    if (sizes.len() > 4 || key.processes > 2 && key.case != Case::Growth)
        && !round.is_multiple_of(4)
    {
        options += " --no-p99";
    }
    options
}

fn record(launch: Key, line: &Value, results: &mut Results) -> Result<()> {
    let mut single = |key, pointer| -> Result<()> {
        let sample = Sample(figure(line, pointer)?, None);
        results.entry(Key { size: 8, ..key }).samples.push(sample);
        Ok(())
    };
    if launch.case == Case::CqPoll {
        return single(launch, "/direct/median").and(single(launch.by(Contender::C), "/c/median"));
    }
    if launch.case == Case::Growth {
        GROWTH.into_iter().try_for_each(|(case, name)| single(Key { case, ..launch }, name))?;
    }
    let Report { size, taken, taken_p99 } = Report::deserialize(line)?;
    let series = results.entry(Key { size, ..launch });
    series.samples.extend(taken);
    series.p99.extend(taken_p99);
    Ok(())
}

fn figure(line: &Value, pointer: &str) -> Result<f32> {
    match line.pointer(pointer).and_then(Value::as_f64) {
        Some(figure) => Ok(figure as f32),
        None => bail!("there is no {pointer} in {line}"),
    }
}
