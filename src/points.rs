//! A checked view of coordinates.

use crate::error::{Result, require};

/// Larger magnitudes would overflow when squared and summed.
pub const LARGEST: f64 = 1e100;

/// Rows of finite coordinates, one after another.
#[derive(Clone, Copy)]
pub struct Points<'a> {
    data: &'a [f64],
    dim: usize,
}

impl<'a> Points<'a> {
    pub fn new(data: &'a [f64], dim: usize) -> Result<Self> {
        require!(dim > 0, "points need at least one column");
        require!(
            data.len().is_multiple_of(dim),
            "{} numbers do not make rows of {dim}",
            data.len()
        );
        require!(data.len() / dim < u32::MAX as usize, "the limit is {} rows", u32::MAX - 1);
        require!(in_range(data), "coordinates must be finite and at most {LARGEST:e} in size");
        Ok(Self { data, dim })
    }

    /// A view of rows that come from checked ones.
    pub(crate) fn trusted(data: &'a [f64], dim: usize) -> Self {
        Self { data, dim }
    }

    pub fn len(&self) -> usize {
        self.data.len() / self.dim
    }

    pub fn is_empty(&self) -> bool {
        self.data.is_empty()
    }

    pub fn dim(&self) -> usize {
        self.dim
    }

    /// Looks up one column by row.
    #[inline(always)]
    pub(crate) fn column(&self, column: usize) -> impl Fn(usize) -> f64 + 'a {
        let (data, dim) = (&self.data[column..], self.dim);
        move |row| data[row * dim]
    }

    #[inline(always)]
    pub fn row(&self, i: usize) -> &'a [f64] {
        &self.data[i * self.dim..][..self.dim]
    }
}

/// Whether every number is finite and at most [`LARGEST`] in size.
pub(crate) fn in_range(numbers: &[f64]) -> bool {
    // `all` would stop early, and so could not be vectorised.
    numbers.iter().fold(true, |ok, x| ok & (x.abs() <= LARGEST))
}

/// At most `most` evenly spread positions below `len`.
pub(crate) fn spread(len: usize, most: usize) -> impl Iterator<Item = usize> + Clone {
    let count = most.min(len);
    (0..count).map(move |i| (2 * i + 1) * len / (2 * count))
}
