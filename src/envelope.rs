//! Values on an index, and the envelopes that a Lipschitz constant puts around them.

use std::sync::Arc;

use crate::error::{Result, require};
use crate::index::{Caps, Cloud, Heights, PerPrecision};
use crate::metric::Side;
use crate::points::{LARGEST, in_range, spread};
use crate::search::{self, Cones, Nearest, Pair, Steepest, Sweep, cone};
use crate::simd::Real;
use crate::{Index, Points, Workers};

#[derive(Clone, Copy, Debug)]
pub enum Method {
    /// Every point counts. The bounds may err outward by `tolerance`.
    Exact { tolerance: f64 },
    /// Only the nearest point found counts.
    Nearest,
}

pub struct Envelope {
    pub(crate) index: Arc<Index>,
    pub(crate) heights: Heights,
    caps: PerPrecision,
}

impl Envelope {
    pub fn new(index: Arc<Index>, values: &[f64], workers: Workers) -> Result<Self> {
        let (has, needs) = (values.len(), index.rows());
        require!(has == needs, "there are {has} values for {needs} points");
        require!(in_range(values), "values must be finite and at most {LARGEST:e} in size");
        Ok(Self {
            heights: Heights::new(&index, values, workers)?,
            index,
            caps: PerPrecision::default(),
        })
    }

    pub(crate) fn caps<F: Real>(&self, workers: Workers) -> Result<&Caps<F>> {
        self.caps.get::<F, _>(|| Caps::new(&self.index, &self.heights, workers))
    }

    /// Writes `[max v - L d, min v + L d]` for each query and, within a query, each L.
    pub fn bounds(
        &self,
        queries: Points,
        lipschitz: &[f64],
        method: Method,
        out: &mut [Pair],
        workers: Workers,
    ) -> Result<()> {
        let sane = |&l: &f64| (0.0..=LARGEST).contains(&l) || l == f64::INFINITY;
        require!(
            lipschitz.iter().all(sane),
            "L must lie between 0 and {LARGEST:e}, or be infinite"
        );
        require!(
            out.len() == queries.len() * lipschitz.len(),
            "the output needs a pair for each query and L"
        );
        let queries = self.index.arrange(queries, workers)?;
        match method {
            _ if out.is_empty() => Ok(()),
            Method::Nearest => self.nearest(&queries, lipschitz, out, workers),
            Method::Exact { tolerance } => {
                require!(
                    (0.0..=LARGEST).contains(&tolerance),
                    "the tolerance must be finite and not negative"
                );
                self.exact(&queries, lipschitz, tolerance, out, workers)
            }
        }
    }

    fn exact(
        &self,
        queries: &Cloud,
        lipschitz: &[f64],
        tolerance: f64,
        out: &mut [Pair],
        workers: Workers,
    ) -> Result<()> {
        let (envelope, index, all) = (self, &*self.index, 0..queries.len());
        if let [lipschitz] = *lipschitz {
            if lipschitz == 0.0 {
                out.fill([self.heights.peak[0], -self.heights.peak[1]]);
                return Ok(());
            }
            return index.metric.passes().iter().try_for_each(|&sides| {
                search::run(
                    index,
                    &Cones { envelope, sides, lipschitz, tolerance },
                    queries,
                    all.clone(),
                    out,
                    workers,
                )
            });
        }
        let ordinary = |l: &f64| *l > 0.0 && l.is_finite();
        let range = lipschitz
            .iter()
            .copied()
            .filter(ordinary)
            .fold([f64::INFINITY, 0.0], |[a, b], l| [l.min(a), l.max(b)]);
        let sweep = lipschitz.iter().filter(|l| ordinary(l)).count() > 3;
        for &sides in index.metric.passes().iter().filter(|_| sweep) {
            search::run(
                index,
                &Sweep { envelope, sides, lipschitz, range, tolerance },
                queries,
                all.clone(),
                out,
                workers,
            )?;
        }
        for (column, &l) in lipschitz.iter().enumerate().filter(|(_, l)| !(sweep && ordinary(l))) {
            let mut single = vec![[0.0; 2]; queries.rows()];
            self.exact(queries, &[l], tolerance, &mut single, workers)?;
            workers.fill(out, lipschitz.len(), |row, out| out[column] = single[row])?;
        }
        Ok(())
    }

    fn nearest(
        &self,
        queries: &Cloud,
        lipschitz: &[f64],
        out: &mut [Pair],
        workers: Workers,
    ) -> Result<()> {
        let index = &*self.index;
        let mut found = vec![[0.0; 2]; queries.rows()];
        for &sides in index.metric.passes() {
            let job = Nearest {
                index,
                k: 1,
                side: sides[0],
                budget: Some(index.budget()),
                as_rows: false,
            };
            search::run(index, &job, queries, 0..queries.len(), &mut found, workers)?;
            workers.fill(out, lipschitz.len(), |row, out| {
                let [point, distance] = found[row];
                for &side in sides {
                    let height = self.heights.exact[point as usize][side as usize];
                    for (pair, &l) in out.iter_mut().zip(lipschitz) {
                        pair[side as usize] = side.sign() * cone(height, l, distance);
                    }
                }
            })?;
        }
        Ok(())
    }

    /// The steepest rise between two points. Rises within rounding of the values' size do not count.
    /// The answer is never below `at_least`, and comes sooner the higher that is.
    pub fn smallest_lipschitz(&self, at_least: f64, workers: Workers) -> Result<f64> {
        require!((0.0..=LARGEST).contains(&at_least), "a slope must be finite and not negative");
        let (index, heights) = (&*self.index, &self.heights);
        let rise = |side_heights: &[f64; 2]| {
            side_heights[Side::Lower as usize] + side_heights[Side::Upper as usize]
        };
        if rise(&heights.peak) <= heights.noise {
            return Ok(at_least);
        }
        let points = index.cloud.len();
        let mut out = vec![[0.0; 2]; index.rows()];
        let mut known = at_least;
        // Each round starts from the slope that a smaller sample found, and so prunes from the first query.
        for sample in [8, points / 256, points / 16, points] {
            search::run(
                index,
                &Steepest { envelope: self, known },
                &index.cloud,
                spread(points, sample),
                &mut out,
                workers,
            )?;
            known = out.iter().fold(known, |steepest, pair| pair[0].max(steepest));
            if known == f64::INFINITY {
                break;
            }
        }
        Ok(known)
    }
}
