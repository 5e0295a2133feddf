//! A few neighbouring queries against the boxes of a node's children.
//!
//! One query's test is a long chain of dependent steps, through a square root and a division, that
//! leaves the processor idle. Neighbours visit nearly the same nodes, so four take little longer than one.

use super::Probe;
use super::ruler::{Ruler, Squares, Total, under};
use crate::Norm;
use crate::index::{Extent, Index};
use crate::metric::Side;
use crate::simd::{Arithmetic, Lanes, QUAD, Quad, Real, Row};

pub struct Packet<'a, V: Lanes> {
    pub ruler: Ruler<'a, Quad<V>>,
    /// Axis by axis.
    coordinates: Vec<Quad<V>>,
}

/// How the queries stand to a node's boxes, for [`Packet::ceiling`].
pub struct Stance<V> {
    /// One over the length to the boxes' centres, and a lower bound on that length.
    nearness: Quad<V>,
    centre: Quad<V>,
    /// Under a Hölder power, the distance is at least `intercept + rate * length` throughout each box.
    chord: Option<(Quad<V>, Quad<V>)>,
}

impl<'a, V: Lanes> Packet<'a, V> {
    #[inline(always)]
    pub fn new(simd: V::Token, index: &'a Index, side: Side) -> Self {
        Self {
            ruler: Ruler::new(simd, index, side),
            coordinates: vec![Quad::of(simd, 0.0); index.frame.dim()],
        }
    }

    #[inline(always)]
    pub fn seat(&mut self, seat: usize, probe: &Probe<V>) {
        self.ruler.margin.0[seat % QUAD] = probe.ruler.margin;
        for (quad, &x) in self.coordinates.iter_mut().zip(&probe.coordinates) {
            quad.0[seat % QUAD] = V::splat(self.ruler.simd, x);
        }
    }

    /// Lower bounds on the distances to the boxes.
    #[inline(always)]
    pub fn gaps(&self, boxes: &[Extent<V::Real>]) -> Quad<V> {
        let ruler = &self.ruler;
        ruler.raised(ruler.safe(under!(ruler.index.metric.norm, Self::length(self, boxes, -1.0))))
    }

    /// The length to each box's nearest point (`stretch` -1), centre (0) or farthest point (1).
    /// Categories always count at their nearest.
    #[inline(always)]
    fn length<T: Total>(&self, boxes: &[Extent<V::Real>], stretch: f64) -> Quad<V> {
        let ruler = &self.ruler;
        let (frame, zero, factor) =
            (&ruler.index.frame, ruler.constant(0.0), ruler.constant(stretch));
        let mut total = zero;
        for (extent, &x) in boxes[..frame.plain].iter().zip(&self.coordinates) {
            let step = ruler.load(&extent.centre) - x;
            let term = if stretch == 0.0 {
                step
            } else {
                (step.abs() + ruler.load(&extent.half) * factor).max(zero)
            };
            total = T::add(total, term);
        }
        for (axis, extent) in (frame.plain..).zip(&boxes[frame.plain..]) {
            let (step, half) =
                (ruler.load(&extent.centre) - self.coordinates[axis], ruler.load(&extent.half));
            let term = match axis < frame.numeric {
                true => ruler.harm(step, half * factor),
                false => ruler.change(axis, (step.abs() - half).max(zero)),
            };
            total = T::add(total, term);
        }
        T::length(total)
    }

    #[inline(always)]
    pub fn stance(&self, boxes: &[Extent<V::Real>]) -> Stance<V> {
        let ruler = &self.ruler;
        let (metric, zero, kept) = (&ruler.index.metric, ruler.constant(0.0), ruler.kept());
        let mut stance = Stance { nearness: zero, centre: zero, chord: None };
        if metric.norm == Norm::Euclidean {
            let length = self.length::<Squares>(boxes, 0.0);
            // The small term keeps a query at a centre from dividing by 0.
            stance.nearness = ruler.constant(1.0) / (length + ruler.constant(1.0 / V::Real::HUGE));
            stance.centre = length.mul_add(kept, ruler.margin);
        }
        if metric.holder < 1.0 {
            // A Hölder distance is concave in the length, so it lies above its chord across the box.
            let near = ruler.safe(under!(metric.norm, Self::length(self, boxes, -1.0)));
            let far = under!(metric.norm, Self::length(self, boxes, 1.0)) * ruler.constant(1.01)
                - ruler.margin;
            let start = ruler.raised(near);
            let rate = ((ruler.raised(far) - start) / (far - near)).max(zero) * kept;
            stance.chord = Some(((start * kept - rate * near) * kept, rate));
        }
        stance
    }

    /// An upper bound, over each box, on `sign * slopes . (x - centre) - lipschitz * distance(x)`.
    ///
    /// The length is convex, so it lies above any of its tangent planes. With that in its place the
    /// whole is linear, and is greatest at a corner.
    #[inline(always)]
    pub fn ceiling(
        &self,
        stance: &Stance<V>,
        boxes: &[Extent<V::Real>],
        slopes: &[Row<V::Real>],
        side: Side,
        lipschitz: Quad<V>,
    ) -> Quad<V> {
        let ruler = &self.ruler;
        let (frame, zero, sign) =
            (&ruler.index.frame, ruler.constant(0.0), ruler.constant(side.sign()));
        let (mut rise, steep) = match stance.chord {
            Some((intercept, rate)) => (zero - lipschitz * intercept, lipschitz * rate),
            None => (zero, lipschitz),
        };
        if ruler.index.metric.norm == Norm::Euclidean {
            // The tangent at the centre.
            let pull = steep * sign * stance.nearness;
            for ((extent, slope), &x) in
                boxes[..frame.plain].iter().zip(slopes).zip(&self.coordinates)
            {
                let step = x - ruler.load(&extent.centre);
                rise = step
                    .mul_add(pull, ruler.load(slope))
                    .abs()
                    .mul_add(ruler.load(&extent.half), rise);
            }
            for axis in frame.plain..frame.numeric {
                let harm =
                    ruler.harm(ruler.load(&boxes[axis].centre) - self.coordinates[axis], zero);
                let tilt = ruler.load(&slopes[axis]) - harm * pull * sign;
                rise = tilt.abs().mul_add(ruler.load(&boxes[axis].half), rise);
            }
            return rise - steep * stance.centre;
        }
        // The Manhattan norm splits by axis, and along each the best tangent is known: as steep as
        // allowed where the box lies to one side of the query, and otherwise the nearest to the plane.
        let mut fall = steep * ruler.margin;
        for (axis, (extent, &x)) in boxes.iter().zip(&self.coordinates).enumerate() {
            let (step, half) = (ruler.load(&extent.centre) - x, ruler.load(&extent.half));
            if axis >= frame.numeric {
                fall =
                    fall + steep * ruler.kept() * ruler.change(axis, (step.abs() - half).max(zero));
                continue;
            }
            // Mirrored for the upper side, so that a monotone axis always costs upwards.
            let (step, slope) = (step * sign, ruler.load(&slopes[axis]));
            let least = if axis < frame.plain { zero - steep } else { zero };
            let tangent = step.if_above(
                half,
                steep,
                (zero - half).if_above(step, least, slope.max(least).min(steep)),
            );
            rise = (slope - tangent).abs().mul_add(half, rise);
            fall = tangent.mul_add(step * ruler.kept(), fall);
        }
        rise - fall
    }
}
