//! The core against brute force, on every route and with vector instructions on and off.

use std::sync::Arc;

use opebounds::{
    Column, Envelope, Index, Kind, Method, Metric, Norm, Pair, Points, Route, Workers,
};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

#[derive(Debug)]
struct Case {
    norm: Norm,
    columns: Vec<Column>,
    holder: f64,
    points: Vec<f64>,
    values: Vec<f64>,
    queries: Vec<f64>,
}

impl Case {
    fn new(seed: u64) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        macro_rules! pick {
            ($($choice:expr),+) => { rng.choice([$($choice),+]).unwrap() };
        }
        let (dim, rows) = (pick!(1, 1, 2, 2, 3, 5, 9, 30), pick!(1, 2, 33, 600, 1500));
        let mixed = rng.bool();
        let columns: Vec<Column> = (0..dim)
            .map(|_| Column {
                kind: if mixed {
                    pick!(Kind::Plain, Kind::Increasing, Kind::Decreasing, Kind::Category)
                } else {
                    Kind::Plain
                },
                weight: if mixed { pick!(1.0, 0.1, 7.0) } else { 1.0 },
            })
            .collect();
        let (size, offset, grid) =
            (pick!(1.0, 1.0, 1e-25, 1e25), pick!(0.0, 0.0, 1e9), pick!(1e12, 1e12, 4.0));
        let (outlier, shared, shape) =
            (pick!(0.0, 0.0, 1e7, 1e30), pick!(0.0, 3.0), rng.usize(..4));
        let (mut coordinates, mut values) = (Vec::new(), Vec::new());
        for row in 0..rows + 40 {
            let common = rng.f64() * shared + if row < rows { 0.0 } else { rng.f64() };
            let x: Vec<f64> =
                (0..dim).map(|_| ((rng.f64() + common) * grid).round() / grid).collect();
            let sum: f64 = x.iter().sum();
            values.push([sum, sum.sin(), rng.f64(), 3.0][shape]);
            let far = if row % 7 == 3 { outlier } else { 0.0 };
            coordinates.extend(x.iter().zip(&columns).map(|(x, column)| match column.kind {
                Kind::Category => (x * 3.0).floor(),
                _ => (x + offset + far) * size,
            }));
        }
        values.truncate(rows);
        values.iter_mut().for_each(|v| *v *= size);
        let queries = coordinates.split_off(rows * dim);
        let norm = pick!(Norm::Euclidean, Norm::Euclidean, Norm::Manhattan, Norm::Chebyshev);
        Self {
            norm,
            columns,
            holder: pick!(1.0, 1.0, 0.5, 0.9),
            points: coordinates,
            values,
            queries,
        }
    }

    fn rows<'a>(&self, data: &'a [f64]) -> std::slice::ChunksExact<'a, f64> {
        data.chunks_exact(self.columns.len())
    }

    fn view<'a>(&self, data: &'a [f64]) -> Points<'a> {
        Points::new(data, self.columns.len()).unwrap()
    }

    fn distance(&self, from: &[f64], to: &[f64]) -> f64 {
        let terms = from.iter().zip(to).zip(&self.columns).map(|((a, b), column)| {
            column.weight
                * match column.kind {
                    Kind::Plain => (a - b).abs(),
                    Kind::Increasing => (a - b).max(0.0),
                    Kind::Decreasing => (b - a).max(0.0),
                    Kind::Category => f64::from(a != b),
                }
        });
        let length = match self.norm {
            Norm::Euclidean => terms.fold(0.0, f64::hypot),
            Norm::Manhattan => terms.sum(),
            Norm::Chebyshev => terms.fold(0.0, f64::max),
        };
        length.powf(self.holder)
    }

    fn brute_bounds(&self, query: &[f64], lipschitz: f64) -> Pair {
        let cost = |d: f64| if d == 0.0 { 0.0 } else { lipschitz * d };
        self.rows(&self.points).zip(&self.values).fold(
            [f64::NEG_INFINITY, f64::INFINITY],
            |[low, high], (x, v)| {
                [
                    low.max(v - cost(self.distance(x, query))),
                    high.min(v + cost(self.distance(query, x))),
                ]
            },
        )
    }

    fn index(&self) -> Arc<Index> {
        let metric = Metric::new(self.norm, self.columns.clone(), self.holder).unwrap();
        Arc::new(Index::new(self.view(&self.points), metric, Workers::default()).unwrap())
    }

    fn envelope(&self) -> Envelope {
        Envelope::new(self.index(), &self.values, Workers::default()).unwrap()
    }

    fn bounds(
        &self,
        envelope: &Envelope,
        lipschitz: &[f64],
        method: Method,
        workers: Workers,
    ) -> Vec<Pair> {
        let mut out = vec![[f64::NAN; 2]; self.rows(&self.queries).len() * lipschitz.len()];
        envelope.bounds(self.view(&self.queries), lipschitz, method, &mut out, workers).unwrap();
        out
    }

    fn scale(&self) -> f64 {
        self.values.iter().fold(0.0, |scale, v| v.abs().max(scale))
    }
}

