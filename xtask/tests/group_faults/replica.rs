//! A member under load that prints all it does, and the check of what several have printed.

use std::collections::BTreeMap;
use std::time::Duration;

use farside_sst::Result;
use farside_sst::group::{Delivery, Group};

pub(crate) const PATIENCE: Duration = Duration::from_secs(120);
/// The number of a sender's last message.
const LAST: u32 = u32::MAX;

/// Keeps `in_flight` messages under way until `is_done`, which is given the size of the view. Then
/// it waits for all members to be done. Each process needs a `name` of its own.
pub(crate) fn run(group: Group, name: u32, in_flight: u32, is_done: impl FnMut(usize) -> bool) {
    match replicate(group, name, in_flight, is_done) {
        Ok(()) => println!("> {name} finished"),
        Err(error) => println!("> {name} stopped {error}"),
    }
}

fn replicate(
    mut group: Group,
    name: u32,
    in_flight: u32,
    mut is_done: impl FnMut(usize) -> bool,
) -> Result<()> {
    // The state is a digest of all messages so far.
    let mut digest = 0_u64;
    let (mut sent, mut delivered, mut has_sent_last) = (0, 0, false);
    let (mut members, mut done) = (Vec::new(), Vec::new());
    while members.is_empty() || !members.iter().all(|member| done.contains(member)) {
        while !members.is_empty() && !has_sent_last && sent - delivered < in_flight {
            has_sent_last = is_done(members.len());
            let number = if has_sent_last { LAST } else { sent };
            let words = [name, number].map(u32::to_le_bytes).concat();
            // After a failure, the deliveries that are left lead up to the same error.
            if group.send(&words.repeat(1 + sent as usize * 37 % 100), PATIENCE).is_err() {
                break;
            }
            sent += 1;
        }
        match group.recv(PATIENCE)? {
            Delivery::Message(message) => {
                let (words, _) = message.payload().as_chunks();
                let [from, number] = [words[0], words[1]].map(u32::from_le_bytes);
                assert!(words.chunks(2).all(|pair| *pair == words[..2]));
                digest = digest.wrapping_mul(31).wrapping_add(u64::from(from ^ number));
                delivered += u32::from(from == name);
                done.extend((number == LAST).then_some(message.source()));
                let (view, sequence) = (message.view(), message.sequence());
                println!("> {name} message {view} {sequence} {from} {number} {digest}");
            }
            Delivery::View(view) => {
                members = view.members().to_vec();
                let ids: String = members.iter().map(|peer| format!(" {}", peer.id())).collect();
                println!("> {name} view {} {}{ids}", view.id(), view.sequence());
            }
            Delivery::StateWanted(mut writer) => {
                writer.write(&digest.to_le_bytes(), PATIENCE)?;
                writer.finish();
            }
            Delivery::StateChunk(chunk) => digest = u64::from_le_bytes(chunk.try_into().unwrap()),
            _ => {}
        }
    }
    println!("> {name} accepted {sent}");
    group.leave(PATIENCE)
}

/// In a group's order.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Entry {
    view: u64,
    sequence: u64,
    event: Event,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    View(Vec<u64>),
    Message { from: u64, number: u64, digest: u64 },
}

/// What one process has printed.
#[derive(Debug, Default)]
pub(crate) struct Log {
    entries: Vec<Entry>,
    accepted: u64,
    /// The node ids of its latest view, and how many messages it has delivered in that.
    pub(crate) latest: (Vec<u64>, usize),
    pub(crate) ending: Option<Result<(), String>>,
}

/// By the processes' names.
#[derive(Debug, Default)]
pub(crate) struct Logs(pub(crate) BTreeMap<u64, Log>);

impl Logs {
    /// Passes over a line that is not a replica's.
    pub(crate) fn read(&mut self, line: &str) {
        let words: Vec<_> = line.split(' ').collect();
        let [">", name, kind, rest @ ..] = &words[..] else { return };
        let log = self.0.entry(name.parse().unwrap()).or_default();
        let numbers: Vec<u64> = rest.iter().map_while(|word| word.parse().ok()).collect();
        match (*kind, &numbers[..]) {
            ("view", &[view, sequence, ref ids @ ..]) => {
                log.entries.push(Entry { view, sequence, event: Event::View(ids.to_vec()) });
                log.latest = (ids.to_vec(), 0);
            }
            ("message", &[view, sequence, from, number, digest]) => {
                let event = Event::Message { from, number, digest };
                log.entries.push(Entry { view, sequence, event });
                log.latest.1 += 1;
            }
            ("accepted", &[count]) => log.accepted = count,
            ("finished", _) => log.ending = Some(Ok(())),
            ("stopped", _) => log.ending = Some(Err(rest.join(" "))),
            _ => panic!("a replica printed {line:?}"),
        }
    }

    /// Checks the group's four promises, for a run in which these processes finished, and none left
    /// before.
    pub(crate) fn assert_promises(&self, survivors: &[u64]) {
        let mut all = Vec::from_iter(self.0.values().flat_map(|log| &log.entries));
        all.sort();
        all.dedup();

        let (mut views, mut messages, mut members) = (0, 0, None::<&Vec<u64>>);
        let mut sent = BTreeMap::<u64, u64>::new();
        for Entry { view, sequence, event } in &all {
            match event {
                Event::View(next) => {
                    views += 1;
                    if let Some(last) = members.replace(next) {
                        let stayed = last.iter().filter(|id| next.contains(id)).count();
                        assert!(2 * stayed > last.len(), "{next:?} is a minority of {last:?}");
                    }
                }
                Event::Message { from, number, .. } => {
                    let count = sent.entry(*from).or_default();
                    assert!([*count, LAST.into()].contains(number), "{event:?} is not {count}");
                    *count += 1;
                }
            }
            assert_eq!((view + 1, *sequence), (views, messages), "a gap or a fork at {event:?}");
            messages += u64::from(matches!(event, Event::Message { .. }));
        }

        for (name, log) in &self.0 {
            let theirs = all.iter().copied().skip_while(|&entry| *entry != log.entries[0]);
            assert!(theirs.take(log.entries.len()).eq(&log.entries), "{name} has its own order");
        }
        for name in survivors {
            let log = &self.0[name];
            assert_eq!(log.ending, Some(Ok(())), "{name}");
            assert_eq!(log.entries.last(), all.last().copied(), "{name} missed a delivery");
            assert_eq!(sent[name], log.accepted, "not all that {name} sent was delivered once");
        }
    }

    /// Checks that a process was told that it is out of the group.
    pub(crate) fn assert_shut_out(&self, name: u64) {
        let error = self.0[&name].ending.clone().unwrap().unwrap_err();
        assert!(
            error.contains("in a minority") || error.contains("without this member"),
            "{error}"
        );
    }
}
