//! Both envelopes at many L in one search.
//!
//! As a function of L, each point's cone over a query is a line, and the envelope is the upper hull
//! of those lines. A line that rises above the hull does so at a corner, so the filters test the few
//! corners in place of the many L.

use super::relief::{Relief, cone};
use super::{Job, Packet, Pair, Probe, Search, Spot};
use crate::error::Result;
use crate::index::{Caps, Extent, TILES};
use crate::metric::Side;
use crate::simd::{Arithmetic, Lanes, QUAD, Quad, Real};
use crate::{Envelope, Workers};

pub struct Sweep<'a> {
    pub envelope: &'a Envelope,
    pub sides: &'static [Side],
    pub lipschitz: &'a [f64],
    /// The least and greatest L that are positive and finite. Others get no exact answer here.
    pub range: [f64; 2],
    pub tolerance: f64,
}

impl Job for Sweep<'_> {
    type Tables<'a, F: Real>
        = &'a Caps<F>
    where
        Self: 'a;
    type Search<'a, V: Lanes>
        = Hulls<'a, V>
    where
        Self: 'a;

    fn tables<F: Real>(&self, workers: Workers) -> Result<&Caps<F>> {
        self.envelope.caps(workers)
    }

    fn search<'a, V: Lanes>(&'a self, simd: V::Token, caps: &'a Caps<V::Real>) -> Hulls<'a, V> {
        let relief = Relief::new(simd, self.envelope, caps, self.tolerance);
        let lines = [0, 1].map(|_| vec![Line { point: 0, height: 0.0, distance: 0.0 }]);
        Hulls { job: self, relief, lines, corners: [Vec::new(), Vec::new()] }
    }

    fn side(&self) -> Side {
        self.sides[0]
    }

    fn width(&self) -> usize {
        self.lipschitz.len()
    }
}

#[derive(Clone, Copy)]
struct Line {
    point: usize,
    height: f64,
    distance: f64,
}

impl Line {
    #[inline(always)]
    fn at(&self, lipschitz: f64) -> f64 {
        self.height - lipschitz * self.distance
    }

    /// The L from which a nearer line is the higher.
    #[inline(always)]
    fn meets(&self, nearer: &Self) -> f64 {
        (self.height - nearer.height) / (self.distance - nearer.distance)
    }
}

#[derive(Clone, Copy)]
struct Corner<F> {
    lipschitz: f64,
    height: f64,
    steepness: F,
    spread: F,
    floor: F,
}

pub struct Hulls<'a, V: Lanes> {
    job: &'a Sweep<'a>,
    relief: Relief<'a, V>,
    /// For each side, the lines on the hull, farthest first.
    lines: [Vec<Line>; 2],
    corners: [Vec<Corner<V::Real>>; 2],
}

impl<V: Lanes> Hulls<'_, V> {
    #[inline(always)]
    fn line(&self, probe: &Probe<V>, point: usize, side: Side) -> Line {
        Line {
            point,
            height: self.job.envelope.heights.exact[point][side as usize],
            distance: probe.measure(point),
        }
    }

    /// Drops the lines that are nowhere highest, and finds the corners of the rest.
    fn tidy(&mut self, side: Side) {
        let [least, most] = self.job.range;
        let (lines, corners) = (&mut self.lines[side as usize], &mut self.corners[side as usize]);
        lines.sort_unstable_by(|a, b| b.distance.total_cmp(&a.distance));
        let relief = &self.relief;
        let corner = |lipschitz, line: &Line| {
            let height = line.at(lipschitz);
            let steepness = relief.steepness(lipschitz);
            Corner {
                lipschitz,
                height,
                steepness,
                spread: Relief::<V>::spread(steepness),
                floor: relief.floor(height, side),
            }
        };
        corners.clear();
        for i in 0..lines.len() {
            let line = lines[i];
            while corners.last().is_some_and(|last| line.at(last.lipschitz) >= last.height) {
                corners.pop();
            }
            let kept = corners.len();
            if kept > 0 && line.at(most) <= lines[kept - 1].at(most) {
                continue;
            }
            let from =
                if kept == 0 { least } else { lines[kept - 1].meets(&line).clamp(least, most) };
            lines[kept] = line;
            corners.push(corner(from, &line));
        }
        lines.truncate(corners.len());
        corners.push(corner(most, &lines[lines.len() - 1]));
    }

    /// By how much each point's line could rise above the hull.
    #[inline(always)]
    fn excess(&self, leaf: usize, tile: usize, side: Side, distances: V) -> V {
        let simd = self.relief.simd;
        let mut excess = V::of(simd, -1.0);
        for corner in &self.corners[side as usize] {
            let cones =
                self.relief.cones(leaf, tile, side, V::splat(simd, corner.steepness), distances);
            excess = excess.max(cones - V::splat(simd, corner.floor));
        }
        excess
    }
}

