//! The parts of a vector distance that points and boxes share.
//!
//! Rounding moves a coordinate by a fraction of its size, and a point's size is at most the query's
//! plus their distance. So a computed length, less a fraction of itself and of the query's size, is
//! never too large. Outliers among the points cost the other queries nothing.

use crate::index::Index;
use crate::metric::Side;
use crate::simd::{Arithmetic, Real, Row};

/// A norm, as the running total of its terms.
pub trait Total {
    fn add<V: Arithmetic>(total: V, term: V) -> V;
    #[inline(always)]
    fn length<V: Arithmetic>(total: V) -> V {
        total
    }
}

pub struct Squares;
pub struct Sizes;
pub struct Largest;

impl Total for Squares {
    #[inline(always)]
    fn add<V: Arithmetic>(total: V, term: V) -> V {
        term.mul_add(term, total)
    }
    #[inline(always)]
    fn length<V: Arithmetic>(total: V) -> V {
        total.sqrt()
    }
}

impl Total for Sizes {
    #[inline(always)]
    fn add<V: Arithmetic>(total: V, term: V) -> V {
        total + term.abs()
    }
}

impl Total for Largest {
    #[inline(always)]
    fn add<V: Arithmetic>(total: V, term: V) -> V {
        total.max(term.abs())
    }
}

/// Calls a function that is generic over [`Total`] with the one for a norm.
macro_rules! under {
    ($norm:expr, $($function:ident)::+($($argument:expr),*)) => {
        match $norm {
            $crate::Norm::Euclidean => $($function)::+::<$crate::search::ruler::Squares>($($argument),*),
            $crate::Norm::Manhattan => $($function)::+::<$crate::search::ruler::Sizes>($($argument),*),
            $crate::Norm::Chebyshev => $($function)::+::<$crate::search::ruler::Largest>($($argument),*),
        }
    };
}
pub(super) use under;

#[derive(Clone, Copy)]
pub struct Ruler<'a, V: Arithmetic> {
    pub simd: V::Token,
    pub index: &'a Index,
    pub side: Side,
    /// The share of a computed length that is sure.
    pub kept: V::Real,
    /// What is then added to it, which is negative.
    pub margin: V,
}

impl<'a, V: Arithmetic> Ruler<'a, V> {
    #[inline(always)]
    pub fn new(simd: V::Token, index: &'a Index, side: Side) -> Self {
        let kept = V::Real::of(1.0 - V::Real::rounding(index.frame.dim()));
        Self { simd, index, side, kept, margin: V::of(simd, 0.0) }
    }

    #[inline(always)]
    pub fn constant(&self, x: f64) -> V {
        V::of(self.simd, x)
    }

    #[inline(always)]
    pub fn load(&self, row: &Row<V::Real>) -> V {
        V::load(self.simd, row)
    }

    #[inline(always)]
    pub fn kept(&self) -> V {
        V::splat(self.simd, self.kept)
    }

    /// The part of a step from the query along a monotone axis that costs something, plus `slack`.
    #[inline(always)]
    pub fn harm(&self, step: V, slack: V) -> V {
        step.mul_add(self.constant(self.side.sign()), slack).max(self.constant(0.0))
    }

    /// The cost of a gap between two codes.
    #[inline(always)]
    pub fn change(&self, axis: usize, gap: V) -> V {
        gap.min(self.constant(1.0)) * self.constant(self.index.frame.axes[axis].weight)
    }

    /// A lower bound on the length that was computed as this.
    #[inline(always)]
    pub fn safe(&self, length: V) -> V {
        length.mul_add(self.kept(), self.margin).max(self.constant(0.0))
    }

    /// A lower bound on the distance for a length.
    #[inline(always)]
    pub fn raised(&self, length: V) -> V {
        let holder = self.index.metric.holder;
        if holder == 1.0 { length } else { length.power_below(V::Real::of(holder)) * self.kept() }
    }
}
