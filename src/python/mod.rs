//! The extension module `opebounds._core`: the only code that knows PyO3.

mod runner;

use std::sync::Arc;

use numpy::ndarray::Dimension;
use numpy::{
    IntoPyArray, PyArray1, PyArray3, PyArrayMethods, PyReadonlyArray, PyReadonlyArray1,
    PyReadonlyArray2, PyUntypedArrayMethods,
};
use pyo3::prelude::*;

use crate::error::require;
use crate::{Column, Error, Kind, Method, Metric, Norm, Pair, Points, Result, Tree};
use runner::Runner;

/// Rough steps to arrange one coordinate, for deciding whether a call is small.
const ARRANGING: usize = 64;

fn slice<'a, T: numpy::Element, D: Dimension>(array: &'a PyReadonlyArray<T, D>) -> Result<&'a [T]> {
    // `as_slice` also accepts Fortran order, which would then be read as rows.
    require!(array.is_c_contiguous(), "arrays must be in C order");
    array.as_slice().map_err(|error| Error::Input(error.to_string()))
}

/// A matrix's numbers and width. They are checked as [`Points`] once the GIL is released.
fn matrix<'a>(array: &'a PyReadonlyArray2<f64>) -> Result<(&'a [f64], usize)> {
    Ok((slice(array)?, array.shape()[1]))
}

/// An array of `rows` by `width` pairs. NumPy allocates it, and so raises `MemoryError` if it cannot.
fn pairs<'py>(
    py: Python<'py>,
    (rows, width): (usize, usize),
    fill: impl FnOnce(&mut [Pair]) -> PyResult<()>,
) -> PyResult<Bound<'py, PyArray3<f64>>> {
    let array: Bound<PyArray3<f64>> =
        py.import("numpy")?.call_method1("empty", ((rows, width, 2),))?.cast_into()?;
    fill(array.readwrite().as_slice_mut()?.as_chunks_mut().0)?;
    Ok(array)
}

fn metric(norm: &str, weights: &[f64], kinds: &str, holder: f64) -> Result<Metric> {
    let norm = match norm {
        "euclidean" => Norm::Euclidean,
        "manhattan" => Norm::Manhattan,
        "chebyshev" => Norm::Chebyshev,
        _ => return Err(Error::Input(format!("unknown norm {norm:?}"))),
    };
    require!(kinds.len() == weights.len(), "each column needs a kind and a weight");
    let column = |(letter, &weight)| match letter {
        '.' => Ok(Column { kind: Kind::Plain, weight }),
        '+' => Ok(Column { kind: Kind::Increasing, weight }),
        '-' => Ok(Column { kind: Kind::Decreasing, weight }),
        '#' => Ok(Column { kind: Kind::Category, weight }),
        _ => Err(Error::Input(format!("unknown kind of column {letter:?}"))),
    };
    Metric::new(norm, kinds.chars().zip(weights).map(column).collect::<Result<_>>()?, holder)
}

#[pyclass(frozen, module = "opebounds._core")]
struct Index(Arc<crate::Index>);

impl Index {
    /// The steps of a search that prunes nothing.
    fn steps(index: &crate::Index, coordinates: usize) -> usize {
        (index.rows() + ARRANGING).saturating_mul(coordinates)
    }
}

#[pymethods]
impl Index {
    #[new]
    fn new(
        py: Python,
        points: PyReadonlyArray2<f64>,
        spec: (String, Vec<f64>, String, f64),
        runner: &Runner,
    ) -> PyResult<Self> {
        let (data, dim) = matrix(&points)?;
        let metric = metric(&spec.0, &spec.1, &spec.2, spec.3)?;
        runner.run(py, data.len() * ARRANGING, |workers| {
            Ok(Self(Arc::new(crate::Index::new(Points::new(data, dim)?, metric, workers)?)))
        })
    }

