//! The steepest pair. Each point asks whether a cone, at the steepest slope so far, passes above it.

use super::relief::Relief;
use super::{Job, Packet, Pair, Probe, Search, Spot};
use crate::error::Result;
use crate::index::{Caps, Extent, TILES};
use crate::metric::Side;
use crate::simd::{Lanes, QUAD, Quad, Real};
use crate::{Envelope, Workers};

/// The queries must be the envelope's own points.
pub struct Steepest<'a> {
    pub envelope: &'a Envelope,
    /// A slope that some pair is known to reach.
    pub known: f64,
}

impl Job for Steepest<'_> {
    type Tables<'a, F: Real>
        = &'a Caps<F>
    where
        Self: 'a;
    type Search<'a, V: Lanes>
        = Climb<'a, V>
    where
        Self: 'a;

    fn tables<F: Real>(&self, workers: Workers) -> Result<&Caps<F>> {
        self.envelope.caps(workers)
    }

    #[inline(always)]
    fn search<'a, V: Lanes>(&'a self, simd: V::Token, caps: &'a Caps<V::Real>) -> Climb<'a, V> {
        let relief = Relief::new(simd, self.envelope, caps, 0.0);
        let zero = V::of(simd, 0.0);
        let mut climb =
            Climb { relief, slope: 0.0, steepness: zero, spread: zero, base: 0.0, floor: zero };
        climb.steepen(self.known);
        climb
    }

    fn side(&self) -> Side {
        Side::Lower
    }
}

pub struct Climb<'a, V: Lanes> {
    relief: Relief<'a, V>,
    slope: f64,
    steepness: V,
    spread: V,
    /// The least value at the query's own point.
    base: f64,
    floor: V,
}

impl<V: Lanes> Climb<'_, V> {
    #[inline(always)]
    fn steepen(&mut self, slope: f64) {
        let (simd, steepness) = (self.relief.simd, self.relief.steepness(slope));
        self.slope = slope;
        (self.steepness, self.spread) =
            (V::splat(simd, steepness), V::splat(simd, Relief::<V>::spread(steepness)));
    }
}

impl<V: Lanes> Search<V> for Climb<'_, V> {
    type Bounds = Quad<V>;

    #[inline(always)]
    fn start(&mut self, probe: &Probe<V>) {
        self.base = -self.relief.envelope.heights.exact[probe.query][Side::Upper as usize];
        self.floor = V::splat(self.relief.simd, self.relief.floor(self.base, Side::Lower));
    }

    #[inline(always)]
    fn bounds(
        searches: &[Self; QUAD],
        packet: &Packet<V>,
        node: usize,
        boxes: &[Extent<V::Real>],
    ) -> Quad<V> {
        let steepness = Quad(searches.each_ref().map(|search| search.steepness));
        searches[0].relief.view(packet, node, boxes).ceiling(Side::Lower, steepness)
    }

    #[inline(always)]
    fn promise(&self, ceiling: &Quad<V>, seat: usize) -> (u32, V) {
        (ceiling.0[seat].above(self.floor), ceiling.0[seat])
    }

    #[inline(always)]
    fn reach(&self, spot: Spot) -> V {
        (self.relief.heights(spot, Side::Lower) - self.floor) * self.spread
    }

    #[inline(always)]
    fn offer(&mut self, probe: &Probe<V>, leaf: usize, distances: [V; TILES]) -> u32 {
        let heights = &self.relief.envelope.heights;
        let mut vain = 0;
        for (tile, &distances) in distances.iter().enumerate() {
            let cones = self.relief.cones(leaf, tile, Side::Lower, self.steepness, distances);
            for lane in crate::simd::set_bits(cones.above(self.floor)) {
                let point = self.relief.point(leaf, tile, lane);
                let rise = heights.exact[point][Side::Lower as usize] - self.base;
                let slope = if rise > heights.noise { rise / probe.measure(point) } else { 0.0 };
                if slope > self.slope {
                    self.steepen(slope);
                } else {
                    vain += 1;
                }
            }
        }
        vain
    }

    #[inline(always)]
    fn finish(&mut self, out: &mut [Pair]) {
        out[0][0] = self.slope;
    }
}
