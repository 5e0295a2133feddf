//! The k nearest points.

use super::{Job, Packet, Pair, Probe, Search, Spot};
use crate::error::{Result, require};
use crate::index::{Extent, Index, LEAF, TILES};
use crate::metric::Side;
use crate::simd::{LANES, Lanes, QUAD, Quad, Real, set_bits};
use crate::{Points, Workers};

impl Index {
    /// The leaves that an approximate search may visit, which keeps it near-linear in any dimension.
    pub(crate) fn budget(&self) -> usize {
        if self.frame.dim() <= 8 { 128 } else { 32 }
    }

    /// Writes `[row, distance]` for the `k` rows nearest to each query, nearest first.
    ///
    /// `upper` asks for the upper envelope's distance, which differs under monotone columns.
    /// `approximate` caps the work for a query; the rows are then near, but may not be nearest.
    pub fn neighbours(
        &self,
        queries: Points,
        k: usize,
        upper: bool,
        approximate: bool,
        out: &mut [Pair],
        workers: Workers,
    ) -> Result<()> {
        require!(
            (1..=self.rows()).contains(&k),
            "k must lie between 1 and the {} points",
            self.rows()
        );
        require!(out.len() == queries.len() * k, "the output needs k pairs for each query");
        let side = if upper { Side::Upper } else { Side::Lower };
        let budget = approximate.then(|| self.budget() + k.div_ceil(LEAF));
        let job = Nearest { index: self, k, side, budget, as_rows: true };
        let queries = self.arrange(queries, workers)?;
        super::run(self, &job, &queries, 0..queries.len(), out, workers)
    }
}

pub struct Nearest<'a> {
    pub index: &'a Index,
    pub k: usize,
    pub side: Side,
    pub budget: Option<usize>,
    /// Whether to answer with original rows, or with the numbers of distinct points.
    pub as_rows: bool,
}

impl Job for Nearest<'_> {
    type Tables<'a, F: Real>
        = ()
    where
        Self: 'a;
    type Search<'a, V: Lanes>
        = Closest<'a, V>
    where
        Self: 'a;

    fn tables<F: Real>(&self, _: Workers) -> Result<()> {
        Ok(())
    }

    #[inline(always)]
    fn search<'a, V: Lanes>(&'a self, simd: V::Token, (): ()) -> Closest<'a, V> {
        let wanted = self.k.min(self.index.cloud.len());
        let found = Vec::with_capacity(2 * wanted);
        Closest {
            job: self,
            simd,
            wanted,
            found,
            radius: f64::INFINITY,
            reach: V::of(simd, f64::INFINITY),
        }
    }

    fn side(&self) -> Side {
        self.side
    }

    fn width(&self) -> usize {
        self.k
    }

    fn budget(&self) -> Option<usize> {
        self.budget
    }
}

/// A distance's bits above a point's number, so that integer order is the order of nearness.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Found(u128);

impl Found {
    #[inline(always)]
    fn new(distance: f64, point: usize) -> Self {
        Self(u128::from((distance + 0.0).to_bits()) << 64 | point as u128)
    }

    #[inline(always)]
    fn distance(self) -> f64 {
        f64::from_bits((self.0 >> 64) as u64)
    }

    #[inline(always)]
    fn point(self) -> usize {
        self.0 as usize
    }
}

pub struct Closest<'a, V: Lanes> {
    job: &'a Nearest<'a>,
    simd: V::Token,
    wanted: usize,
    /// Candidates in no order. Selecting among them now and then is faster than a heap.
    found: Vec<Found>,
    /// Only points nearer than this are of use, and `reach` is the same for the filter.
    radius: f64,
    reach: V,
}

impl<V: Lanes> Closest<'_, V> {
    #[inline(always)]
    fn shrink(&mut self, radius: f64) {
        self.radius = radius;
        let reach = radius / self.job.index.frame.unit;
        // In `f64`, neighbours that tie with the farthest to within rounding are passed over.
        let slack = if V::Real::SLOT == f64::SLOT { -1e-13 } else { V::Real::rounding(0) };
        let tiny = if radius > 0.0 { 1.0 / V::Real::HUGE.powi(2) } else { 0.0 };
        self.reach = V::of(self.simd, reach * (1.0 + slack) + tiny);
    }

    #[inline(always)]
    fn select(&mut self) {
        let farthest = *self.found.select_nth_unstable(self.wanted - 1).1;
        self.found.truncate(self.wanted);
        self.shrink(farthest.distance());
    }
}

impl<V: Lanes> Search<V> for Closest<'_, V> {
    type Bounds = Quad<V>;

    #[inline(always)]
    fn start(&mut self, probe: &Probe<V>) {
        if self.wanted == 1 {
            let point = self.found.pop().map_or(0, Found::point);
            self.found.push(Found::new(probe.measure(point), point));
            self.shrink(self.found[0].distance());
        } else {
            self.found.clear();
            self.shrink(f64::INFINITY);
        }
    }

    #[inline(always)]
    fn bounds(
        _: &[Self; QUAD],
        packet: &Packet<V>,
        _: usize,
        boxes: &[Extent<V::Real>],
    ) -> Quad<V> {
        packet.gaps(boxes)
    }

    #[inline(always)]
    fn promise(&self, gaps: &Quad<V>, seat: usize) -> (u32, V) {
        (self.reach.above(gaps.0[seat]), V::of(self.simd, 0.0) - gaps.0[seat])
    }

    #[inline(always)]
    fn reach(&self, _: Spot) -> V {
        self.reach
    }

    #[inline(always)]
    fn offer(&mut self, probe: &Probe<V>, leaf: usize, distances: [V; TILES]) -> u32 {
        let mut vain = 0;
        for (tile, &distances) in distances.iter().enumerate() {
            let mut open = self.reach.above(distances);
            if open == 0 {
                continue;
            }
            let first = leaf * LEAF + tile * LANES;
            open &= (1 << self.job.index.cloud.len().saturating_sub(first).min(LANES)) - 1;
            if self.wanted == 1 {
                let nearness = V::of(self.simd, 0.0) - distances;
                while open != 0 {
                    let lane = nearness.highest(open);
                    let distance = probe.measure(first + lane);
                    if distance < self.radius {
                        self.found[0] = Found::new(distance, first + lane);
                        self.shrink(distance);
                    } else {
                        vain += 1;
                    }
                    open &= !(1 << lane) & self.reach.above(distances);
                }
                continue;
            }
            for lane in set_bits(open) {
                let distance = probe.measure(first + lane);
                if distance < self.radius {
                    self.found.push(Found::new(distance, first + lane));
                } else {
                    vain += 1;
                }
            }
            let spare = if self.radius.is_finite() { self.wanted / 2 } else { 0 };
            if self.found.len() >= self.wanted + spare {
                self.select();
            }
        }
        vain
    }

    #[inline(always)]
    fn finish(&mut self, out: &mut [Pair]) {
        self.found.sort_unstable();
        let mut out = out.iter_mut();
        for found in &self.found {
            let point = [found.point() as u32];
            let rows =
                if self.job.as_rows { self.job.index.cloud.members(found.point()) } else { &point };
            for (&row, pair) in rows.iter().zip(out.by_ref()) {
                *pair = [row.into(), found.distance()];
            }
        }
    }
}
