//! A query, and vector lower bounds on its distance to points and boxes under any metric.
//!
//! Rounding moves a coordinate by a fraction of its size, and a point's size is at most the query's
//! plus their distance. So a computed distance, less a fraction of itself and of the query's size, is
//! never too large. Outliers among the points cost the other queries nothing.

use crate::Norm;
use super::Search;
use crate::index::{Coarse, Extent, Index, TILES, Tiles};
use crate::metric::Side;
use crate::simd::{Lanes, Real, Row};

pub struct Probe<'a, V: Lanes> {
    pub simd: V::Token,
    /// The query's number in its cloud.
    pub query: usize,
    index: &'a Index,
    side: Side,
    exact: &'a [f64],
    placed: Vec<f64>,
    coordinates: Vec<V::Real>,
    /// What is left of a computed length, and what is then added to it.
    kept: V,
    margin: V,
    sieve: Sieve<V>,
}

/// Compares totals with reaches. It takes no square root, which would cost as much as all the rest.
#[derive(Clone, Copy)]
pub struct Sieve<V: Lanes> {
    squared: bool,
    holder: V::Real,
    /// A computed length is at most `gain * length + offset`.
    gain: V,
    offset: V,
    zero: V,
}

impl<V: Lanes> Sieve<V> {
    /// Whether any point could lie within its reach.
    #[inline(always)]
    pub fn passes(&self, totals: [V; TILES], reach: [V; TILES]) -> bool {
        self.within(totals[0], reach[0]) | self.within(totals[1], reach[1]) != 0
    }

    #[inline(always)]
    fn within(&self, total: V, reach: V) -> u32 {
        if self.holder != V::Real::of(1.0) {
            let length = if self.squared { total.sqrt() } else { total };
            return reach.above(((length - self.offset) / self.gain).max(self.zero).power_below(self.holder));
        }
        let length = reach.mul_add(self.gain, self.offset);
        if self.squared { length * length.abs() } else { length }.above(total)
    }
}

/// A norm, as the running total of its terms.
trait Total {
    fn add<V: Lanes>(total: V, term: V) -> V;
    #[inline(always)]
    fn length<V: Lanes>(total: V) -> V {
        total
    }
}

struct Squares;
struct Sizes;
struct Largest;

impl Total for Squares {
    #[inline(always)]
    fn add<V: Lanes>(total: V, term: V) -> V {
        term.mul_add(term, total)
    }
    #[inline(always)]
    fn length<V: Lanes>(total: V) -> V {
        total.sqrt()
    }
}

impl Total for Sizes {
    #[inline(always)]
    fn add<V: Lanes>(total: V, term: V) -> V {
        total + term.abs()
    }
}

impl Total for Largest {
    #[inline(always)]
    fn add<V: Lanes>(total: V, term: V) -> V {
        total.max(term.abs())
    }
}

/// Calls a function that is generic over [`Total`] with the one for a norm.
macro_rules! under {
    ($norm:expr, $($function:ident)::+($($argument:expr),*)) => {
        match $norm {
            Norm::Euclidean => $($function)::+::<Squares>($($argument),*),
            Norm::Manhattan => $($function)::+::<Sizes>($($argument),*),
            Norm::Chebyshev => $($function)::+::<Largest>($($argument),*),
        }
    };
}

/// How a query stands to a node's boxes, for [`Probe::ceiling`].
#[derive(Clone, Copy)]
pub struct Stance<V> {
    /// The length to the boxes' centres, or 0 if the norm has no use for it.
    centre: V,
    /// The distance is at least `intercept + rate * length` throughout each box.
    intercept: V,
    rate: V,
}

impl<'a, V: Lanes> Probe<'a, V> {
    #[inline(always)]
    pub fn new(simd: V::Token, index: &'a Index, side: Side) -> Self {
        let dim = index.frame.dim();
        let (placed, coordinates) = (vec![0.0; dim], vec![V::Real::of(0.0); dim]);
        let kept = V::of(simd, 1.0 - V::Real::rounding(dim));
        let sieve = Sieve {
            squared: index.metric.norm == Norm::Euclidean,
            holder: V::Real::of(index.metric.holder),
            gain: V::of(simd, 1.0 + 2.0 * V::Real::rounding(dim)),
            offset: kept,
            zero: V::of(simd, 0.0),
        };
        Self { simd, query: 0, index, side, exact: &[], placed, coordinates, kept, margin: kept, sieve }
    }

