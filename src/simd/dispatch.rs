//! Chooses the instructions at run time.

use std::marker::PhantomData;

use fearless_simd::{Fallback, Level, Simd};

use super::wrappers::Outlined;
use super::{Lanes, Real};

/// Work that is generic over the lanes.
pub trait Kernel<F: Real> {
    type Output;
    fn run<V: Lanes<Real = F>>(self, simd: V::Token) -> Self::Output;
}

/// Work that is generic over the instruction set.
pub trait Work {
    type Output;
    fn run<S: Simd>(self, simd: S) -> Self::Output;
    fn run_scalar(self, simd: Fallback) -> Self::Output;
}

/// Runs `work` on the best instructions available, or on none if `scalar`.
pub fn dispatch_work<W: Work>(scalar: bool, work: W) -> W::Output {
    fn on<W: Work, S: Simd>(simd: S, work: W) -> W::Output {
        simd.vectorize(
            #[inline(always)]
            || work.run(simd),
        )
    }
    // Levels without fused multiply-add would only emulate it, so they are not compiled.
    let level = if scalar { Level::fallback() } else { Level::new() };
    #[cfg(target_arch = "x86_64")]
    if let Some(simd) = level.as_avx512() {
        return on(simd, work);
    } else if let Some(simd) = level.as_avx2() {
        return on(simd, work);
    }
    #[cfg(target_arch = "aarch64")]
    if let Some(simd) = level.as_neon() {
        return on(simd, work);
    }
    work.run_scalar(Fallback::new())
}

/// [`dispatch_work`] for work on lanes.
pub fn dispatch<F: Real, K: Kernel<F>>(scalar: bool, kernel: K) -> K::Output {
    struct OnLanes<K, F>(K, PhantomData<F>);
    impl<F: Real, K: Kernel<F>> Work for OnLanes<K, F> {
        type Output = K::Output;
        #[inline(always)]
        fn run<S: Simd>(self, simd: S) -> K::Output {
            self.0.run::<F::Lanes<S>>(simd)
        }
        fn run_scalar(self, simd: Fallback) -> K::Output {
            self.0.run::<Outlined<F::Lanes<Fallback>>>(simd)
        }
    }
    dispatch_work(scalar, OnLanes(kernel, PhantomData))
}
