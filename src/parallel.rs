//! Threads, the stop flag, and the switches that tests and benchmarks use.

use std::marker::PhantomData;
use std::sync::atomic::{AtomicBool, Ordering};

use rayon::ThreadPool;
use rayon::prelude::*;

use crate::error::{Error, Result};

/// How a search meets the points. Only tests and benchmarks ask for anything but `Auto`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Route {
    #[default]
    Auto,
    Tree,
    Scan,
}

/// Where and how a call runs. The default is the calling thread alone.
///
/// Work is cut into fixed blocks whatever the pool, so no result depends on it.
#[derive(Clone, Copy, Default)]
pub struct Workers<'a> {
    pub pool: Option<&'a ThreadPool>,
    /// Once raised, the call soon returns [`Error::Interrupted`].
    pub stop: Option<&'a AtomicBool>,
    /// Leaves the processor's vector instructions unused.
    pub scalar: bool,
    pub route: Route,
    /// How many further times the caller will need this much work. It counts towards [`Error::TooSlow`].
    pub repeats: f64,
}

impl Workers<'_> {
    pub(crate) fn check(&self) -> Result<()> {
        match self.stop {
            Some(stop) if stop.load(Ordering::Relaxed) => Err(Error::Interrupted),
            _ => Ok(()),
        }
    }

    pub(crate) fn threads(&self) -> usize {
        self.pool.map_or(1, ThreadPool::current_num_threads)
    }

    pub(crate) fn join(
        &self,
        a: impl FnOnce() -> Result<()> + Send,
        b: impl FnOnce() -> Result<()> + Send,
    ) -> Result<()> {
        self.check()?;
        let (a, b) = match self.pool {
            Some(pool) => pool.join(a, b),
            None => (a(), b()),
        };
        a.and(b)
    }

    /// Calls `work` on each item, and returns the results in order.
    pub(crate) fn map<I: Send, T: Send>(
        &self,
        items: impl IntoIterator<Item = I>,
        work: impl Fn(I) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let work = |item| self.check().and_then(|()| work(item));
        match self.pool {
            Some(pool) => {
                let items: Vec<I> = items.into_iter().collect();
                // Items differ widely in cost, so each may be stolen on its own.
                pool.install(|| items.into_par_iter().with_max_len(1).map(work).collect())
            }
            None => items.into_iter().map(work).collect(),
        }
    }

    /// Calls `fill` on each `width` elements of `out`, with their position.
    pub(crate) fn fill<T: Send>(
        &self,
        out: &mut [T],
        width: usize,
        fill: impl Fn(usize, &mut [T]) + Sync,
    ) -> Result<()> {
        let batch = (1 << 14) / width + 1;
        self.map(out.chunks_mut(batch * width).enumerate(), |(block, chunk)| {
            for (i, part) in chunk.chunks_mut(width).enumerate() {
                fill(block * batch + i, part);
            }
            Ok(())
        })
        .map(drop)
    }
}

/// Rows of an output that several threads write in scattered order.
pub(crate) struct Scatter<'a, T> {
    start: *mut T,
    len: usize,
    width: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: `row` is the only access, and its callers never share a row between threads.
unsafe impl<T: Send> Sync for Scatter<'_, T> {}

impl<'a, T> Scatter<'a, T> {
    pub fn new(out: &'a mut [T], width: usize) -> Self {
        Self { start: out.as_mut_ptr(), len: out.len(), width, borrow: PhantomData }
    }

    /// # Safety
    /// No other reference to row `i` may be alive.
    #[allow(clippy::mut_from_ref)]
    #[inline(always)]
    pub unsafe fn row(&self, i: usize) -> &mut [T] {
        assert!((i + 1) * self.width <= self.len);
        // SAFETY: the row lies in the borrowed slice, as just checked, and the caller has it alone.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(i * self.width), self.width) }
    }
}
