//! The points as 16-bit integers, for the scan: twice as many to a vector as `f32`, which is what
//! lets it outrun a matrix product.
//!
//! Rounding moves each difference by at most 1, and clamping outliers only shortens distances, so a
//! length here, less `blur`, is a lower bound.

use fearless_simd::prelude::*;
use fearless_simd::{f32x16, i16x32, i32x16};

use super::{Index, LEAF, TILES};
use crate::error::Result;
use crate::metric::Side;
use crate::points::spread;
use crate::simd::{LANES, Row, Work, dispatch_work};
use crate::{Norm, Workers};

/// Queries that share each load of a leaf.
pub const TOGETHER: usize = 4;

/// Two axes of a tile's points, interleaved, as the pairwise multiply-add takes them.
#[derive(Clone, Copy)]
#[repr(align(64))]
struct Couples([i16; 2 * LANES]);

pub struct Coarse {
    norm: Norm,
    /// Steps of the grid in a length of 1.
    pub scale: f64,
    pub blur: f64,
    limit: f64,
    /// Each axis's slot. Each kind of axis starts at an even one.
    slots: Vec<usize>,
    /// Where the plain and the monotone couples end.
    ends: [usize; 2],
    /// For each couple, what a change of category costs, packed as a query's couples are.
    changes: Vec<i32>,
    points: Vec<[Couples; TILES]>,
    /// Each point's sum of squares over the plain axes.
    squares: Vec<[[i32; LANES]; TILES]>,
}

fn squares(slots: &[i16]) -> i32 {
    slots.iter().map(|&x| i32::from(x).pow(2)).sum()
}

fn pack(slots: &[i16]) -> Vec<i32> {
    let couple = |&[a, b]: &[i16; 2]| i32::from(a as u16) | i32::from(b) << 16;
    slots.as_chunks().0.iter().map(couple).collect()
}

impl Coarse {
    pub fn new(index: &Index, workers: Workers) -> Result<Self> {
        let Index { frame, cloud, metric, shape, .. } = index;
        let dim = frame.dim();
        let plain = frame.plain.div_ceil(2);
        let ends = [plain, plain + (frame.numeric - frame.plain).div_ceil(2)];
        let couples = ends[1] + (dim - frame.numeric).div_ceil(2);
        let slots = (0..frame.plain).chain((2 * ends[0]..).take(frame.numeric - frame.plain));
        let slots: Vec<usize> = slots.chain(2 * ends[1]..).take(dim).collect();

        // The grid spans nearly all of a sample, and no total of its squares can overflow.
        let mut placed = vec![0.0; dim];
        let size = |point| {
            frame.place(cloud.point(point), &mut placed);
            placed[..frame.numeric].iter().fold(0f64, |size, x| size.max(x.abs()))
        };
        let mut sizes: Vec<f64> = spread(cloud.len(), 64).map(size).collect();
        sizes.sort_unstable_by(f64::total_cmp);
        let widest_change =
            frame.axes[frame.numeric..].iter().fold(1e-12, |most, axis| axis.weight.max(most));
        let limit = (f64::from(i32::MAX) / dim as f64).sqrt().min(32_000.0).floor() / 2.0 - 1.0;
        let scale = limit / (1.5 * sizes[sizes.len() * 9 / 10]).max(widest_change);

        let mut changes = vec![0; 2 * couples];
        (frame.numeric..dim)
            .for_each(|axis| changes[slots[axis]] = (frame.axes[axis].weight * scale) as i16);
        let blur = 1.001 * metric.norm.of(std::iter::repeat_n(1.0, frame.numeric)) + 0.01;
        let changes = pack(&changes);
        let mut coarse = Self {
            norm: metric.norm,
            scale,
            blur,
            limit,
            slots,
            ends,
            changes,
            points: Vec::new(),
            squares: Vec::new(),
        };
        let mut points = vec![[Couples([0; 2 * LANES]); TILES]; shape.leaves() * couples];
        workers.fill(&mut points, couples, |leaf, out| {
            let (mut placed, mut rounded) = (vec![0.0; dim], vec![0; 2 * couples]);
            for i in 0..LEAF {
                frame.place(cloud.point((leaf * LEAF + i).min(cloud.len() - 1)), &mut placed);
                coarse.round(&placed, &mut rounded);
                for (tiles, couple) in out.iter_mut().zip(rounded.as_chunks::<2>().0) {
                    tiles[i / LANES].0.as_chunks_mut().0[i % LANES] = *couple;
                }
            }
        })?;
        coarse.squares = vec![[[0; LANES]; TILES]; shape.leaves()];
        workers.fill(&mut coarse.squares, 1, |leaf, out| {
            for tiles in &points[leaf * couples..][..plain] {
                for (sums, tile) in out[0].iter_mut().zip(tiles) {
                    sums.iter_mut()
                        .zip(tile.0.as_chunks::<2>().0)
                        .for_each(|(sum, couple)| *sum += squares(couple));
                }
            }
        })?;
        coarse.points = points;
        Ok(coarse)
    }