    /// Turns to a query. Returns false if it lies too far out for this precision.
    #[inline(always)]
    pub fn aim(&mut self, query: usize, exact: &'a [f64]) -> bool {
        let Index { frame, metric, .. } = self.index;
        (self.query, self.exact) = (query, exact);
        frame.place(exact, &mut self.placed);
        self.coordinates.iter_mut().zip(&self.placed).for_each(|(out, &x)| *out = V::Real::of(x));
        let size = metric.norm.of(self.placed[..frame.numeric].iter().map(|x| x.abs()));
        // The last term stands for squares that underflow.
        self.margin = V::of(self.simd, -(V::Real::rounding(frame.dim()) * size + 2.0 / V::Real::HUGE));
        self.sieve.offset = self.margin * self.constant(-1.5);
        let codes_fit = self.placed[frame.numeric..].iter().all(|x| x.abs() <= V::Real::HUGE);
        V::Real::SLOT == f64::SLOT || size <= V::Real::HUGE && codes_fit
    }

    pub fn placed(&self) -> &[f64] {
        &self.placed
    }

    /// The sieve for totals on the coarse grid.
    #[inline(always)]
    pub fn coarse_sieve(&self, coarse: &Coarse) -> Sieve<V> {
        let scale = self.constant(coarse.scale * (1.0 + 1e-5));
        let offset = self.sieve.offset.mul_add(scale, self.constant(coarse.blur));
        Sieve { gain: self.sieve.gain * scale, offset, ..self.sieve }
    }

    /// The exact distance to a point, in the metric's own units.
    #[inline(always)]
    pub fn measure(&self, point: usize) -> f64 {
        self.index.metric.distance(self.index.cloud.point(point), self.exact, self.side)
    }

    #[inline(always)]
    fn constant(&self, x: f64) -> V {
        V::of(self.simd, x)
    }

    #[inline(always)]
    fn at(&self, axis: usize) -> V {
        V::splat(self.simd, self.coordinates[axis])
    }

    #[inline(always)]
    fn load(&self, row: &Row<V::Real>) -> V {
        V::load(self.simd, row)
    }

    /// The part of a step from the query along a monotone axis that costs something, less `slack`.
    #[inline(always)]
    fn harm(&self, step: V, slack: V) -> V {
        step.mul_add(self.constant(self.side.sign()), slack).max(self.constant(0.0))
    }

    /// The cost of a gap between two codes.
    #[inline(always)]
    fn change(&self, axis: usize, gap: V) -> V {
        gap.min(self.constant(1.0)) * self.constant(self.index.frame.axes[axis].weight)
    }

    #[inline(always)]
    fn safe(&self, length: V) -> V {
        length.mul_add(self.kept, self.margin).max(self.constant(0.0))
    }

    #[inline(always)]
    fn raised(&self, length: V) -> V {
        let holder = self.index.metric.holder;
        if holder == 1.0 { length } else { length.power_below(V::Real::of(holder)) * self.kept }
    }

    /// Offers a leaf to the search if any of its points is within reach, and returns the reply.
    #[inline(always)]
    pub fn visit(&self, tiles: &Tiles<V::Real>, leaf: usize, search: &mut impl Search<V>) -> Option<u32> {
        let mut totals = under!(self.index.metric.norm, Self::totals(self, tiles.leaf(leaf)));
        if !self.sieve.passes(totals, search.reach(leaf)) {
            return None;
        }
        for total in &mut totals {
            *total = self.raised(self.safe(if self.sieve.squared { total.sqrt() } else { *total }));
        }
        Some(search.offer(self, leaf, totals))
    }

    #[inline(always)]
    fn totals<T: Total>(&self, leaf: &[[Row<V::Real>; TILES]]) -> [V; TILES] {
        let (frame, zero) = (&self.index.frame, self.constant(0.0));
        let mut totals = [zero; TILES];
        for (rows, &x) in leaf[..frame.plain].iter().zip(&self.coordinates) {
            for (total, row) in totals.iter_mut().zip(rows) {
                *total = T::add(*total, self.load(row) - V::splat(self.simd, x));
            }
        }
        for (axis, rows) in (frame.plain..).zip(&leaf[frame.plain..]) {
            for (total, row) in totals.iter_mut().zip(rows) {
                let step = self.load(row) - self.at(axis);
                let term = if axis < frame.numeric { self.harm(step, zero) } else { self.change(axis, step.abs()) };
                *total = T::add(*total, term);
            }
        }
        totals
    }