    fn order<'py>(&self, py: Python<'py>) -> Bound<'py, PyArray1<u32>> {
        PyArray1::from_slice(py, self.0.cloud.order())
    }

    fn points<'py>(&self, py: Python<'py>) -> Bound<'py, PyArray1<f64>> {
        self.0.cloud.original().into_pyarray(py)
    }

    fn neighbours<'py>(
        &self,
        py: Python<'py>,
        queries: PyReadonlyArray2<f64>,
        k: usize,
        upper: bool,
        approximate: bool,
        runner: &Runner,
    ) -> PyResult<Bound<'py, PyArray3<f64>>> {
        let (data, dim) = matrix(&queries)?;
        pairs(py, (queries.shape()[0], k.min(self.0.rows())), |out| {
            runner.run(py, Self::steps(&self.0, data.len()), |workers| {
                self.0.neighbours(Points::new(data, dim)?, k, upper, approximate, out, workers)
            })
        })
    }
}

#[pyclass(frozen, module = "opebounds._core")]
struct Envelope(crate::Envelope);

#[pymethods]
impl Envelope {
    #[new]
    fn new(
        py: Python,
        index: &Index,
        values: PyReadonlyArray1<f64>,
        runner: &Runner,
    ) -> PyResult<Self> {
        let values = slice(&values)?;
        runner.run(py, values.len() * 8, |workers| {
            crate::Envelope::new(index.0.clone(), values, workers).map(Self)
        })
    }

    fn bounds<'py>(
        &self,
        py: Python<'py>,
        queries: PyReadonlyArray2<f64>,
        lipschitz: Vec<f64>,
        nearest: bool,
        tolerance: f64,
        runner: &Runner,
    ) -> PyResult<Bound<'py, PyArray3<f64>>> {
        let ((data, dim), rows) = (matrix(&queries)?, queries.shape()[0]);
        let method = if nearest { Method::Nearest } else { Method::Exact { tolerance } };
        // One query has nothing to share between threads, and ends long before Ctrl-C would matter.
        let steps = if rows <= 1 { 0 } else { Index::steps(&self.0.index, data.len()) };
        pairs(py, (rows, lipschitz.len()), |out| {
            runner.run(py, steps, |workers| {
                self.0.bounds(Points::new(data, dim)?, &lipschitz, method, out, workers)
            })
        })
    }

    fn smallest_lipschitz(&self, py: Python, at_least: f64, runner: &Runner) -> PyResult<f64> {
        let index = &self.0.index;
        runner.run(py, Index::steps(index, index.rows() * index.frame.dim()), |workers| {
            self.0.smallest_lipschitz(at_least, workers)
        })
    }
}

#[pyfunction]
fn label_duplicates<'py>(
    py: Python<'py>,
    points: PyReadonlyArray2<f64>,
    runner: &Runner,
) -> PyResult<Bound<'py, PyArray1<u32>>> {
    let (data, dim) = matrix(&points)?;
    let labels = runner
        .run(py, data.len(), |workers| crate::label_duplicates(Points::new(data, dim)?, workers))?;
    Ok(labels.into_pyarray(py))
}

/// The tree's nodes, each before its children: `(feature, threshold)`, or `(None, action)` for a leaf.
#[pyfunction]
fn best_tree(
    py: Python,
    features: PyReadonlyArray2<f64>,
    scores: PyReadonlyArray2<f64>,
    depth: usize,
    runner: &Runner,
) -> PyResult<Vec<(Option<usize>, f64)>> {
    fn flatten(tree: &Tree, nodes: &mut Vec<(Option<usize>, f64)>) {
        match tree {
            Tree::Leaf { action } => nodes.push((None, *action as f64)),
            Tree::Branch { feature, threshold, children } => {
                nodes.push((Some(*feature), *threshold));
                children.iter().for_each(|child| flatten(child, nodes));
            }
        }
    }
    let ((features, dim), (scores, actions)) = (matrix(&features)?, matrix(&scores)?);
    let tree = runner.run(py, usize::MAX, |workers| {
        crate::best_tree(Points::new(features, dim)?, Points::new(scores, actions)?, depth, workers)
    })?;
    let mut nodes = Vec::new();
    flatten(&tree, &mut nodes);
    Ok(nodes)
}

#[pymodule(gil_used = true)]
mod _core {
    #[pymodule_export]
    use super::{Envelope, Index, Runner, best_tree, label_duplicates};
}
