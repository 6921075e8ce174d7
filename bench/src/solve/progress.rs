//! Each rank writes its progress in a table, and rank 0 shows it. Nobody waits for anybody.

use std::io::{IsTerminal, stderr};
use std::iter::zip;

use anyhow::Result;
use farside_msgpass::{Comm, Node};
use farside_sst::{Counter, Rows, Schema, Selection, Table, Value};
use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};

use super::cg::Step;
use crate::pair::PATIENCE;

/// More would not fit a terminal.
const MOST_BARS: u32 = 16;

pub(super) struct Progress {
    table: Table,
    columns: Columns,
    to_rank_0: Selection,
    tolerance: f64,
    display: Option<Display>,
}

#[derive(Clone, Copy)]
struct Columns {
    iteration: Counter,
    /// Of the digits that the residual has to fall. It may rise, but a counter keeps the best.
    percent: Counter,
    residual: Value<f64>,
}

enum Display {
    /// One for each rank.
    Bars(Vec<ProgressBar>),
    /// One for each quarter of the way.
    Lines { quarters: u64 },
}

impl Progress {
    pub(super) fn new(node: &Node, world: &Comm, tolerance: f64) -> Result<Self> {
        let mut schema = Schema::new();
        let columns = Columns {
            iteration: schema.counter("iteration"),
            percent: schema.counter("percent"),
            residual: schema.value("residual"),
        };
        Ok(Self {
            table: Table::create(node, "progress", schema)?,
            columns,
            to_rank_0: Selection::all().to([world.peer(0)?.id()]),
            tolerance,
            display: (world.rank() == 0).then(|| Display::new(world.size())).transpose()?,
        })
    }

    pub(super) fn publish(&mut self, step: Step) -> Result<()> {
        let percent = 100.0 * step.residual.log(self.tolerance).clamp(0.0, 1.0);
        self.table.set(self.columns.residual, step.our_residual);
        self.table.advance_to(self.columns.iteration, step.iteration.into());
        self.table.advance_to(self.columns.percent, percent as u64);
        self.table.put_only(&self.to_rank_0)?;
        self.show();
        Ok(())
    }

    /// Shows every rank's last step.
    pub(super) fn finish(mut self) -> Result<()> {
        self.table.sync(PATIENCE)?;
        self.show();
        Ok(())
    }

    fn show(&mut self) {
        if let Some(display) = &mut self.display {
            display.show(&self.table.rows(), self.columns);
        }
    }
}

impl Display {
    fn new(ranks: u32) -> Result<Self> {
        if !stderr().is_terminal() || ranks > MOST_BARS {
            return Ok(Self::Lines { quarters: 0 });
        }
        let style = ProgressStyle::with_template("  rank {prefix:>2} {bar:30} {msg}")?;
        let screen = MultiProgress::new();
        let bar = |rank: u32| {
            let bar = ProgressBar::new(100).with_style(style.clone()).with_prefix(rank.to_string());
            screen.add(bar.with_finish(ProgressFinish::Abandon))
        };
        Ok(Self::Bars((0..ranks).map(bar).collect()))
    }

    fn show(&mut self, rows: &Rows<'_>, Columns { iteration, percent, residual }: Columns) {
        match self {
            Self::Bars(bars) => {
                for (bar, member) in zip(bars, rows.members()) {
                    let (iteration, residual) =
                        (rows.get(member, iteration), rows.get(member, residual));
                    bar.set_position(rows.get(member, percent));
                    bar.set_message(format!("iteration {iteration}, residual {residual:.1e}"));
                }
            }
            Self::Lines { quarters } if rows.min(percent) / 25 > *quarters => {
                *quarters = rows.min(percent) / 25;
                let (done, slowest) = (25 * *quarters, rows.min(iteration));
                let worst = rows.iter(residual).map(|(_, residual)| residual).fold(0.0, f64::max);
                let line = format!(
                    "{done:>4}%  iteration {slowest}, worst block's residual {worst:.1e}\n"
                );
                // In one write, since the ranks share the stream.
                eprint!("{line}");
            }
            Self::Lines { .. } => {}
        }
    }
}
