//! What a solve found, and how its faces travelled.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::Result;
use farside_msgpass::Comm;
use serde::{Deserialize, Serialize};

/// Past this many pairs of ranks on one transport, they are counted and not listed.
const MOST_PAIRS: usize = 6;

#[derive(Debug, Serialize)]
pub(crate) struct Report {
    pub(super) points: usize,
    pub(super) blocks: [u32; 3],
    pub(super) converged: bool,
    pub(super) iterations: u32,
    pub(super) residual: f64,
    /// Against the true solution.
    pub(super) max_error: f64,
    /// The 2-norm of the solution.
    pub(super) norm: f64,
    pub(super) seconds: f64,
    pub(super) links: Vec<Link>,
}

/// One rank's side of a face.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Link {
    pub(super) rank: u32,
    pub(super) neighbour: u32,
    pub(super) transport: String,
    /// Whether its buffers are registered with a NIC.
    pub(super) registered: bool,
    /// What this rank has copied straight from or to the neighbour's buffers.
    pub(super) bulk_bytes: u64,
}

/// Gives rank 0 every rank's links, and the others none.
pub(super) fn gather(world: &Comm, ours: &[Link]) -> Result<Vec<Link>> {
    let ours = serde_json::to_vec(ours)?;
    let mut lengths = vec![0; world.size() as usize];
    world.gather(0, &[ours.len()], &mut lengths)?;
    let mut all = vec![0; lengths.iter().sum()];
    world.gather_varying(0, &ours, &mut all, &lengths)?;
    let lists = serde_json::Deserializer::from_slice(&all).into_iter::<Vec<Link>>();
    Ok(lists.collect::<Result<Vec<_>, _>>()?.into_iter().flatten().collect())
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { points, blocks: [x, y, z], iterations, residual, max_error, seconds, .. } = self;
        writeln!(f, "  grid        {points} points an edge, in {x} x {y} x {z} blocks")?;
        let mut pairs = BTreeMap::<_, Vec<_>>::new();
        for Link { rank, neighbour, transport, .. } in &self.links {
            if rank < neighbour {
                pairs.entry(transport).or_default().push(format!("{rank}-{neighbour}"));
            }
        }
        for (transport, pairs) in pairs {
            match pairs.len() {
                ..=MOST_PAIRS => {
                    writeln!(f, "  faces       {transport}: ranks {}", pairs.join(", "))?;
                }
                count => writeln!(f, "  faces       {transport}: {count} pairs of ranks")?,
            }
        }
        writeln!(f, "  iterations  {iterations}, in {seconds:.3} s")?;
        writeln!(f, "  residual    {residual:.2e}")?;
        write!(f, "  max error   {max_error:.2e}")
    }
}
