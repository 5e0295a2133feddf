//! Points arranged for searching: distinct, in kd-tree order, and tiled for the filters.

mod caps;
mod cloud;
mod coarse;
mod duplicates;
mod frame;
mod shape;
mod tiles;

use std::any::Any;
use std::sync::OnceLock;

pub(crate) use caps::{Caps, Heights};
pub(crate) use cloud::Cloud;
pub(crate) use coarse::{Coarse, Rounded, TOGETHER, Totals};
pub use duplicates::label_duplicates;
pub(crate) use frame::Frame;
pub(crate) use shape::{LEAF, Shape, TILES};
pub(crate) use tiles::{Extent, Tiles};

use crate::error::{Result, require};
use crate::simd::{QUAD, Real};
use crate::{Metric, Points, Workers};

/// The geometry of a set of points under a metric. Any number of envelopes may share one.
pub struct Index {
    pub(crate) metric: Metric,
    pub(crate) frame: Frame,
    pub(crate) cloud: Cloud,
    pub(crate) shape: Shape,
    tiles: PerPrecision,
    coarse: OnceLock<Coarse>,
}

impl Index {
    pub fn new(points: Points, metric: Metric, workers: Workers) -> Result<Self> {
        require!(!points.is_empty(), "at least one point is needed");
        let (has, needs) = (points.dim(), metric.columns.len());
        require!(has == needs, "the points have {has} columns and the metric has {needs}");
        let frame = Frame::new(points, &metric);
        let cloud = Cloud::new(points, &frame, LEAF, workers)?;
        let shape = Shape::new(cloud.len());
        Ok(Self {
            metric,
            frame,
            cloud,
            shape,
            tiles: PerPrecision::default(),
            coarse: OnceLock::new(),
        })
    }

    /// The number of points, duplicates included.
    pub fn rows(&self) -> usize {
        self.cloud.rows()
    }

    pub(crate) fn arrange(&self, queries: Points, workers: Workers) -> Result<Cloud> {
        let (has, needs) = (queries.dim(), self.frame.dim());
        require!(has == needs, "the queries have {has} columns and the points have {needs}");
        // Packets of close queries repay a finer order, except where searches are short or are scans.
        let grain = if (4..=12).contains(&needs) { QUAD } else { LEAF };
        Cloud::new(queries, &self.frame, grain, workers)
    }

    pub(crate) fn tiles<F: Real>(&self, workers: Workers) -> Result<&Tiles<F>> {
        self.tiles.get::<F, _>(|| Tiles::new(self, workers))
    }

    pub(crate) fn coarse(&self, workers: Workers) -> Result<&Coarse> {
        built(&self.coarse, || Coarse::new(self, workers))
    }
}

/// Builds outside the lock: a thread that waited on it inside rayon could deadlock.
fn built<T>(slot: &OnceLock<T>, build: impl FnOnce() -> Result<T>) -> Result<&T> {
    match slot.get() {
        Some(table) => Ok(table),
        None => build().map(|table| slot.get_or_init(|| table)),
    }
}

/// A table for each precision, built when first needed. Most calls never need `f64`.
#[derive(Default)]
pub(crate) struct PerPrecision([OnceLock<Box<dyn Any + Send + Sync>>; 2]);

impl PerPrecision {
    pub fn get<F: Real, T: Any + Send + Sync>(
        &self,
        build: impl FnOnce() -> Result<T>,
    ) -> Result<&T> {
        let table = built(&self.0[F::SLOT], || Ok(Box::new(build()?)))?;
        Ok(table.downcast_ref().expect("a slot holds one type"))
    }
}