fn routes() -> [Workers<'static>; 2] {
    [Route::Tree, Route::Scan].map(|route| Workers { route, ..Workers::default() })
}

fn close(a: f64, b: f64, scale: f64) -> bool {
    a == b || (a - b).abs() <= 1e-12 * scale.max(a.abs().min(b.abs()))
}

const EXACT: Method = Method::Exact { tolerance: 0.0 };
const GRID: [f64; 8] = [1.0, 0.0, 1e-9, 0.3, 1.5, 4.0, 1e6, f64::INFINITY];

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn bounds_equal_brute_force(seed: u64) {
        let case = Case::new(seed);
        let envelope = case.envelope();
        let truth: Vec<Pair> = case.rows(&case.queries).flat_map(|q| GRID.map(|l| case.brute_bounds(q, l))).collect();
        for workers in routes() {
            let swept = case.bounds(&envelope, &GRID, EXACT, workers);
            let singles = GRID.map(|l| case.bounds(&envelope, &[l], EXACT, workers));
            for (i, truth) in truth.iter().enumerate() {
                for found in [swept[i], singles[i % GRID.len()][i / GRID.len()]] {
                    let equal = (0..2).all(|side| close(found[side], truth[side], case.scale()));
                    prop_assert!(equal, "L = {}: {found:?} for {truth:?}", GRID[i % GRID.len()]);
                }
            }
        }
    }

    #[test]
    fn approximate_bounds_hold_the_exact_ones_with_the_same_bits_without_simd(seed: u64) {
        let case = Case::new(seed);
        let envelope = case.envelope();
        let (tolerance, rounding) = (0.05 * case.scale(), 1e-12 * case.scale());
        for grid in [&GRID[..1], &GRID[..6]] {
            let exact = case.bounds(&envelope, grid, EXACT, Workers::default());
            for (method, most) in [(EXACT, 0.0), (Method::Exact { tolerance }, tolerance), (Method::Nearest, f64::INFINITY)] {
                let found = case.bounds(&envelope, grid, method, Workers::default());
                for (found, exact) in found.iter().zip(&exact) {
                    let rounding = rounding + 1e-12 * exact[0].abs().max(exact[1].abs());
                    for loss in [exact[0] - found[0], found[1] - exact[1]] {
                        prop_assert!((-rounding..=most + rounding).contains(&loss), "{method:?} lost {loss}");
                    }
                }
                prop_assert_eq!(found, case.bounds(&envelope, grid, method, Workers { scalar: true, ..Workers::default() }));
            }
        }
    }

    #[test]
    fn the_smallest_lipschitz_is_the_steepest_pair(seed: u64) {
        let case = Case::new(seed);
        let noise = 1e-13 * case.scale();
        let rows = || case.rows(&case.points).zip(&case.values);
        let pairs = || rows().flat_map(|a| rows().map(move |b| (a, b))).filter(|((_, u), (_, v))| *u - *v > noise);
        let (mut least, mut most) = (0f64, 0f64);
        for ((x, u), (y, v)) in pairs() {
            let distance = case.distance(x, y);
            (least, most) = (least.max((u - v - 2.0 * noise) / distance), most.max((u - v) / distance));
        }
        let envelope = case.envelope();
        for workers in routes() {
            let found = envelope.smallest_lipschitz(0.0, workers).unwrap();
            prop_assert!((least * (1.0 - 1e-12)..=most * (1.0 + 1e-12)).contains(&found), "{found} for {most}");
        }
    }

    #[test]
    fn neighbours_equal_brute_force(seed: u64, k in prop::sample::select(vec![1, 2, 7, 256]), upper: bool) {
        let case = Case::new(seed);
        let (index, k) = (case.index(), k.min(case.values.len()));
        for workers in routes() {
            let mut out = vec![[f64::NAN; 2]; case.rows(&case.queries).len() * k];
            index.neighbours(case.view(&case.queries), k, upper, false, &mut out, workers).unwrap();
            for (query, found) in case.rows(&case.queries).zip(out.chunks(k)) {
                let to = |x| if upper { case.distance(query, x) } else { case.distance(x, query) };
                let distances: Vec<f64> = case.rows(&case.points).map(to).collect();
                let mut sorted = distances.clone();
                sorted.sort_by(f64::total_cmp);
                let mut seen = std::collections::HashSet::new();
                for (&[row, distance], &truth) in found.iter().zip(&sorted) {
                    prop_assert!(close(distance, truth, 0.0), "{distance} for {truth}");
                    prop_assert!(close(distance, distances[row as usize], 0.0) && seen.insert(row as usize));
                }
            }
        }
    }
}
