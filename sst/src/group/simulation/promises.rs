//! What must hold at the end of a run.

use std::collections::{BTreeMap, BTreeSet};

use super::process::{Entry, Process};
use super::world::{Weather, World};
use crate::group::protocol::End;

pub(super) fn check(world: &World) {
    let history = one_order(&world.processes);
    survivors_have_everything(&world.processes, &history);
    exactly_once(&world.processes, &history);
    majorities(&world.processes, &history);
    no_needless_stop(world);
}

/// Entries by sequence number and view. A view comes before the messages of that number.
type History = BTreeMap<(u64, u64, bool), Entry>;

fn place(entry: &Entry) -> (u64, u64, bool) {
    match entry {
        Entry::View(view) => (view.sequence(), view.id(), false),
        Entry::Message(position, _) => (position.sequence, position.view, true),
    }
}

fn messages(history: &History) -> impl Iterator<Item = (u8, u16)> {
    history
        .values()
        .filter_map(|it| if let Entry::Message(_, name) = it { Some(*name) } else { None })
}

/// Every log, even that of a process that crashed or stopped, is a stretch of one history.
fn one_order(processes: &[Process]) -> History {
    const BROKEN: &str = "promise 1 is broken";
    let mut history = History::new();
    for entry in processes.iter().flat_map(|process| &process.log) {
        assert_eq!(history.entry(place(entry)).or_insert_with(|| entry.clone()), entry, "{BROKEN}");
    }
    let mut views = BTreeSet::new();
    for &(_, view, is_message) in history.keys() {
        assert!(is_message || views.insert(view), "{BROKEN}: a view starts at two places");
    }
    for Process { log, state, .. } in processes {
        let Some(first) = log.first() else { continue };
        let stretch = history.range(place(first)..).map(|(_, entry)| entry).take(log.len());
        assert!(stretch.eq(log), "{BROKEN}: a log has a hole");
        // Its donor may have pulled what nobody's log has since kept.
        let known = history.values().filter_map(|entry| match entry {
            Entry::Message(position, name) => Some((state.get(position.sequence as usize)?, name)),
            Entry::View(_) => None,
        });
        known.for_each(|(ours, theirs)| assert_eq!(ours, theirs, "{BROKEN}: a state differs"));
    }
    history
}

fn survivors_have_everything(processes: &[Process], history: &History) {
    for survivor in processes.iter().filter(|process| process.is_member()) {
        assert_eq!(survivor.log.last(), history.values().last(), "promise 2 is broken");
        let (_, members) = survivor.protocol.view().unwrap();
        let is_there = |id| processes.iter().any(|it| it.id == id && it.is_member());
        assert!(members.iter().copied().all(is_there), "a view has a member that is gone");
    }
}

fn exactly_once(processes: &[Process], history: &History) {
    const BROKEN: &str = "promise 3 is broken";
    let mut delivered = vec![0; processes.len()];
    for (sender, number) in messages(history) {
        assert_eq!(number, delivered[usize::from(sender)], "{BROKEN}: doubled, lost or overtaken");
        delivered[usize::from(sender)] += 1;
    }
    let anyone_is_left = processes.iter().any(Process::is_member);
    for (process, delivered) in processes.iter().zip(delivered) {
        let has_left = process.protocol.end() == Some(End::Left);
        if process.is_member() || has_left && anyone_is_left {
            assert_eq!(delivered, process.sent, "{BROKEN}");
        }
        let confirmed = process.protocol.confirmed;
        assert!(!anyone_is_left || confirmed <= delivered.into(), "{BROKEN}: it was confirmed");
    }
}

fn majorities(processes: &[Process], history: &History) {
    let views = history
        .values()
        .filter_map(|it| if let Entry::View(view) = it { Some(view) } else { None });
    let views: Vec<_> = views.collect();
    for pair in views.windows(2).filter(|pair| pair[1].id() == pair[0].id() + 1) {
        let (old, new) = (pair[0].members(), pair[1].members());
        let is_leaving = |peer| {
            processes
                .iter()
                .any(|it| it.id.peer == peer && it.leaves.is_some_and(|view| view <= pair[0].id()))
        };
        let count = old.iter().filter(|&&peer| new.contains(&peer) || is_leaving(peer)).count();
        assert!(2 * count > old.len(), "promise 4 is broken: {pair:?}");
    }
}

fn no_needless_stop(world: &World) {
    let outside = world.processes.iter().filter(|process| !process.is_member()).count();
    assert!(world.weather != Weather::OneCut || outside <= 1, "one cut has stopped {outside}");
    let anyone_is_left = world.processes.iter().any(Process::is_member);
    for process in world.processes.iter().filter(|process| !process.is_crashed) {
        let end = process.protocol.end();
        assert!(process.leaves.is_none() || end.is_some(), "a member never gets to leave");
        let is_founder = matches!(process.log.first(), Some(Entry::View(view)) if view.id() == 0);
        let is_well = match world.weather {
            Weather::Storm | Weather::OneCut => true,
            Weather::Crashes | Weather::OneCrash => process.is_member(),
            // A joiner is turned away if all that have the state leave.
            Weather::Calm => {
                process.is_member() || end == Some(End::Left) || !anyone_is_left && !is_founder
            }
        };
        assert!(is_well, "{:?} has come to {end:?} with no need", process.id);
    }
}
