//! The route past the tree: every query meets every leaf on the coarse grid, a whole block of
//! queries to each load of the cache. Only leaves that pass there are looked at more closely.

use super::{Job, Outcome, Pass, Probe, Search, Spot};
use crate::error::Result;
use crate::index::{Rounded, TILES, TOGETHER, Totals};
use crate::simd::{Kernel, LANES, Lanes, Real, set_bits};

pub(super) struct Block<'p, 'a, J: Job, F: Real> {
    pub pass: &'p Pass<'a, J, F>,
    pub block: &'p [usize],
}

struct Scanned<'a, V: Lanes, S> {
    probe: Probe<'a, V>,
    rounded: Rounded,
    search: S,
    vain: u32,
}

impl<J: Job, F: Real> Kernel<F> for Block<'_, '_, J, F> {
    type Output = Result<Outcome>;

    #[inline(always)]
    fn run<V: Lanes<Real = F>>(self, simd: V::Token) -> Result<Outcome> {
        let Self { pass, block } = self;
        let (coarse, patience, side) =
            (pass.index.coarse(pass.workers)?, pass.patience(), pass.job.side());
        let (mut queries, mut hard) = (Vec::with_capacity(block.len()), Vec::new());
        for &query in block {
            let mut probe = Probe::new(simd, pass.index, side);
            if probe.aim(query, pass.queries.point(query)) {
                let mut search = pass.job.search::<V>(simd, pass.tables);
                search.start(&probe);
                queries.push(Scanned {
                    rounded: coarse.query(&probe.placed),
                    probe,
                    search,
                    vain: 0,
                });
            } else {
                hard.push(query);
            }
        }
        let shape = &pass.index.shape;
        let nodes = shape.nodes(0).len();
        let mut totals = Box::new([Totals::EMPTY; TOGETHER]);
        // In tree order the answer would improve at nearly every leaf on the way towards the query.
        // With the bits of their numbers reversed, the first few nodes already sample the whole cloud.
        let bits = nodes.next_power_of_two().ilog2();
        let order =
            (0..1usize << bits).map(|turn| turn.reverse_bits().unbounded_shr(usize::BITS - bits));
        for node in order.filter(|&node| node < nodes) {
            pass.workers.check()?;
            for group in queries.chunks_mut(TOGETHER) {
                if group.iter().all(|query| query.vain > patience) {
                    continue;
                }
                let rounded = std::array::from_fn(|i| &group[i.min(group.len() - 1)].rounded);
                coarse.measure(rounded, side, node, &mut totals, pass.workers.scalar);
                for (Scanned { probe, search, vain, .. }, totals) in group.iter_mut().zip(&*totals)
                {
                    let sieve = probe.coarse_sieve(coarse);
                    let near = sieve.within(
                        simd,
                        V::load_single(simd, &totals.least),
                        search.reach(Spot::Node(node)),
                    );
                    let mut passed = 0;
                    for place in set_bits(near & ((1 << shape.children(0, node)) - 1)) {
                        let mut within = 0;
                        for tile in 0..TILES {
                            let reach =
                                search.reach(Spot::Tile { leaf: node * LANES + place, tile });
                            within |= sieve.within(
                                simd,
                                V::load_single(simd, &totals.tile(place, tile)),
                                reach,
                            );
                        }
                        passed |= u32::from(within != 0) << place;
                    }
                    // The nearest first, after which the others may no longer pass.
                    let nearness = V::of(simd, 0.0) - V::load_single(simd, &totals.least);
                    while passed != 0 && *vain <= patience {
                        let place = nearness.highest(passed);
                        *vain = vain.saturating_add(probe.visit(
                            pass.tiles,
                            node * LANES + place,
                            search,
                        ));
                        let reach = search.reach(Spot::Node(node));
                        passed &= !(1 << place)
                            & sieve.within(simd, V::load_single(simd, &totals.least), reach);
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
