//! Active messages on UCX, through `ucx_perftest`. One short run is one sample.

use std::net::{Ipv4Addr, TcpListener};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use anyhow::{Context, Result, bail, ensure};

use super::peers::Peers;
use super::process::{self, Process};
use super::results::{Case, Contender, Key, Sample, Transport};

/// Gives the mean, and for a latency the 99th percentile. `floor` is called on either side.
pub(super) fn run(
    peers: &Peers,
    key: Key,
    cores: [usize; 2],
    floor: impl Fn() -> Result<Option<f32>>,
) -> Result<(Sample, Option<Sample>)> {
    let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port();
    let test = test(key)?;
    let [mut server, mut client] = cores.map(|core| {
        let mut command = peers.command("ucx_perftest");
        let ours = format!("-s {} -p {port} -c {core} -R 99 -f -v", key.size);
        command.args(test.split(' ')).args(ours.split(' '));
        if key.transport == Transport::Shm {
            command.env("UCX_TLS", "self,sm");
        }
        command
    });

    let (mut server, started) = (Process::start(&mut server)?, Instant::now());
    while !is_listening(port)? {
        if server.has_ended()? {
            bail!("the server ended early: {}", server.finish()?);
        }
        ensure!(started.elapsed() < Duration::from_secs(60), "ucx_perftest does not listen");
        thread::sleep(Duration::from_millis(5));
    }
    let before = floor()?;
    let output = process::run(client.arg(Ipv4Addr::LOCALHOST.to_string()));
    // If the server has failed, it knows the cause.
    if output.is_ok() || server.has_ended()? {
        server.finish()?;
    }
    let floors = before.zip(floor()?);
    let (mean, p99) = parse(&output?, key.case)?;
    Ok((Sample(mean, floors), p99.map(|p99| Sample(p99, floors))))
}

/// Some tens of milliseconds of each, after as long a warm-up.
fn test(key: Key) -> Result<String> {
    let (name, count) = match (key.case, key.transport) {
        (Case::AmLatency, Transport::Rdma) => ("am_lat", 2000),
        (Case::AmLatency, _) => ("am_lat", 20_000),
        _ => ("am_bw", 200_000),
    };
    let test = match (key.by, key.transport) {
        (Contender::Ucp, _) => format!("ucp_{name}"),
        (_, Transport::Rdma) => format!("{name} -x rc_verbs -d {}:1", rdma_device()?),
        _ => format!("{name} -x posix -d memory"),
    };
    Ok(format!("-t {test} -n {count} -w {count}"))
}

/// The one that both sides of the race use.
pub(super) fn rdma_device() -> Result<String> {
    if let Ok(name) = env::var("FARSIDE_RDMA_DEVICE") {
        return Ok(name);
    }
    let devices = fs::read_dir("/sys/class/infiniband")?.flatten().filter(|device| {
        fs::read_to_string(device.path().join("ports/1/state")).is_ok_and(|s| s.contains("ACTIVE"))
    });
    let name = devices.map(|device| device.file_name().display().to_string()).min();
    name.context("no RDMA device has an active first port")
}

/// Connecting would tell too, but the server takes only one client.
fn is_listening(port: u16) -> Result<bool> {
    let entry = format!(":{port:04X} 00000000:0000 0A");
    Ok(fs::read_to_string("/proc/net/tcp")?.contains(&entry))
}

/// The columns are the count, a percentile, and then a recent and an overall figure for each of
/// latency in microseconds, bandwidth and rate.
pub(super) fn parse(csv: &str, case: Case) -> Result<(f32, Option<f32>)> {
    let numbers = |line: &str| line.split(',').map(|cell| cell.trim().parse().ok()).collect();
    let row: Option<Vec<f32>> = csv.lines().rev().find_map(numbers);
    match row.as_deref() {
        Some(&[_, p99, _, mean, _, _, _, _]) if case == Case::AmLatency => {
            Ok((1e3 * mean, Some(1e3 * p99)))
        }
        Some(&[_, _, _, _, _, _, _, rate]) => Ok((rate, None)),
        _ => bail!("ucx_perftest gave no result: {}", csv.trim().replace('\n', " ")),
    }
}
