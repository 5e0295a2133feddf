//! Values on the tree: under each node, their extremes and a pair of planes that enclose them.
//!
//! The extremes alone prune badly when L is near the values' own slope, since a box's highest value
//! and its nearest corner then lie on opposite sides. The planes know that.

use super::tiles::{Extent, hull};
use super::{Index, LEAF, TILES, Tiles};
use crate::error::Result;
use crate::metric::Side;
use crate::points::spread;
use crate::simd::{LANES, Real, Row};
use crate::{Norm, Workers};

/// With more columns than this a leaf has too few points to fit a plane.
const MOST_SLOPED: usize = 20;
/// A plane is fitted to at most this many leaves. It is then raised to cover all of them.
const FITTED_LEAVES: usize = 32;

/// The values at the distinct points.
pub struct Heights {
    /// For each point and side, the greatest of its rows' values times the side's sign.
    pub exact: Vec<[f64; 2]>,
    /// The greatest of those over all points.
    pub peak: [f64; 2],
    /// The filters see `(value - middle) / unit`, which lies in [-1, 1].
    pub middle: f64,
    pub unit: f64,
    /// Differences this small are taken for rounding.
    pub noise: f64,
}

impl Heights {
    pub fn new(index: &Index, values: &[f64], workers: Workers) -> Result<Self> {
        let mut exact = vec![[0.0; 2]; index.cloud.len()];
        workers.fill(&mut exact, 1, |point, out| {
            let (low, high) = hull(
                index.cloud.members(point).iter().map(|&row| values[row as usize]).map(|v| (v, v)),
            );
            out[0] = [high, -low];
        })?;
        let (low, high) = hull(exact.iter().map(|&[high, low]| (-low, high)));
        let unit = if high > low { (high - low).max(1e-150) / 2.0 } else { 1.0 };
        let noise = 1e-13 * high.max(-low);
        Ok(Self { exact, peak: [high, -low], middle: (low + high) / 2.0, unit, noise })
    }

    /// A side's height as the filters see it.
    #[inline(always)]
    pub fn scaled(&self, height: f64, side: Side) -> f64 {
        (height - side.sign() * self.middle) / self.unit
    }
}

/// One side's ceilings over a node's children.
#[derive(Clone, Copy)]
pub struct Ceiling<F> {
    pub flat: Row<F>,
    /// The plane's height at the centre of the box.
    pub sloped: Row<F>,
}

pub struct Caps<F> {
    /// For each leaf and side, the scaled heights.
    pub leaves: Vec<[[Row<F>; TILES]; 2]>,
    /// For each node and side.
    pub ceilings: Vec<[Ceiling<F>; 2]>,
    /// Node by node, the planes' slopes along each of `sloped_axes`, for the lower side.
    slopes: Vec<Row<F>>,
    /// 0 where planes are not used.
    pub sloped_axes: usize,
}

impl<F: Real> Caps<F> {
    pub fn new(index: &Index, heights: &Heights, workers: Workers) -> Result<Self> {
        let Index { frame, shape, metric, .. } = index;
        let tiles = index.tiles::<F>(workers)?;
        let zero = Row::of(F::zero());
        let mut leaves = vec![[[zero; TILES]; 2]; shape.leaves()];
        workers.fill(&mut leaves, 1, |leaf, out| {
            for i in 0..LEAF {
                let exact = heights.exact[(leaf * LEAF + i).min(heights.exact.len() - 1)];
                for side in Side::BOTH {
                    out[0][side as usize][i / LANES].0[i % LANES] =
                        F::of(heights.scaled(exact[side as usize], side));
                }
            }
        })?;

        // A Chebyshev cone is flat over a whole face of a box, so planes add nothing there.
        let useful = metric.norm != Norm::Chebyshev && frame.numeric <= MOST_SLOPED;
        let axes = if useful { frame.numeric } else { 0 };
        let mut ceilings = vec![[Ceiling { flat: zero, sloped: zero }; 2]; shape.node_count()];
        let mut slopes = vec![zero; shape.node_count() * axes];
        let fitter = Fitter { tiles, leaves: &leaves, rounding: F::rounding(frame.dim()) };
        for height in (0..=shape.root_height()).rev() {
            let nodes = shape.nodes(height);
            let parents = &slopes[nodes.end * axes..];
            let children = nodes.clone().enumerate().flat_map(|(place, node)| {
                (0..shape.children(height, place)).map(move |lane| (place, node, lane))
            });
            let children: Vec<_> = children.collect();
            let batch = if height == 0 { 256 } else { 1 };
            let planes = workers.map(children.chunks(batch), |children| {
                let fit = |&(place, node, lane): &(usize, usize, usize)| {
                    // Start from the parent's plane, which leaves little to correct.
                    let mut slope = [F::zero(); MOST_SLOPED];
                    for (slope, parent) in
                        slope[..axes].iter_mut().zip(parents.iter().skip(place / LANES * axes))
                    {
                        *slope = parent.0[place % LANES];
                    }
                    let under = shape.leaves_under(height, place * LANES + lane);
                    let child = Child { under, boxes: tiles.boxes(node), lane };
                    fitter.refine(&child, &mut slope[..axes]);
                    (slope, fitter.cover(&child, &slope[..axes]))
                };
                Ok(children.iter().map(fit).collect::<Vec<_>>())
            })?;
            for (&(_, node, lane), (slope, tops)) in children.iter().zip(planes.iter().flatten()) {
                (0..axes).for_each(|axis| slopes[node * axes + axis].0[lane] = slope[axis]);
                for (ceiling, &(flat, sloped)) in ceilings[node].iter_mut().zip(tops) {
                    (ceiling.flat.0[lane], ceiling.sloped.0[lane]) = (flat, sloped);
                }
            }
        }
        Ok(Self { leaves, ceilings, slopes, sloped_axes: axes })
    }

