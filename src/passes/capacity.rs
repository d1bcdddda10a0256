//! Rewrites a graph whose state grows, so that its shapes stay the same from run to run.
//!
//! The state comes in a *store* with spare capacity, and its length as a number. The graph is built
//! again on a slice of the store, which is right whatever reads it. Then each reader that can do
//! without the slice takes the store itself, and an output that appends gives only its new rows.
//! Inputs that grow with the state, such as a mask, are treated likewise.

use rustc_hash::{FxHashMap, FxHashSet};

use super::cse::share_equal_values;
use super::pattern::{Linear, same_axes, source};
use crate::error::Result;
use crate::graph::primitive::*;
use crate::graph::{Dim, Dims, Graph, Node, Op, Sizing, Symbol, Value, ValueType, Values};
use crate::ops::Builder;
use crate::tensor::DType;

/// An output that appends to an input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Growth {
    /// The index of the output, which gives the new rows.
    pub output: usize,
    /// That of the input, which takes the store.
    pub input: usize,
    /// The axis of the rows.
    pub axis: usize,
    /// The index of an output with the row where they start: one, or one for each position along
    /// the first axis. The next output is the new length.
    pub place: usize,
}

/// How the ports of a rewritten graph differ. After its own inputs it has an int64 of rank 0 for the
/// length of the states, and one for that of each companion.
#[derive(Clone, Debug, Default)]
pub struct Capacity {
    /// The states that grow, all of which have the same length.
    pub states: Vec<Growth>,
    /// The inputs that are padded along their last axis.
    pub companions: Vec<usize>,
    /// Whether some shapes still follow the length, but only those that come before any layer.
    pub has_prelude: bool,
}

impl Capacity {
    /// The columns that a mask or a companion is padded to, beyond the capacity of the stores.
    pub const SPARE: usize = 256;
}

/// The graph for these pairs of an output and an input, unless none of them grows.
pub fn for_capacity(graph: &Graph, pairs: &[[usize; 2]]) -> Result<Option<(Graph, Capacity)>> {
    let mut capacity = Capacity::default();
    for &[output, input] in pairs {
        let past = graph.inputs()[input].value;
        let axis = match source(graph, graph.outputs()[output].value) {
            Some((
                &(Op::Concat(Concat { axis }) | Op::Append(Append { axis })),
                &[first, _, ..],
            )) if first == past => axis,
            _ => continue,
        };
        let place = graph.outputs().len() + 2 * capacity.states.len();
        capacity.states.push(Growth { output, input, axis, place });
    }
    if capacity.states.is_empty() {
        return Ok(None);
    }
    let is_open = |&input: &usize| {
        let ty = &graph[graph.inputs()[input].value];
        ty.dims.last().is_some_and(|dim| dim.known().is_none()) && ty.dtype != DType::Str
    };
    let is_free = |input: &usize| pairs.iter().all(|[_, own]| own != input);
    capacity.companions = (0..graph.inputs().len()).filter(is_open).filter(is_free).collect();
    loop {
        let (rewritten, pads_masks) = Rewriter::run(graph, &capacity)?;
        let lengths =
            Vec::from_iter(rewritten.inputs()[graph.inputs().len()..].iter().map(|own| own.value));
        let (nodes, readers) = rewritten.needed_with_readers();
        let is_sliced = |length: Value| {
            nodes.iter().any(|own| matches!(own.op, Op::Slice(_)) && own.inputs[2] == length)
        };
        // Padding serves an input only if none of its readers needs the slice.
        let (mut own, count) = (lengths[1..].iter(), capacity.companions.len());
        capacity.companions.retain(|&input| {
            own.next().is_some_and(|&length| {
                let is_read =
                    readers[length.index()] + readers[rewritten.inputs()[input].value.index()] > 0;
                is_read && !is_sliced(length)
            })
        });
        if capacity.companions.len() == count {
            capacity.has_prelude =
                !is_sliced(lengths[0]) && (pads_masks || sizes_follow(&nodes, &lengths));
            return Ok(Some((share_equal_values(rewritten)?, capacity)));
        }
    }
}

