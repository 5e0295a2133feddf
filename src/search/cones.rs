//! Both envelopes at one L: the highest of the cones `height - L distance` over a query.

use super::relief::{Relief, cone};
use super::{Job, Packet, Pair, Probe, Search, Spot};
use crate::error::Result;
use crate::index::{Caps, Extent, TILES};
use crate::metric::Side;
use crate::simd::{Lanes, QUAD, Quad, Real};
use crate::{Envelope, Workers};

pub struct Cones<'a> {
    pub envelope: &'a Envelope,
    pub sides: &'static [Side],
    pub lipschitz: f64,
    pub tolerance: f64,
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
        let (steepness, spread) =
            (V::splat(simd, steepness), V::splat(simd, Relief::<V>::spread(steepness)));
        let floors = [V::of(simd, f64::INFINITY); 2];
        Highest {
            job: self,
            relief,
            steepness,
            spread,
            floors,
            best: [f64::INFINITY; 2],
            witnesses: [0; 2],
        }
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
        cone(
            self.job.envelope.heights.exact[point][side as usize],
            self.job.lipschitz,
            probe.measure(point),
        )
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
    type Bounds = [Quad<V>; 2];

    #[inline(always)]
    fn start(&mut self, probe: &Probe<V>) {
        for &side in self.job.sides {
            let point = self.witnesses[side as usize];
            self.settle(side, point, self.height(probe, point, side));
        }
    }

    #[inline(always)]
    fn bounds(
        searches: &[Self; QUAD],
        packet: &Packet<V>,
        node: usize,
        boxes: &[Extent<V::Real>],
    ) -> [Quad<V>; 2] {
        let Self { job, relief, steepness, .. } = &searches[0];
        let (view, steepness) = (relief.view(packet, node, boxes), Quad([*steepness; QUAD]));
        if let [side] = *job.sides {
            return [view.ceiling(side, steepness); 2];
        }
        [view.ceiling(Side::Lower, steepness), view.ceiling(Side::Upper, steepness)]
    }

    #[inline(always)]
    fn promise(&self, bounds: &[Quad<V>; 2], seat: usize) -> (u32, V) {
        let excess = (bounds[0].0[seat] - self.floors[0]).max(bounds[1].0[seat] - self.floors[1]);
        (excess.above(V::of(self.relief.simd, 0.0)), excess)
    }

    #[inline(always)]
    fn reach(&self, spot: Spot) -> V {
        let (lower, upper) =
            (self.relief.heights(spot, Side::Lower), self.relief.heights(spot, Side::Upper));
        (lower - self.floors[0]).max(upper - self.floors[1]) * self.spread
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
