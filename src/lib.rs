//! The geometry behind opebounds. It knows nothing of policies or statistics.
//!
//! An [`Index`] arranges points for searching. [`Envelope`] puts values on an index and gives
//! `max v - L d` and `min v + L d` at any query; [`Index::neighbours`] gives the k nearest points.
//! Every search filters in `f32` vectors, with a margin for rounding, and answers in `f64`.
//! [`best_tree`] searches decision trees over a table of scores.

mod envelope;
mod error;
mod index;
mod metric;
mod parallel;
mod points;
mod policy_tree;
#[cfg(feature = "python")]
mod python;
mod search;
mod simd;

pub use envelope::{Envelope, Method};
pub use error::{Error, Result};
pub use index::{Index, label_duplicates};
pub use metric::{Column, Kind, Metric, Norm};
pub use parallel::{Route, Workers};
pub use points::Points;
pub use policy_tree::{Tree, best_tree};
pub use search::Pair;