impl<V: Lanes> Search<V> for Hulls<'_, V> {
    type Bounds = Quad<V>;

    #[inline(always)]
    fn start(&mut self, probe: &Probe<V>) {
        for &side in self.job.sides {
            for i in 0..self.lines[side as usize].len() {
                self.lines[side as usize][i] =
                    self.line(probe, self.lines[side as usize][i].point, side);
            }
            self.tidy(side);
        }
    }

    #[inline(always)]
    fn bounds(
        searches: &[Self; QUAD],
        packet: &Packet<V>,
        node: usize,
        boxes: &[Extent<V::Real>],
    ) -> Quad<V> {
        let view = searches[0].relief.view(packet, node, boxes);
        let mut excess = packet.ruler.constant(-1.0);
        for &side in searches[0].job.sides {
            let count = searches.iter().map(|search| search.corners[side as usize].len()).max();
            for i in 0..count.unwrap_or(0) {
                let (mut steepness, mut floor) =
                    (packet.ruler.constant(0.0), packet.ruler.constant(f64::INFINITY));
                for (seat, search) in searches.iter().enumerate() {
                    if let Some(corner) = search.corners[side as usize].get(i) {
                        steepness.0[seat] = V::splat(packet.ruler.simd, corner.steepness);
                        floor.0[seat] = V::splat(packet.ruler.simd, corner.floor);
                    }
                }
                excess = excess.max(view.ceiling(side, steepness) - floor);
            }
        }
        excess
    }

    #[inline(always)]
    fn promise(&self, excess: &Quad<V>, seat: usize) -> (u32, V) {
        (excess.0[seat].above(V::of(self.relief.simd, 0.0)), excess.0[seat])
    }

    #[inline(always)]
    fn reach(&self, spot: Spot) -> V {
        let simd = self.relief.simd;
        let mut reach = V::of(simd, f64::NEG_INFINITY);
        for side in Side::BOTH {
            let heights = self.relief.heights(spot, side);
            for corner in &self.corners[side as usize] {
                reach = reach
                    .max((heights - V::splat(simd, corner.floor)) * V::splat(simd, corner.spread));
            }
        }
        reach
    }

    #[inline(always)]
    fn offer(&mut self, probe: &Probe<V>, leaf: usize, distances: [V; TILES]) -> u32 {
        let zero = V::of(self.relief.simd, 0.0);
        let mut vain = 0;
        for &side in self.job.sides {
            for (tile, &distances) in distances.iter().enumerate() {
                let mut excess = self.excess(leaf, tile, side, distances);
                let mut open = excess.above(zero);
                while open != 0 {
                    let lane = excess.highest(open);
                    open ^= 1 << lane;
                    let point = self.relief.point(leaf, tile, lane);
                    if self.lines[side as usize].iter().any(|line| line.point == point) {
                        continue;
                    }
                    let line = self.line(probe, point, side);
                    if self.corners[side as usize]
                        .iter()
                        .any(|corner| line.at(corner.lipschitz) > corner.height)
                    {
                        self.lines[side as usize].push(line);
                        self.tidy(side);
                        excess = self.excess(leaf, tile, side, distances);
                        open &= excess.above(zero);
                    } else {
                        vain += 1;
                    }
                }
            }
        }
        vain
    }

    #[inline(always)]
    fn finish(&mut self, out: &mut [Pair]) {
        for &side in self.job.sides {
            out.iter_mut().for_each(|pair| pair[side as usize] = f64::NEG_INFINITY);
            for line in &self.lines[side as usize] {
                for (pair, &lipschitz) in out.iter_mut().zip(self.job.lipschitz) {
                    let height = cone(line.height, lipschitz, line.distance);
                    pair[side as usize] =
                        if height > pair[side as usize] { height } else { pair[side as usize] };
                }
            }
            out.iter_mut().for_each(|pair| pair[side as usize] *= side.sign());
        }
    }
}
