//! Benchmarks and workloads for Farside.
//!
//! A command that needs a job starts its own processes, or joins those of its launcher.

mod cases;
mod comparison;
mod cq_poll;
mod demo;
mod doctor;
mod floor;
mod gpu;
mod growth;
mod instructions;
mod pair;
mod payload;
mod pending;
mod recovery;
mod replay;
mod report;
mod sampling;
mod soak;
mod solve;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::builder::PossibleValuesParser;
use clap::error::ErrorKind;
use clap::{Args, CommandFactory, Parser, Subcommand};
use farside_fabric::{Driver, Node, NodeBuilder};

use crate::cases::{Axis, Buffers, Case, Compared};
use crate::pair::Pair;
use crate::payload::Touch;
use crate::sampling::Method;

#[derive(Debug, Parser)]
#[command(version, about)]
struct Cli {
    #[command(subcommand)]
    command: Command,

    /// Use only this transport [default: FARSIDE_TRANSPORT, or the fastest that works]
    #[arg(long, global = true, value_parser = transport_names())]
    transport: Option<String>,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Pass a counter by tag, call handlers, agree through a table, and run the solver
    Demo {
        /// How many to start, when no launcher has
        #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(2..=64))]
        processes: u32,
    },
    /// Solve a 3D Poisson problem by conjugate gradients, with all the libraries together
    Solve(solve::Options),
    /// Run checked traffic while processes are killed, stopped and restarted
    Soak(soak::Options),
    /// Show what this host can do, what is wrong, and how to mend it
    Doctor,
    /// Hand a bare cache line between two cores: the least that any message can take
    Floor(Options),
    /// Half the round trip of an active message and its reply
    AmLatency(Options),
    /// Active messages a second, one way
    AmRate(Options),
    /// Half the round trip of a tagged send and receive
    TagLatency {
        #[command(flatten)]
        tagged: TaggedOptions,

        /// Keep this many other messages queued, and as many other receives posted, up to 200,000
        #[arg(long, value_name = "COUNT", default_value_t = 0,
              value_parser = clap::value_parser!(u32).range(..=200_000))]
        queued: u32,
    },
    /// Tagged messages a second, one way, in windows of non-blocking calls
    TagRate(TaggedOptions),
    /// Bytes a second, in the same windows
    #[command(mut_arg("size", |size| size.default_value("1048576")))]
    TagBandwidth(TaggedOptions),
    /// One sum of f64s, in place, among all the processes
    Allreduce {
        #[command(flatten)]
        job: JobSize,

        #[command(flatten)]
        options: Options,
    },
    /// Variants of one case by turns, and the ratio of each to the first
    #[command(subcommand)]
    Compare(Comparison),
    /// Stream 8-byte messages over shm for callgrind; see `cargo xtask bench --instructions`
    #[command(hide = true)]
    Instructions(instructions::Options),
    /// What more processes cost: start-up, memory, polling, idling, and a busy pair's latency
    Growth {
        #[command(flatten)]
        job: JobSize,

        /// How long to watch the idle job; by default, one period of the heartbeat
        #[arg(long, value_name = "MILLISECONDS", default_value_t = 2500,
              value_parser = clap::value_parser!(u64).range(1..=60_000))]
        idle: u64,

        #[command(flatten)]
        timing: Timing,
    },
    /// From a put to a table until the other member sees it
    SstLatency(Options),
    /// From a send to a group of two until the sender has it delivered: a whole round trip
    #[command(mut_arg("size", |size| size.default_value("64")))]
    GroupLatency(Options),
    /// Messages a second from one member of a group of two, delivered at both
    #[command(mut_arg("size", |size| size.default_value("64")))]
    GroupRate(Options),
    /// From a SIGKILL of one member of three until both others deliver in the next view
    ///
    /// It starts fresh processes on this host for each kill, so run it without a launcher.
    GroupRecovery {
        /// How many kills to time
        #[arg(long, default_value_t = 30, value_parser = clap::value_parser!(u32).range(1..=100_000))]
        samples: u32,

        /// Print one line of JSON
        #[arg(long)]
        json: bool,
    },
    #[command(hide = true)]
    GroupRecoveryMember,
    /// Half the round trip of one word written by RDMA, on bare verbs
    WriteLatency(Options),
    /// Drain a completion queue with each reader, and with C
    CqPoll(Sampling),
    /// An allocation from a GPU memory pool and its free, beside the offset-allocator crate
    PoolPair(gpu::pool_pair::Options),
    /// Copies to, from and within a GPU, beside the driver's own
    GpuCopy(gpu::copies::Options),
    /// Replay an allocation trace through a pool on a simulated GPU, and give its peaks
    Replay(replay::Options),
}

