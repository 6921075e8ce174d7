//! The rows of the race: what is compared with what, and the target for each.

use anyhow::{Result, ensure};

use super::results::{Case, Contender, Key, Transport, size_name};

const KIB: u32 = 1 << 10;
const MIB: u32 = 1 << 20;
pub(super) const OPEN_MPI: [Contender; 2] = [Contender::OmpiOb1, Contender::OmpiUcx];
pub(super) const BUFFERS: [(&str, Contender); 3] = [
    ("owned", Contender::Farside),
    ("borrowed", Contender::FarsideBorrowed),
    ("library", Contender::FarsideLibrary),
];

/// A limit is an upper one for a time, and a lower one for a rate.
#[derive(Clone, Debug)]
pub(super) struct Row {
    pub(super) name: String,
    pub(super) ours: Key,
    /// We are compared with the best of these.
    pub(super) peers: Vec<Key>,
    pub(super) peer_limit: Option<f64>,
    pub(super) floor_limit: Option<f64>,
    pub(super) own_limit: Option<f64>,
    /// It is shown with the other sizes of its curve.
    pub(super) is_on_a_curve: bool,
}

/// The rows that have every `/`-separated part of one of the patterns, or all for no pattern.
pub(super) fn select(patterns: &[String]) -> Result<Vec<Row>> {
    let mut rows = all();
    for pattern in patterns {
        let mut groups: Vec<_> = rows.iter().filter_map(|row| row.name.split('/').next()).collect();
        groups.dedup();
        ensure!(
            rows.iter().any(|row| row.matches(pattern)),
            "no row matches `{pattern}`. Rows start with {}; a pattern is some parts of a name, \
             such as `tag-latency/8B` or `curve/borrowed/touched`",
            groups.join(", ")
        );
    }
    rows.retain(|row| patterns.is_empty() || patterns.iter().any(|pattern| row.matches(pattern)));
    Ok(rows)
}

fn all() -> Vec<Row> {
    [small_messages(), long_messages(), others(), growth(), curves()].concat()
}

fn small_messages() -> Vec<Row> {
    let mut rows = Vec::new();
    for (active, tagged, limit, floor_limit) in [
        (Case::AmLatency, Case::TagLatency, 0.85, Some(1.3)),
        (Case::AmRate, Case::TagRate, 2.0, None),
    ] {
        for peer in [Contender::Ucp, Contender::Uct] {
            let row = Row::new(format!("{active}/8B/{peer}"), Key::new(active, 8));
            rows.push(Row { floor_limit, ..row.against(&[peer], limit) });
        }
        for &(buffers, by) in &BUFFERS[..2] {
            let row = Row::new(format!("{tagged}/8B/{buffers}"), Key::new(tagged, 8).by(by));
            rows.push(Row { floor_limit, ..row.against(&OPEN_MPI, limit) });
        }
    }
    rows
}

fn long_messages() -> Vec<Row> {
    let [owned, _, library] = BUFFERS;
    let rows =
        [(4 * KIB, owned, 0.7), (64 * KIB, owned, 0.7), (MIB, owned, 0.7), (MIB, library, 0.35)];
    let row = |(size, (buffers, by), limit)| {
        let name = format!("tag-latency/{}/{buffers}", size_name(size));
        Row::new(name, Key::new(Case::TagLatency, size).by(by)).against(&OPEN_MPI, limit)
    };
    rows.map(row).into()
}

fn others() -> Vec<Row> {
    let allreduce = |size| Key::new(Case::Allreduce, size);
    let crowded = |size| Key { processes: 8, ..allreduce(size) };
    let tcp = |size| Key { transport: Transport::Tcp, ..Key::new(Case::TagLatency, size) };
    let rdma = |case| Key { transport: Transport::Rdma, ..Key::new(case, 8) };
    vec![
        Row::new("allreduce/8B", allreduce(8)).against(&OPEN_MPI, 0.85),
        Row::new("allreduce/1MiB", allreduce(MIB)).against(&OPEN_MPI, 0.85),
        Row::new("crowded/8B", crowded(8)).against(&OPEN_MPI, 1.0),
        Row::new("crowded/1MiB", crowded(MIB)).against(&OPEN_MPI, 1.0),
        Row { floor_limit: Some(1.15), ..Row::new("table", Key::new(Case::SstLatency, 8)) },
        Row {
            floor_limit: Some(3.0),
            ..Row::new("multicast/latency", Key::new(Case::GroupLatency, 64))
        },
        Row {
            peers: vec![Key::new(Case::AmRate, 64)],
            peer_limit: Some(0.5),
            ..Row::new("multicast/rate", Key::new(Case::GroupRate, 64))
        },
        Row::new("tcp/8B", tcp(8)).against(&[Contender::OmpiOb1], 1.0),
        Row::new("tcp/1MiB", tcp(MIB)).against(&[Contender::OmpiOb1], 1.0),
        Row::new("rxe/8B", rdma(Case::AmLatency)).against(&[Contender::Uct], 1.0),
        Row::new("cq-poll", rdma(Case::CqPoll)).against(&[Contender::C], 0.5),
    ]
}

fn growth() -> Vec<Row> {
    let mut rows = Vec::new();
    for (name, case) in [
        ("busy-pair", Case::Growth),
        ("idle", Case::IdleShare),
        ("empty-poll", Case::EmptyPoll),
        ("start-up", Case::StartUp),
        ("memory", Case::Memory),
        ("memory-used", Case::MemoryAfterAllToAll),
    ] {
        for processes in [2, 8, 64] {
            let smallest = Key::new(case, 8);
            let row = Row::new(format!("growth/{name}/{processes}"), Key { processes, ..smallest });
            rows.push(match case {
                Case::Growth if processes > 2 => {
                    Row { peers: vec![smallest], peer_limit: Some(1.1), ..row }
                }
                Case::IdleShare => Row { own_limit: Some(0.01), ..row },
                _ => row,
            });
        }
    }
    rows
}

fn curves() -> Vec<Row> {
    let latency = (3..=22).map(|power| ("curve", Case::TagLatency, 1 << power, 1.05));
    let bandwidth = (3..=22).filter(|power| *power == 3 || power % 2 == 0 && *power > 4);
    let bandwidth =
        bandwidth.map(|power| ("bandwidth", Case::TagBandwidth, 1 << power, 1.0 / 1.05));
    let mut rows = Vec::new();
    for (curve, case, size, limit) in latency.chain(bandwidth) {
        for (touch, touched) in [("untouched", false), ("touched", true)] {
            for (buffers, by) in BUFFERS {
                let name = format!("{curve}/{}/{buffers}/{touch}", size_name(size));
                let row = Row::new(name, Key { touched, by, ..Key::new(case, size) });
                rows.push(Row { is_on_a_curve: true, ..row.against(&OPEN_MPI, limit) });
            }
        }
    }
    rows
}

impl Row {
    fn new(name: impl Into<String>, ours: Key) -> Self {
        Self {
            name: name.into(),
            ours,
            peers: Vec::new(),
            peer_limit: None,
            floor_limit: None,
            own_limit: None,
            is_on_a_curve: false,
        }
    }

    fn against(self, peers: &[Contender], limit: f64) -> Self {
        let peers = peers.iter().map(|&peer| self.ours.by(peer)).collect();
        Self { peers, peer_limit: Some(limit), ..self }
    }

    fn matches(&self, pattern: &str) -> bool {
        pattern.split('/').all(|wanted| self.name.split('/').any(|part| part == wanted))
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = Key> {
        [self.ours].into_iter().chain(self.peers.iter().copied())
    }
}
