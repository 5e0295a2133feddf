//! The route through the tree: depth first, the most promising child first, a packet at a time.

use super::{Job, Outcome, Packet, Pass, Probe, Search};
use crate::error::Result;
use crate::simd::{Kernel, LANES, Lanes, QUAD, Quad, Real, set_bits};

/// Past this many columns, queries that follow each other are too far apart to share a budget.
const MOST_SHARED: usize = 8;

pub(super) struct Block<'p, 'a, J: Job, F: Real> {
    pub pass: &'p Pass<'a, J, F>,
    pub block: &'p [usize],
}

/// A node on the path from the root.
#[derive(Clone, Copy)]
struct Visit<B> {
    bounds: B,
    /// The number of its first child among all children at this height.
    first: usize,
    /// A bit for each child not yet visited or ruled out.
    open: u32,
}

/// The queries of a packet.
struct Party<'a, V: Lanes, S> {
    packet: Packet<'a, V>,
    probes: [Probe<'a, V>; QUAD],
    searches: [S; QUAD],
    /// For each seat: the leaves that it may still visit, and the points that passed in vain.
    budgets: [usize; QUAD],
    vain: [u32; QUAD],
}

impl<J: Job, F: Real> Kernel<F> for Block<'_, '_, J, F> {
    type Output = Result<Outcome>;

    #[inline(always)]
    fn run<V: Lanes<Real = F>>(self, simd: V::Token) -> Result<Outcome> {
        let Self { pass, block } = self;
        let (index, job) = (pass.index, pass.job);
        let mut party = Party {
            packet: Packet::new(simd, index, job.side()),
            probes: std::array::from_fn(|_| Probe::new(simd, index, job.side())),
            searches: std::array::from_fn(|_| job.search::<V>(simd, pass.tables)),
            budgets: [0; QUAD],
            vain: [0; QUAD],
        };
        let (mut outcome, mut path) = (Outcome::default(), Vec::new());
        let seats =
            if job.budget().is_some() && index.frame.dim() > MOST_SHARED { 1 } else { QUAD };
        for queries in block.chunks(seats) {
            pass.workers.check()?;
            (party.budgets, party.vain) = ([0; QUAD], [u32::MAX; QUAD]);
            for (seat, &query) in queries.iter().enumerate() {
                let probe = &mut party.probes[seat];
                if probe.aim(query, pass.queries.point(query)) {
                    party.packet.seat(seat, probe);
                    party.searches[seat].start(probe);
                    (party.budgets[seat], party.vain[seat]) =
                        (job.budget().unwrap_or(usize::MAX), 0);
                }
            }
            party.walk(pass, &mut path, &mut outcome);
            for (seat, &query) in queries.iter().enumerate() {
                match party.vain[seat] <= pass.patience() {
                    true => pass.write(query, &mut party.searches[seat]),
                    false => outcome.hard.push(query),
                }
            }
        }
        Ok(outcome)
    }
}

impl<V: Lanes, S: Search<V>> Party<'_, V, S> {
    #[inline(always)]
    fn walk<J: Job>(
        &mut self,
        pass: &Pass<J, V::Real>,
        path: &mut Vec<Visit<S::Bounds>>,
        outcome: &mut Outcome,
    ) {
        let (shape, patience) = (&pass.index.shape, pass.patience());
        let (mut height, mut place) = (shape.root_height(), 0);
        loop {
            outcome.nodes += 1;
            let node = shape.nodes(height).start + place;
            let bounds = S::bounds(&self.searches, &self.packet, node, pass.tiles.boxes(node));
            path.push(Visit {
                bounds,
                first: place * LANES,
                open: (1 << shape.children(height, place)) - 1,
            });
            loop {
                let Some(visit) = path.last_mut() else { return };
                let (wanted, rank) = self.poll(&visit.bounds);
                visit.open &= wanted.iter().fold(0, |any, wanted| any | wanted);
                if visit.open == 0 {
                    path.truncate(path.len() - 1);
                    height += 1;
                    continue;
                }
                let lane = rank.highest(visit.open);
                visit.open ^= 1 << lane;
                place = visit.first + lane;
                if height > 0 {
                    break;
                }
                let seats =
                    (0..QUAD).fold(0, |seats, seat| seats | (wanted[seat] >> lane & 1) << seat);
                for seat in set_bits(seats).map(|seat| seat % QUAD) {
                    let vain = self.probes[seat].visit(pass.tiles, place, &mut self.searches[seat]);
                    self.vain[seat] = self.vain[seat].saturating_add(vain);
                    self.budgets[seat] =
                        if self.vain[seat] > patience { 0 } else { self.budgets[seat] - 1 };
                    outcome.leaves += 1;
                }
            }
            height -= 1;
        }
    }

    /// The children that each seat still wants, and the best rank that any gives each child.
    #[inline(always)]
    fn poll(&self, bounds: &S::Bounds) -> ([u32; QUAD], V) {
        let (mut wanted, mut ranks) =
            ([0; QUAD], Quad::<V>([V::of(self.packet.ruler.simd, f64::NEG_INFINITY); QUAD]));
        for (seat, search) in self.searches.iter().enumerate() {
            if self.budgets[seat] > 0 {
                (wanted[seat], ranks.0[seat]) = search.promise(bounds, seat);
            }
        }
        (wanted, ranks.0[0].max(ranks.0[1]).max(ranks.0[2].max(ranks.0[3])))
    }
}
