//! How the nodes of a new job connect: each dials the lower ids, and waits for the higher.

use std::collections::BTreeMap;
use std::fs;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::time::{Duration, Instant};

use nix::sys::resource::{Resource, getrlimit};

use super::builder::check_key;
use super::copies::{self, Lead};
use super::launcher::Launch;
use super::rendezvous::RendezvousSocket;
use super::{Node, NodeBuilder};
use crate::error::During;
use crate::job::control::{Key, Purpose, decode, encode};
use crate::peer::{name_nodes, worst};
use crate::{Deadline, Error, NodeId, Result, Sleep};

const ROOT: NodeId = NodeId(0);
/// The name under which the root sends every rank's address.
const DIRECTORY: &str = "directory";
const ROOTS_HEAD_START: Duration = Duration::from_secs(10);

pub(super) fn mapped(
    builder: NodeBuilder,
    id: NodeId,
    addresses: &BTreeMap<NodeId, SocketAddr>,
) -> Result<Node> {
    check_size(addresses.len())?;
    let Some(&own) = addresses.get(&id) else {
        let listed = name_nodes(addresses.keys().copied());
        return Err(Error::Misuse(format!("node {id} has no address; the job has {listed}")));
    };
    check_distinct(addresses)?;
    check_descriptors(addresses.len())?;
    let has_key = builder.secret()?.is_some();
    addresses.values().try_for_each(|&address| check_key(has_key, address))?;

    let mut deadline = deadline(&builder)?;
    let node = builder.start(id, own)?;
    form(node, |node| {
        for (&lower, &address) in addresses.range(..id) {
            node.add_node(lower, address, deadline)?;
        }
        // No barrier follows, so that a newcomer can join a running job this way.
        await_members(node, addresses.keys().copied(), &mut deadline, || Ok(()))
    })
}

pub(super) fn spawned(builder: NodeBuilder, size: u32) -> Result<Node> {
    check_size(size as usize)?;
    check_descriptors(size as usize)?;
    let mut deadline = deadline(&builder)?;
    // The copies run the same builder, so a key that it sets is theirs too.
    let key = builder.secret()?.map_or_else(Key::random_phrase, Ok)?;
    let node = builder.key(&key).alone(ROOT)?;
    copies::provide(size, &mut deadline)?;
    lead(&node, size, deadline, || copies::direct(node.address(), &key))
        .inspect_err(|_| copies::abandon())?;
    node.0.lead.get_or_init(|| Lead::new(node.mesh()));
    node.barrier(deadline)?;
    Ok(node)
}

pub(super) fn launched(builder: NodeBuilder, launch: &Launch) -> Result<Node> {
    let &Launch { id, size, root, job, .. } = launch;
    check_descriptors(size as usize)?;
    let builder = builder.in_job(job);
    let mut deadline = deadline(&builder)?;
    launch.claim()?;
    let node = match (id, root, &launch.parent) {
        (.., Some(parent)) => {
            parent.clone().tell_of_exit();
            let (root, key) = parent.next_job(&mut deadline)?;
            follow(builder.key(key), launch, root, deadline)?
        }
        (ROOT, Some(root), _) => {
            form(builder.start(ROOT, root)?, |node| lead(node, size, deadline, || Ok(())))?
        }
        (ROOT, None, _) => {
            let key = Key::random_phrase()?;
            let node = builder.key(&key).alone(ROOT)?;
            let open = || RendezvousSocket::open(launch.job_on_host()?, node.address(), &key);
            let rendezvous = (size > 1).then(open).transpose()?;
            let serve = || {
                rendezvous.iter().for_each(RendezvousSocket::serve);
                Ok(())
            };
            form(node, |node| lead(node, size, deadline, serve))?
        }
        (_, Some(root), _) => follow(builder, launch, root, deadline)?,
        (_, None, _) => {
            let (root, key) = RendezvousSocket::ask(launch.job_on_host()?, &mut deadline)?;
            follow(builder.key(key), launch, root, deadline)?
        }
    };
    // Nobody leaves before this, so any departure on the way here is an error.
    node.barrier(node.settings().join_timeout)?;
    Ok(node)
}

/// Runs `connect`. If it fails, the members so far hear why, so that every rank's error tells.
fn form(node: Node, connect: impl FnOnce(&Node) -> Result<()>) -> Result<Node> {
    connect(&node).inspect_err(|error| node.mesh().give_up(error))?;
    Ok(node)
}

/// Rank 0: waits for everyone, then tells them where the others are.
fn lead(
    node: &Node,
    size: u32,
    mut deadline: Deadline,
    mut meanwhile: impl FnMut() -> Result<()>,
) -> Result<()> {
    node.mesh().set_forming(true);
    await_members(node, (0..size).map(NodeId), &mut deadline, || {
        meanwhile()?;
        nobody_lost(node)
    })?;
    node.mesh().set_forming(false);
    let members = node.mesh().members();
    let directory: Vec<_> = members.iter().map(|member| member.info.address).collect();
    members.iter().for_each(|member| member.send(DIRECTORY, encode(&(size, &directory))));
    Ok(())
}

