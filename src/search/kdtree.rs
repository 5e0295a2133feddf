//! The route through the tree: depth first, the most promising child first.

use super::{Job, Outcome, Pass, Probe, Search};
use crate::error::Result;
use crate::index::{Index, Tiles};
use crate::simd::{Kernel, LANES, Lanes, Real};

pub(super) struct Block<'p, 'a, J: Job, F: Real> {
    pub pass: &'p Pass<'a, J, F>,
    pub block: &'p [usize],
}

impl<J: Job, F: Real> Kernel<F> for Block<'_, '_, J, F> {
    type Output = Result<Outcome>;

    #[inline(always)]
    fn run<V: Lanes<Real = F>>(self, simd: V::Token) -> Result<Outcome> {
        let Self { pass, block } = self;
        let mut search = pass.job.search::<V>(simd, pass.tables);
        let mut probe = Probe::new(simd, pass.index, pass.job.side());
        let mut walker = Walker::new(pass.index, pass.tiles, pass.patience(), pass.job.budget());
        let mut hard = Vec::new();
        for &query in block {
            pass.workers.check()?;
            if probe.aim(query, pass.queries.point(query)) && walker.walk(&probe, &mut search) {
                pass.write(query, &mut search);
            } else {
                hard.push(query);
            }
        }
        Ok(Outcome { hard, nodes: walker.nodes, leaves: walker.leaves })
    }
}

/// A node on the path from the root.
#[derive(Clone, Copy)]
struct Visit<B> {
    bounds: B,
    /// The number of its first child among all children at this height.
    first: usize,
    /// A bit for each child not yet visited or ruled out.
    open: u32,
}

struct Walker<'a, V: Lanes, S: Search<V>> {
    index: &'a Index,
    tiles: &'a Tiles<V::Real>,
    patience: u32,
    budget: usize,
    path: Vec<Visit<S::Bounds>>,
    nodes: usize,
    leaves: usize,
}

impl<'a, V: Lanes, S: Search<V>> Walker<'a, V, S> {
    fn new(index: &'a Index, tiles: &'a Tiles<V::Real>, patience: u32, budget: Option<usize>) -> Self {
        let budget = budget.unwrap_or(usize::MAX);
        Self { index, tiles, patience, budget, path: Vec::new(), nodes: 0, leaves: 0 }
    }

    /// Returns false if patience ran out.
    #[inline(always)]
    fn walk(&mut self, probe: &Probe<V>, search: &mut S) -> bool {
        let shape = &self.index.shape;
        let (mut height, mut place) = (shape.root_height(), 0);
        let (mut vain, mut budget) = (0u32, self.budget);
        self.path.clear();
        search.start(probe);
        loop {
            self.nodes += 1;
            let node = shape.nodes(height).start + place;
            let bounds = search.bounds(probe, node, self.tiles.boxes(node));
            let mut visit = Visit { bounds, first: place * LANES, open: (1 << shape.children(height, place)) - 1 };
            loop {
                let (worthwhile, rank) = search.promise(&visit.bounds);
                visit.open &= worthwhile;
                if visit.open == 0 {
                    let Some(parent) = self.path.pop() else { return true };
                    (visit, height) = (parent, height + 1);
                    continue;
                }
                let mut lane = rank.highest(visit.open);
                if height > 0 {
                    visit.open ^= 1 << lane;
                    place = visit.first + lane;
                    break;
                }
                // Most leaves change nothing, so the rest follow in any order until one does. With no
                // ranking between them, the processor works on several at once.
                loop {
                    visit.open ^= 1 << lane;
                    let offered = probe.visit(self.tiles, visit.first + lane, search);
                    vain = vain.saturating_add(offered.unwrap_or(0));
                    self.leaves += 1;
                    budget -= 1;
                    if vain > self.patience || budget == 0 {
                        return vain <= self.patience;
                    }
                    if offered.is_some() || visit.open == 0 {
                        break;
                    }
                    lane = visit.open.trailing_zeros() as usize;
                }
            }
            self.path.push(visit);
            height -= 1;
        }
    }
}
