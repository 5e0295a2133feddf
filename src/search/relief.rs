//! What the searches over values share.

use super::Spot;
use super::packet::{Packet, Stance};
use crate::Envelope;
use crate::index::{Caps, Extent, LEAF, TILES};
use crate::metric::Side;
use crate::simd::{Arithmetic, LANES, Lanes, Quad, Real, Row};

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
    pub fn new(
        simd: V::Token,
        envelope: &'a Envelope,
        caps: &'a Caps<V::Real>,
        tolerance: f64,
    ) -> Self {
        let heights = &envelope.heights;
        let constant = heights.peak[0] == -heights.peak[1];
        let rounding = if constant {
            0.0
        } else {
            V::Real::rounding(envelope.index.frame.dim()) * heights.unit
        };
        // Ties would otherwise all be visited, and there can be as many as there are pairs.
        let noise = if V::Real::SLOT == f64::SLOT { heights.noise } else { 0.0 };
        Self {
            envelope,
            caps,
            simd,
            allowance: (tolerance.max(noise) - rounding) / heights.unit,
            leaves: &caps.leaves,
        }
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

    /// The greatest scaled height in each lane of a spot.
    #[inline(always)]
    pub fn heights(&self, spot: Spot, side: Side) -> V {
        match spot {
            Spot::Tile { leaf, tile } => {
                V::load(self.simd, &self.leaves[leaf][side as usize][tile])
            }
            Spot::Node(node) => V::load(self.simd, &self.caps.ceilings[node][side as usize].flat),
        }
    }

    /// What a cone must exceed in the filter if it is to exceed `height` exactly.
    #[inline(always)]
    pub fn floor(&self, height: f64, side: Side) -> V::Real {
        let scaled = self.envelope.heights.scaled(height, side) + self.allowance;
        let scaled = scaled.clamp(-f64::MAX, 4.0);
        V::Real::of(
            scaled - 2.0 * V::Real::rounding(0) * scaled.abs() - 1.0 / V::Real::HUGE.powi(2),
        )
    }

    /// Upper bounds on the cones of a leaf's points.
    #[inline(always)]
    pub fn cones(&self, leaf: usize, tile: usize, side: Side, steepness: V, distances: V) -> V {
        self.heights(Spot::Tile { leaf, tile }, side) - steepness * distances
    }

    /// The point in a lane. Lanes past the last point repeat it.
    #[inline(always)]
    pub fn point(&self, leaf: usize, tile: usize, lane: usize) -> usize {
        (leaf * LEAF + tile * LANES + lane).min(self.envelope.heights.exact.len() - 1)
    }

    #[inline(always)]
    pub fn view<'n>(
        &self,
        packet: &'n Packet<V>,
        node: usize,
        boxes: &'n [Extent<V::Real>],
    ) -> View<'n, V>
    where
        'a: 'n,
    {
        let stance = if self.caps.sloped_axes > 0 { Some(packet.stance(boxes)) } else { None };
        View { caps: self.caps, packet, node, boxes, gaps: packet.gaps(boxes), stance }
    }
}

/// A node's children as a packet sees them.
pub struct View<'n, V: Lanes> {
    caps: &'n Caps<V::Real>,
    packet: &'n Packet<'n, V>,
    node: usize,
    boxes: &'n [Extent<V::Real>],
    gaps: Quad<V>,
    stance: Option<Stance<V>>,
}

impl<V: Lanes> View<'_, V> {
    /// An upper bound on the cones under each child.
    #[inline(always)]
    pub fn ceiling(&self, side: Side, steepness: Quad<V>) -> Quad<V> {
        let (ceiling, ruler) = (&self.caps.ceilings[self.node][side as usize], &self.packet.ruler);
        let flat = ruler.load(&ceiling.flat) - steepness * self.gaps;
        let Some(stance) = &self.stance else { return flat };
        let rise =
            self.packet.ceiling(stance, self.boxes, self.caps.slopes(self.node), side, steepness);
        let sloped = ruler.load(&ceiling.sloped) + rise;
        // Not `min`: where a plane overflows, the flat bound must stand.
        flat.if_above(sloped, sloped, flat)
    }
}

/// `height - lipschitz * distance`, with infinity times 0 taken as 0.
#[inline(always)]
pub fn cone(height: f64, lipschitz: f64, distance: f64) -> f64 {
    if distance > 0.0 { height - lipschitz * distance } else { height }
}