fn follow(
    builder: NodeBuilder,
    &Launch { id, size, .. }: &Launch,
    root: SocketAddr,
    deadline: Deadline,
) -> Result<Node> {
    check_key(builder.secret()?.is_some(), root)?;
    let node = builder.beside(root).start(id, (interface_towards(root)?, 0).into())?;
    node.dial((ROOT, root), Purpose::Launch, deadline, || Ok(()))?;
    form(node, |node| {
        let directory = await_directory(node, size)?;
        let mut deadline = Deadline::from(node.settings().join_timeout).started(Instant::now());
        for (lower, mut address) in (1..id.0).map(NodeId).zip(directory) {
            if address.ip().is_loopback() && !root.ip().is_loopback() {
                // The root saw it on its own host, which we know by another address.
                address.set_ip(root.ip());
            }
            node.dial((lower, address), Purpose::Join, deadline, || nobody_lost(node))?;
        }
        await_members(node, (0..size).map(NodeId), &mut deadline, || nobody_lost(node))
    })
}

/// The addresses of ranks 1 and up, once all have reached the root.
fn await_directory(node: &Node, size: u32) -> Result<Vec<SocketAddr>> {
    // Only the root knows who is missing, so its time must run out before ours.
    let mut deadline =
        Deadline::from(node.settings().join_timeout.saturating_add(ROOTS_HEAD_START));
    let leader = node.mesh().member(ROOT)?;
    let message = node.mesh().wait(&mut deadline, Sleep::UntilWoken, || {
        nobody_lost(node)?;
        Ok(leader.take_message(DIRECTORY))
    })?;
    let message = message.ok_or_else(|| Error::timed_out("the other ranks to reach rank 0"))?;
    let (their_size, directory): (u32, Vec<SocketAddr>) =
        decode(&message).during("read the job's addresses")?;
    if their_size != size {
        let difference = format!("it is {their_size} there and {size} here");
        return Err(Error::Mismatch { node: ROOT, what: "the job's size".to_owned(), difference });
    }
    Ok(directory)
}

fn await_members(
    node: &Node,
    ids: impl Iterator<Item = NodeId>,
    deadline: &mut Deadline,
    mut meanwhile: impl FnMut() -> Result<()>,
) -> Result<()> {
    let mesh = node.mesh();
    let mut missing: Vec<_> = ids.filter(|&id| id != node.id()).collect();
    let arrived = mesh.wait(deadline, Sleep::NAP, || {
        meanwhile()?;
        missing.retain(|&id| mesh.member(id).is_err());
        if missing.is_empty() { Ok(Some(())) } else { mesh.check_spare_descriptor().map(|()| None) }
    })?;
    arrived.ok_or_else(|| {
        let refusal = mesh.last_refusal().map(|why| format!("; {why}")).unwrap_or_default();
        let (missing, address) = (name_nodes(missing), node.address());
        Error::timed_out(format!(
            "{missing} to join at {address} (FARSIDE_JOIN_TIMEOUT sets the limit){refusal}"
        ))
    })
}

fn nobody_lost(node: &Node) -> Result<()> {
    let members = node.mesh().members();
    worst(members.iter().filter_map(|m| m.fate().cloned())).map_or(Ok(()), |lost| Err(lost.into()))
}

fn deadline(builder: &NodeBuilder) -> Result<Deadline> {
    Ok(Deadline::from(builder.settings()?.join_timeout).started(Instant::now()))
}

/// Our address on the route to `root`. Connecting a UDP socket sends nothing.
fn interface_towards(root: SocketAddr) -> Result<IpAddr> {
    let any: IpAddr =
        if root.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let route = UdpSocket::bind((any, 0)).and_then(|udp| udp.connect(root).and(udp.local_addr()));
    Ok(route.during(format_args!("find a route to {root}"))?.ip())
}

pub(super) fn check_size(size: usize) -> Result<()> {
    if (1..=Node::MAX_NODES as usize).contains(&size) {
        return Ok(());
    }
    Err(Error::Misuse(format!("a job has 1 to {} nodes, not {size}", Node::MAX_NODES)))
}

fn check_distinct(addresses: &BTreeMap<NodeId, SocketAddr>) -> Result<()> {
    let mut holders = BTreeMap::new();
    for (id, address) in addresses {
        if let Some(first) = holders.insert(address, id) {
            let message = format!("nodes {first} and {id} are both at {address}; change one port");
            return Err(Error::Misuse(message));
        }
    }
    Ok(())
}

/// Refuses a job whose control connections alone would pass the limit on open files.
fn check_descriptors(size: usize) -> Result<()> {
    /// A node's listeners, poller and signals, and a few for a caller that it turns away.
    const OWN: usize = 10;
    let (limit, _) = getrlimit(Resource::RLIMIT_NOFILE).during("read the limit on open files")?;
    let open = fs::read_dir("/proc/self/fd").map_or(0, Iterator::count);
    let needed = open + OWN + size - 1;
    if needed as u64 <= limit {
        return Ok(());
    }
    let ample = (4 * needed).next_power_of_two();
    Err(Error::Misuse(format!(
        "a job of {size} nodes takes {needed} open files in each, and more for every window, table \
         or endpoint, but RLIMIT_NOFILE is {limit}; raise it with `ulimit -n {ample}`"
    )))
}
