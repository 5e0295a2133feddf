//! The tree's shape, which follows from the number of points alone.
//!
//! A leaf is [`LEAF`] consecutive points. A node at height `h` has up to [`LANES`] consecutive
//! children, each of `span(h)` points, so the tree stores no pointers. Children at height 0 are leaves.

use std::ops::Range;

use crate::simd::LANES;

/// Vectors of points in a leaf.
pub const TILES: usize = 2;
pub const LEAF: usize = TILES * LANES;

pub struct Shape {
    points: usize,
    /// The number of the first node at each height, and then the count of all nodes.
    starts: Vec<usize>,
}

impl Shape {
    pub fn new(points: usize) -> Self {
        let mut starts = vec![0];
        for height in 0.. {
            let nodes = points.div_ceil(Self::span(height + 1));
            starts.push(starts[height] + nodes);
            if nodes == 1 {
                break;
            }
        }
        Self { points, starts }
    }

    /// Points under each full child of a node at this height.
    #[inline(always)]
    pub fn span(height: usize) -> usize {
        LEAF << (height as u32 * LANES.ilog2())
    }

    /// Where to cut `points` consecutive points in two so that whole children lie on each side.
    pub fn cut(points: usize) -> usize {
        if points <= LEAF {
            return points.next_power_of_two() / 2;
        }
        let height = (0..).find(|&height| points <= Self::span(height + 1)).unwrap_or(0);
        points.div_ceil(Self::span(height)) / 2 * Self::span(height)
    }

    pub fn root_height(&self) -> usize {
        self.starts.len() - 2
    }

    pub fn leaves(&self) -> usize {
        self.points.div_ceil(LEAF)
    }

    /// The numbers of the nodes at a height.
    #[inline(always)]
    pub fn nodes(&self, height: usize) -> Range<usize> {
        self.starts[height]..self.starts[height + 1]
    }

    pub fn node_count(&self) -> usize {
        self.starts[self.starts.len() - 1]
    }

    /// How many children the `place`-th node at a height has.
    #[inline(always)]
    pub fn children(&self, height: usize, place: usize) -> usize {
        let below = if height == 0 { self.leaves() } else { self.nodes(height - 1).len() };
        (below - place * LANES).min(LANES)
    }

    /// The leaves under the `child`-th of all children at a height.
    pub fn leaves_under(&self, height: usize, child: usize) -> Range<usize> {
        let count = Self::span(height) / LEAF;
        child * count..((child + 1) * count).min(self.leaves())
    }
}
