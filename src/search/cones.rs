//! Both envelopes at one L: the highest of the cones `height - L distance` over a query.

use super::{Job, Pair, Probe, Search};
use crate::error::Result;
use crate::index::{Caps, Extent, LEAF, TILES};
use crate::metric::Side;
use crate::simd::{LANES, Lanes, Real, Row};
use crate::{Envelope, Workers};

pub struct Cones<'a> {
    pub envelope: &'a Envelope,
    pub sides: &'static [Side],
    pub lipschitz: f64,
    pub tolerance: f64,
}

/// An envelope's values, as the filters of one precision see them.
pub struct Relief<'a, V: Lanes> {
    pub envelope: &'a Envelope,
    pub caps: &'a Caps<V::Real>,
    pub simd: V::Token,
    /// Added to a height to get the floor that a cone must pass in the filter.
    allowance: f64,
    leaves: &'a [[[Row<V::Real>; TILES]; 2]],
}

impl<'a, V: Lanes> Relief<'a, V> {
    pub fn new(simd: V::Token, envelope: &'a Envelope, caps: &'a Caps<V::Real>, tolerance: f64) -> Self {
        let heights = &envelope.heights;
        let constant = heights.peak[0] == -heights.peak[1];
        let rounding = if constant { 0.0 } else { V::Real::rounding(envelope.index.frame.dim()) * heights.unit };
        // Ties would otherwise all be visited, and there can be as many as there are pairs.
        let noise = if V::Real::SLOT == f64::SLOT { heights.noise } else { 0.0 };
        Self { envelope, caps, simd, allowance: (tolerance.max(noise) - rounding) / heights.unit, leaves: &caps.leaves }
    }

    /// L for the filters. A smaller one only lets more through.
    #[inline(always)]
    pub fn steepness(&self, lipschitz: f64) -> V::Real {
        let scaled = lipschitz * (self.envelope.index.frame.unit / self.envelope.heights.unit);
        V::Real::of(scaled.min(V::Real::HUGE))
    }

    /// How far a cone reaches for each unit of its height.
    #[inline(always)]
    pub fn spread(steepness: V::Real) -> V::Real {
        let spread = (1.0 + V::Real::rounding(0)) / steepness.wide();
        V::Real::of(spread.min(<V::Real as num_traits::Float>::max_value().wide()))
    }

    /// The scaled heights of a leaf's points.
    #[inline(always)]
    pub fn heights(&self, leaf: usize, side: Side) -> [V; TILES] {
        let [first, second] = &self.leaves[leaf][side as usize];
        [V::load(self.simd, first), V::load(self.simd, second)]
    }

    /// What a cone must exceed in the filter if it is to exceed `height` exactly.
    #[inline(always)]
    pub fn floor(&self, height: f64, side: Side) -> V::Real {
        let scaled = self.envelope.heights.scaled(height, side) + self.allowance;
        let scaled = scaled.clamp(-f64::MAX, 4.0);
        V::Real::of(scaled - 2.0 * V::Real::rounding(0) * scaled.abs() - 1.0 / V::Real::HUGE.powi(2))
    }

    /// Upper bounds on the cones of a leaf's points.
    #[inline(always)]
    pub fn cones(&self, leaf: usize, tile: usize, side: Side, steepness: V, distances: V) -> V {
        V::load(self.simd, &self.leaves[leaf][side as usize][tile]) - steepness * distances
    }

    /// The point in a lane. Lanes past the last point repeat it.
    #[inline(always)]
    pub fn point(&self, leaf: usize, tile: usize, lane: usize) -> usize {
        (leaf * LEAF + tile * LANES + lane).min(self.envelope.heights.exact.len() - 1)
    }

    #[inline(always)]
    pub fn view<'n>(&self, probe: &'n Probe<V>, node: usize, boxes: &'n [Extent<V::Real>]) -> View<'n, V>
    where
        'a: 'n,
    {
        let stance = if self.caps.sloped_axes > 0 { Some(probe.stance(boxes)) } else { None };
        View { caps: self.caps, probe, node, boxes, gaps: probe.gaps(boxes), stance }
    }
}

/// A node's children as a query sees them.
pub struct View<'n, V: Lanes> {
    caps: &'n Caps<V::Real>,
    probe: &'n Probe<'n, V>,
    node: usize,
    boxes: &'n [Extent<V::Real>],
    gaps: V,
    stance: Option<super::probe::Stance<V>>,
}

impl<V: Lanes> View<'_, V> {
    /// An upper bound on the cones under each child.
    #[inline(always)]
    pub fn ceiling(&self, side: Side, steepness: V) -> V {
        let (ceiling, simd) = (&self.caps.ceilings[self.node][side as usize], self.probe.simd);
        let flat = V::load(simd, &ceiling.flat) - steepness * self.gaps;
        let Some(stance) = &self.stance else { return flat };
        let rise = self.probe.ceiling(stance, self.boxes, self.caps.slopes(self.node), side, steepness);
        let sloped = V::load(simd, &ceiling.sloped) + rise;
        // Not `min`: where a plane overflows, the flat bound must stand.
        flat.if_above(sloped, sloped, flat)
    }
}

