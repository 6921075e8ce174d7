//! The two formats of a trace, which are told apart by their header.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result, bail, ensure};

use super::limits;
use super::rows::{self, Columns, Field, Line, Row};

/// Allocations and frees, in the order of time.
const EVENTS: [&str; 4] = ["action", "addr", "size", "stream"];
/// Buffers in any order, each live from `lower` until just before `upper`.
const LIFETIMES: [&str; 4] = ["id", "lower", "upper", "size"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Event {
    pub(super) line: Line,
    pub(super) action: Action,
    pub(super) stream: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Action {
    Allocate { size: usize },
    Free { allocation: Line },
}

/// In the order of time. Every free is of a buffer that is live.
pub(super) fn parse(text: &str) -> Result<Vec<Event>> {
    let expected = format!("the columns {} or {}", EVENTS.join(","), LIFETIMES.join(","));
    let mut rows = rows::read(text);
    let header = rows.next().with_context(|| format!("it is empty; expected {expected}"))??;
    let line = header.line;
    match (header.columns(EVENTS)?, header.columns(LIFETIMES)?) {
        (Some(columns), None) => events(rows, &columns),
        (None, Some(columns)) => lifetimes(rows, &columns),
        (Some(_), Some(_)) => bail!("{line}: expected {expected}, and found both"),
        (None, None) => {
            bail!("{line}: expected a header with {expected}, between commas, and found {header}")
        }
    }
}

fn events(rows: impl Iterator<Item = Result<Row>>, columns: &Columns<4>) -> Result<Vec<Event>> {
    let (mut live, mut streams) = (HashMap::new(), HashSet::new());
    let mut event = |row: &Row| {
        let [action, addr, size, stream] = row.fields(columns)?;
        let (address, size) = (addr.number::<u64>()?, bytes(size)?);
        let action = match &*action.text.to_ascii_lowercase() {
            "alloc" => match live.insert(address, (row.line, size)) {
                Some((earlier, _)) => bail!("{addr} is still live, since {earlier}"),
                None => Action::Allocate { size },
            },
            "free" => match live.remove(&address) {
                Some((allocation, had)) if had == size => Action::Free { allocation },
                Some((earlier, had)) => {
                    bail!("{size} bytes are freed, but {earlier} allocated {had}")
                }
                None => bail!("{addr} is freed, but is not live"),
            },
            _ => bail!("{action} is neither alloc nor free"),
        };
        let stream = stream.number()?;
        streams.insert(stream);
        let most = limits::STREAMS;
        ensure!(
            streams.len() <= most,
            "a trace may have at most {most} streams; replay the rows before this one"
        );
        Ok(Event { line: row.line, action, stream })
    };
    rows.map(|row| row.and_then(|row| event(&row).context(row.line))).collect()
}

fn lifetimes(rows: impl Iterator<Item = Result<Row>>, columns: &Columns<4>) -> Result<Vec<Event>> {
    let (mut ids, mut timed) = (HashMap::new(), Vec::new());
    let mut add = |row: &Row| {
        let [id, lower, upper, size] = row.fields(columns)?;
        let (start, end) = (lower.number::<i64>()?, upper.number()?);
        ensure!(start < end, "{upper} is not above {lower}");
        let is_sum = id.text.eq_ignore_ascii_case("total");
        ensure!(!is_sum, "{id} looks like a spreadsheet's sum; remove the row, or rename it");
        if let Some(earlier) = ids.insert(id.text.to_owned(), row.line) {
            bail!("{id} is on {earlier} too");
        }
        let event = |action| Event { line: row.line, action, stream: 0 };
        timed.push((start, event(Action::Allocate { size: bytes(size)? })));
        timed.push((end, event(Action::Free { allocation: row.line })));
        Ok(())
    };
    for row in rows {
        row.and_then(|row| add(&row).context(row.line))?;
    }
    // Lifetimes are half-open, so at one instant the frees come first.
    timed.sort_by_key(|(time, event)| (*time, matches!(event.action, Action::Allocate { .. })));
    Ok(timed.into_iter().map(|(_, event)| event).collect())
}

fn bytes(size: Field<'_>) -> Result<usize> {
    let bytes = size.number()?;
    let most = limits::DEVICE_BYTES;
    ensure!(bytes <= most, "{size} is over {} GiB, the most that a replay may reserve", most >> 30);
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sizes(text: &str) -> Vec<Option<usize>> {
        let size = |event: Event| match event.action {
            Action::Allocate { size } => Some(size),
            Action::Free { .. } => None,
        };
        parse(text).unwrap().into_iter().map(size).collect()
    }

    #[test]
    fn a_lifetime_ends_before_one_that_starts_at_that_instant() {
        let sizes = sizes("id,lower,upper,size\nlate,5,9,200\nearly,-1,5,100\n");
        assert_eq!(sizes, [Some(100), None, Some(200), None]);
    }

    #[test]
    fn a_trace_is_the_same_however_it_was_saved() {
        for text in [
            "action,addr,size,stream\nalloc,8,100,0\nfree,8,100,0\nalloc,8,0,1\n",
            "\u{feff}action,addr,size,stream\r\nalloc,8,100,0\r\nfree,8,100,0\r\nalloc,8,0,1",
            "\n Action , addr,size,stream\n\nalloc, 8,\t100 ,0\n  \n,,,\nFREE,8,100,0\nalloc,8,0,1\n\n",
            "\"size\",note,stream,addr,action\n\"100\",\"a,\nb\",0,8,alloc\n100,,0,8,free\n0,,1,8,alloc",
        ] {
            assert_eq!(sizes(text), [Some(100), None, Some(0)], "{text:?}");
        }
    }

    #[test]
    fn a_malformed_row_is_an_error_with_its_line_whatever_ends_lines() {
        let events = ["\u{feff}action,addr,size,stream", "", "alloc,8,100,0", "", ""];
        let lifetimes = ["", "id,lower,upper,size", "a,0,5,100", " ", ""];
        for (before, row, reason) in [
            (events, "alloc,9,1e3,0", "size \"1e3\" is not a whole number"),
            (events, "alloc,9,-1,0", "size \"-1\" is not a whole number"),
            (events, "alloc,9,1,", "stream \"\" is not a whole number"),
            (events, "alloc,9,1099511627776,0", "is over 512 GiB"),
            (events, "\u{1b}[2J,9,1,0", r#"action "\u{1b}[2J" is neither"#),
            (events, "grow,9,1,0", "action \"grow\" is neither alloc nor free"),
            (events, "free,9,100,0", "addr \"9\" is freed, but is not live"),
            (events, "alloc,8,100,0", "addr \"8\" is still live, since line 3"),
            (events, "free,8,99,0", "99 bytes are freed, but line 3 allocated 100"),
            (events, "alloc,9,1", "the header has 4 fields, and this row has 3"),
            (events, "alloc,9,1,000,0", "the header has 4 fields, and this row has 5"),
            (lifetimes, "b,5,5,1", "upper \"5\" is not above lower \"5\""),
            (lifetimes, "Total,0,5,100", "looks like a spreadsheet's sum"),
            (lifetimes, "a,5,6,1", "id \"a\" is on line 3 too"),
        ] {
            for ending in ["\n", "\r\n", "\r"] {
                let text = [&before[..], &[row]].concat().join(ending);
                let error = format!("{:#}", parse(&text).unwrap_err());
                assert!(
                    error.starts_with("line 6: ") && error.contains(reason),
                    "{text:?}: {error}"
                );
            }
        }
    }

    #[test]
    fn a_trace_is_refused_at_the_row_with_one_stream_too_many() {
        let rows = (0..=limits::STREAMS).map(|n| format!("alloc,{n},8,{n}\n"));
        let text = "action,addr,size,stream\n".to_owned() + &String::from_iter(rows);
        let error = format!("{:#}", parse(&text).unwrap_err());
        assert!(
            error.starts_with("line 100002: a trace may have at most 100000 streams"),
            "{error}"
        );
    }

    #[test]
    fn a_header_that_settles_no_format_is_refused() {
        for (text, reason) in [
            ("\n", "it is empty"),
            ("id;lower;upper;size", "between commas, and found \"id;lower;upper;size\""),
            ("id,lower,upper,size,size", "two columns are named size"),
            ("id,lower,upper,size,action,addr,stream", "found both"),
        ] {
            let error = parse(text).unwrap_err().to_string();
            assert!(error.contains(reason), "{error}");
        }
    }
}
