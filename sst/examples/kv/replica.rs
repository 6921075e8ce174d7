//! The replicated state machine: tasks send commands, and one thread applies all in the group's
//! order.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use farside_sst::group::{Delivery, Group, Sender, View};
use farside_sst::{Deadline, Error, Node};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, timeout_at};

use crate::PATIENCE;
use crate::command::Command;
use crate::store::{self, Store};

pub(crate) struct Replica {
    node: Node,
    sender: Sender,
    /// A client for each of our commands that is under way. The group delivers each of them once,
    /// in the order in which they were sent, so they need no ids.
    waiting: Mutex<VecDeque<oneshot::Sender<String>>>,
}

impl Replica {
    /// Returns once it has the store.
    pub(crate) fn start(node: Node, mut group: Group) -> Result<Arc<Self>> {
        let (view, store) = store::take(&mut group)?;
        let replica = Arc::new(Self { node, sender: group.sender(), waiting: Mutex::default() });
        let this = replica.clone();
        thread::spawn(move || {
            let Err(error) = this.follow(group, view, store);
            eprintln!("refusing all commands: {error}");
            // The group has gone, so the sender refuses whatever comes after these.
            for client in this.waiting.lock().unwrap().drain(..) {
                _ = client.send(format!("unknown {error}"));
            }
        });
        Ok(replica)
    }

    /// Has every replica run a command, and gives the reply.
    pub(crate) async fn execute(&self, line: &[u8]) -> String {
        if let Err(error) = Command::parse(line) {
            return format!("error {error}");
        }
        let deadline = Instant::now() + PATIENCE;
        let reply = loop {
            match self.submit(line) {
                Ok(reply) => break reply,
                Err(Error::TimedOut { .. }) if Instant::now() < deadline => {
                    sleep(Duration::from_millis(1)).await;
                }
                Err(error) => return format!("error {error}"),
            }
        };
        match timeout_at(deadline, reply).await {
            Ok(Ok(reply)) => reply,
            _ => format!("unknown the command was not delivered within {PATIENCE:?}"),
        }
    }

    /// Never blocks. After an error, nobody will deliver the command.
    fn submit(&self, line: &[u8]) -> Result<oneshot::Receiver<String>, Error> {
        // Held across the send, to keep the clients in the order of their commands.
        let mut waiting = self.waiting.lock().unwrap();
        self.sender.send(line, Duration::ZERO)?;
        let (client, reply) = oneshot::channel();
        waiting.push_back(client);
        Ok(reply)
    }

    /// Applies deliveries until this member stops.
    fn follow(&self, mut group: Group, mut view: View, mut store: Store) -> Result<Infallible> {
        loop {
            match group.recv(Deadline::NEVER)? {
                Delivery::Message(message) => {
                    let reply = self.apply(Command::parse(message.payload())?, &view, &mut store);
                    if message.source() == self.node.as_peer()
                        && let Some(client) = self.waiting.lock().unwrap().pop_front()
                    {
                        // The client may have given up.
                        _ = client.send(reply);
                    }
                }
                Delivery::View(next) => view = next,
                Delivery::StateWanted(joiner) => {
                    let snapshot = store.clone();
                    thread::spawn(|| {
                        store::give(snapshot, joiner).unwrap_or_else(|error| eprintln!("{error}"));
                    });
                }
                _ => {}
            }
        }
    }

    fn apply(&self, command: Command<'_>, view: &View, store: &mut Store) -> String {
        match command {
            Command::Set { key, value } => {
                store.insert(key.into(), value.into());
                "ok".to_owned()
            }
            Command::Delete { key } => {
                store.remove(key);
                "ok".to_owned()
            }
            Command::Get { key } => match store.get(key) {
                Some(value) => format!("value {value}"),
                None => "none".to_owned(),
            },
            Command::Members => {
                let ids: Vec<_> = view.members().iter().map(|peer| peer.id().to_string()).collect();
                format!("members {}", ids.join(" "))
            }
            Command::Contact => format!("contact {} {}", self.node.id(), self.node.address()),
        }
    }
}