/// `height - lipschitz * distance`, with infinity times 0 taken as 0.
#[inline(always)]
pub fn cone(height: f64, lipschitz: f64, distance: f64) -> f64 {
    if distance > 0.0 { height - lipschitz * distance } else { height }
}

impl Job for Cones<'_> {
    type Tables<'a, F: Real>
        = &'a Caps<F>
    where
        Self: 'a;
    type Search<'a, V: Lanes>
        = Highest<'a, V>
    where
        Self: 'a;

    fn tables<F: Real>(&self, workers: Workers) -> Result<&Caps<F>> {
        self.envelope.caps(workers)
    }

    #[inline(always)]
    fn search<'a, V: Lanes>(&'a self, simd: V::Token, caps: &'a Caps<V::Real>) -> Highest<'a, V> {
        let relief = Relief::new(simd, self.envelope, caps, self.tolerance);
        let steepness = relief.steepness(self.lipschitz);
        let (steepness, spread) = (V::splat(simd, steepness), V::splat(simd, Relief::<V>::spread(steepness)));
        let floors = [V::of(simd, f64::INFINITY); 2];
        Highest { job: self, relief, steepness, spread, floors, best: [f64::INFINITY; 2], witnesses: [0; 2] }
    }

    fn side(&self) -> Side {
        self.sides[0]
    }
}

pub struct Highest<'a, V: Lanes> {
    job: &'a Cones<'a>,
    relief: Relief<'a, V>,
    steepness: V,
    spread: V,
    /// For each side: the highest cone so far, its floor in the filter, and its point. A side that
    /// is not searched stays at infinity, which nothing passes.
    best: [f64; 2],
    floors: [V; 2],
    witnesses: [usize; 2],
}

impl<V: Lanes> Highest<'_, V> {
    #[inline(always)]
    fn height(&self, probe: &Probe<V>, point: usize, side: Side) -> f64 {
        cone(self.job.envelope.heights.exact[point][side as usize], self.job.lipschitz, probe.measure(point))
    }

    #[inline(always)]
    fn settle(&mut self, side: Side, point: usize, height: f64) {
        // Under an infinite L only a point at no distance counts, and it reaches the lowest value.
        let lowest = -self.job.envelope.heights.peak[1 - side as usize];
        let bar = match height == f64::NEG_INFINITY && self.job.lipschitz == f64::INFINITY {
            true => lowest - lowest.abs() - self.job.envelope.heights.unit - self.job.tolerance,
            false => height,
        };
        self.floors[side as usize] = V::splat(self.relief.simd, self.relief.floor(bar, side));
        (self.best[side as usize], self.witnesses[side as usize]) = (height, point);
    }
}

impl<V: Lanes> Search<V> for Highest<'_, V> {
    type Bounds = [V; 2];

    #[inline(always)]
    fn start(&mut self, probe: &Probe<V>) {
        for &side in self.job.sides {
            let point = self.witnesses[side as usize];
            self.settle(side, point, self.height(probe, point, side));
        }
    }

    #[inline(always)]
    fn bounds(&self, probe: &Probe<V>, node: usize, boxes: &[Extent<V::Real>]) -> [V; 2] {
        let view = self.relief.view(probe, node, boxes);
        if let [side] = *self.job.sides {
            return [view.ceiling(side, self.steepness); 2];
        }
        [view.ceiling(Side::Lower, self.steepness), view.ceiling(Side::Upper, self.steepness)]
    }

    #[inline(always)]
    fn promise(&self, bounds: &[V; 2]) -> (u32, V) {
        let excess = (bounds[0] - self.floors[0]).max(bounds[1] - self.floors[1]);
        (excess.above(V::of(self.relief.simd, 0.0)), excess)
    }

    #[inline(always)]
    fn reach(&self, leaf: usize) -> [V; TILES] {
        let (lower, upper) = (self.relief.heights(leaf, Side::Lower), self.relief.heights(leaf, Side::Upper));
        let mut reach = lower;
        for tile in 0..TILES {
            reach[tile] = (lower[tile] - self.floors[0]).max(upper[tile] - self.floors[1]) * self.spread;
        }
        reach
    }

    #[inline(always)]
    fn offer(&mut self, probe: &Probe<V>, leaf: usize, distances: [V; TILES]) -> u32 {
        let mut vain = 0;
        for side in Side::BOTH {
            for (tile, &distances) in distances.iter().enumerate() {
                let cones = self.relief.cones(leaf, tile, side, self.steepness, distances);
                let mut open = cones.above(self.floors[side as usize]);
                while open != 0 {
                    let lane = cones.highest(open);
                    open ^= 1 << lane;
                    let point = self.relief.point(leaf, tile, lane);
                    if point == self.witnesses[side as usize] {
                        continue;
                    }
                    let height = self.height(probe, point, side);
                    if height > self.best[side as usize] {
                        self.settle(side, point, height);
                        open &= cones.above(self.floors[side as usize]);
                    } else {
                        vain += 1;
                    }
                }
            }
        }
        vain
    }

    #[inline(always)]
    fn finish(&mut self, out: &mut [Pair]) {
        for &side in self.job.sides {
            out[0][side as usize] = side.sign() * self.best[side as usize];
        }
    }
}