    fn round(&self, placed: &[f64], out: &mut [i16]) {
        // Truncating a positive number rounds it down, without a call to the maths library.
        let whole =
            |x: f64| ((x * self.scale).clamp(-self.limit, self.limit) + 32_768.5) as i32 - 32_768;
        for (&x, &slot) in placed.iter().zip(&self.slots) {
            // Codes that collide only look nearer than they are.
            out[slot] =
                if slot < 2 * self.ends[1] { whole(x) as i16 } else { (x as i64 & 0x3fff) as i16 };
        }
    }

    /// A query on the grid, from its coordinates in the frame.
    pub fn query(&self, placed: &[f64]) -> Rounded {
        let mut rounded = vec![0; 2 * self.changes.len()];
        self.round(placed, &mut rounded);
        let expanded =
            &mut rounded[..if self.norm == Norm::Euclidean { 2 * self.ends[0] } else { 0 }];
        let square = squares(expanded);
        expanded.iter_mut().for_each(|x| *x *= -2);
        Rounded { couples: pack(&rounded), square }
    }

    /// Measures from each query to the points under the `node`-th node at height 0.
    pub fn measure(
        &self,
        queries: [&Rounded; TOGETHER],
        side: Side,
        node: usize,
        out: &mut [Totals; TOGETHER],
        scalar: bool,
    ) {
        dispatch_work(scalar, Measure { coarse: self, queries, side, first: node * LANES, out });
    }
}

/// In integers, expanding `(x - q)^2` loses nothing and saves the subtraction. So under the
/// Euclidean norm the plain couples hold `-2 q`, and `square` holds the sum of `q^2`.
pub struct Rounded {
    couples: Vec<i32>,
    square: i32,
}

/// One query's totals (squared lengths, under the Euclidean norm) to the points under a node.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Totals {
    /// The least for each leaf. Lanes past the last leaf mean nothing.
    pub least: Row<f32>,
    points: [[[i32; LANES]; TILES]; LANES],
    square: i32,
}

impl Totals {
    pub const EMPTY: Self =
        Self { least: Row([0.0; LANES]), points: [[[0; LANES]; TILES]; LANES], square: 0 };

    #[inline(always)]
    pub fn tile(&self, leaf: usize, tile: usize) -> Row<f32> {
        let mut row = Row([0.0; LANES]);
        for (out, total) in row.0.iter_mut().zip(self.points[leaf][tile]) {
            *out = (total + self.square) as f32;
        }
        row
    }
}

struct Measure<'a> {
    coarse: &'a Coarse,
    queries: [&'a Rounded; TOGETHER],
    side: Side,
    first: usize,
    out: &'a mut [Totals; TOGETHER],
}

impl Work for Measure<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(mut self, simd: S) {
        // As many queries at once as leave their totals in registers.
        match S::f32s::LEN {
            16 => self.under_norm::<S, TOGETHER>(simd),
            _ => self.under_norm::<S, 1>(simd),
        }
    }

    #[inline(always)]
    fn run_scalar(mut self, simd: fearless_simd::Fallback) {
        self.under_norm::<_, 1>(simd);
    }
}

