//! Sixteen lanes of `f32` or `f64`, on the instructions that the processor has.
//!
//! Every operation here rounds the same way on every instruction set, fused multiply-add included.
//! That is why even the approximate searches give the same bits everywhere.
//!
//! Code that uses lanes must be inlined into [`dispatch`] to get those instructions. Hence
//! `#[inline(always)]` on it, and plain loops where a closure would read better.

use std::marker::PhantomData;
use std::ops::{Add, Div, Mul, Sub};

use fearless_simd::prelude::*;
use fearless_simd::{Fallback, Level, f32x16, f64x8, u32x16};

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

pub trait Lanes:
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
    /// A bit for each lane where `self > other`.
    fn above(self, other: Self) -> u32;
    /// `yes` in the lanes where `self > other`, and `no` elsewhere.
    fn if_above(self, other: Self, yes: Self, no: Self) -> Self;
    /// The highest of the lanes whose bits are set in `among`, which must not be 0.
    fn highest(self, among: u32) -> usize;
    /// A close lower bound on `self` to a power in (0, 1], for lanes that are not negative.
    fn power_below(self, exponent: Self::Real) -> Self;

    #[inline(always)]
    fn load_single(simd: Self::Token, row: &Row<f32>) -> Self {
        let mut converted = Row::of(Self::Real::of(0.0));
        for lane in 0..LANES {
            converted.0[lane] = Self::Real::of(row.0[lane].into());
        }
        Self::load(simd, &converted)
    }

    #[inline(always)]
    fn of(simd: Self::Token, x: f64) -> Self {
        Self::splat(simd, Self::Real::of(x))
    }
}

/// `N` of the library's vectors side by side.
#[derive(Clone, Copy)]
pub struct Vectors<S, V, const N: usize>([V; N], PhantomData<S>);

/// Evaluates an expression for each of the vectors in `$lanes`.
macro_rules! each {
    ($lanes:expr, $i:ident => $value:expr) => {{
        let mut out = $lanes;
        for $i in 0..out.0.len() {
            out.0[$i] = $value;
        }
        out
    }};
}

macro_rules! operators {
    ($($trait:ident $method:ident),*) => {$(
        impl<S: Simd, V: SimdFloat<S>, const N: usize> $trait for Vectors<S, V, N> {
            type Output = Self;
            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                each!(self, i => self.0[i].$method(other.0[i]))
            }
        }
    )*};
}
operators!(Add add, Sub sub, Mul mul, Div div);