#[derive(Debug, Subcommand)]
enum Comparison {
    /// A tagged round trip: plain, beside a wildcard receive, and beside 1,000 other receives
    PendingReceives(TaggedOptions),
    /// An allreduce of each size, and a barrier: blocking, started, in a scope, and persistent
    #[command(mut_arg("size", |size| size.default_value("8,4096,1048576")))]
    Collectives {
        #[command(flatten)]
        job: JobSize,

        #[command(flatten)]
        options: Options,
    },
    /// A round trip of each face of a cube of 128³ doubles: packed by hand, and by layout
    Faces(Timing),
}

#[derive(Debug, Args)]
struct Options {
    /// Bytes in each message, up to 1 GiB; a list gives a result for each
    #[arg(long, value_name = "BYTES,...", default_value = "8", value_delimiter = ',',
          value_parser = clap::value_parser!(u32).range(..=1 << 30))]
    size: Vec<u32>,

    /// The sender writes, and the receiver reads, every byte of every timed message
    #[arg(long)]
    touch: bool,

    #[command(flatten)]
    timing: Timing,
}

impl Options {
    fn sizes(&self) -> impl Iterator<Item = usize> {
        self.size.iter().map(|&size| size as usize)
    }

    fn method(&self) -> Method {
        self.timing.method(if self.touch { Touch::Whole } else { Touch::Stamp })
    }
}

#[derive(Debug, Args)]
struct JobSize {
    /// How many to start, when no launcher has
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u32).range(2..=256))]
    processes: u32,
}

#[derive(Debug, Args)]
struct Timing {
    /// About how long each timed batch lasts
    #[arg(long, value_name = "MICROSECONDS", default_value_t = 10_000,
          value_parser = clap::value_parser!(u64).range(1..=10_000_000))]
    batch: u64,

    /// Skip the pass that times single rounds for their 99th percentile
    #[arg(long)]
    no_p99: bool,

    #[command(flatten)]
    sampling: Sampling,
}

impl Timing {
    fn method(&self, touch: Touch) -> Method {
        let batch = Duration::from_micros(self.batch);
        Method { samples: self.sampling.samples, batch, touch, times_singles: !self.no_p99 }
    }
}

#[derive(Debug, Args)]
struct TaggedOptions {
    #[command(flatten)]
    options: Options,

    /// What messages are sent from and received into
    #[arg(long, value_enum, default_value_t)]
    buffers: Buffers,
}

#[derive(Debug, Args)]
struct Sampling {
    /// How many timed batches to run
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    samples: u32,

    /// Print one line of JSON
    #[arg(long)]
    json: bool,
}

fn transport_names() -> PossibleValuesParser {
    Driver::ALL.iter().map(|driver| driver.name()).collect::<Vec<_>>().into()
}

