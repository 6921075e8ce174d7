//! Which module imports which, and the cycles in that.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fmt;

#[derive(Default)]
pub(super) struct Graph {
    /// By the importing module, and then by the imported one.
    imports: BTreeMap<String, BTreeMap<String, Import>>,
}

#[derive(Clone, Debug)]
pub(super) struct Import {
    pub(super) from: String,
    pub(super) to: String,
    /// The file, the line and the path.
    pub(super) place: String,
}

/// Each import starts where the one before it ends.
#[derive(Debug)]
pub(super) struct Cycle(Vec<Import>);

impl Graph {
    /// Keeps the first import between two modules.
    pub(super) fn add(&mut self, import: Import) {
        if import.from != import.to {
            let imports = self.imports.entry(import.from.clone()).or_default();
            imports.entry(import.to.clone()).or_insert(import);
        }
    }

    /// Enough cycles to show every module that is on one. The first is a shortest of all.
    pub(super) fn cycles(&self) -> Vec<Cycle> {
        let modules = self.imports.keys();
        let mut cycles: Vec<_> = modules.filter_map(|it| self.shortest_cycle(it)).collect();
        cycles.sort_by_key(|cycle| cycle.0.len());
        let mut shown = BTreeSet::new();
        cycles.retain(|Cycle(imports)| {
            let before = shown.len();
            shown.extend(imports.iter().map(|import| import.from.clone()));
            shown.len() > before
        });
        cycles
    }

    /// A breadth-first search from `start` back to it.
    fn shortest_cycle(&self, start: &str) -> Option<Cycle> {
        let mut reached = BTreeSet::new();
        let mut queue = VecDeque::from([(start, Vec::new())]);
        while let Some((module, way)) = queue.pop_front() {
            for import in self.imports.get(module).into_iter().flat_map(BTreeMap::values) {
                let way = way.iter().chain([import]).cloned().collect();
                if import.to == start {
                    return Some(Cycle(way));
                }
                if reached.insert(&import.to) {
                    queue.push_back((&import.to, way));
                }
            }
        }
        None
    }
}

impl fmt::Display for Cycle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for import in &self.0 {
            write!(f, "{} -> ", import.from)?;
        }
        writeln!(f, "{}", self.0[0].from)?;
        self.0.iter().try_for_each(|import| writeln!(f, "    {}", import.place))
    }
}