macro_rules! precision {
    ($real:ident, $vector:ident, $count:literal, $slot:literal, $huge:literal, $power:ident) => {
        impl Real for $real {
            type Lanes<S: Simd> = Vectors<S, $vector<S>, $count>;
            const SLOT: usize = $slot;
            const HUGE: f64 = $huge;
            #[inline(always)]
            fn of(x: f64) -> Self {
                x as $real
            }
            #[inline(always)]
            fn wide(self) -> f64 {
                self.into()
            }
        }

        impl<S: Simd> Lanes for Vectors<S, $vector<S>, $count> {
            type Real = $real;
            type Token = S;
            #[inline(always)]
            fn splat(simd: S, x: $real) -> Self {
                Self([$vector::splat(simd, x); $count], PhantomData)
            }
            #[inline(always)]
            fn load(simd: S, row: &Row<$real>) -> Self {
                const PART: usize = LANES / $count;
                each!(Self::splat(simd, 0.0), i => $vector::from_slice(simd, &row.0[i * PART..][..PART]))
            }
            #[inline(always)]
            fn abs(self) -> Self {
                each!(self, i => self.0[i].abs())
            }
            #[inline(always)]
            fn sqrt(self) -> Self {
                each!(self, i => self.0[i].sqrt())
            }
            #[inline(always)]
            fn max(self, other: Self) -> Self {
                each!(self, i => self.0[i].max(other.0[i]))
            }
            #[inline(always)]
            fn min(self, other: Self) -> Self {
                each!(self, i => self.0[i].min(other.0[i]))
            }
            #[inline(always)]
            fn mul_add(self, factor: Self, term: Self) -> Self {
                each!(self, i => self.0[i].mul_add_precise(factor.0[i], term.0[i]))
            }
            #[inline(always)]
            fn above(self, other: Self) -> u32 {
                let mut bits = 0;
                for i in 0..$count {
                    bits |= (self.0[i].simd_gt(other.0[i]).to_bitmask() as u32) << (i * LANES / $count);
                }
                bits
            }
            #[inline(always)]
            fn if_above(self, other: Self, yes: Self, no: Self) -> Self {
                each!(self, i => self.0[i].simd_gt(other.0[i]).select(yes.0[i], no.0[i]))
            }
            #[inline(always)]
            fn highest(self, among: u32) -> usize {
                if among.is_power_of_two() {
                    return among.trailing_zeros() as usize;
                }
                let simd = self.0[0].simd;
                let floor = $vector::splat(simd, $real::NEG_INFINITY);
                let mut top = floor;
                for i in 0..$count {
                    let bits = u64::from(among >> (i * LANES / $count));
                    let mask = <$vector<S> as SimdBase<S>>::Mask::from_bitmask(simd, bits);
                    top = top.max(mask.select(self.0[i], floor));
                }
                let lower = Self::splat(simd, top.reduce_max()).above(self);
                (among & !lower).trailing_zeros() as usize
            }
            #[inline(always)]
            fn power_below(self, exponent: $real) -> Self {
                each!(self, i => $power(self.0[i], exponent))
            }
        }
    };
}
precision!(f32, f32x16, 1, 0, 1e15, single_power_below);
precision!(f64, f64x8, 2, 1, 1e142, double_power_below);

#[inline(always)]
fn double_power_below<S: Simd>(x: f64x8<S>, exponent: f64) -> f64x8<S> {
    f64x8::from_fn(x.simd, |i| x[i].powf(exponent))
}

/// `2^(exponent log2 x)` from two short series, less 2e-5 of it for their error.
#[inline(always)]
fn single_power_below<S: Simd>(x: f32x16<S>, exponent: f32) -> f32x16<S> {
    use std::f32::consts::{FRAC_1_SQRT_2, LN_2};
    let simd = x.simd;
    // x = 2^octave * rest, with rest within a factor of sqrt(2) of 1.
    let bits: u32x16<S> = x.bitcast();
    let biased = (bits + (1f32.to_bits() - FRAC_1_SQRT_2.to_bits())) >> 23;
    let rest: f32x16<S> = (bits - (biased << 23) + 1f32.to_bits()).bitcast();
    let octave = biased.to_float::<f32x16<S>>() - 127.0;
    let s = (rest - 1.0) / (rest + 1.0);
    let log = s * (s * s * (s * s * (0.4 / LN_2) + 2.0 / 3.0 / LN_2) + 2.0 / LN_2);
    let power = (octave + log) * exponent;
    let whole = power.round_ties_even();
    let t = (power - whole) * LN_2;
    let series = ((((t * (1.0 / 120.0) + 1.0 / 24.0) * t + 1.0 / 6.0) * t + 0.5) * t + 1.0) * t + 1.0;
    let scale: f32x16<S> = ((whole + 127.0).to_int::<u32x16<S>>() << 23).bitcast();
    x.simd_gt(1e-30).select(series * scale * (1.0 - 2e-5), f32x16::splat(simd, 0.0))
}

/// Lanes whose operations stay calls. Inlined, the scalar ones take minutes to compile.
#[derive(Clone, Copy)]
struct Outlined<V>(V);

macro_rules! outline {
    ($($method:ident($($operand:ident),*)),*) => {$(
        #[inline(never)]
        fn $method(self $(, $operand: Self)*) -> Self {
            Self(self.0.$method($($operand.0),*))
        }
    )*};
}

