//! Distances, exactly. The vector estimates that filter for them are in `search::probe`.

use crate::error::{Result, require};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Norm {
    Euclidean,
    Manhattan,
    Chebyshev,
}

impl Norm {
    /// The norm of terms that are not negative.
    #[inline(always)]
    pub(crate) fn of(self, terms: impl Iterator<Item = f64>) -> f64 {
        match self {
            Self::Euclidean => terms.fold(0.0, |sum, t| sum + t * t).sqrt(),
            Self::Manhattan => terms.fold(0.0, |sum, t| sum + t),
            Self::Chebyshev => terms.fold(0.0, f64::max),
        }
    }
}

/// What a difference in one column costs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// Its size.
    Plain,
    /// Its size in the harmful direction, and nothing in the other.
    Increasing,
    Decreasing,
    /// 1, for whole-number codes that differ.
    Category,
}

#[derive(Clone, Copy, Debug)]
pub struct Column {
    pub kind: Kind,
    /// Multiplies the cost.
    pub weight: f64,
}

/// The envelope that a distance serves. Monotone columns cost differently for the two.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Side {
    Lower,
    Upper,
}

impl Side {
    pub const BOTH: [Self; 2] = [Self::Lower, Self::Upper];

    /// The upper envelope is minus the lower envelope of the values times this sign.
    #[inline(always)]
    pub fn sign(self) -> f64 {
        if self == Self::Lower { 1.0 } else { -1.0 }
    }
}

/// A norm of the columns' costs, to a Hölder power.
#[derive(Clone, Debug)]
pub struct Metric {
    pub(crate) norm: Norm,
    pub(crate) columns: Vec<Column>,
    pub(crate) holder: f64,
    plain: bool,
}

impl Metric {
    pub fn new(norm: Norm, columns: Vec<Column>, holder: f64) -> Result<Self> {
        require!(holder > 0.0 && holder <= 1.0, "the Hölder exponent must lie in (0, 1]");
        let sane = columns.iter().all(|column| (1e-30..=1e30).contains(&column.weight));
        require!(sane, "each column's scale must lie between 1e-30 and 1e30");
        // On one column the norms agree, and the Euclidean search is the sharpest.
        let norm = if columns.len() == 1 { Norm::Euclidean } else { norm };
        let plain = columns.iter().all(|column| column.kind == Kind::Plain);
        Ok(Self { norm, columns, holder, plain })
    }

    pub fn euclidean(dim: usize) -> Self {
        let columns = vec![Column { kind: Kind::Plain, weight: 1.0 }; dim];
        Self { norm: Norm::Euclidean, columns, holder: 1.0, plain: true }
    }

    /// The sets of sides that can share one search.
    pub(crate) fn passes(&self) -> &'static [&'static [Side]] {
        let monotone = |column: &Column| matches!(column.kind, Kind::Increasing | Kind::Decreasing);
        if self.columns.iter().any(monotone) {
            &[&[Side::Lower], &[Side::Upper]]
        } else {
            &[&Side::BOTH]
        }
    }

    #[inline(always)]
    pub(crate) fn distance(&self, point: &[f64], query: &[f64], side: Side) -> f64 {
        // Subtracting before scaling keeps the digits of contexts far from 0.
        let steps =
            point.iter().zip(query).zip(&self.columns).map(|((x, q), column)| (x - q, column));
        let length = if self.plain && self.norm == Norm::Euclidean && point.len() >= 12 {
            // Four sums, since each addition to one would wait for the last.
            let mut sums = [0.0; 4];
            let (points, queries) = (point.as_chunks::<4>().0, query.as_chunks::<4>().0);
            for ((x, q), columns) in points.iter().zip(queries).zip(self.columns.as_chunks::<4>().0)
            {
                (0..4).for_each(|i| sums[i] += ((x[i] - q[i]) * columns[i].weight).powi(2));
            }
            let rest =
                steps.skip(4 * points.len()).map(|(step, column)| (step * column.weight).powi(2));
            rest.chain(sums).sum::<f64>().sqrt()
        } else if self.plain {
            self.norm.of(steps.map(|(step, column)| step.abs() * column.weight))
        } else {
            self.norm
                .of(steps
                    .map(|(step, column)| column.kind.cost(side.sign() * step) * column.weight))
        };
        if self.holder == 1.0 { length } else { length.powf(self.holder) }
    }
}

impl Kind {
    #[inline(always)]
    fn cost(self, step: f64) -> f64 {
        match self {
            Self::Plain => step.abs(),
            Self::Increasing => step.max(0.0),
            Self::Decreasing => (-step).max(0.0),
            Self::Category => f64::from(step != 0.0),
        }
    }
}
