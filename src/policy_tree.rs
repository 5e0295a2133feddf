//! The tree of a given depth whose leaves' actions collect the highest total score.
//!
//! Scores become losses, each row's shortfall from its own best action, so that adding rows to a
//! subtree can never lower its best loss. A cut between two others therefore loses at least the left
//! loss of the first plus the right loss of the second, and most cuts are never tried.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::error::{Result, require};
use crate::{Points, Workers};

/// Ranges of cuts that are opened at once. It is fixed, so that the result does not follow the threads.
const BATCH: usize = 8;

#[derive(Clone, Debug, PartialEq)]
pub enum Tree {
    Leaf {
        action: usize,
    },
    /// Rows go left where the feature is at most the threshold.
    Branch {
        feature: usize,
        threshold: f64,
        children: Box<[Tree; 2]>,
    },
}

pub fn best_tree(features: Points, scores: Points, depth: usize, workers: Workers) -> Result<Tree> {
    require!(
        !scores.is_empty() && features.len() == scores.len(),
        "each row needs features and scores"
    );
    require!(depth <= 8, "the depth must be at most 8");
    let mut losses = Vec::with_capacity(scores.len() * scores.dim());
    for row in (0..scores.len()).map(|i| scores.row(i)) {
        let best = row.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        losses.extend(row.iter().map(|score| best - score));
    }
    let orders = workers.map(0..features.dim(), |feature| {
        let value = features.column(feature);
        let mut rows: Vec<u32> = (0..features.len() as u32).collect();
        rows.sort_by(|&a, &b| value(a as usize).total_cmp(&value(b as usize)));
        let mut order: Vec<Entry> = Vec::with_capacity(rows.len());
        for row in rows {
            let rank = |last: &Entry| {
                last.rank + u32::from(value(last.row as usize) != value(row as usize))
            };
            order.push(Entry { row, rank: order.last().map_or(0, rank) });
        }
        Ok(order)
    })?;
    let rounding = 1e-13 * losses.iter().sum::<f64>();
    let problem = Problem { features, losses, actions: scores.dim(), rounding };
    Ok(problem.solve(&orders, depth, workers)?.tree)
}

/// A row in a feature's order. Equal values have equal ranks.
#[derive(Clone, Copy, Default)]
struct Entry {
    row: u32,
    rank: u32,
}

/// Some of the rows, sorted by each feature.
type Orders = [Vec<Entry>];

struct Solution {
    loss: f64,
    tree: Tree,
}

/// The cuts of a feature strictly between two that were tried.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Cuts {
    /// The bits of a lower bound on their loss, which order as it does.
    bound: u64,
    feature: usize,
    ends: [usize; 2],
    /// The bits of the loss left of the first end, and right of the second.
    losses: [u64; 2],
}

impl Cuts {
    fn new(feature: usize, ends: [usize; 2], losses: [f64; 2]) -> Reverse<Self> {
        let bound = (losses[0] + losses[1]).max(0.0).to_bits();
        Reverse(Self { bound, feature, ends, losses: losses.map(f64::to_bits) })
    }
}

struct Problem<'a> {
    features: Points<'a>,
    losses: Vec<f64>,
    actions: usize,
    rounding: f64,
}

