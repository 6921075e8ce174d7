//! `cargo xtask bench`: Farside beside Open MPI and UCX. See `docs/reference/benchmarks.md`.
//!
//! ```text
//! targets -> track -> results -> modes -> score -> table, plot
//!              |
//!        peers, perftest
//! ```

mod modes;
mod peers;
mod perftest;
mod plot;
pub(crate) mod process;
mod results;
mod score;
mod table;
mod targets;
#[cfg(test)]
mod tests;
mod track;

use std::collections::BTreeMap;
use std::path::{self, Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, fs, thread};

use anyhow::{Context, Result, ensure};

use self::peers::Peers;
use self::results::{Contender, Key, Results, Transport};
use self::score::Score;
use self::targets::{OPEN_MPI, Row};
use self::track::{Length, Track};
use crate::{cargo, device, instructions};

const WORKSPACE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    /// Only the rows whose name has these parts, such as `tag-latency/8B` or `curve/owned,tcp`
    #[arg(long, value_name = "PATTERN,...", value_delimiter = ',')]
    only: Vec<String>,
    /// How many turns each contender gets [default: what fits in 6 minutes; with --only, 15 s]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    rounds: Option<u32>,
    /// Where the JSON, the table and the plots go [default: target/race; with --only, target/race/only]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Race this farside-bench, and build nothing
    #[arg(long, value_name = "PATH")]
    bench: Option<PathBuf>,
    /// Measure nothing, and redraw the table and the plots from stored results
    #[arg(long, value_name = "FILE", conflicts_with_all = ["rounds", "bench"])]
    from: Option<PathBuf>,
    /// Run no race: count a short message's instructions with callgrind, and check their budgets
    #[arg(long, conflicts_with_all = ["only", "rounds", "out", "from"])]
    instructions: bool,
    /// Run the rows that need an RDMA device, with the peers in this folder, and print the results
    #[arg(long, hide = true, requires = "bench")]
    on_device: Option<Option<PathBuf>>,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    if options.instructions {
        instructions::require_valgrind()?;
        return instructions::run(&options.program()?);
    }
    let mut rows = targets::select(&options.only)?;
    if let (Some(folder), Some(bench)) = (&options.on_device, &options.bench) {
        return race_on_device(options, bench, &Peers(folder.clone()), &rows);
    }
    let folder = if options.only.is_empty() { "target/race" } else { "target/race/only" };
    let out = options.out.clone().unwrap_or_else(|| Path::new(WORKSPACE).join(folder));
    // Before the race, so that its minutes are not lost to a bad path.
    let out = fs::create_dir_all(&out)
        .and_then(|()| out.canonicalize())
        .with_context(|| format!("cannot make {}", out.display()))?;

    let results = if let Some(file) = &options.from {
        let results = fs::File::open(file).map_err(anyhow::Error::from).and_then(Results::read);
        results.with_context(|| format!("cannot read {file:?}"))?
    } else {
        let results = race(options, &rows)?;
        fs::write(out.join("results.json"), serde_json::to_string(&results)? + "\n")?;
        results
    };
    let score = Score::new(&results);
    rows.retain(|row| row.keys().all(|key| score.series.contains_key(&key)));
    draw(&score, &rows, &out)?;
    print!("{}", table::brief(&score, &rows));
    eprintln!("written to {}", out.display());
    let is_whole = results.series.iter().all(|series| series.failure.is_none());
    ensure!(is_whole || options.from.is_some(), "not every contender ran; see above");
    Ok(())
}

fn race(options: &Options, rows: &[Row]) -> Result<Results> {
    let (on_device, on_host) = keys(rows);
    let is_a_peer = |by| OPEN_MPI.contains(&by) || matches!(by, Contender::Ucp | Contender::Uct);
    let needs_peers = rows.iter().flat_map(Row::keys).any(|key| is_a_peer(key.by));
    let peers = if needs_peers { Peers::find()? } else { Peers::default() };
    let bench = options.program()?;

    let mut results = Results::new(about(&peers, !on_device.is_empty()));
    if options.bench.is_some() {
        results.about.insert("build".to_owned(), "unknown; given by --bench".to_owned());
    }
    if needs_peers {
        eprintln!("peers: {}; UCX {}", results.about["open-mpi"], results.about["ucx"]);
    }
    Track::new(&bench, &peers, &on_host)?.race(&on_host, options.length(300), &mut results);
    if !on_device.is_empty() {
        match visit_the_lab(options, &bench, &peers) {
            Ok(theirs) => results.series.extend(theirs.series),
            Err(error) => {
                let reason = Some(format!("{error:#}"));
                on_device.iter().for_each(|&key| results.entry(key).failure = reason.clone());
            }
        }
    }
    Ok(results)
}

