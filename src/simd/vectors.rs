//! The lanes, on the vector library's types.

use std::marker::PhantomData;
use std::ops::{Add, Div, Mul, Sub};

use fearless_simd::prelude::*;
use fearless_simd::{f32x16, f64x8, u32x16};

use super::{Arithmetic, LANES, Lanes, Real, Row};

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

        impl<S: Simd> Arithmetic for Vectors<S, $vector<S>, $count> {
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
            fn if_above(self, other: Self, yes: Self, no: Self) -> Self {
                each!(self, i => self.0[i].simd_gt(other.0[i]).select(yes.0[i], no.0[i]))
            }
            #[inline(always)]
            fn power_below(self, exponent: $real) -> Self {
                each!(self, i => $power(self.0[i], exponent))
            }
        }

        impl<S: Simd> Lanes for Vectors<S, $vector<S>, $count> {
            #[inline(always)]
            fn above(self, other: Self) -> u32 {
                let mut bits = 0;
                for i in 0..$count {
                    bits |= (self.0[i].simd_gt(other.0[i]).to_bitmask() as u32) << (i * LANES / $count);
                }
                bits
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
    let series =
        ((((t * (1.0 / 120.0) + 1.0 / 24.0) * t + 1.0 / 6.0) * t + 0.5) * t + 1.0) * t + 1.0;
    let scale: f32x16<S> = ((whole + 127.0).to_int::<u32x16<S>>() << 23).bitcast();
    x.simd_gt(1e-30).select(series * scale * (1.0 - 2e-5), f32x16::splat(simd, 0.0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_power_is_a_close_lower_bound() {
        let simd = fearless_simd::Fallback::new();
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
