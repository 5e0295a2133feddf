//! Runs core calls for Python: without the GIL, on a pool that survives forks, and open to Ctrl-C.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use pyo3::exceptions::{PyKeyboardInterrupt, PyRuntimeError};
use pyo3::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::{Error, Route, Workers};

pyo3::import_exception!(opebounds.errors, InputError);
pyo3::import_exception!(opebounds.errors, TooSlowError);

impl From<Error> for PyErr {
    fn from(error: Error) -> Self {
        match error {
            Error::Input(message) => InputError::new_err(message),
            Error::Interrupted => PyKeyboardInterrupt::new_err(()),
            Error::TooSlow { hours } => TooSlowError::new_err(hours),
        }
    }
}

/// Below this many elementary steps, waking the pool costs more than it saves.
const SMALL: usize = 1 << 20;

/// How calls run. `scalar` and `route` are for tests and benchmarks.
#[pyclass(frozen, module = "opebounds._core")]
pub struct Runner {
    /// 0 for as many as there are cores.
    threads: usize,
    scalar: bool,
    route: Route,
    repeats: f64,
}

#[pymethods]
impl Runner {
    #[new]
    #[pyo3(signature = (threads, *, scalar = false, route = "auto", repeats = 0.0))]
    fn new(threads: usize, scalar: bool, route: &str, repeats: f64) -> PyResult<Self> {
        let route = match route {
            "auto" => Route::Auto,
            "tree" => Route::Tree,
            "scan" => Route::Scan,
            _ => return Err(InputError::new_err(format!("unknown route {route:?}"))),
        };
        Ok(Self { threads, scalar, route, repeats })
    }
}

impl Runner {
    /// Runs `work`, which takes at most about `steps` elementary steps.
    pub fn run<T: Send>(
        &self,
        py: Python,
        steps: usize,
        work: impl FnOnce(Workers) -> crate::Result<T> + Send,
    ) -> PyResult<T> {
        let Self { scalar, route, repeats, .. } = *self;
        let workers = Workers { pool: None, stop: None, scalar, route, repeats };
        if steps < SMALL {
            return Ok(py.detach(|| work(workers))?);
        }
        let pool = pool(py, self.threads)?;
        let stop = AtomicBool::new(false);
        let workers = Workers { pool: Some(pool), stop: Some(&stop), ..workers };
        // Only the calling thread can see signals, so it watches while the pool works.
        py.detach(|| {
            pool.in_place_scope(|scope| {
                let (sender, receiver) = mpsc::channel();
                scope.spawn(move |_| drop(sender.send(work(workers))));
                loop {
                    match receiver.recv_timeout(Duration::from_millis(50)) {
                        Ok(result) => return Ok(result?),
                        Err(RecvTimeoutError::Disconnected) => {
                            return Err(PyRuntimeError::new_err("a worker failed"));
                        }
                        Err(RecvTimeoutError::Timeout) => {
                            let signals = Python::attach(|py| py.check_signals());
                            signals.inspect_err(|_| stop.store(true, Ordering::Relaxed))?;
                        }
                    }
                }
            })
        })
    }
}

/// The pool of this size for this process. A forked child has none of its parent's threads.
///
/// The lock is only taken with the GIL held, as `fork` is, so a child never inherits it locked.
fn pool(_: Python, threads: usize) -> PyResult<&'static ThreadPool> {
    static POOLS: Mutex<BTreeMap<(u32, usize), &'static ThreadPool>> = Mutex::new(BTreeMap::new());
    let mut pools = POOLS.lock().unwrap_or_else(PoisonError::into_inner);
    let key = (std::process::id(), threads);
    if let Some(pool) = pools.get(&key) {
        return Ok(pool);
    }
    let pool = ThreadPoolBuilder::new()
        .num_threads(threads)
        .thread_name(|i| format!("opebounds-{i}"))
        .build();
    let pool =
        pool.map_err(|error| PyRuntimeError::new_err(format!("could not start threads: {error}")))?;
    Ok(pools.entry(key).or_insert(Box::leak(Box::new(pool))))
}
