//! Finding waits that can only be ended by each other.

use std::collections::{BTreeMap, BTreeSet};

use crate::NodeId;

/// For each node that is known to wait: from each of its sets, it needs some node to act.
pub(super) type Needs<'a> = BTreeMap<NodeId, &'a [Vec<NodeId>]>;

/// Nodes that wait for nobody but each other.
pub(super) struct Knot {
    /// Each of these waits for the next.
    pub(super) cycle: Vec<NodeId>,
    /// Those, and all that they would accept help from.
    pub(super) nodes: BTreeSet<NodeId>,
}

/// What keeps `start` waiting for ever, if the nodes that are not in `needs` are free.
pub(super) fn find(start: NodeId, needs: &Needs<'_>) -> Option<Knot> {
    let graph = Graph::new(needs, needs.keys().copied().collect());
    let mut path = vec![*graph.stuck.get(&start)?];
    loop {
        let next = *graph.blockers(*path.last()?)?.first()?;
        match path.iter().position(|&node| node == next) {
            Some(entry) => {
                return Some(Knot { cycle: path.split_off(entry), nodes: graph.behind(next) });
            }
            None => path.push(next),
        }
    }
}

/// Who would keep `start` waiting for ever, if the nodes that are not in `needs` were stuck.
pub(super) fn suspects(start: NodeId, needs: &Needs<'_>) -> Option<BTreeSet<NodeId>> {
    let named = needs.values().copied().flatten().flatten();
    let graph = Graph::new(needs, needs.keys().chain(named).copied().collect());
    graph.stuck.contains(&start).then(|| graph.behind(start))
}

struct Graph<'a> {
    needs: &'a Needs<'a>,
    stuck: BTreeSet<NodeId>,
}

impl<'a> Graph<'a> {
    /// Supposes that all of `stuck` are, and frees those that a free node could help.
    fn new(needs: &'a Needs<'a>, stuck: BTreeSet<NodeId>) -> Self {
        let mut graph = Self { needs, stuck };
        while let Some(&free) = needs
            .keys()
            .find(|&&node| graph.stuck.contains(&node) && graph.blockers(node).is_none())
        {
            graph.stuck.remove(&free);
        }
        graph
    }

    /// A set that the node needs one of, and of which all are stuck.
    fn blockers(&self, node: NodeId) -> Option<&'a Vec<NodeId>> {
        let is_stuck =
            |set: &&Vec<_>| !set.is_empty() && set.iter().all(|it| self.stuck.contains(it));
        self.needs.get(&node)?.iter().find(is_stuck)
    }

    /// `start`, its blockers, theirs, and so on.
    fn behind(&self, start: NodeId) -> BTreeSet<NodeId> {
        let (mut found, mut next) = (BTreeSet::from([start]), vec![start]);
        while let Some(node) = next.pop() {
            next.extend(self.blockers(node).into_iter().flatten().filter(|&&it| found.insert(it)));
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cycle(waits: &[(u32, &[&[u32]])]) -> Option<Vec<u32>> {
        let set = |set: &&[u32]| set.iter().copied().map(NodeId).collect::<Vec<_>>();
        let waits: Vec<(_, Vec<_>)> = waits
            .iter()
            .map(|(node, sets)| (NodeId(*node), sets.iter().map(set).collect()))
            .collect();
        let needs = waits.iter().map(|(node, sets)| (*node, &sets[..])).collect();
        Some(find(NodeId(0), &needs)?.cycle.into_iter().map(|node| node.0).collect())
    }

    #[test]
    fn a_cycle_is_found_also_from_a_node_that_only_leads_into_it() {
        assert_eq!(cycle(&[(0, &[&[1]]), (1, &[&[0]])]), Some(vec![0, 1]));
        assert_eq!(cycle(&[(0, &[&[1]]), (1, &[&[2]]), (2, &[&[1]])]), Some(vec![1, 2]));
        assert_eq!(cycle(&[(0, &[&[0]])]), Some(vec![0]));
    }

    #[test]
    fn a_node_that_is_free_breaks_a_wait_for_any_but_not_a_wait_for_all() {
        assert_eq!(cycle(&[(0, &[&[1, 2]]), (1, &[&[0]])]), None);
        assert_eq!(cycle(&[(0, &[&[2], &[1]]), (1, &[&[0]])]), Some(vec![0, 1]));
        assert_eq!(cycle(&[(0, &[&[1]]), (1, &[])]), None);
    }
}
