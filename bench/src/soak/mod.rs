//! `farside-bench soak`: checked traffic among processes that are killed, stopped and cut off.
//!
//! ```text
//! supervisor --- keeper, one on each host --- member: replica (a group), traffic (messages)
//! ```
//!
//! A member checks each message as it arrives. The supervisor deals the faults, and checks what no
//! member can see alone. They talk through pipes and a socket of their own, not through Farside.

mod audit;
mod keeper;
mod member;
mod replica;
mod schedule;
mod stream;
mod supervisor;
mod talk;
mod traffic;
mod usage;

use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use clap::value_parser;
use farside_fabric::{Driver, NodeBuilder};

use self::schedule::{Fault, Schedule};
use self::supervisor::Supervisor;
use self::talk::Settings;

/// A member's wait that lasts this long is a hang.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    /// Start no fault after this long
    #[arg(long, default_value_t = 60, value_parser = value_parser!(u32).range(1..))]
    seconds: u32,

    /// Stop after this many faults instead
    #[arg(long, conflicts_with = "seconds", value_parser = value_parser!(u32).range(1..))]
    faults: Option<u32>,

    /// Deal only these faults [default: all that can be dealt]
    #[arg(long, value_enum, value_delimiter = ',', value_name = "FAULTS")]
    only: Vec<Fault>,

    /// Decides the faults and the messages [default: a random one]
    #[arg(long)]
    seed: Option<u64>,

    /// How many processes take part
    #[arg(long, default_value_t = 5, value_parser = value_parser!(u32).range(3..=16))]
    members: u32,

    /// Seconds of silence before a member is suspected
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u32).range(1..=20))]
    peer_timeout: u32,

    /// For the lab: where the supervisor listens for a second host
    #[arg(long, hide = true, requires = "cable")]
    hub: Option<SocketAddr>,

    /// For the lab: the interface between the hosts, whose queueing discipline is replaced
    #[arg(long, hide = true, requires = "hub")]
    cable: Option<String>,

    #[arg(long, hide = true, value_enum, default_value_t = Role::Supervisor)]
    role: Role,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Role {
    Supervisor,
    Keeper,
    Member,
}

pub(crate) fn run(builder: NodeBuilder, transport: Option<&str>, options: &Options) -> Result<()> {
    match options.role {
        Role::Supervisor => {
            let seed = options.seed.unwrap_or_else(|| fastrand::u64(..1_000_000));
            supervise(transport, options, seed).with_context(|| format!("soak with seed {seed}"))
        }
        Role::Keeper => {
            let hub = options.hub.context("a keeper needs --hub")?;
            keeper::serve(patiently(|| TcpStream::connect(hub))?, options.cable.as_deref())
        }
        Role::Member => member::run(&builder),
    }
}

fn supervise(transport: Option<&str>, options: &Options, seed: u64) -> Result<()> {
    let has_cable = options.cable.is_some();
    let schedule = Schedule::new(seed, options.members, has_cable, &options.only)?;
    // RDMA may well be emulated, and then moves a few megabytes a second.
    let is_slow = has_cable || transport == Some(Driver::Rdma.name());
    let settings = Settings {
        seed,
        transport: transport.map(str::to_owned),
        peer_timeout: Duration::from_secs(options.peer_timeout.into()),
        longest: if is_slow { 96 << 10 } else { 1 << 20 },
        rest: Duration::from_millis(if is_slow { 40 } else { 10 }),
    };

    let hub = options.hub.unwrap_or((Ipv4Addr::LOCALHOST, 0).into());
    let hub = TcpListener::bind(hub).with_context(|| format!("cannot listen at {hub}"))?;
    hub.set_nonblocking(true)?;
    let accept = || patiently(|| hub.accept()).map(|(stream, _)| stream);
    // The other host's first, so that we know which is which.
    let far = has_cable.then(accept).transpose().context("the other host did not call")?;
    let (ours, near) = (TcpStream::connect(hub.local_addr()?)?, accept()?);

    thread::scope(|scope| {
        let keeper = scope.spawn(|| keeper::serve(ours, options.cable.as_deref()));
        let outcome = Supervisor::start(settings, options.members, near, far)
            .and_then(|supervisor| soak(supervisor, schedule, options));
        keeper.join().expect("the keeper does not panic").and(outcome)
    })
}

fn soak(mut supervisor: Supervisor, schedule: Schedule, options: &Options) -> Result<()> {
    let (start, time) = (Instant::now(), Duration::from_secs(options.seconds.into()));
    for (number, blow) in (1..).zip(schedule) {
        supervisor.deal(&blow).with_context(|| format!("fault {number}, {blow}"))?;
        if options.faults.map_or(start.elapsed() >= time, |faults| number == faults) {
            break;
        }
    }
    supervisor.conclude(start.elapsed())
}

/// Tries until the other end is there.
fn patiently<T>(mut attempt: impl FnMut() -> std::io::Result<T>) -> Result<T> {
    let start = Instant::now();
    loop {
        match attempt() {
            Ok(value) => return Ok(value),
            Err(error) if start.elapsed() > PATIENCE => bail!("{error}, for {PATIENCE:?}"),
            Err(_) => thread::sleep(Duration::from_millis(20)),
        }
    }
}