impl Problem<'_> {
    fn solve(&self, orders: &Orders, depth: usize, workers: Workers) -> Result<Solution> {
        workers.check()?;
        if depth <= 1 {
            // A known number of actions keeps the running sums in registers.
            return Ok(match self.actions {
                2 => self.stump(orders, depth, [0.0; 2]),
                3 => self.stump(orders, depth, [0.0; 3]),
                4 => self.stump(orders, depth, [0.0; 4]),
                5 => self.stump(orders, depth, [0.0; 5]),
                actions => self.stump(orders, depth, vec![0.0; actions]),
            });
        }
        let mut best = self.solve(orders, depth - 1, workers)?;
        let cuts: Vec<Vec<usize>> = orders
            .iter()
            .map(|order| {
                (0..=order.len())
                    .filter(|&i| i % order.len() == 0 || order[i - 1].rank < order[i].rank)
                    .collect()
            })
            .collect();
        let mut open: BinaryHeap<_> =
            (0..orders.len()).map(|f| Cuts::new(f, [0, cuts[f].len() - 1], [0.0; 2])).collect();
        loop {
            let hopeful = |range: &Cuts| f64::from_bits(range.bound) < best.loss - self.rounding;
            let ranges =
                std::iter::from_fn(|| open.pop()).map(|Reverse(range)| range).take_while(hopeful);
            let batch: Vec<Cuts> =
                ranges.filter(|range| range.ends[1] - range.ends[0] > 1).take(BATCH).collect();
            if batch.is_empty() {
                return Ok(best);
            }
            let middle = |range: &Cuts| range.ends[0].midpoint(range.ends[1]);
            let tried = workers.map(&batch, |range| {
                let [left, right] =
                    self.divide(orders, range.feature, cuts[range.feature][middle(range)]);
                let alone = Workers { pool: None, ..workers };
                Ok([self.solve(&left, depth - 1, alone)?, self.solve(&right, depth - 1, alone)?])
            })?;
            for (range, [left, right]) in batch.iter().zip(tried) {
                let Cuts { feature, ends: [first, last], losses, .. } = *range;
                open.push(Cuts::new(
                    feature,
                    [first, middle(range)],
                    [f64::from_bits(losses[0]), right.loss],
                ));
                open.push(Cuts::new(
                    feature,
                    [middle(range), last],
                    [left.loss, f64::from_bits(losses[1])],
                ));
                if left.loss + right.loss < best.loss - self.rounding {
                    let tree = self.branch(
                        orders,
                        feature,
                        cuts[feature][middle(range)],
                        [left.tree, right.tree],
                    );
                    best = Solution { loss: left.loss + right.loss, tree };
                }
            }
        }
    }

    /// The first `cut` rows in a feature's order, and the rest.
    fn divide(&self, orders: &Orders, feature: usize, cut: usize) -> [Vec<Vec<Entry>>; 2] {
        let mut goes_left = vec![false; self.features.len()];
        orders[feature][..cut].iter().for_each(|entry| goes_left[entry.row as usize] = true);
        let halves = orders.iter().map(|order| {
            // Each entry is written to both sides and kept on one, since a branch would be a coin toss.
            let (mut left, mut right) =
                (vec![Entry::default(); cut + 1], vec![Entry::default(); order.len() - cut + 1]);
            let mut taken = 0;
            for (i, &entry) in order.iter().enumerate() {
                (left[taken], right[i - taken]) = (entry, entry);
                taken += usize::from(goes_left[entry.row as usize]);
            }
            left.pop();
            right.pop();
            (left, right)
        });
        <(Vec<_>, Vec<_>)>::from_iter(halves).into()
    }

    /// The best leaf or, at depth 1, the best single cut.
    fn stump<Sums: AsMut<[f64]> + Clone>(
        &self,
        orders: &Orders,
        depth: usize,
        zeros: Sums,
    ) -> Solution {
        let add = |sums: &mut [f64], entry: &Entry| {
            let losses = &self.losses[entry.row as usize * sums.len()..][..sums.len()];
            sums.iter_mut().zip(losses).for_each(|(sum, loss)| *sum += loss);
        };
        let sum = |entries: &[Entry]| {
            let mut sums = zeros.clone();
            entries.iter().for_each(|entry| add(sums.as_mut(), entry));
            sums
        };
        let leaf = |mut sums: Sums| {
            let (action, &loss) = sums
                .as_mut()
                .iter()
                .enumerate()
                .min_by(|a, b| a.1.total_cmp(b.1))
                .expect("an action");
            Solution { loss, tree: Tree::Leaf { action } }
        };
        let mut totals = sum(&orders[0]);
        let whole = leaf(totals.clone());
        let (mut least, mut place) = (whole.loss - self.rounding, None);
        for (feature, order) in orders.iter().enumerate().filter(|_| depth == 1) {
            let mut sums = zeros.clone();
            for (i, pair) in order.windows(2).enumerate() {
                add(sums.as_mut(), &pair[0]);
                let (mut left, mut right) = (f64::INFINITY, f64::INFINITY);
                for (&sum, &total) in sums.as_mut().iter().zip(&*totals.as_mut()) {
                    (left, right) = (
                        if sum < left { sum } else { left },
                        if total - sum < right { total - sum } else { right },
                    );
                }
                if left + right < least && pair[0].rank < pair[1].rank {
                    (least, place) = (left + right, Some((feature, i + 1)));
                }
            }
        }
        let Some((feature, cut)) = place else { return whole };
        let [left, right] =
            [&orders[feature][..cut], &orders[feature][cut..]].map(|side| leaf(sum(side)));
        Solution {
            loss: left.loss + right.loss,
            tree: self.branch(orders, feature, cut, [left.tree, right.tree]),
        }
    }

    fn branch(&self, orders: &Orders, feature: usize, cut: usize, children: [Tree; 2]) -> Tree {
        let [below, above] =
            [cut - 1, cut].map(|i| self.features.row(orders[feature][i].row as usize)[feature]);
        // Between two adjacent numbers the midpoint may round up to the higher.
        let threshold =
            Some(below.midpoint(above)).filter(|&middle| middle < above).unwrap_or(below);
        Tree::Branch { feature, threshold, children: Box::new(children) }
    }
}
