//! What this host can do, what is wrong with it, and how to mend that.

use std::sync::atomic::Ordering::Acquire;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use farside_fabric::{Driver, Node, NodeBuilder, NodeId, Window};
use farside_gpumem::Kind;
use farside_verbs::{Device, DeviceInfo, LinkLayer, Mtu, Port, PortState};
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};

const PATIENCE: Duration = Duration::from_secs(20);
/// Enough for an endpoint and a small table with 64 peers.
const AMPLE_LOCKED_MEMORY: u64 = 64 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Weight {
    /// Farside works, but could do more.
    Advice,
    /// Something that is there does not work.
    Problem,
}

#[derive(Default)]
struct Findings(Vec<(Weight, String)>);

impl Findings {
    fn add(&mut self, weight: Weight, finding: impl ToString) {
        self.0.push((weight, finding.to_string()));
    }
}

/// `settings` are those that a job would start with.
pub(crate) fn run(settings: &NodeBuilder) -> Result<()> {
    let mut findings = Findings::default();
    let has_device = list_devices(&mut findings);
    try_gpu(&mut findings);
    show_limits(has_device, &mut findings)?;
    try_transports(settings, has_device, &mut findings);

    for (weight, finding) in &findings.0 {
        println!("\n{weight:?}: {finding}");
    }
    let problems = findings.0.iter().filter(|(weight, _)| *weight == Weight::Problem).count();
    ensure!(problems == 0, "problems found: {problems}");
    println!("\nNo problems found.");
    Ok(())
}

fn list_devices(findings: &mut Findings) -> bool {
    println!("RDMA devices");
    let listed = Device::list().and_then(|devices| match devices.is_empty() {
        true => Err(farside_verbs::Error::NoDevice),
        false => Ok(devices),
    });
    match listed {
        Ok(devices) => {
            devices.iter().for_each(|device| show_device(device, findings));
            true
        }
        Err(error) => {
            use farside_verbs::Error::{NoDevice, NoLibrary};
            let is_absent = matches!(error, NoDevice | NoLibrary(_));
            println!("  none");
            findings.add(if is_absent { Weight::Advice } else { Weight::Problem }, error);
            false
        }
    }
}

fn show_device(
    DeviceInfo { name, is_software, limits, ports, .. }: &DeviceInfo,
    to: &mut Findings,
) {
    println!("  {name} ({})", if *is_software { "software" } else { "hardware" });
    println!(
        "    up to {} requests in a queue, {} in a completion queue, {} reads in flight",
        limits.queue_depth, limits.completion_queue_capacity, limits.reads_issued
    );
    for port in ports {
        let Port { number, state, link_layer, lid, mtu, megabits_per_second, .. } = port;
        let (lid, mtu, speed) = (lid.0, mtu.bytes(), f64::from(*megabits_per_second) / 1e3);
        println!(
            "    port {number}: {state:?}, {link_layer:?}, {speed} Gb/s, MTU {mtu}, LID {lid}"
        );
        port.gids.iter().for_each(|gid| println!("      {gid}"));
        // One port of several is often unused. If none works, the transfer below fails.
        if let Some(advice) = advise_on(port) {
            to.add(Weight::Advice, format!("{name} port {number} {advice}"));
        }
    }
}

fn advise_on(port: &Port) -> Option<&'static str> {
    let is_routable = |ip| match ip {
        std::net::IpAddr::V4(ip) => !ip.is_link_local(),
        std::net::IpAddr::V6(ip) => !ip.is_unicast_link_local(),
    };
    Some(match (port.state, port.link_layer) {
        (PortState::Initializing, _) => "waits for a subnet manager; start `opensm` on one host",
        (PortState::Down, _) => "is down; check its cable, and run `ip link set INTERFACE up`",
        (_, LinkLayer::Ethernet) if !port.gids.iter().any(|gid| is_routable(gid.gid.to_ip())) => {
            "has no routable GID; give its interface an address with `ip address add`"
        }
        (_, LinkLayer::Ethernet) if port.mtu < Mtu::Bytes4096 => {
            "sends small packets; where the switches allow it, `ip link set INTERFACE mtu 4200`"
        }
        _ => return None,
    })
}

