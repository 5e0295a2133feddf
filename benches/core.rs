//! Criterion benchmarks of the core on one thread: `cargo bench`.

use std::sync::Arc;

use criterion::{BenchmarkId, Criterion, criterion_group, criterion_main};
use opebounds::{Envelope, Index, Method, Metric, Points, Workers};

fn core(criterion: &mut Criterion) {
    let workers = Workers::default();
    for (dim, rows) in [(2, 100_000), (5, 100_000), (8, 50_000), (32, 10_000)] {
        let mut rng = fastrand::Rng::with_seed(0);
        let data: Vec<f64> = (0..rows * dim).map(|_| rng.f64()).collect();
        let (inside, outside): (Vec<&[f64]>, Vec<&[f64]>) =
            data.chunks(dim).partition(|x| x[0] < 0.7);
        let values: Vec<f64> =
            inside.iter().map(|x| (3.0 * x[0]).sin() + x[1] * x[dim - 1]).collect();
        let (inside, outside) = (inside.concat(), outside.concat());
        let (points, queries) =
            (Points::new(&inside, dim).unwrap(), Points::new(&outside, dim).unwrap());
        let build = || Arc::new(Index::new(points, Metric::euclidean(dim), workers).unwrap());
        let index = build();
        let envelope = Envelope::new(index.clone(), &values, workers).unwrap();
        let slope = envelope.smallest_lipschitz(0.0, workers).unwrap();
        let sweep: Vec<f64> = (0..50).map(|i| slope * (1.2 + 0.1 * f64::from(i))).collect();
        let bounds = |lipschitz: &[f64], method| {
            let mut out = vec![[0.0; 2]; queries.len() * lipschitz.len()];
            envelope.bounds(queries, lipschitz, method, &mut out, workers).map(|()| out)
        };
        let neighbours = || {
            let mut out = vec![[0.0; 2]; queries.len() * 16];
            index.neighbours(queries, 16, false, false, &mut out, workers).map(|()| out)
        };

        let exact = Method::Exact { tolerance: 0.0 };
        let mut group = criterion.benchmark_group("core");
        group.sample_size(10);
        let id = |name| BenchmarkId::new(name, dim);
        group.bench_function(id("arrange"), |b| b.iter(build));
        group.bench_function(id("exact"), |b| b.iter(|| bounds(&sweep[..1], exact)));
        group.bench_function(id("sweep"), |b| b.iter(|| bounds(&sweep, exact)));
        group.bench_function(id("nearest"), |b| b.iter(|| bounds(&sweep[..1], Method::Nearest)));
        group.bench_function(id("neighbours"), |b| b.iter(neighbours));
        group.bench_function(id("slope"), |b| b.iter(|| envelope.smallest_lipschitz(0.0, workers)));
    }
}

criterion_group!(benches, core);
criterion_main!(benches);
