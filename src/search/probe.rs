//! One query against the points of a leaf.

use super::ruler::{Ruler, Total, under};
use super::{Search, Spot};
use crate::Norm;
use crate::index::{Coarse, Index, TILES, Tiles};
use crate::metric::Side;
use crate::simd::{Lanes, Real, Row};

pub struct Probe<'a, V: Lanes> {
    /// The query's number in its cloud.
    pub query: usize,
    pub ruler: Ruler<'a, V>,
    /// The query in the frame, exactly and in the filter's precision.
    pub placed: Vec<f64>,
    pub coordinates: Vec<V::Real>,
    exact: &'a [f64],
    sieve: Sieve<V>,
}

/// Compares totals with reaches. It takes no square root, which would cost as much as all the rest.
#[derive(Clone, Copy)]
pub struct Sieve<V: Lanes> {
    squared: bool,
    holder: Option<V::Real>,
    /// A computed length is at most `gain * length + offset`.
    gain: V,
    offset: V,
}

impl<V: Lanes> Sieve<V> {
    /// A bit for each lane that could lie within its reach.
    #[inline(always)]
    pub fn within(&self, simd: V::Token, total: V, reach: V) -> u32 {
        if let Some(holder) = self.holder {
            let length =
                (if self.squared { total.sqrt() } else { total } - self.offset) / self.gain;
            return reach.above(length.max(V::of(simd, 0.0)).power_below(holder));
        }
        let length = reach.mul_add(self.gain, self.offset);
        if self.squared { length * length.abs() } else { length }.above(total)
    }
}

impl<'a, V: Lanes> Probe<'a, V> {
    #[inline(always)]
    pub fn new(simd: V::Token, index: &'a Index, side: Side) -> Self {
        let (dim, metric) = (index.frame.dim(), &index.metric);
        let sieve = Sieve {
            squared: metric.norm == Norm::Euclidean,
            holder: (metric.holder < 1.0).then_some(V::Real::of(metric.holder)),
            gain: V::of(simd, 1.0 + 2.0 * V::Real::rounding(dim)),
            offset: V::of(simd, 0.0),
        };
        let (placed, coordinates) = (vec![0.0; dim], vec![V::Real::of(0.0); dim]);
        Self {
            query: 0,
            ruler: Ruler::new(simd, index, side),
            placed,
            coordinates,
            exact: &[],
            sieve,
        }
    }

    /// Turns to a query. Returns false if it lies too far out for this precision.
    #[inline(always)]
    pub fn aim(&mut self, query: usize, exact: &'a [f64]) -> bool {
        let frame = &self.ruler.index.frame;
        (self.query, self.exact) = (query, exact);
        frame.place(exact, &mut self.placed);
        self.coordinates.iter_mut().zip(&self.placed).for_each(|(out, &x)| *out = V::Real::of(x));
        let size =
            self.ruler.index.metric.norm.of(self.placed[..frame.numeric].iter().map(|x| x.abs()));
        // The last term stands for squares that underflow.
        let margin = V::Real::rounding(frame.dim()) * size + 2.0 / V::Real::HUGE;
        (self.ruler.margin, self.sieve.offset) =
            (self.ruler.constant(-margin), self.ruler.constant(1.5 * margin));
        let codes_fit = self.placed[frame.numeric..].iter().all(|x| x.abs() <= V::Real::HUGE);
        V::Real::SLOT == f64::SLOT || size <= V::Real::HUGE && codes_fit
    }

    /// The sieve for totals on the coarse grid.
    #[inline(always)]
    pub fn coarse_sieve(&self, coarse: &Coarse) -> Sieve<V> {
        let scale = self.ruler.constant(coarse.scale * (1.0 + 1e-5));
        let offset = self.sieve.offset.mul_add(scale, self.ruler.constant(coarse.blur));
        Sieve { gain: self.sieve.gain * scale, offset, ..self.sieve }
    }

    /// The exact distance to a point, in the metric's own units.
    #[inline(always)]
    pub fn measure(&self, point: usize) -> f64 {
        let Ruler { index, side, .. } = self.ruler;
        index.metric.distance(index.cloud.point(point), self.exact, side)
    }

    /// Offers a leaf to the search if any of its points is within reach, and returns the reply.
    #[inline(always)]
    pub fn visit(&self, tiles: &Tiles<V::Real>, leaf: usize, search: &mut impl Search<V>) -> u32 {
        let ruler = &self.ruler;
        let mut totals = under!(ruler.index.metric.norm, Self::totals(self, tiles.leaf(leaf)));
        let mut within = 0;
        for (tile, &total) in totals.iter().enumerate() {
            within |= self.sieve.within(ruler.simd, total, search.reach(Spot::Tile { leaf, tile }));
        }
        if within == 0 {
            return 0;
        }
        for total in &mut totals {
            *total =
                ruler.raised(ruler.safe(if self.sieve.squared { total.sqrt() } else { *total }));
        }
        search.offer(self, leaf, totals)
    }

    #[inline(always)]
    fn totals<T: Total>(&self, leaf: &[[Row<V::Real>; TILES]]) -> [V; TILES] {
        let ruler = &self.ruler;
        let (frame, zero) = (&ruler.index.frame, ruler.constant(0.0));
        let mut totals = [zero; TILES];
        for (rows, &x) in leaf[..frame.plain].iter().zip(&self.coordinates) {
            for (total, row) in totals.iter_mut().zip(rows) {
                *total = T::add(*total, ruler.load(row) - V::splat(ruler.simd, x));
            }
        }
        for (axis, rows) in (frame.plain..).zip(&leaf[frame.plain..]) {
            for (total, row) in totals.iter_mut().zip(rows) {
                let step = ruler.load(row) - V::splat(ruler.simd, self.coordinates[axis]);
                let term = if axis < frame.numeric {
                    ruler.harm(step, zero)
                } else {
                    ruler.change(axis, step.abs())
                };
                *total = T::add(*total, term);
            }
        }
        totals
    }
}
