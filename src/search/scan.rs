//! The route past the tree: every query meets every leaf on the coarse grid, a whole block of
//! queries to each load of the cache. Only leaves that pass there are looked at more closely.

use super::{Job, Outcome, Pass, Probe, Search};
use crate::error::Result;
use crate::index::{TILES, TOGETHER};
use crate::simd::{Kernel, Lanes, Real, Row};

/// Bytes of points that stay in the first-level cache while the block passes over them.
const CACHED: usize = 12_000;

pub(super) struct Block<'p, 'a, J: Job, F: Real> {
    pub pass: &'p Pass<'a, J, F>,
    pub block: &'p [usize],
}

struct Scanned<'a, V: Lanes, S> {
    probe: Probe<'a, V>,
    couples: Vec<i32>,
    search: S,
    vain: u32,
}

impl<J: Job, F: Real> Kernel<F> for Block<'_, '_, J, F> {
    type Output = Result<Outcome>;

    #[inline(always)]
    fn run<V: Lanes<Real = F>>(self, simd: V::Token) -> Result<Outcome> {
        let Self { pass, block } = self;
        let (coarse, patience, side) = (pass.index.coarse(pass.workers)?, pass.patience(), pass.job.side());
        let (mut queries, mut hard) = (Vec::with_capacity(block.len()), Vec::new());
        for &query in block {
            let mut probe = Probe::new(simd, pass.index, side);
            if probe.aim(query, pass.queries.point(query)) {
                let mut search = pass.job.search::<V>(simd, pass.tables);
                search.start(&probe);
                queries.push(Scanned { couples: coarse.query(probe.placed()), probe, search, vain: 0 });
            } else {
                hard.push(query);
            }
        }
        let leaves = pass.index.shape.leaves();
        let run = CACHED.div_ceil(coarse.leaf_bytes()).min(16);
        let mut totals = vec![[[Row::of(0.0); TILES]; TOGETHER]; run];
        // In tree order the answer would improve at nearly every leaf on the way towards the query.
        // With the bits of their numbers reversed, the first few runs already sample the whole cloud.
        let bits = leaves.div_ceil(run).next_power_of_two().ilog2();
        for turn in 0..1usize << bits {
            let first = turn.reverse_bits().unbounded_shr(usize::BITS - bits) * run;
            let totals = &mut totals[..leaves.saturating_sub(first).min(run)];
            pass.workers.check()?;
            for group in queries.chunks_mut(TOGETHER) {
                if totals.is_empty() || group.iter().all(|query| query.vain > patience) {
                    continue;
                }
                let couples = std::array::from_fn(|i| &group[i.min(group.len() - 1)].couples[..]);
                coarse.totals(couples, side, first, totals, pass.workers.scalar);
                for (i, Scanned { probe, search, vain, .. }) in group.iter_mut().enumerate() {
                    let sieve = probe.coarse_sieve(coarse);
                    let mut passed = 0;
                    for (j, totals) in totals.iter().enumerate() {
                        let totals = [V::load_single(simd, &totals[i][0]), V::load_single(simd, &totals[i][1])];
                        passed |= u32::from(sieve.passes(totals, search.reach(first + j))) << j;
                    }
                    for j in crate::simd::set_bits(passed) {
                        let totals = [V::load_single(simd, &totals[j][i][0]), V::load_single(simd, &totals[j][i][1])];
                        if *vain <= patience && sieve.passes(totals, search.reach(first + j)) {
                            *vain = vain.saturating_add(probe.visit(pass.tiles, first + j, search).unwrap_or(0));
                        }
                    }
                }
            }
        }
        for Scanned { probe, search, vain, .. } in &mut queries {
            if *vain <= patience { pass.write(probe.query, search) } else { hard.push(probe.query) }
        }
        Ok(Outcome { hard, ..Outcome::default() })
    }
}
