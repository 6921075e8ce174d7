//! One of the three members. It tells its parent what happens, in lines of JSON.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use farside_fabric::{NodeBuilder, Window};
use farside_sst::Error;
use farside_sst::group::{Delivery, Group};
use serde::{Deserialize, Serialize};

use super::{MEMBERS, now};
use crate::pair::PATIENCE;

/// Between two messages from one member.
const PAUSE: Duration = Duration::from_millis(1);
/// Messages that are delivered before the kill.
const WARM_UP: u64 = 60;

#[derive(Deserialize, Serialize)]
pub(super) struct Ready {
    pub(super) transport: String,
}

#[derive(Deserialize, Serialize)]
pub(super) struct Recovered {
    pub(super) at: Duration,
    /// A hash of all that was delivered until then.
    pub(super) history: u64,
}

pub(crate) fn run(builder: NodeBuilder) -> Result<()> {
    let node = &builder.from_env()?;
    ensure!(node.peers().len() + 1 == MEMBERS, "this is for `group-recovery` to start");
    // A group chooses its drivers as any window does.
    let transport = Window::create(node, "probe", 1)?.transport(node.peers()[0].id())?.to_string();
    let mut group = Group::create(node, "recovery")?;
    let (mut sent, mut delivered, mut history) = (0_u64, [0_u64; MEMBERS], DefaultHasher::new());
    let start = Instant::now();
    let mut next_send = start;

    while start.elapsed() < PATIENCE {
        if Instant::now() >= next_send {
            group.send(&sent.to_le_bytes(), PATIENCE)?;
            (sent, next_send) = (sent + 1, Instant::now() + PAUSE);
        }
        let message = match group.recv(next_send) {
            Ok(Delivery::Message(message)) => message,
            // At once, so that the pause is no part of the time.
            Ok(Delivery::View(_)) => {
                next_send = Instant::now();
                continue;
            }
            Ok(_) | Err(Error::TimedOut { .. }) => continue,
            Err(error) => return Err(error.into()),
        };
        let sender = message.source().id();
        let count = &mut delivered[sender.0 as usize];
        ensure!(
            message.payload() == count.to_le_bytes(),
            "node {sender}'s message {count} is lost"
        );
        *count += 1;
        (sender, message.sequence(), message.view()).hash(&mut history);

        if message.view() > 0 {
            tell(&Recovered { at: now()?, history: history.finish() })?;
            return Ok(group.leave(PATIENCE)?);
        } else if message.sequence() == WARM_UP {
            tell(&Ready { transport: transport.clone() })?;
        }
    }
    bail!("no member was killed within {PATIENCE:?}")
}

fn tell(news: &impl Serialize) -> Result<()> {
    println!("{}", serde_json::to_string(news)?);
    Ok(())
}
