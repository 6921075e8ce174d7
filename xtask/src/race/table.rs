//! The race as Markdown, with columns aligned so that it reads as well in a terminal.

use std::collections::{BTreeMap, BTreeSet};

use super::modes::Mode;
use super::results::{Contender, Key, Unit, size_name};
use super::score::{Outcome, Score, Summary, Verdict};
use super::targets::{BUFFERS, OPEN_MPI, Row};

type Line = Vec<String>;

/// The verdicts, the curves, the modes and the failures.
pub(super) fn brief(score: &Score<'_>, rows: &[Row]) -> String {
    let mut parts = vec![targets(score, rows)];
    for (curve, sizes) in curves(rows) {
        parts.extend(score.modes_of(sizes[0]).iter().map(|&mode| grid(score, rows, curve, mode)));
    }
    parts.extend([tally(score, rows), failures(score)]);
    parts.retain(|part| !part.is_empty());
    parts.join("\n")
}

/// The same, with the hardware before it and the spread of every series after it.
pub(super) fn full(score: &Score<'_>, rows: &[Row]) -> String {
    let fact = |(name, value): (&String, &String)| {
        format!("- {}: {}\n", name.escape_debug(), value.escape_debug())
    };
    let about: String = score.results.about.iter().map(fact).collect();
    format!("# The race\n\n{about}\n{}\n## Every series\n\n{}", brief(score, rows), series(score))
}

/// Our keys on each curve, under one that has no size and no particular contender.
pub(super) fn curves(rows: &[Row]) -> BTreeMap<Key, Vec<Key>> {
    let mut curves = BTreeMap::<_, Vec<_>>::new();
    for row in rows.iter().filter(|row| row.is_on_a_curve) {
        curves
            .entry(Key { size: 0, ..row.ours.by(Contender::Farside) })
            .or_default()
            .push(row.ours);
    }
    curves
}

fn targets(score: &Score<'_>, rows: &[Row]) -> String {
    let mut lines = Vec::new();
    for row in rows.iter().filter(|row| !row.is_on_a_curve) {
        let unit = row.ours.case.unit();
        let sign = if unit.more_is_better() { '≥' } else { '≤' };
        let limit = |limit: Option<f64>| cell(limit, |limit| format!(" ({sign}{limit})"));
        for &mode in score.modes_of(row.ours) {
            let Outcome { ours, best_peer, peer_ratio, verdict } = score.outcome(row, mode);
            let [median, spread, p99, count] = figures(ours, unit);
            let floors = ours.and_then(|ours| ours.floors).filter(|&floors| floors < 100.0);
            lines.push(vec![
                row.name.clone(),
                mode.to_string(),
                median + &cell(row.own_limit, |limit| format!(" ({sign}{})", unit.show(limit))),
                spread,
                p99,
                cell(best_peer, |(key, peer)| format!("{} {}", unit.show(peer.median), key.by)),
                count + &cell(best_peer, |(_, peer)| format!(":{}", peer.count)),
                cell(peer_ratio, |ratio| format!("{ratio:.2}") + &limit(row.peer_limit)),
                cell(floors, |floors| format!("{floors:.2}") + &limit(row.floor_limit)),
                verdict.to_string(),
            ]);
        }
    }
    let head =
        ["Row", "Mode", "Ours", "Quartiles", "p99", "Better peer", "n", "/ peer", "/ floor", ""];
    align(&head, &lines)
}

fn grid(score: &Score<'_>, rows: &[Row], curve: Key, mode: Mode) -> String {
    let unit = curve.case.unit();
    let rows: Vec<_> = rows.iter().filter(|row| row.is_on_a_curve).collect();
    let mut lines = Vec::new();
    for size in rows.iter().map(|row| row.ours.size).collect::<BTreeSet<_>>() {
        let key = Key { size, ..curve };
        let ours = BUFFERS.map(|(_, by)| {
            let outcome = score.outcome(rows.iter().find(|row| row.ours == key.by(by))?, mode);
            let median = cell(outcome.ours, |ours| unit.show(ours.median));
            let ratio = cell(outcome.peer_ratio, |ratio| format!("({ratio:.2})"));
            let verdict = Some(outcome.verdict).filter(|&verdict| verdict != Verdict::Met);
            Some(format!("{median} {ratio} {}", cell(verdict, |v| v.to_string())).trim().to_owned())
        });
        if ours.iter().any(Option::is_some) {
            let peers = OPEN_MPI.map(|by| score.summary(key.by(by), mode));
            let peers = peers.map(|peer| cell(peer, |peer| unit.show(peer.median)));
            lines.push(
                [&[size_name(size)][..], &peers, &ours.map(Option::unwrap_or_default)].concat(),
            );
        }
    }
    let table = align(&["Size", "ompi-ob1", "ompi-ucx", "owned", "borrowed", "library"], &lines);
    let title = curve.title();
    format!("{title}, {mode} mode; our ratio to the better peer may be 5% worse than 1:\n\n{table}")
}