/// Those that need an RDMA device, and the others.
fn keys(rows: &[Row]) -> (Vec<Key>, Vec<Key>) {
    rows.iter().flat_map(Row::keys).partition(|key| key.transport == Transport::Rdma)
}

/// All the turns are taken in one guest, since only ratios within a guest have meaning.
fn visit_the_lab(options: &Options, bench: &Path, peers: &Peers) -> Result<Results> {
    let xtask = env::current_exe()?;
    let mut lab = Command::new(&xtask);
    lab.args(["rxe", "--"]).arg(&xtask).args(["bench", "--bench"]).arg(bench);
    lab.args(options.only.iter().map(|pattern| format!("--only={pattern}")));
    lab.args(options.rounds.map(|rounds| format!("--rounds={rounds}")));
    let output = lab.arg("--on-device").args(&peers.0).stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "the run in the lab ended with {}", output.status);
    Results::from_json(str::from_utf8(&output.stdout)?.lines().last().unwrap_or_default())
}

fn race_on_device(options: &Options, bench: &Path, peers: &Peers, rows: &[Row]) -> Result<()> {
    let (keys, mut results) = (keys(rows).0, Results::new(BTreeMap::new()));
    Track::new(bench, peers, &keys)?.race(&keys, options.length(45), &mut results);
    println!("{}", serde_json::to_string(&results)?);
    Ok(())
}

impl Options {
    /// The farside-bench to run, which is built unless one was given.
    fn program(&self) -> Result<PathBuf> {
        let bench = self.bench.as_ref().map_or_else(build, |path| Ok(path::absolute(path)?))?;
        ensure!(bench.is_file(), "there is no program at {}", bench.display());
        Ok(bench)
    }

    fn length(&self, seconds_for_all_rows: u64) -> Length {
        let seconds = if self.only.is_empty() { seconds_for_all_rows } else { 15 };
        self.rounds.map_or(Length::Time(Duration::from_secs(seconds)), Length::Rounds)
    }
}

fn build() -> Result<PathBuf> {
    let binaries = cargo::build(&["build", "--release", "--package", "farside-bench"])?;
    let bench = binaries.into_iter().find(|binary| binary.name == "farside-bench");
    Ok(bench.context("cargo built no farside-bench")?.path)
}

fn about(peers: &Peers, uses_rdma: bool) -> BTreeMap<String, String> {
    let ask = |program: &str, arguments: &[&str]| {
        let output = process::run(Command::new(program).args(arguments).current_dir(WORKSPACE));
        output.map_or_else(|_| "unknown".to_owned(), |text| text.trim().to_owned())
    };
    let cpuinfo = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model = cpuinfo.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    let rdma = if device::has_hardware() { "a hardware device" } else { "soft-RoCE" };
    let facts = [
        ("processor", model.map_or(env::consts::ARCH, |(_, name)| name).to_owned()),
        ("cores", thread::available_parallelism().map_or(0, usize::from).to_string()),
        ("kernel", ask("uname", &["-srm"])),
        ("rdma", if uses_rdma { rdma } else { "not used" }.to_owned()),
        ("date", ask("date", &["-u", "+%F"])),
        ("farside", ask("git", &["describe", "--always", "--dirty"])),
        ("rustc", ask("rustc", &["--version"])),
        ("open-mpi", peers.version("mpirun", "--version")),
        ("ucx", peers.version("ucx_info", "-v")),
    ];
    facts.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
}

/// Writes the table and the plots.
fn draw(score: &Score<'_>, rows: &[Row], out: &Path) -> Result<()> {
    let mut links = String::new();
    for (curve, ours) in table::curves(rows) {
        for &mode in score.modes_of(ours[0]) {
            if let Some(svg) = plot::draw(score, curve, mode)? {
                let touch = if curve.touched { "touched" } else { "untouched" };
                let name = format!("{}-{touch}-{mode}.svg", curve.case);
                fs::write(out.join(&name), svg)?;
                links += &format!("\n![{}, {mode} mode]({name})\n", curve.title());
            }
        }
    }
    Ok(fs::write(out.join("results.md"), table::full(score, rows) + &links)?)
}
