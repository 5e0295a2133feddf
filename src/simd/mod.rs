//! Sixteen lanes of `f32` or `f64`, on the instructions that the processor has.
//!
//! Every operation here rounds the same way on every instruction set, fused multiply-add included.
//! That is why even the approximate searches give the same bits everywhere.
//!
//! Code that uses lanes must be inlined into [`dispatch`] to get those instructions. Hence
//! `#[inline(always)]` on it, and plain loops where a closure would read better.

mod dispatch;
mod vectors;
mod wrappers;

use std::ops::{Add, Div, Mul, Sub};

pub use dispatch::{Kernel, Work, dispatch, dispatch_work};
use fearless_simd::Simd;
pub use wrappers::{QUAD, Quad};

pub const LANES: usize = 16;

/// Lanes at rest.
#[derive(Clone, Copy)]
#[repr(align(64))]
pub struct Row<F>(pub [F; LANES]);

impl<F: Real> Row<F> {
    pub fn of(x: F) -> Self {
        Self([x; LANES])
    }
}

/// A precision in which to filter.
pub trait Real: num_traits::Float + Send + Sync + 'static {
    type Lanes<S: Simd>: Lanes<Real = Self, Token = S>;
    /// Tells the precisions apart: 0 or 1.
    const SLOT: usize;
    /// Products and sums of squares of numbers up to this size stay finite.
    const HUGE: f64;
    fn of(x: f64) -> Self;
    fn wide(self) -> f64;

    /// A bound on the relative rounding error of a sum over `dim` columns, and a few steps more.
    fn rounding(dim: usize) -> f64 {
        (dim + 8) as f64 * Self::epsilon().wide()
    }
}

/// Operations lane by lane.
pub trait Arithmetic:
    Copy + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> + Div<Output = Self>
{
    type Real: Real;
    type Token: Copy;
    fn splat(simd: Self::Token, x: Self::Real) -> Self;
    fn load(simd: Self::Token, row: &Row<Self::Real>) -> Self;
    fn abs(self) -> Self;
    fn sqrt(self) -> Self;
    fn max(self, other: Self) -> Self;
    fn min(self, other: Self) -> Self;
    /// `self * factor + term`, rounded once.
    fn mul_add(self, factor: Self, term: Self) -> Self;
    /// `yes` in the lanes where `self > other`, and `no` elsewhere.
    fn if_above(self, other: Self, yes: Self, no: Self) -> Self;
    /// A close lower bound on `self` to a power in (0, 1], for lanes that are not negative.
    fn power_below(self, exponent: Self::Real) -> Self;

    #[inline(always)]
    fn of(simd: Self::Token, x: f64) -> Self {
        Self::splat(simd, Self::Real::of(x))
    }
}

pub trait Lanes: Arithmetic {
    /// A bit for each lane where `self > other`.
    fn above(self, other: Self) -> u32;
    /// The highest of the lanes whose bits are set in `among`, which must not be 0.
    fn highest(self, among: u32) -> usize;

    #[inline(always)]
    fn load_single(simd: Self::Token, row: &Row<f32>) -> Self {
        match (row as &dyn std::any::Any).downcast_ref() {
            Some(row) => Self::load(simd, row),
            None => Self::load(simd, &Row(row.0.map(|x| Self::Real::of(x.into())))),
        }
    }
}

/// The positions of the set bits, lowest first.
#[inline(always)]
pub fn set_bits(mut bits: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (bits != 0).then_some(bits.trailing_zeros() as usize);
        bits &= bits.wrapping_sub(1);
        lane
    })
}
