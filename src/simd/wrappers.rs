//! Lanes made of other lanes.

use std::ops::{Add, Div, Mul, Sub};

use super::{Arithmetic, Lanes, Row};

pub const QUAD: usize = 4;

/// Lanes for each of four queries.
#[derive(Clone, Copy)]
pub struct Quad<V>(pub [V; QUAD]);

/// Lanes whose operations stay calls. Inlined, the scalar ones take minutes to compile.
#[derive(Clone, Copy)]
pub struct Outlined<V>([V; 1]);

/// Implements each operation on a wrapper by applying it to each of the parts.
macro_rules! wrap {
    ($wrapper:ident, $parts:expr, $inline:meta) => {
        wrap!(@operators $wrapper, $inline, Add add, Sub sub, Mul mul, Div div);

        impl<V: Arithmetic> Arithmetic for $wrapper<V> {
            type Real = V::Real;
            type Token = V::Token;
            #[$inline]
            fn splat(simd: V::Token, x: V::Real) -> Self {
                Self([V::splat(simd, x); $parts])
            }
            #[$inline]
            fn load(simd: V::Token, row: &Row<V::Real>) -> Self {
                Self([V::load(simd, row); $parts])
            }
            #[$inline]
            fn power_below(mut self, exponent: V::Real) -> Self {
                for part in &mut self.0 {
                    *part = part.power_below(exponent);
                }
                self
            }
            wrap!(@methods $inline, abs(), sqrt(), max(other), min(other));
            wrap!(@methods $inline, mul_add(factor, term), if_above(other, yes, no));
        }
    };
    (@operators $wrapper:ident, $inline:meta, $($trait:ident $method:ident),*) => {$(
        impl<V: Arithmetic> $trait for $wrapper<V> {
            type Output = Self;
            wrap!(@methods $inline, $method(other));
        }
    )*};
    (@methods $inline:meta, $($method:ident($($operand:ident),*)),*) => {$(
        #[$inline]
        fn $method(mut self $(, $operand: Self)*) -> Self {
            for i in 0..self.0.len() {
                self.0[i] = self.0[i].$method($($operand.0[i]),*);
            }
            self
        }
    )*};
}
wrap!(Quad, QUAD, inline(always));
wrap!(Outlined, 1, inline(never));

impl<V: Lanes> Lanes for Outlined<V> {
    #[inline(never)]
    fn above(self, other: Self) -> u32 {
        self.0[0].above(other.0[0])
    }
    #[inline(never)]
    fn highest(self, among: u32) -> usize {
        self.0[0].highest(among)
    }
}