fn try_gpu(findings: &mut Findings) {
    println!("GPU");
    match farside_gpumem::Context::cuda(0) {
        Err(absence @ farside_gpumem::Error::NoDevice(_)) => println!("  none: {absence}"),
        opened => match opened.map_err(Into::into).and_then(|gpu| copy_through(&gpu)) {
            Ok(name) => println!("  {name}: works"),
            Err(error) => {
                println!("  FAILED");
                findings.add(Weight::Problem, format!("the GPU does not work: {error:#}"));
            }
        },
    }
}

/// Copies 8 KiB into a pool's device memory and back. Says on which device.
fn copy_through(gpu: &farside_gpumem::Context) -> Result<String> {
    let words: Vec<u64> = (1..=1024).collect();
    let mut buffer = gpu.pool(Kind::Device).create()?.alloc(words.len())?;
    buffer.copy_from_slice(&words)?;
    ensure!(buffer.to_vec()? == words, "the data came back damaged");
    Ok(gpu.name())
}

fn show_limits(has_device: bool, findings: &mut Findings) -> Result<()> {
    let (locked, _) = getrlimit(Resource::RLIMIT_MEMLOCK)?;
    let (files, _) = getrlimit(Resource::RLIMIT_NOFILE)?;
    let shown = match locked {
        RLIM_INFINITY => "unlimited".to_owned(),
        bytes => format!("{} KiB", bytes >> 10),
    };
    println!("Limits\n  locked memory: {shown}\n  open files: {files}");
    if has_device && locked < AMPLE_LOCKED_MEMORY {
        let advice = format!(
            "without CAP_IPC_LOCK, a process can register only {shown}; run `ulimit -l unlimited`, \
             after allowing it in /etc/security/limits.conf or with systemd's LimitMEMLOCK"
        );
        findings.add(Weight::Advice, advice);
    }
    Ok(())
}

fn try_transports(settings: &NodeBuilder, has_device: bool, findings: &mut Findings) {
    println!("Loopback transfers");
    let mut working = Vec::new();
    for &driver in Driver::ALL {
        if driver == Driver::Rdma && !has_device {
            println!("  {driver}: skipped, for want of a device");
            continue;
        }
        match transfer(&settings.clone().transports([driver])) {
            Ok((_, route)) => {
                println!("  {driver}: works{route}");
                working.push(driver);
            }
            Err(error) => {
                println!("  {driver}: FAILED");
                findings.add(Weight::Problem, format!("{driver} does not work: {error:#}"));
            }
        }
    }

    println!("Transport that a job would choose");
    match transfer(settings) {
        Ok((Driver::Shm, _)) => {
            let rest = working.iter().skip(1).map(|driver| driver.name()).collect::<Vec<_>>();
            println!("  on this host: shm");
            println!("  between hosts, as far as the settings allow: {}", rest.join(", or else "));
        }
        Ok((driver, _)) => println!("  on this host and between hosts: {driver}"),
        Err(error) => {
            println!("  none");
            findings.add(Weight::Problem, format!("no job can run with these settings: {error:#}"));
        }
    }
}

/// Has two nodes in this process write 8 KiB to each other. Says by which driver, and device.
fn transfer(settings: &NodeBuilder) -> Result<(Driver, String)> {
    let settings = settings.clone().join_timeout(PATIENCE);
    let (first, second) = (settings.clone().alone(NodeId(0))?, settings.alone(NodeId(1))?);
    second.add_node(first.id(), first.address(), PATIENCE)?;
    let (ours, theirs) = thread::scope(|scope| {
        let theirs = scope.spawn(|| exchange(&second, first.id()));
        (exchange(&first, second.id()), theirs.join())
    });
    let driver = ours?;
    theirs.ok().context("the second node panicked")??;
    Ok(match driver {
        Driver::Rdma => (driver, format!(", on {}", first.protection_domain()?.device())),
        _ => (driver, String::new()),
    })
}

fn exchange(node: &Node, other: NodeId) -> Result<Driver> {
    let words: Vec<u64> = (1..=1024).collect();
    let mut window = Window::create(node, "doctor", words.len())?;
    ensure!(window.write(other, 0, &words)?.is_taken(), "a new link is busy");
    window.flush(other, PATIENCE)?;
    node.barrier(PATIENCE)?;
    let arrived = window.inbox(other)?.iter().map(|word| word.load(Acquire));
    ensure!(arrived.eq(words), "the data arrived damaged");
    Ok(window.transport(other)?)
}