fn main() -> ExitCode {
    let Cli { command, transport } = Cli::parse();
    if matches!(command, Command::WriteLatency(_) | Command::CqPoll(_))
        && transport.as_deref().is_some_and(|name| name != Driver::Rdma.name())
    {
        Cli::command().error(ErrorKind::ArgumentConflict, "this case runs on rdma only").exit();
    }
    if matches!(command, Command::Instructions(_))
        && transport.as_deref().is_some_and(|name| name != Driver::Shm.name())
    {
        Cli::command().error(ErrorKind::ArgumentConflict, "this case runs on shm only").exit();
    }
    let builder = match &transport {
        Some(name) => Node::builder().transports([name]),
        None => Node::builder(),
    };
    let outcome = match command {
        Command::Demo { processes } => in_job(builder, processes, demo::run),
        Command::Solve(options) => solve::run(builder, &options),
        Command::Soak(options) => soak::run(builder, transport.as_deref(), &options),
        Command::Doctor => doctor::run(&builder),
        Command::Floor(options) => measure(builder, Case::Floor, &options),
        Command::AmLatency(options) => measure(builder, Case::AmLatency, &options),
        Command::AmRate(options) => measure(builder, Case::AmRate, &options),
        Command::TagLatency { tagged: TaggedOptions { options, buffers }, queued } => {
            measure(builder, Case::TagLatency { buffers, queued }, &options)
        }
        Command::TagRate(TaggedOptions { options, buffers }) => {
            measure(builder, Case::TagRate(buffers), &options)
        }
        Command::TagBandwidth(TaggedOptions { options, buffers }) => {
            measure(builder, Case::TagBandwidth(buffers), &options)
        }
        Command::Allreduce { job, options } => {
            sweep(builder, job.processes, Case::Allreduce, &options)
        }
        Command::Compare(comparison) => compare(builder, &comparison),
        Command::Instructions(options) => instructions::run(builder, options),
        Command::Growth { job, idle, timing } => {
            grow(builder, job.processes, Duration::from_millis(idle), &timing)
        }
        Command::SstLatency(options) => measure(builder, Case::SstLatency, &options),
        Command::GroupLatency(options) => measure(builder, Case::GroupLatency, &options),
        Command::GroupRate(options) => measure(builder, Case::GroupRate, &options),
        Command::GroupRecovery { samples, json } => {
            recovery::run(transport.as_deref(), samples, json)
        }
        Command::GroupRecoveryMember => recovery::member::run(builder),
        Command::WriteLatency(options) => measure(builder, Case::WriteLatency, &options),
        Command::CqPoll(Sampling { samples, json }) => cq_poll::run(samples, json),
        Command::PoolPair(options) => gpu::pool_pair::run(options),
        Command::GpuCopy(options) => gpu::copies::run(&options),
        Command::Replay(options) => replay::run(&options),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            // In one write, so that the processes' lines do not mix.
            let line = format!("farside-bench: {error:#}\n");
            eprint!("{line}");
            ExitCode::FAILURE
        }
    }
}

fn in_job(builder: NodeBuilder, size: u32, work: impl FnOnce(&Node) -> Result<()>) -> Result<()> {
    let node = builder.from_env_or_spawn(size)?;
    work(&node).map_err(|error| error.context(format!("node {}", node.id())))?;
    Ok(node.wait_for_copies(pair::PATIENCE)?)
}

fn measure(builder: NodeBuilder, case: Case, options: &Options) -> Result<()> {
    sweep(builder, 2, case, options)
}

fn sweep(builder: NodeBuilder, processes: u32, case: Case, options: &Options) -> Result<()> {
    options.sizes().try_for_each(|size| case.check_size(size))?;
    let method = options.method();
    in_job(builder, processes, |node| {
        let mut pair =
            if case == Case::Allreduce { Pair::of_everyone(node)? } else { Pair::new(node)? };
        for size in options.sizes() {
            if let Some(report) = sampling::run(&mut pair, case, size, method)? {
                report::print(&report, options.timing.sampling.json)?;
            }
        }
        Ok(node.barrier(pair::PATIENCE)?)
    })
}

fn compare(builder: NodeBuilder, comparison: &Comparison) -> Result<()> {
    let (cases, processes, method, timing): (Vec<_>, _, _, _) = match *comparison {
        Comparison::PendingReceives(TaggedOptions { ref options, buffers }) => {
            let cases = options.sizes().map(|size| Compared::PendingReceives { size, buffers });
            (cases.collect(), 2, options.method(), &options.timing)
        }
        Comparison::Collectives { ref job, ref options } => {
            options.sizes().try_for_each(|size| Case::Allreduce.check_size(size))?;
            let sums = options.sizes().map(|size| Compared::Allreduce { size });
            let cases = sums.chain([Compared::Barrier]);
            (cases.collect(), job.processes, options.method(), &options.timing)
        }
        Comparison::Faces(ref timing) => {
            (Axis::ALL.map(Compared::Face).into(), 2, timing.method(Touch::Stamp), timing)
        }
    };
    in_job(builder, processes, |node| {
        let is_collective = matches!(comparison, Comparison::Collectives { .. });
        let mut pair = if is_collective { Pair::of_everyone(node)? } else { Pair::new(node)? };
        for case in cases {
            if let Some(report) = comparison::run(&mut pair, case, method)? {
                report::print(&report, timing.sampling.json)?;
            }
        }
        Ok(node.barrier(pair::PATIENCE)?)
    })
}

fn grow(builder: NodeBuilder, processes: u32, idle: Duration, timing: &Timing) -> Result<()> {
    let launched = Instant::now();
    in_job(builder, processes, |node| {
        let growth = growth::run(node, launched, idle, timing.method(Touch::Stamp))?;
        growth.map_or(Ok(()), |growth| report::print(&growth, timing.sampling.json))
    })
}