    /// Lower bounds on the distances to the boxes.
    #[inline(always)]
    pub fn gaps(&self, boxes: &[Extent<V::Real>]) -> V {
        self.raised(self.safe(under!(self.index.metric.norm, Self::length(self, boxes, -1.0))))
    }

    /// The length to each box's nearest point (`stretch` -1), centre (0) or farthest point (1).
    /// Categories always count at their nearest.
    #[inline(always)]
    fn length<T: Total>(&self, boxes: &[Extent<V::Real>], stretch: f64) -> V {
        let frame = &self.index.frame;
        let (zero, factor) = (self.constant(0.0), self.constant(stretch));
        let mut total = zero;
        for (extent, &x) in boxes[..frame.plain].iter().zip(&self.coordinates) {
            let step = self.load(&extent.centre) - V::splat(self.simd, x);
            let term = if stretch == 0.0 { step } else { self.load(&extent.half).mul_add(factor, step.abs()).max(zero) };
            total = T::add(total, term);
        }
        for (axis, extent) in (frame.plain..).zip(&boxes[frame.plain..]) {
            let (step, half) = (self.load(&extent.centre) - self.at(axis), self.load(&extent.half));
            let term = match axis < frame.numeric {
                true => self.harm(step, half * factor),
                false => self.change(axis, (step.abs() - half).max(zero)),
            };
            total = T::add(total, term);
        }
        T::length(total)
    }

    #[inline(always)]
    pub fn stance(&self, boxes: &[Extent<V::Real>]) -> Stance<V> {
        let metric = &self.index.metric;
        let zero = self.constant(0.0);
        let centre = if metric.norm == Norm::Euclidean { self.length::<Squares>(boxes, 0.0) } else { zero };
        if metric.holder == 1.0 {
            return Stance { centre, intercept: zero, rate: self.constant(1.0) };
        }
        // A Hölder distance is concave in the length, so it lies above its chord across the box.
        let near = self.safe(under!(metric.norm, Self::length(self, boxes, -1.0)));
        let far = under!(metric.norm, Self::length(self, boxes, 1.0)) * self.constant(1.01) - self.margin;
        let start = self.raised(near);
        let rate = ((self.raised(far) - start) / (far - near)).max(zero) * self.kept;
        Stance { centre, intercept: (start * self.kept - rate * near) * self.kept, rate }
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
        lipschitz: V,
    ) -> V {
        let (frame, zero) = (&self.index.frame, self.constant(0.0));
        let sign = self.constant(side.sign());
        let steep = lipschitz * stance.rate;
        let mut rise = zero;
        if self.index.metric.norm == Norm::Euclidean {
            // The tangent at the centre. The small term keeps its slope at most `steep`.
            let pull = steep / (stance.centre + self.constant(1.0 / V::Real::HUGE));
            let signed = pull * sign;
            for ((extent, slope), &x) in boxes[..frame.plain].iter().zip(slopes).zip(&self.coordinates) {
                let step = V::splat(self.simd, x) - self.load(&extent.centre);
                rise = step.mul_add(signed, self.load(slope)).abs().mul_add(self.load(&extent.half), rise);
            }
            for axis in frame.plain..frame.numeric {
                let harm = self.harm(self.load(&boxes[axis].centre) - self.at(axis), zero);
                rise = (self.load(&slopes[axis]) - harm * pull).abs().mul_add(self.load(&boxes[axis].half), rise);
            }
            return rise - steep * stance.centre.mul_add(self.kept, self.margin) - lipschitz * stance.intercept;
        }
        // The Manhattan norm splits by axis, and along each the best tangent is known: as steep as
        // allowed where the box lies to one side of the query, and otherwise the nearest to the plane.
        let mut fall = steep * self.margin;
        for (axis, extent) in boxes.iter().enumerate() {
            let (step, half) = (self.load(&extent.centre) - self.at(axis), self.load(&extent.half));
            if axis >= frame.numeric {
                fall = fall + steep * self.kept * self.change(axis, (step.abs() - half).max(zero));
                continue;
            }
            // Mirrored for the upper side, so that a monotone axis always costs upwards.
            let (step, slope) = (step * sign, self.load(&slopes[axis]));
            let least = if axis < frame.plain { zero - steep } else { zero };
            let tangent = step.if_above(half, steep, (zero - half).if_above(step, least, slope.max(least).min(steep)));
            rise = (slope - tangent).abs().mul_add(half, rise);
            fall = fall + (tangent * step).min(tangent * step * self.kept);
        }
        rise - fall - lipschitz * stance.intercept
    }
}