    #[inline(always)]
    pub fn slopes(&self, node: usize) -> &[Row<F>] {
        &self.slopes[node * self.sloped_axes..][..self.sloped_axes]
    }
}

struct Child<'a, F> {
    under: std::ops::Range<usize>,
    boxes: &'a [Extent<F>],
    lane: usize,
}

struct Fitter<'a, F> {
    tiles: &'a Tiles<F>,
    leaves: &'a [[[Row<F>; TILES]; 2]],
    rounding: f64,
}

type Leaf<F> = [F; LEAF];

#[inline(always)]
fn flat<F: Real>(rows: &[Row<F>; TILES]) -> Leaf<F> {
    std::array::from_fn(|i| rows[i / LANES].0[i % LANES])
}

/// Folds a leaf by halves, which vectorises where a running total would not.
#[inline(always)]
fn reduce<F: Real>(mut leaf: Leaf<F>, join: impl Fn(F, F) -> F) -> F {
    for step in (0..LEAF.ilog2()).rev() {
        (0..1 << step).for_each(|i| leaf[i] = join(leaf[i], leaf[i + (1 << step)]));
    }
    leaf[0]
}

#[inline(always)]
fn zip<F: Real>(a: Leaf<F>, b: Leaf<F>, join: impl Fn(F, F) -> F) -> Leaf<F> {
    std::array::from_fn(|i| join(a[i], b[i]))
}

impl<F: Real> Fitter<'_, F> {
    #[inline(always)]
    fn offsets(&self, child: &Child<F>, leaf: usize, axis: usize) -> Leaf<F> {
        let centre = child.boxes[axis].centre.0[child.lane];
        flat(&self.tiles.leaf(leaf)[axis]).map(|x| x - centre)
    }

    /// The plane's rise from the centre of the box to each point of a leaf.
    #[inline(always)]
    fn rise(&self, child: &Child<F>, leaf: usize, slope: &[F]) -> Leaf<F> {
        let step = |rise, (axis, &slope)| {
            zip(rise, self.offsets(child, leaf, axis), |rise, x| rise + slope * x)
        };
        slope.iter().enumerate().fold([F::zero(); LEAF], step)
    }

    /// One round of least squares, an axis at a time. Any slope is valid; a better one prunes more.
    fn refine(&self, child: &Child<F>, slope: &mut [F]) {
        let residual = |i: usize| {
            let leaf = child.under.start + i;
            (
                leaf,
                zip(flat(&self.leaves[leaf][0]), self.rise(child, leaf, slope), |v, rise| v - rise),
            )
        };
        let mut residuals: Vec<(usize, Leaf<F>)> =
            spread(child.under.len(), FITTED_LEAVES).map(residual).collect();
        let count = F::of((residuals.len() * LEAF) as f64);
        for (axis, slope) in slope.iter_mut().enumerate() {
            let mut sums = [[F::zero(); LEAF]; 4];
            for &(leaf, r) in &residuals {
                let x = self.offsets(child, leaf, axis);
                for (sum, term) in sums.iter_mut().zip([x, r, zip(x, x, F::mul), zip(x, r, F::mul)])
                {
                    *sum = zip(*sum, term, F::add);
                }
            }
            let [x, r, xx, xr] = sums.map(|sum| reduce(sum, F::add));
            let step = (xr - x * r / count) / (xx - x * x / count);
            // A flat or nearly flat axis gives no usable slope.
            if step.abs().wide() < 1e6 {
                *slope = *slope + step;
                for (leaf, r) in &mut residuals {
                    *r = zip(*r, self.offsets(child, *leaf, axis), |r, x| r - step * x);
                }
            }
        }
    }

    /// For each side, the greatest height, and the least plane of this slope that covers them all.
    fn cover(&self, child: &Child<F>, slope: &[F]) -> [(F, F); 2] {
        let max = |a: F, b: F| if a > b { a } else { b };
        let mut tops = [[F::neg_infinity(); LEAF]; 4];
        for leaf in child.under.clone() {
            let rise = self.rise(child, leaf, slope);
            let [lower, upper] = self.leaves[leaf].each_ref().map(flat);
            for (top, new) in tops.iter_mut().zip([
                lower,
                zip(lower, rise, F::sub),
                upper,
                zip(upper, rise, F::add),
            ]) {
                *top = zip(*top, new, max);
            }
        }
        let reach: f64 = slope
            .iter()
            .zip(child.boxes)
            .map(|(g, b)| (g.abs() * b.half.0[child.lane]).wide())
            .sum();
        let margin = F::of(3.0 * self.rounding * reach);
        let [lower, lower_plane, upper, upper_plane] = tops.map(|top| reduce(top, max));
        [(lower, lower_plane + margin), (upper, upper_plane + margin)]
    }
}
