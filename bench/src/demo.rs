//! The main job in four acts: tagged messages, handlers, a table, and a solver. Each checks itself.

use std::collections::{BTreeMap, BTreeSet};
use std::f64::consts::PI;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use anyhow::{Result, ensure};
use farside_msgpass::{Comm, Endpoint, HandlerId, Node, NodeId, Rank, Tag};
use farside_sst::{Schema, Table};

use crate::pair::PATIENCE;
use crate::report::quantile;
use crate::solve;

const ROUNDS: u64 = 100;
const COUNTER: Tag = Tag(0);
const GREET: HandlerId = HandlerId(0);
const ANSWER: HandlerId = HandlerId(1);

/// What each node has answered.
type Answers = Arc<Mutex<BTreeMap<NodeId, Vec<u8>>>>;

pub(crate) fn run(node: &Node) -> Result<()> {
    let (us, answers) = (node.id(), Answers::default());
    let collected = answers.clone();
    let endpoint = Endpoint::builder("demo")
        .handler(GREET, move |message| {
            let answer = answer(us, message.payload());
            message.reply(ANSWER, &answer)
        })
        .handler(ANSWER, move |message| {
            collected.lock().unwrap().insert(message.source(), message.payload().to_vec());
            Ok(())
        })
        .create(node)?;
    let world = Comm::new(endpoint);
    world.set_deadline(PATIENCE);
    ensure!(world.size() > 1, "the demo takes at least 2 processes");
    let say = |line: String| (world.rank() == 0).then(|| println!("{line}"));

    say(format!("{} processes have joined.", world.size()));
    for partner in (1..world.size()).map(Rank) {
        if let Some(latency) = pass_counter(&world, partner)? {
            let transport = world.transport(partner)?;
            say(format!(
                "Tags:     ranks 0 and {partner} passed a counter {} times over {transport}; \
                 latency {:.2} us.",
                2 * ROUNDS,
                latency * 1e6,
            ));
        }
    }

    call_handlers(node, world.endpoint(), &answers)?;
    node.barrier(PATIENCE)?;
    say("Handlers: every rank called every other, and got the right answer.".to_owned());

    let (pi, transports) = agree_on_pi(node, &world)?;
    say(format!(
        "Table:    all ranks summed their shares over {transports} and agree: pi = {pi:.9}."
    ));

    say("Solver:   conjugate gradients for a 3D Poisson problem, with all the libraries."
        .to_owned());
    if let Some(report) = solve::demonstrate(node, &world)? {
        println!("{report}\nIt is the answer that one rank gets alone.");
    }
    Ok(world.close(PATIENCE)?)
}

/// Gives rank 0 half the median round trip, in seconds.
fn pass_counter(world: &Comm, partner: Rank) -> Result<Option<f64>> {
    let expect = |from: Rank, expected: u64| {
        let mut counter = [0_u64];
        world.recv(from, COUNTER, &mut counter)?;
        ensure!(counter == [expected], "rank {from} sent {counter:?} in place of {expected}");
        Ok(counter[0])
    };
    let (mut counter, mut halves) = (0, Vec::new());
    for round in 0..ROUNDS {
        if world.rank() == 0 {
            let start = Instant::now();
            world.send(partner, COUNTER, &[counter + 1])?;
            counter = expect(partner, 2 * round + 2)?;
            halves.push(start.elapsed().as_secs_f64() / 2.0);
        } else if world.rank() == partner {
            world.send(0, COUNTER, &[expect(Rank(0), 2 * round + 1)? + 1])?;
        }
    }
    Ok(quantile(halves, 0.5))
}

fn answer(by: NodeId, greeting: &[u8]) -> Vec<u8> {
    [format!("node {by} heard: ").as_bytes(), greeting].concat()
}

fn call_handlers(node: &Node, endpoint: &Endpoint, answers: &Answers) -> Result<()> {
    let (greeting, peers) = (format!("hello from node {}", node.id()).into_bytes(), node.peers());
    for peer in &peers {
        endpoint.send(peer.id(), GREET, &greeting)?;
    }
    endpoint.wait_until(PATIENCE, || answers.lock().unwrap().len() == peers.len())?;
    for (&peer, theirs) in answers.lock().unwrap().iter() {
        ensure!(*theirs == answer(peer, &greeting), "node {peer} gave the wrong answer");
    }
    Ok(())
}

/// Each rank integrates its share of 4 / (1 + x^2), sums all shares, and compares the sums.
fn agree_on_pi(node: &Node, world: &Comm) -> Result<(f64, String)> {
    const STRIPS: u32 = 100_000;
    let mut schema = Schema::new();
    let step = schema.counter("step");
    let (share, total) = (schema.value::<f64>("share"), schema.value::<f64>("total"));
    let mut table = Table::create(node, "pi", schema)?;

    let width = 1.0 / f64::from(STRIPS);
    let area = |strip| width * 4.0 / (1.0 + ((f64::from(strip) + 0.5) * width).powi(2));
    table.set(share, (world.rank().0..STRIPS).step_by(world.size() as usize).map(area).sum());
    table.advance_to(step, 1);
    table.put()?;
    table.wait_until(PATIENCE, |rows| rows.min(step) >= 1)?;

    let pi = table.rows().iter(share).map(|(_, share)| share).sum();
    table.set(total, pi);
    table.advance_to(step, 2);
    table.put()?;
    table.wait_until(PATIENCE, |rows| rows.min(step) >= 2)?;

    for (member, theirs) in table.rows().iter(total) {
        ensure!(theirs == pi, "node {member} summed to {theirs}, and this node to {pi}");
    }
    ensure!((pi - PI).abs() < 1e-9, "the shares sum to {pi}");
    let driver = |peer: &farside_sst::Peer| Ok(table.transport(peer.id())?.name());
    let drivers = node.peers().iter().map(driver).collect::<Result<BTreeSet<_>>>()?;
    Ok((pi, Vec::from_iter(drivers).join(" and ")))
}
