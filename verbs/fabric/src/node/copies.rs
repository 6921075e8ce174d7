//! The copies of this program that a local launch starts.

use std::net::SocketAddr;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{env, thread};

use crate::control::Mesh;
use crate::error::During;
use crate::{Departure, Error, NodeId, Result, settings};

/// How long the copies get to notice a failure and report it, before they are killed.
const GRACE: Duration = Duration::from_secs(5);

/// Dropping this waits for the copies, so that none outlives the command that the user typed.
#[derive(Debug, Default)]
pub(super) struct Copies {
    children: Vec<(NodeId, Child)>,
    /// Set once the job has formed.
    mesh: Option<Arc<Mesh>>,
}

impl Copies {
    pub(super) fn start(size: u32, root: SocketAddr, key: &str) -> Result<Self> {
        let program = env::current_exe().during("find this program's file")?;
        let mut copies = Self::default();
        for rank in 1..size {
            let child = Command::new(&program)
                .args(env::args_os().skip(1))
                .env(settings::RANK, rank.to_string())
                .env(settings::SIZE, size.to_string())
                .env(settings::ROOT, root.to_string())
                .env(settings::KEY, key)
                .env_remove(settings::LISTEN)
                .stdin(Stdio::null())
                .spawn()
                .during(format_args!("start {} as node {rank}", program.display()))?;
            copies.children.push((NodeId(rank), child));
        }
        Ok(copies)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.children.is_empty()
    }

    pub(super) fn joined(&mut self, mesh: Arc<Mesh>) {
        self.mesh = Some(mesh);
    }

    /// Those that have not exited. An error if one has failed.
    pub(super) fn running(&mut self) -> Result<Vec<NodeId>> {
        let mut running = Vec::new();
        for (node, child) in &mut self.children {
            match child.try_wait().during("wait for a copy of this program")? {
                None => running.push(*node),
                Some(status) if status.success() => {}
                Some(status) => return Err(Error::CopyFailed { node: *node, status }),
            }
        }
        Ok(running)
    }

    /// Whether a copy could be stuck for good, so that waiting for it would hang.
    fn may_be_stuck(&self, id: NodeId) -> bool {
        let Some(mesh) = &self.mesh else { return true };
        let suspected = |lost: &crate::PeerLost| lost.departure() == Departure::Suspected;
        // One that the application removed may have been suspected.
        thread::panicking() || mesh.member(id).map_or(true, |m| m.fate().is_some_and(suspected))
    }
}

impl Drop for Copies {
    fn drop(&mut self) {
        let end_of_grace =
            Instant::now() + if self.mesh.is_some() { GRACE } else { Duration::ZERO };
        for (id, mut child) in std::mem::take(&mut self.children) {
            if self.may_be_stuck(id) {
                while Instant::now() < end_of_grace && matches!(child.try_wait(), Ok(None)) {
                    thread::sleep(Duration::from_millis(5));
                }
                let _ = child.kill();
            }
            match child.wait() {
                Ok(status) if !status.success() => tracing::warn!("node {id} ended with {status}"),
                _ => {}
            }
        }
    }
}