/// Whether the shape of any node depends on some values.
fn sizes_follow(nodes: &[&Node], values: &[Value]) -> bool {
    let mut reached = FxHashSet::from_iter(values.iter().copied());
    nodes.iter().any(|node| {
        let reads_elements = node.op.reads_elements() && !node.op.is_layer();
        if reads_elements && node.inputs.iter().any(|input| reached.contains(input)) {
            reached.extend(&node.outputs);
        }
        matches!(node.op.sizing(), Sizing::Operands(at) if at.iter().any(|&at| reached.contains(&node.inputs[at])))
    })
}

/// A value with spare capacity along an axis.
#[derive(Clone, Copy)]
struct Padded {
    store: Value,
    axis: usize,
    length: Value,
}

struct Rewriter<'a> {
    old: &'a Graph,
    /// What each slice is a slice of.
    slices: FxHashMap<Value, Padded>,
    /// The number that stands for each size which follows a length.
    lengths: FxHashMap<Symbol, Value>,
    /// The size that the masks which are no companions are padded to.
    columns: Option<Value>,
    pads_masks: bool,
}

impl<'a> Rewriter<'a> {
    fn run(old: &'a Graph, capacity: &Capacity) -> Result<(Graph, bool)> {
        let (slices, lengths, columns, pads_masks) = Default::default();
        let (mut own, mut b) =
            (Self { old, slices, lengths, columns, pads_masks }, Builder::default());
        let last = |input: usize| old[old.inputs()[input].value].rank() - 1;
        let states = capacity.states.iter().map(|state| (state.input, (state.axis, 0)));
        let companions =
            capacity.companions.iter().zip(1..).map(|(&input, at)| (input, (last(input), at)));
        let padded: FxHashMap<usize, (usize, usize)> = states.chain(companions).collect();
        let mut inputs = Vec::new();
        for (index, port) in old.inputs().iter().enumerate() {
            let ty = &old[port.value].ty;
            let open = padded.get(&index).map(|&(axis, _)| ty.with_dim(axis, Dim::UNKNOWN));
            inputs.push(b.input(port.name.clone(), open.as_ref().unwrap_or(ty))?);
        }
        let Growth { input, axis, .. } = capacity.states[0];
        let rows = b.size_value(b[inputs[input]].dims[axis])?;
        own.columns = Some(b.with_scalar(Binary::Add, rows, Capacity::SPARE)?);
        let scalar = ValueType::fixed(DType::I64, &[]);
        let lengths = (0..=capacity.companions.len()).map(|_| b.input("a length", &scalar));
        let lengths = lengths.collect::<Result<Vec<_>>>()?;
        for (index, input) in inputs.iter_mut().enumerate() {
            if let Some(&(axis, at)) = padded.get(&index) {
                *input = own.sliced(&mut b, Padded { store: *input, axis, length: lengths[at] })?;
            }
        }
        let mut results =
            old.inline(&mut b, &inputs, |b, node, inputs| own.node(b, node, inputs))?;
        for &Growth { output, axis, .. } in &capacity.states {
            let Node { op, inputs, .. } =
                b.producer(results[output]).cloned().expect("it reads an input");
            let [new, starts] = match op {
                Op::Append(_) => [inputs[1], inputs[2]],
                _ => [b.concat(&inputs[1..], axis as i64)?, lengths[0]],
            };
            let length = own.size(&mut b, results[output], axis)?;
            results[output] = new;
            results.extend([starts, length]);
        }
        let names = old.outputs().iter().map(|port| port.name.clone());
        for (name, result) in names.chain(std::iter::repeat("a length".into())).zip(results) {
            b.output(name, result);
        }
        Ok((b.finish(), own.pads_masks))
    }

    fn sliced(
        &mut self,
        b: &mut Builder,
        padded @ Padded { store, axis, length }: Padded,
    ) -> Result<Value> {
        let (start, step) = (b.scalar(DType::I64, 0)?, b.scalar(DType::I64, 1)?);
        let slice = b.apply(Slice { axis }, &[store, start, length, step])?;
        self.slices.insert(slice, padded);
        self.note_length(b, slice, axis, length);
        Ok(slice)
    }

