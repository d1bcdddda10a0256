//! Takes apart the mask that an exporter computes from ranges of positions: into a window, which
//! attention needs no mask for, and flags for each key.

use super::pattern::{Linear, same_axes, source};
use crate::graph::primitive::{Binary, Concat, GatherNd};
use crate::graph::{Dim, Graph, Op, Value};
use crate::tensor::{DType, Scalar};

/// The axes of a mask, counted from its end.
const KEYS: usize = 1;
const QUERIES: usize = 2;
const BATCH: usize = 4;
/// No exporter's mask has more nodes, and a longer search could take any time.
const MAX_TERMS: usize = 32;

/// What a mask allows: all of these.
#[derive(Default)]
pub struct Mask {
    /// If there is one, a query sees the keys up to its own index plus this.
    pub last: Option<Linear>,
    /// Likewise those from its own index plus this on.
    pub first: Option<Linear>,
    /// Bools that are the same for all queries, each with whether it is [batch, keys].
    pub flags: Vec<(Value, bool)>,
    /// The keys that the ranges count.
    pub keys: Option<Linear>,
}

/// Consecutive integers along one axis.
struct Positions {
    /// Counted from the end.
    axis: usize,
    start: Linear,
    count: Linear,
}

impl Mask {
    /// The parts of a bias that is 0 or −∞, if it is made of nothing else.
    pub fn of(graph: &Graph, mut bias: Value) -> Option<Self> {
        while let Some((Op::Broadcast(_), &[x, _])) = source(graph, bias) {
            bias = x;
        }
        let (Op::Select(_), &[allowed, zero, hidden]) = source(graph, bias)? else { return None };
        let fills = [zero, hidden].map(|own| graph.single(own).map(Scalar::float));
        (fills == [Some(0.0), Some(f64::NEG_INFINITY)]).then_some(())?;
        let (mut mask, mut pending) = (Self::default(), vec![allowed]);
        for _ in 0..MAX_TERMS {
            let Some(term) = pending.pop() else { return Some(mask) };
            match source(graph, term) {
                _ if graph.single(term).is_some_and(Scalar::is_true) => {}
                Some((Op::Broadcast(_), &[x, _])) => pending.push(x),
                Some((Op::Binary(Binary::And), both)) => pending.extend(both),
                Some((&Op::Binary(op @ (Binary::Less | Binary::LessOrEqual)), &[a, b]))
                    if let Some(pair) = positions(graph, a, 8).zip(positions(graph, b, 8)) =>
                {
                    mask.bound(pair, i64::from(op == Binary::Less))?;
                }
                Some((Op::GatherNd(GatherNd { batch_rank: 0 }), &[flags, places])) => {
                    mask.keys = Some(each_key(graph, places).filter(|_| graph[flags].rank() == 2)?);
                    mask.flags.push((flags, true));
                }
                _ if graph[term].dims.iter().rev().nth(1).is_none_or(|&rows| rows == Dim::ONE) => {
                    mask.flags.push((term, false));
                }
                _ => return None,
            }
        }
        None
    }

    /// Notes that `low + gap ≤ high`, unless that is no new bound of the keys by the queries.
    fn bound(&mut self, (low, high): (Positions, Positions), gap: i64) -> Option<()> {
        let gap = Linear { constant: gap, ..Linear::default() };
        let slack = high.start.plus(&low.start, -1).plus(&gap, -1);
        let (own, bound, keys) = match [low.axis, high.axis] {
            [KEYS, QUERIES] => (&mut self.last, slack, low.count),
            [QUERIES, KEYS] => (&mut self.first, Linear::default().plus(&slack, -1), high.count),
            _ => return None,
        };
        self.keys = Some(keys);
        own.replace(bound).is_none().then_some(())
    }
}

/// The number of keys, if `places` has the pair of each sequence and each key, in their order.
fn each_key(graph: &Graph, places: Value) -> Option<Linear> {
    let (Op::Concat(Concat { axis: 4 }), &[rows, columns]) = source(graph, places)? else {
        return None;
    };
    let [rows, columns] = [(rows, BATCH), (columns, KEYS)].map(|(list, axis)| {
        let is_plain = |own: &Positions| own.axis == axis + 1 && own.start == Linear::default();
        positions(graph, list, 8).filter(is_plain).filter(|_| graph[list].dims[4] == Dim::ONE)
    });
    rows.and(columns).map(|columns| columns.count)
}

fn positions(graph: &Graph, value: Value, depth: usize) -> Option<Positions> {
    let inner = |x| positions(graph, x, depth.checked_sub(1)?);
    let moved = |x, by, times| {
        let (own, by) = (inner(x)?, Linear::of(graph, by)?);
        Some(Positions { start: own.start.plus(&by, times), ..own })
    };
    match source(graph, value).filter(|_| graph[value].dtype == DType::I64)? {
        (Op::Range(_), &[start, limit, step]) if graph.single(step)?.to_i64() == 1 => {
            let start = Linear::of(graph, start)?;
            Some(Positions { axis: KEYS, count: Linear::of(graph, limit)?.plus(&start, -1), start })
        }
        (Op::Broadcast(_), &[x, _]) => inner(x),
        (Op::Reshape(_), &[x, _]) => {
            let (own, [from, to]) = (inner(x)?, [x, value].map(|own| &graph[own].dims));
            let axis = same_axes(from, to)?(from.len() - own.axis)?;
            Some(Positions { axis: to.len() - axis, ..own })
        }
        (Op::Binary(Binary::Add), &[a, b]) => moved(a, b, 1).or_else(|| moved(b, a, 1)),
        (Op::Binary(Binary::Sub), &[a, b]) => moved(a, b, -1),
        _ => None,
    }
}
