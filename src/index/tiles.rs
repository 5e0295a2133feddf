//! The points and their boxes in the filter's precision, laid out for vector loads.

use super::{Index, LEAF, TILES};
use crate::Workers;
use crate::error::Result;
use crate::simd::{LANES, Real, Row};

/// One axis of the boxes around a node's children.
#[derive(Clone, Copy)]
pub struct Extent<F> {
    pub centre: Row<F>,
    pub half: Row<F>,
}

pub struct Tiles<F> {
    dim: usize,
    /// Leaf by leaf, then axis by axis. The last leaf repeats its last point to fill up.
    points: Vec<[Row<F>; TILES]>,
    /// Node by node, then axis by axis.
    boxes: Vec<Extent<F>>,
    /// Whether the precision can hold these points without overflow.
    pub fit: bool,
}

impl<F: Real> Tiles<F> {
    pub fn new(index: &Index, workers: Workers) -> Result<Self> {
        let Index { frame, cloud, shape, .. } = index;
        let dim = frame.dim();
        let zero = Row::of(F::zero());
        let mut points = vec![[zero; TILES]; shape.leaves() * dim];
        workers.fill(&mut points, dim * LANES, |node, leaves| {
            let mut placed = vec![0.0; dim];
            for (child, leaf) in leaves.chunks_exact_mut(dim).enumerate() {
                for i in 0..LEAF {
                    let point = ((node * LANES + child) * LEAF + i).min(cloud.len() - 1);
                    frame.place(cloud.point(point), &mut placed);
                    leaf.iter_mut()
                        .zip(&placed)
                        .for_each(|(axis, &x)| axis[i / LANES].0[i % LANES] = F::of(x));
                }
            }
        })?;

        // The least and greatest coordinate of each child at the current height, axis by axis.
        let mut ranges = vec![(F::zero(), F::zero()); points.len()];
        workers.fill(&mut ranges, 1, |i, range| {
            range[0] = hull(points[i].iter().flat_map(|row| row.0).map(|x| (x, x)));
        })?;
        let fit = ranges.iter().all(|(low, high)| low.wide() >= -F::HUGE && high.wide() <= F::HUGE);
        let mut boxes = Vec::with_capacity(shape.node_count() * dim);
        for _ in 0..=shape.root_height() {
            let mut above = Vec::new();
            for children in ranges.chunks(LANES * dim) {
                for axis in 0..dim {
                    let ranges = children[axis..].iter().step_by(dim).copied();
                    boxes.push(Extent::around(
                        ranges.clone(),
                        F::rounding(dim),
                        axis >= frame.numeric,
                    ));
                    above.push(hull(ranges));
                }
            }
            ranges = above;
        }
        Ok(Self { dim, points, boxes, fit })
    }

    #[inline(always)]
    pub fn leaf(&self, leaf: usize) -> &[[Row<F>; TILES]] {
        &self.points[leaf * self.dim..][..self.dim]
    }

    #[inline(always)]
    pub fn boxes(&self, node: usize) -> &[Extent<F>] {
        &self.boxes[node * self.dim..][..self.dim]
    }
}

/// The least range that holds all the given ones.
#[inline(always)]
pub fn hull<F: Real>(ranges: impl Iterator<Item = (F, F)>) -> (F, F) {
    ranges.fold((F::infinity(), F::neg_infinity()), |(low, high), (a, b)| {
        (if a < low { a } else { low }, if b > high { b } else { high })
    })
}

impl<F: Real> Extent<F> {
    fn around(ranges: impl Iterator<Item = (F, F)>, rounding: f64, codes: bool) -> Self {
        let mut extent = Self { centre: Row::of(F::zero()), half: Row::of(F::zero()) };
        for (lane, (low, high)) in ranges.enumerate() {
            let centre = F::of((low.wide() + high.wide()) / 2.0);
            let half = (high - centre).max(centre - low);
            // Small codes and their midpoints are exact, and a margin would blur their boxes.
            let exact = codes && high.max(-low).wide() < 4e6;
            extent.centre.0[lane] = centre;
            extent.half.0[lane] = if exact { half } else { half * F::of(1.0 + 2.0 * rounding) };
        }
        extent
    }
}