    fn note_length(&mut self, graph: &Graph, x: Value, axis: usize, length: Value) {
        let own = graph[x].dims[axis].symbols().filter(|&symbol| graph.origin(symbol) == (x, axis));
        self.lengths.extend(own.map(|symbol| (symbol, length)));
    }

    fn size(&self, b: &mut Builder, x: Value, axis: usize) -> Result<Value> {
        self.product(b, b[x].dims[axis])
    }

    /// A size as an int64 of rank 0, computed from the lengths.
    fn product(&self, b: &mut Builder, dim: Dim) -> Result<Value> {
        if !self.follows(dim) {
            return b.size_value(dim);
        }
        let mut product =
            (dim.factor() != 1).then(|| b.scalar(DType::I64, dim.factor())).transpose()?;
        for symbol in dim.symbols() {
            let (x, axis) = b.origin(symbol);
            let size = self.lengths.get(&symbol).copied();
            let size = size.map_or_else(|| b.size_value(b[x].dims[axis]), Ok)?;
            product = Some(b.affine(size, product, None)?);
        }
        Ok(product.expect("it has a symbol"))
    }

    fn follows(&self, dim: Dim) -> bool {
        dim.symbols().any(|symbol| self.lengths.contains_key(&symbol))
    }

    fn node(&mut self, b: &mut Builder, node: &Node, inputs: &[Value]) -> Result<Values> {
        if let Some(result) = self.without_slices(b, node, inputs)? {
            return Ok(Values::from_elem(result, 1));
        }
        let results = b.apply_many(node.op.clone(), inputs)?;
        let (axis, length) = match node.op {
            Op::Append(Append { axis }) => {
                (axis, b.reshape(inputs[3], &[]).and_then(|own| b.cast(own, DType::I64))?)
            }
            Op::Concat(Concat { axis })
                if inputs.iter().any(|&part| self.follows(b[part].dims[axis])) =>
            {
                let first = self.size(b, inputs[0], axis)?;
                let add = |sum, &part| self.size(b, part, axis).and_then(|size| b.add(sum, size));
                (axis, inputs[1..].iter().try_fold(first, add)?)
            }
            _ => return Ok(results),
        };
        self.note_length(b, results[0], axis, length);
        Ok(results)
    }