macro_rules! outlined_operators {
    ($($trait:ident $method:ident),*) => {$(
        impl<V: Lanes> $trait for Outlined<V> {
            type Output = Self;
            outline!($method(other));
        }
    )*};
}
outlined_operators!(Add add, Sub sub, Mul mul, Div div);

impl<V: Lanes> Lanes for Outlined<V> {
    type Real = V::Real;
    type Token = V::Token;
    outline!(abs(), sqrt(), max(other), min(other), mul_add(factor, term), if_above(other, yes, no));
    #[inline(never)]
    fn splat(simd: V::Token, x: V::Real) -> Self {
        Self(V::splat(simd, x))
    }
    #[inline(never)]
    fn load(simd: V::Token, row: &Row<V::Real>) -> Self {
        Self(V::load(simd, row))
    }
    #[inline(never)]
    fn above(self, other: Self) -> u32 {
        self.0.above(other.0)
    }
    #[inline(never)]
    fn highest(self, among: u32) -> usize {
        self.0.highest(among)
    }
    #[inline(never)]
    fn power_below(self, exponent: V::Real) -> Self {
        Self(self.0.power_below(exponent))
    }
}

/// Work that is generic over the lanes.
pub trait Kernel<F: Real> {
    type Output;
    fn run<V: Lanes<Real = F>>(self, simd: V::Token) -> Self::Output;
}

/// Work that is generic over the instruction set.
pub trait Work {
    type Output;
    fn run<S: Simd>(self, simd: S) -> Self::Output;
    fn run_scalar(self, simd: Fallback) -> Self::Output;
}

/// Runs `work` on the best instructions available, or on none if `scalar`.
pub fn dispatch_work<W: Work>(scalar: bool, work: W) -> W::Output {
    fn on<W: Work, S: Simd>(simd: S, work: W) -> W::Output {
        simd.vectorize(
            #[inline(always)]
            || work.run(simd),
        )
    }
    // Levels without fused multiply-add would only emulate it, so they are not compiled.
    let level = if scalar { Level::fallback() } else { Level::new() };
    #[cfg(target_arch = "x86_64")]
    if let Some(simd) = level.as_avx512() {
        return on(simd, work);
    } else if let Some(simd) = level.as_avx2() {
        return on(simd, work);
    }
    #[cfg(target_arch = "aarch64")]
    if let Some(simd) = level.as_neon() {
        return on(simd, work);
    }
    work.run_scalar(Fallback::new())
}

/// [`dispatch_work`] for work on lanes.
pub fn dispatch<F: Real, K: Kernel<F>>(scalar: bool, kernel: K) -> K::Output {
    struct OnLanes<K, F>(K, PhantomData<F>);
    impl<F: Real, K: Kernel<F>> Work for OnLanes<K, F> {
        type Output = K::Output;
        #[inline(always)]
        fn run<S: Simd>(self, simd: S) -> K::Output {
            self.0.run::<F::Lanes<S>>(simd)
        }
        fn run_scalar(self, simd: Fallback) -> K::Output {
            self.0.run::<Outlined<F::Lanes<Fallback>>>(simd)
        }
    }
    dispatch_work(scalar, OnLanes(kernel, PhantomData))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_power_is_a_close_lower_bound() {
        let simd = Fallback::new();
        for exponent in [0.01, 0.3, 0.5, 0.77, 0.999] {
            for step in -2800..1800 {
                let x = 10f32.powf(step as f32 / 100.0);
                let below = f64::from(single_power_below(f32x16::splat(simd, x), exponent)[0]);
                let ratio = below / f64::from(x).powf(exponent.into());
                assert!((1.0 - 5e-5..1.0 - 4e-6).contains(&ratio), "{x}^{exponent}: {ratio}");
            }
        }
    }
}
