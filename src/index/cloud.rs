//! Distinct rows in kd-tree order. Queries are arranged this way too, so that each is close to the
//! one before it.

use super::duplicates::{self, label_duplicates};
use super::{Frame, LEAF, Shape};
use crate::error::Result;
use crate::points::spread;
use crate::{Points, Workers};

pub struct Cloud {
    dim: usize,
    coordinates: Vec<f64>,
    /// The original rows, grouped by point and ascending within each.
    members: Vec<u32>,
    /// Where each point's members start, and then their count; empty if every point has one.
    starts: Vec<u32>,
}

impl Cloud {
    /// Runs of `grain` points are left in any order.
    pub fn new(points: Points, frame: &Frame, grain: usize, workers: Workers) -> Result<Self> {
        let dim = points.dim();
        let labels = match points.len() > LEAF && duplicates::look_common(points, workers)? {
            true => label_duplicates(points, workers)?,
            false => Vec::new(),
        };
        let mut firsts = Vec::new();
        for (row, &label) in labels.iter().enumerate() {
            if label as usize == firsts.len() {
                firsts.push(row as u32);
            }
        }
        let distinct = gather(points, &firsts, workers)?;
        let distinct = if labels.is_empty() { points } else { Points::trusted(&distinct, dim) };
        let order = kd_order(distinct, frame, grain, workers)?;
        let coordinates = gather(distinct, &order, workers)?;
        let (members, starts) =
            if labels.is_empty() { (order, Vec::new()) } else { group(&labels, &order) };
        Ok(Self { dim, coordinates, members, starts })
    }

    /// The number of distinct points.
    #[inline(always)]
    pub fn len(&self) -> usize {
        if self.starts.is_empty() { self.members.len() } else { self.starts.len() - 1 }
    }

    /// The original rows in tree order.
    #[cfg(feature = "python")]
    pub fn order(&self) -> &[u32] {
        &self.members
    }

    /// The coordinates as they were given, row after row.
    #[cfg(feature = "python")]
    pub fn original(&self) -> Vec<f64> {
        let mut out = vec![0.0; self.rows() * self.dim];
        for i in 0..self.len() {
            for &row in self.members(i) {
                out[row as usize * self.dim..][..self.dim].copy_from_slice(self.point(i));
            }
        }
        out
    }

    pub fn rows(&self) -> usize {
        self.members.len()
    }

    #[inline(always)]
    pub fn point(&self, i: usize) -> &[f64] {
        &self.coordinates[i * self.dim..][..self.dim]
    }

    /// The original rows at a point.
    #[inline(always)]
    pub fn members(&self, i: usize) -> &[u32] {
        match self.starts.is_empty() {
            true => &self.members[i..=i],
            false => &self.members[self.starts[i] as usize..self.starts[i + 1] as usize],
        }
    }
}

fn gather(points: Points, rows: &[u32], workers: Workers) -> Result<Vec<f64>> {
    let mut out = vec![0.0; rows.len() * points.dim()];
    workers.fill(&mut out, points.dim(), |i, row| match (row, points.row(rows[i] as usize)) {
        // A call to copy so few numbers costs several times the copy.
        ([a], &[x]) => *a = x,
        ([a, b], &[x, y]) => (*a, *b) = (x, y),
        (row, source) => row.copy_from_slice(source),
    })?;
    Ok(out)
}

/// Sorts rows by the place of their label in `order`.
fn group(labels: &[u32], order: &[u32]) -> (Vec<u32>, Vec<u32>) {
    let mut next = vec![0u32; order.len()];
    labels.iter().for_each(|&label| next[label as usize] += 1);
    let mut starts = vec![0];
    for (i, &label) in order.iter().enumerate() {
        starts.push(starts[i] + std::mem::replace(&mut next[label as usize], starts[i]));
    }
    let mut members = vec![0; labels.len()];
    for (row, &label) in labels.iter().enumerate() {
        members[next[label as usize] as usize] = row as u32;
        next[label as usize] += 1;
    }
    (members, starts)
}

fn kd_order(points: Points, frame: &Frame, grain: usize, workers: Workers) -> Result<Vec<u32>> {
    let mut keys: Vec<u64> = (0..points.len() as u64).collect();
    if points.len() > grain {
        let mut placed = Vec::new();
        let mut splitter = Splitter { points, axes: Vec::new(), grain, workers };
        if frame.is_rotated() {
            placed.resize(points.len() * points.dim(), 0.0);
            workers.fill(&mut placed, points.dim(), |i, out| frame.place(points.row(i), out))?;
            splitter.points = Points::trusted(&placed, points.dim());
        }
        splitter.axes.resize(points.dim(), (1.0, f64::INFINITY));
        for (k, axis) in frame.axes.iter().enumerate() {
            if k >= frame.numeric {
                splitter.axes[if frame.is_rotated() { k } else { axis.column }] =
                    (axis.weight, 1.0);
            } else if !frame.is_rotated() {
                splitter.axes[axis.column].0 = axis.weight.abs();
            }
        }
        splitter.split(&mut keys)?;
    }
    Ok(keys.iter().map(|&key| key as u32).collect())
}

struct Splitter<'a> {
    points: Points<'a>,
    /// Each column's weight, and the largest difference that counts in it.
    axes: Vec<(f64, f64)>,
    grain: usize,
    workers: Workers<'a>,
}

impl Splitter<'_> {
    /// Each key is a row's number, under 32 bits of its coordinate: selecting among plain integers
    /// is several times faster than through a comparison that looks coordinates up.
    fn split(&self, keys: &mut [u64]) -> Result<()> {
        if keys.len() <= self.grain {
            return Ok(());
        }
        let (column, origin) = self.widest(keys);
        let (weight, coordinate) = (self.axes[column].0, self.points.column(column));
        for key in keys.iter_mut() {
            let row = *key as u32;
            // Measured from a nearby origin, so that `f32` resolves a cluster far from the others.
            let bits = (((coordinate(row as usize) - origin) * weight) as f32).to_bits();
            let ordered = bits ^ ((bits as i32 >> 31) as u32 | 1 << 31);
            *key = u64::from(ordered) << 32 | u64::from(row);
        }
        let cut = Shape::cut(keys.len());
        keys.select_nth_unstable(cut);
        let (left, right) = keys.split_at_mut(cut);
        if cut < 2048 {
            return self.split(left).and(self.split(right));
        }
        self.workers.join(|| self.split(left), || self.split(right))
    }

    /// The column in which a sample spreads most, and a coordinate in it.
    fn widest(&self, keys: &[u64]) -> (usize, f64) {
        const MOST: usize = 64;
        let mut sample: [&[f64]; MOST] = [&[]; MOST];
        let count = (keys.len() / 16).clamp(8, MOST).min(keys.len());
        for (row, i) in sample.iter_mut().zip(spread(keys.len(), count)) {
            *row = self.points.row(keys[i] as u32 as usize);
        }
        let mut widest = (-1.0, 0);
        for (column, &(weight, most)) in self.axes.iter().enumerate() {
            let (mut low, mut high) = (f64::INFINITY, f64::NEG_INFINITY);
            for row in &sample[..count] {
                let x = row[column];
                (low, high) = (if x < low { x } else { low }, if x > high { x } else { high });
            }
            let width = (high - low).min(most) * weight;
            if width > widest.0 {
                widest = (width, column);
            }
        }
        (widest.1, sample[0][widest.1])
    }
}
