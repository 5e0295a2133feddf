//! One branch and bound, with the question plugged in.
//!
//! A [`Search`] keeps the best answer so far for one query. It says which of a node's children could
//! still improve it, and is offered the points of each leaf that is reached. [`run`] brings queries
//! and leaves together through the tree or, where a sample shows that the tree does not prune, through
//! a tiled scan.
//!
//! Vector arithmetic only filters: it never overstates a distance, and whatever passes is measured
//! again exactly. A query for which too much passes in vain (ties, or clusters finer than `f32`)
//! is set aside and answered afterwards with the filter in `f64`.

mod cones;
mod kdtree;
mod neighbours;
mod packet;
mod probe;
mod relief;
mod ruler;
mod scan;
mod slope;
mod sweep;

pub(crate) use cones::Cones;
pub(crate) use neighbours::Nearest;
pub(crate) use relief::cone;
pub(crate) use slope::Steepest;
pub(crate) use sweep::Sweep;

use packet::Packet;
use probe::Probe;

use crate::error::{Error, Result};
use crate::index::{Cloud, Extent, Index, TILES, Tiles};
use crate::metric::Side;
use crate::parallel::Scatter;
use crate::points::spread;
use crate::simd::{Lanes, QUAD, Real, dispatch};
use crate::{Route, Workers};

/// Every answer is a row of these: two bounds, or a neighbour's number and distance.
pub type Pair = [f64; 2];

/// A question, put to each query.
pub(crate) trait Job: Sync {
    /// What the searches read, in one precision.
    type Tables<'a, F: Real>: Copy + Sync
    where
        Self: 'a;
    type Search<'a, V: Lanes>: Search<V>
    where
        Self: 'a;
    fn tables<F: Real>(&self, workers: Workers) -> Result<Self::Tables<'_, F>>;
    fn search<'a, V: Lanes>(
        &'a self,
        simd: V::Token,
        tables: Self::Tables<'a, V::Real>,
    ) -> Self::Search<'a, V>;
    /// The side whose distance is used.
    fn side(&self) -> Side;
    /// Pairs in each query's answer.
    fn width(&self) -> usize {
        1
    }
    /// The most leaves to visit for a query, if the answer may be approximate.
    fn budget(&self) -> Option<usize> {
        None
    }
}

pub(crate) trait Search<V: Lanes>: Sized {
    type Bounds: Copy;
    /// Turns to a new query. The last one's answer is a good first guess.
    fn start(&mut self, probe: &Probe<V>);
    /// Bounds on a node's children for a packet of queries.
    fn bounds(
        searches: &[Self; QUAD],
        packet: &Packet<V>,
        node: usize,
        boxes: &[Extent<V::Real>],
    ) -> Self::Bounds;
    /// A bit for each child that could still improve the answer, and a rank, highest for the likeliest.
    fn promise(&self, bounds: &Self::Bounds, seat: usize) -> (u32, V);
    /// For each lane of a spot, a distance in the frame beyond which it is of no use.
    fn reach(&self, spot: Spot) -> V;
    /// Takes lower bounds on the distances to a leaf's points. Returns how many passed in vain.
    fn offer(&mut self, probe: &Probe<V>, leaf: usize, distances: [V; TILES]) -> u32;
    fn finish(&mut self, out: &mut [Pair]);
}

/// Sixteen things that a search may reach.
#[derive(Clone, Copy)]
pub(crate) enum Spot {
    /// The points of a tile.
    Tile { leaf: usize, tile: usize },
    /// The children of a node.
    Node(usize),
}

/// Queries in a unit of work. Each block starts without a guess, so its answers depend on it alone.
const BLOCK: usize = 128;
/// Queries walked through the tree to choose the route.
const TRIAL: usize = 4 * QUAD;
/// Processor cycles in an hour, roughly.
const HOUR: f64 = 1e13;

