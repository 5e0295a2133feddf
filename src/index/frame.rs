//! The coordinates in which the filters work.
//!
//! Columns are centred, weighted and brought to a size near 1, so that `f32` holds them well. They
//! are grouped by kind: plain, then monotone (all turned to increase), then categories. Under the
//! Euclidean norm the plain ones are rotated onto their principal axes, so that boxes fit
//! correlated columns and lie flat against an oblique edge of the support.

use nalgebra::DMatrix;

use crate::points::spread;
use crate::{Kind, Metric, Norm, Points};

const SAMPLE: usize = 4096;
/// Past this many columns the rotation costs more than it saves.
const MOST_ROTATED: usize = 48;

#[derive(Clone, Copy)]
pub struct Axis {
    pub column: usize,
    centre: f64,
    /// The length of a step of 1 in the column, or of a change of category.
    pub weight: f64,
}

pub struct Frame {
    pub axes: Vec<Axis>,
    /// Where the plain axes end.
    pub plain: usize,
    /// Where the monotone axes end and the categories begin.
    pub numeric: usize,
    /// The metric's distance for a distance of 1 here.
    pub unit: f64,
    /// What a step of 1 along each plain axis adds to each principal axis; empty if not rotated.
    rotation: Vec<f64>,
}

impl Frame {
    pub fn new(points: Points, metric: &Metric) -> Self {
        let (mut axes, mut ends, mut size) = (Vec::new(), Vec::new(), 0f64);
        for kinds in [&[Kind::Plain][..], &[Kind::Increasing, Kind::Decreasing], &[Kind::Category]]
        {
            for (column, spec) in
                metric.columns.iter().enumerate().filter(|(_, c)| kinds.contains(&c.kind))
            {
                let mut sample: Vec<f64> =
                    spread(points.len(), 63).map(|i| points.row(i)[column]).collect();
                sample.sort_unstable_by(f64::total_cmp);
                let (centre, range) = match spec.kind {
                    Kind::Category => (0.0, 1.0),
                    _ => (sample[sample.len() / 2], sample[sample.len() - 1] - sample[0]),
                };
                size = size.max(range * spec.weight);
                let weight = if spec.kind == Kind::Decreasing { -spec.weight } else { spec.weight };
                axes.push(Axis { column, centre, weight });
            }
            ends.push(axes.len());
        }
        // With inputs under 1e100 and weights under 1e30, the floor keeps squares finite in `f64`.
        let size = if size > 0.0 { size.max(1e-10) } else { 1.0 };
        axes.iter_mut().for_each(|axis| axis.weight /= size);
        let unit = size.powf(metric.holder);
        let mut frame = Self { axes, plain: ends[0], numeric: ends[1], unit, rotation: Vec::new() };
        if metric.norm == Norm::Euclidean
            && (2..=MOST_ROTATED).contains(&frame.plain)
            && points.len() > 512
        {
            frame.rotation = frame.principal_axes(points).unwrap_or_default();
        }
        frame
    }

    pub fn dim(&self) -> usize {
        self.axes.len()
    }

    pub fn is_rotated(&self) -> bool {
        !self.rotation.is_empty()
    }

    /// Writes a row's coordinates in this frame. Categories keep their codes.
    #[inline(always)]
    pub fn place(&self, row: &[f64], out: &mut [f64]) {
        let along = |axis: &Axis| (row[axis.column] - axis.centre) * axis.weight;
        let rotated = if self.is_rotated() { self.plain } else { 0 };
        if self.is_rotated() {
            let mut steps = self.axes.iter().zip(self.rotation.chunks_exact(rotated));
            if let Some((axis, turn)) = steps.next() {
                let step = along(axis);
                out.iter_mut().zip(turn).for_each(|(x, t)| *x = step * t);
            }
            for (axis, turn) in steps {
                let step = along(axis);
                out.iter_mut().zip(turn).for_each(|(x, t)| *x += step * t);
            }
        }
        for (x, axis) in out[rotated..self.numeric].iter_mut().zip(&self.axes[rotated..]) {
            *x = along(axis);
        }
        for (x, axis) in out[self.numeric..].iter_mut().zip(&self.axes[self.numeric..]) {
            *x = row[axis.column];
        }
    }

    /// The rotation, if it would shrink the points' bounding volume.
    fn principal_axes(&self, points: Points) -> Option<Vec<f64>> {
        let rows: Vec<usize> = spread(points.len(), SAMPLE).collect();
        let mut sample = DMatrix::zeros(rows.len(), self.plain);
        let mut placed = vec![0.0; self.dim()];
        for (i, &row) in rows.iter().enumerate() {
            self.place(points.row(row), &mut placed);
            // Outliers must not choose the axes, or overflow the products.
            (0..self.plain).for_each(|k| sample[(i, k)] = placed[k].clamp(-2.0, 2.0));
        }
        sample.column_iter_mut().for_each(|mut column| column.add_scalar_mut(-column.mean()));
        // `tr_mul` sums in a fixed order; a general product would vary with the processor.
        let scatter = sample.tr_mul(&sample);
        let floor = 1e-6 * scatter.trace();
        let eigen = scatter.clone().try_symmetric_eigen(f64::EPSILON, 1000)?;
        let shrinkage: f64 = scatter
            .diagonal()
            .iter()
            .zip(&eigen.eigenvalues)
            .map(|(old, new)| (new + floor) / (old + floor))
            .product();
        // Sampling noise alone shrinks it by about this much.
        let noise = (-0.7 * self.plain.pow(2) as f64 / rows.len() as f64).exp();
        (shrinkage < 0.9 * noise).then(|| eigen.eigenvectors.transpose().as_slice().to_vec())
    }
}
