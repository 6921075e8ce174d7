//! A whole job in one process.

use std::time::Duration;

use super::{Node, NodeBuilder};
use crate::NodeId;

const PATIENCE: Duration = Duration::from_secs(60);

/// Nodes 0 to `size - 1`, all in this process.
pub fn local_job(size: u32, builder: &NodeBuilder) -> Vec<Node> {
    let start = |id| builder.clone().alone(NodeId(id)).expect("a node starts");
    let nodes: Vec<_> = (0..size).map(start).collect();
    for (position, node) in nodes.iter().enumerate() {
        for lower in &nodes[..position] {
            node.add_node(lower.id(), lower.address(), PATIENCE).expect("a node joins");
        }
    }
    nodes
}