fn tally(score: &Score<'_>, rows: &[Row]) -> String {
    let verdicts = rows.iter().flat_map(|row| {
        score.modes_of(row.ours).iter().map(move |&mode| score.outcome(row, mode).verdict)
    });
    let verdicts: Vec<_> = verdicts.collect();
    let [met, missed, unseen, failed] =
        [Verdict::Met, Verdict::Missed, Verdict::NotSeen, Verdict::Failed]
            .map(|wanted| verdicts.iter().filter(|&&verdict| verdict == wanted).count());
    let mut text = format!("{met} met, {missed} missed, {unseen} not seen, {failed} failed.");
    for mode in score.modes.all() {
        text += &cell(mode.floor(), |floor| format!(" The {mode} mode's floor is {floor:.0} ns."));
    }
    let samples = || score.results.series.iter().flat_map(|series| &series.samples);
    let dropped = samples().filter(|&&sample| score.modes.of(sample).is_none()).count();
    text + &format!(" Dropped {dropped} of {} samples.\n", samples().count())
}

fn failures(score: &Score<'_>) -> String {
    let lines = score.results.series.iter().filter_map(|series| {
        let (key, reason) = (series.key, series.failure.as_ref()?);
        let reason: Vec<_> = reason.lines().map(|line| line.escape_debug().to_string()).collect();
        Some(format!("- {} failed in {}: {}\n", key.by, key.title(), reason.join("\n  ")))
    });
    lines.collect::<BTreeSet<_>>().into_iter().collect()
}

fn series(score: &Score<'_>) -> String {
    let mut keys: Vec<_> = score.series.keys().copied().collect();
    keys.sort_by_key(|&key| (Key { size: 0, ..key.by(Contender::Farside) }, key.size, key.by));
    let mut lines = Vec::new();
    for key in keys {
        for &mode in score.modes_of(key) {
            if let Some(summary) = score.summary(key, mode) {
                let name = [key.title(), size_name(key.size), key.by.to_string(), mode.to_string()];
                lines.push([name, figures(Some(summary), key.case.unit())].concat());
            }
        }
    }
    align(&["Case", "Size", "By", "Mode", "Median", "Quartiles", "p99", "n"], &lines)
}

/// The median, the quartiles as departures from it, the 99th percentile and the count.
fn figures(summary: Option<Summary>, unit: Unit) -> [String; 4] {
    let Some(Summary { count, median, quartiles: (low, high), p99, .. }) = summary else {
        return Default::default();
    };
    let [below, above] = [median - low, high - median].map(|gap| 100.0 * gap / median.max(1e-12));
    let spread = if count > 1 { format!("-{below:.0}% +{above:.0}%") } else { String::new() };
    [unit.show(median), spread, cell(p99, |p99| unit.show(p99)), count.to_string()]
}

fn cell<T>(value: Option<T>, show: impl FnOnce(T) -> String) -> String {
    value.map(show).unwrap_or_default()
}

/// It leaves out the columns that are empty, and is empty itself if there are no lines.
fn align(head: &[&str], lines: &[Line]) -> String {
    let columns = head.iter().enumerate().filter_map(|(column, title)| {
        let widest = lines.iter().map(|line| line[column].chars().count()).max()?;
        (widest > 0).then(|| (column, widest.max(title.len())))
    });
    let columns: Vec<_> = columns.collect();
    let line = |text: &dyn Fn(usize, usize) -> String| {
        let cells = columns.iter().map(|&(at, width)| format!("| {:width$} ", text(at, width)));
        cells.collect::<String>() + if columns.is_empty() { "" } else { "|\n" }
    };
    let body = lines.iter().map(|cells| line(&|at, _| cells[at].clone()));
    line(&|at, _| head[at].to_owned())
        + &line(&|_, width| "-".repeat(width))
        + &body.collect::<String>()
}