impl Measure<'_> {
    #[inline(always)]
    fn under_norm<S: Simd, const N: usize>(&mut self, simd: S) {
        match self.coarse.norm {
            Norm::Euclidean => self.leaves::<S, N, { Norm::Euclidean as u8 }>(simd),
            Norm::Manhattan => self.leaves::<S, N, { Norm::Manhattan as u8 }>(simd),
            Norm::Chebyshev => self.leaves::<S, N, { Norm::Chebyshev as u8 }>(simd),
        }
    }

    #[inline(always)]
    #[allow(clippy::needless_range_loop)]
    fn leaves<S: Simd, const N: usize, const NORM: u8>(&mut self, simd: S) {
        let Coarse { ends, changes, points, squares, .. } = self.coarse;
        let (zero, one) = (i16x32::splat(simd, 0), i16x32::splat(simd, 1));
        let sign = i16x32::splat(simd, self.side.sign() as i16);
        let leaves = points[self.first * changes.len()..]
            .chunks_exact(changes.len())
            .zip(&squares[self.first..]);
        for (queries, out) in
            self.queries.as_chunks::<N>().0.iter().zip(self.out.as_chunks_mut::<N>().0)
        {
            let couples = queries.map(|query| &query.couples[..]);
            for (place, (leaf, squares)) in leaves.clone().take(LANES).enumerate() {
                let mut totals = [[i32x16::splat(simd, 0); TILES]; N];
                macro_rules! each {
                    ($couples:expr, |$couple:ident, $total:ident, $x:ident, $q:ident| $next:expr) => {
                        let (range, mut queries) = ($couples, couples);
                        let leaf = &leaf[..range.end];
                        for query in &mut queries {
                            *query = &query[..range.end];
                        }
                        for $couple in range {
                            for i in 0..N {
                                let $q: i16x32<S> =
                                    i32x16::splat(simd, queries[i][$couple]).bitcast();
                                for tile in 0..TILES {
                                    let $x = i16x32::from_slice(simd, &leaf[$couple][tile].0);
                                    let $total = totals[i][tile];
                                    totals[i][tile] = $next;
                                }
                            }
                        }
                    };
                }
                if NORM == Norm::Euclidean as u8 {
                    totals = [[
                        i32x16::from_slice(simd, &squares[0]),
                        i32x16::from_slice(simd, &squares[1]),
                    ]; N];
                    each!(0..ends[0], |couple, total, x, q| total + x.pairwise_dot_product(q));
                } else {
                    each!(0..ends[0], |couple, total, x, q| add::<S, NORM>(total, x - q, one));
                }
                if ends[0] < leaf.len() {
                    each!(ends[0]..ends[1], |couple, total, x, q| add::<S, NORM>(
                        total,
                        ((x - q) * sign).max(zero),
                        one
                    ));
                    each!(ends[1]..leaf.len(), |couple, total, x, q| {
                        let cost: i16x32<S> = i32x16::splat(simd, changes[couple]).bitcast();
                        add::<S, NORM>(total, (x - q).abs().min(one) * cost, one)
                    });
                }
                for i in 0..N {
                    for tile in 0..TILES {
                        let mut total = totals[i][tile];
                        if NORM == Norm::Chebyshev as u8 {
                            total = (total >> 16).max(total & 0xffff);
                        }
                        total.store_slice(&mut out[i].points[place][tile]);
                    }
                }
            }
            for (out, query) in out.iter_mut().zip(queries) {
                let mut least = [i32x16::splat(simd, 0); LANES];
                for (least, [a, b]) in least.iter_mut().zip(&out.points) {
                    *least = i32x16::from_slice(simd, a).min(i32x16::from_slice(simd, b));
                }
                // Each round halves the lanes that a leaf has, until one vector holds all leaves.
                macro_rules! halve {
                    ($($count:literal),*) => {$(for i in 0..$count {
                        let (even, odd) = least[2 * i].deinterleave(least[2 * i + 1]);
                        least[i] = even.min(odd);
                    })*};
                }
                halve!(8, 4, 2, 1);
                (least[0] + query.square).to_float::<f32x16<S>>().store_slice(&mut out.least.0);
                out.square = query.square;
            }
        }
    }
}

#[inline(always)]
fn add<S: Simd, const NORM: u8>(total: i32x16<S>, terms: i16x32<S>, one: i16x32<S>) -> i32x16<S> {
    if NORM == Norm::Euclidean as u8 {
        total + terms.pairwise_dot_product(terms)
    } else if NORM == Norm::Manhattan as u8 {
        total + terms.abs().pairwise_dot_product(one)
    } else {
        total.bitcast::<i16x32<S>>().max(terms.abs()).bitcast()
    }
}
