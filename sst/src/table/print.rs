//! A table as text.

use std::fmt::{self, Write};
use std::iter::once;

use farside_fabric::internal::text::printable;
use unicode_width::UnicodeWidthStr;

use super::rows::Row;
use super::schema::Field;
use crate::{Departure, NodeId, Rows, Table};

/// Characters of an entry, beyond which it is cut short.
const LONGEST_ENTRY: usize = 40;

/// One line for each member, under the columns' names. Long entries are cut short, unless the
/// format is `{:#}`.
impl fmt::Display for Rows<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fields = self.replica.schema.fields();
        let room = if f.alternate() { usize::MAX } else { LONGEST_ENTRY };
        let names = fields.iter().map(|field| printable(&field.heading.name));
        let mut lines = vec![Vec::from_iter(once("node".to_owned()).chain(names))];
        for member in self.members() {
            let row = self.row(member);
            let entries = fields.iter().map(|field| clip(&Entry { rows: self, row, field }, room));
            lines.push(once(self.title(member)).chain(entries).collect());
        }

        let widest = |n: usize| lines.iter().map(|line| line[n].width()).max().unwrap_or(0);
        let widths: Vec<_> = (0..=fields.len()).map(widest).collect();
        lines.insert(1, widths.iter().map(|&width| "-".repeat(width)).collect());
        let pad =
            |(text, width): (&String, &usize)| text.clone() + &" ".repeat(width - text.width());
        let join = |line: &Vec<String>| {
            Vec::from_iter(line.iter().zip(&widths).map(pad)).join(" | ").trim_end().to_owned()
        };
        f.write_str(&Vec::from_iter(lines.iter().map(join)).join("\n"))
    }
}

/// As its [`Rows`].
impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.rows(), f)
    }
}

impl Rows<'_> {
    fn title(&self, member: NodeId) -> String {
        let state = match self.row(member) {
            Row::Own => "own",
            Row::Peer(peer) if self.replica.frozen[peer] => "frozen",
            Row::Peer(peer) => match self.replica.window.lost(peer).map(|lost| lost.departure()) {
                None => return member.to_string(),
                Some(Departure::Left) => "left",
                Some(Departure::Removed) => "removed",
                Some(_) => "failed",
            },
        };
        format!("{member} ({state})")
    }
}

/// One member's part of a column or vector.
struct Entry<'a> {
    rows: &'a Rows<'a>,
    row: Row,
    field: &'a Field,
}

impl fmt::Display for Entry<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Field { cell, show, heading, .. } = self.field;
        let element = |n, f: &mut fmt::Formatter<'_>| {
            show(&|bytes| self.rows.copy(self.row, cell.nth(n), bytes), f)
        };
        let Some(len) = heading.len else { return element(0, f) };
        f.write_char('[')?;
        for n in 0..len {
            f.write_str(if n == 0 { "" } else { ", " })?;
            element(n, f)?;
        }
        f.write_char(']')
    }
}

/// Stops formatting at `room` characters, so a long vector is not read to its end.
fn clip(entry: &Entry<'_>, room: usize) -> String {
    struct Clipped {
        text: String,
        room: usize,
    }

    impl Write for Clipped {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            for character in text.chars() {
                self.room = self.room.checked_sub(1).ok_or(fmt::Error)?;
                self.text.push(character);
            }
            Ok(())
        }
    }

    let mut clipped = Clipped { text: String::new(), room };
    let ending = if write!(clipped, "{entry}").is_ok() { "" } else { "..." };
    printable(&clipped.text) + ending
}
