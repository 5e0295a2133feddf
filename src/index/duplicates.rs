//! Finds rows that are equal.

use std::hash::{BuildHasher, Hasher};

use foldhash::fast::FixedState;
use hashbrown::HashTable;

use crate::error::Result;
use crate::points::spread;
use crate::{Points, Workers};

/// For each row, the number of its distinct value, counted in order of first appearance.
pub fn label_duplicates(points: Points, workers: Workers) -> Result<Vec<u32>> {
    label(points, 0..points.len(), workers)
}

/// Whether a sample holds a repeat. If not, repeats are too rare to pay for finding them all.
pub fn look_common(points: Points, workers: Workers) -> Result<bool> {
    // By the birthday bound, this many rows show a repeat once the typical row has a few copies.
    let runs = points.len().isqrt();
    let sample = spread(points.len() / 4, runs).flat_map(|run| 4 * run..4 * run + 4);
    let labels = label(points, sample, workers)?;
    Ok(labels.iter().enumerate().any(|(i, &label)| label as usize != i))
}

fn label(points: Points, rows: impl Iterator<Item = usize>, workers: Workers) -> Result<Vec<u32>> {
    let hash = |row: usize| {
        let mut hasher = FixedState::default().build_hasher();
        // Adding 0 turns -0 into 0, which it equals.
        points.row(row).iter().for_each(|x| hasher.write_u64((x + 0.0).to_bits()));
        hasher.finish()
    };
    let mut seen: HashTable<(u32, u32)> = HashTable::new();
    let mut labels = Vec::with_capacity(rows.size_hint().0);
    for row in rows {
        if row % 4096 == 0 {
            workers.check()?;
        }
        let fresh = (row as u32, seen.len() as u32);
        let same = |&(first, _): &(u32, u32)| points.row(first as usize) == points.row(row);
        labels.push(
            seen.entry(hash(row), same, |&(first, _)| hash(first as usize))
                .or_insert(fresh)
                .get()
                .1,
        );
    }
    Ok(labels)
}