    /// The result of a node that needs neither a slice nor a size which follows a length.
    fn without_slices(
        &mut self,
        b: &mut Builder,
        node: &Node,
        inputs: &[Value],
    ) -> Result<Option<Value>> {
        let padded = inputs.iter().find_map(|x| self.slices.get(x)).copied();
        match (&node.op, padded) {
            (Op::Sizes(sizes), _) => {
                let dims = sizes.of(|operand, axis| b[inputs[operand]].dims[axis]);
                if dims.contains(&Dim::UNKNOWN) {
                    return Ok(None);
                } else if !dims.iter().any(|&dim| self.follows(dim)) {
                    return b.sizes(&dims).map(Some);
                }
                let sizes =
                    dims.into_iter().map(|dim| self.product(b, dim)).collect::<Result<Values>>()?;
                b.stack(&sizes, 0).map(Some)
            }
            // Positions that follow the past are as many in each run.
            (Op::Range(_), _) if b.single(inputs[2]).is_some_and(|step| step.to_i64() == 1) => {
                let bounds = Linear::of(b, inputs[0]).zip(Linear::of(b, inputs[1]));
                let Some((start, limit)) = bounds.filter(|(start, _)| !start.terms.is_empty())
                else {
                    return Ok(None);
                };
                let operands =
                    [b.scalar(DType::I64, 0)?, limit.plus(&start, -1).compute(b)?, inputs[2]];
                let (steps, start) = (b.apply(Range, &operands)?, start.compute(b)?);
                b.add(steps, start).map(Some)
            }
            (&Op::CachedAttention(op), Some(_)) => self.attention(b, op, inputs).map(Some),
            (Op::Reshape(_), Some(Padded { store, axis, length }))
                if self.slices.contains_key(&inputs[0]) =>
            {
                let [from, to] = [node.inputs[0], node.outputs[0]].map(|x| &self.old[x].dims);
                let Some((moved, axis)) =
                    same_axes(from, to).and_then(|own| own(axis).map(|axis| (own, axis)))
                else {
                    return Ok(None);
                };
                let mut dims = Dims::from_elem(Dim::ONE, to.len());
                (0..from.len()).for_each(|at| {
                    moved(at).into_iter().for_each(|to| dims[to] = b[store].dims[at])
                });
                let store = b.reshape(store, &dims)?;
                self.sliced(b, Padded { store, axis, length }).map(Some)
            }
            (
                Op::Reduce(Reduce { kind: Reduction::Sum, axes }),
                Some(Padded { store, axis, length }),
            ) if axes.contains(&axis) => {
                let places = b.positions(b[store].dims[axis], b[store].rank() - 1 - axis)?;
                let (counts, zero) =
                    (b.apply(Binary::Less, &[places, length])?, b.scalar_like(store, 0)?);
                let terms = b.select(counts, store, zero)?;
                b.apply(node.op.clone(), &[terms]).map(Some)
            }
            // Spare elements must not fail the run.
            (Op::Binary(Binary::Div | Binary::Rem | Binary::Mod | Binary::Pow), _)
                if !b[inputs[0]].dtype.is_float() =>
            {
                Ok(None)
            }
            (Op::Cast(Cast { to: DType::Str }), _) => Ok(None),
            (Op::Unary(_) | Op::Binary(_) | Op::Select(_) | Op::Cast(_), Some(padded)) => {
                self.elementwise(b, &node.op, inputs, padded)
            }
            _ => Ok(None),
        }
    }

    fn elementwise(
        &mut self,
        b: &mut Builder,
        op: &Op,
        inputs: &[Value],
        like: Padded,
    ) -> Result<Option<Value>> {
        let from_end = |own: &Padded| b[own.store].rank() - own.axis;
        let store = |x: &Value| match self.slices.get(x) {
            Some(own) => {
                (own.length == like.length && from_end(own) == from_end(&like)).then_some(own.store)
            }
            None => b[*x]
                .dims
                .iter()
                .rev()
                .nth(from_end(&like) - 1)
                .is_none_or(|&dim| dim == Dim::ONE)
                .then_some(*x),
        };
        let (Some(stores), back) =
            (inputs.iter().map(store).collect::<Option<Values>>(), from_end(&like))
        else {
            return Ok(None);
        };
        let store = b.apply(op.clone(), &stores)?;
        self.sliced(b, Padded { store, axis: b[store].rank() - back, length: like.length })
            .map(Some)
    }

    /// Its limits keep it from the spare rows and columns.
    fn attention(
        &mut self,
        b: &mut Builder,
        op: CachedAttention,
        inputs: &[Value],
    ) -> Result<Value> {
        let mut all = op.operands(inputs)?;
        let store = |x: Value, axis: usize| {
            self.slices.get(&x).filter(|own| own.axis == axis).map(|own| own.store)
        };
        let stores = all.past.and_then(|[k, v]| store(k, 2).zip(store(v, 2)));
        all.past = stores.map(Into::into).or(all.past);
        all.mask = match (all.mask, self.columns) {
            (Some(mask), _) if let padded @ Some(_) = store(mask, 3) => padded,
            (Some(mask), Some(columns))
                if stores.is_some() && b[mask].dims[3].known().is_none() =>
            {
                let missing = self.size(b, mask, 3).and_then(|own| b.sub(columns, own))?;
                let amounts = [b.scalar(DType::I64, 0)?, b.with_scalar(Binary::Max, missing, 0)?];
                let amounts = b.stack(&amounts, 0)?;
                self.pads_masks = true;
                Some(b.pad(Pad::Constant, [mask, amounts], None, Some(&[3]))?)
            }
            (mask, _) => mask,
        };
        b.apply(op, &all.list(op).1)
    }
}