/// Answers `job` for the `chosen` points of `queries`, into the rows of `out` that they came from.
/// `chosen` must ascend strictly.
pub(crate) fn run<J: Job>(
    index: &Index,
    job: &J,
    queries: &Cloud,
    chosen: impl Iterator<Item = usize>,
    out: &mut [Pair],
    workers: Workers,
) -> Result<()> {
    let chosen: Vec<usize> = chosen.collect();
    assert!(chosen.is_sorted_by(|a, b| a < b));
    let out = Scatter::new(out, job.width());
    let hard = match index.tiles::<f32>(workers)?.fit {
        true => Pass::<J, f32>::new(index, job, queries, &out, workers)?.run(&chosen)?,
        false => chosen,
    };
    if !hard.is_empty() {
        Pass::<J, f64>::new(index, job, queries, &out, workers)?.run(&hard)?;
    }
    Ok(())
}

/// A job in one precision.
struct Pass<'a, J: Job + 'a, F: Real> {
    index: &'a Index,
    tiles: &'a Tiles<F>,
    job: &'a J,
    tables: J::Tables<'a, F>,
    queries: &'a Cloud,
    out: &'a Scatter<'a, Pair>,
    workers: Workers<'a>,
}

/// What a block of queries came to.
#[derive(Default)]
struct Outcome {
    /// The queries left for the next precision.
    hard: Vec<usize>,
    nodes: usize,
    leaves: usize,
}

impl<'a, J: Job, F: Real> Pass<'a, J, F> {
    fn new(
        index: &'a Index,
        job: &'a J,
        queries: &'a Cloud,
        out: &'a Scatter<'a, Pair>,
        workers: Workers<'a>,
    ) -> Result<Self> {
        Ok(Self {
            index,
            tiles: index.tiles(workers)?,
            job,
            tables: job.tables(workers)?,
            queries,
            out,
            workers,
        })
    }

    fn run(&self, chosen: &[usize]) -> Result<Vec<usize>> {
        let scan = match self.workers.route {
            Route::Auto => {
                self.job.budget().is_none()
                    && chosen.len() >= BLOCK
                    && self.scan_is_cheaper(chosen)?
            }
            route => route == Route::Scan,
        };
        if scan {
            self.index.coarse(self.workers)?;
        }
        let outcomes = self.workers.map(chosen.chunks(BLOCK), |block| match scan {
            true => dispatch(self.workers.scalar, scan::Block { pass: self, block }),
            false => dispatch(self.workers.scalar, kdtree::Block { pass: self, block }),
        })?;
        let mut hard: Vec<usize> = outcomes.into_iter().flat_map(|outcome| outcome.hard).collect();
        hard.sort_unstable();
        Ok(hard)
    }

    /// Compares estimates in cycles. They count work and read no clock, so the choice is repeatable.
    fn scan_is_cheaper(&self, chosen: &[usize]) -> Result<bool> {
        let block: Vec<usize> = spread(chosen.len() / QUAD, TRIAL / QUAD)
            .flat_map(|i| &chosen[i * QUAD..][..QUAD])
            .copied()
            .collect();
        let trial = dispatch(self.workers.scalar, kdtree::Block { pass: self, block: &block })?;
        let dim = self.index.frame.dim();
        let tree = (trial.leaves * (4 * dim + 70) + trial.nodes * (30 * dim + 200)) / TRIAL;
        let scan = self.index.shape.leaves() * (dim + 6) + 2000 + 100 * dim;
        let queries = chosen.len() as f64 * (1.0 + self.workers.repeats);
        let hours = tree.min(scan) as f64 * queries / self.workers.threads() as f64 / HOUR;
        if hours >= 2.0 { Err(Error::TooSlow { hours }) } else { Ok(scan < tree) }
    }

    /// How many points may pass the filter in vain before a query is left for the next precision.
    fn patience(&self) -> u32 {
        if F::SLOT == f64::SLOT { u32::MAX } else { 96 + 4 * self.job.width() as u32 }
    }

    #[inline(always)]
    fn write<V: Lanes>(&self, query: usize, search: &mut impl Search<V>) {
        let members = self.queries.members(query);
        // SAFETY: a row belongs to one query, and a query to one block, as `run` checks.
        let answer = unsafe { self.out.row(members[0] as usize) };
        search.finish(answer);
        for &row in &members[1..] {
            // SAFETY: as above, and a query's rows differ from each other.
            unsafe { self.out.row(row as usize) }.copy_from_slice(answer);
        }
    }
}
