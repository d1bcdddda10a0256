//! The lasting graph of a stored executable is one that no backend has changed.

use odla_kernels::Isa;
use odla_rs::backend::Options;
use odla_rs::engine::Program;
use odla_rs::error::Result;
use odla_rs::graph::primitive::{Conv, If, MatMul, Padding, Unary, Window};
use odla_rs::graph::{Contents, Fact, Graph, Op, Value, ValueType};
use odla_rs::ops::{Builder, Layout, Quantization};
use odla_rs::tensor::{DType, Shape, Tensor};

use crate::stored_executables::{image, open, results, store};
use crate::support::{Dice, cpu};

/// A model, and the inputs of one run.
type Case = (Graph, Vec<Tensor>);

fn random(seed: u64, dtype: DType, shape: &[usize], size: f64) -> Result<Tensor> {
    let mut dice = Dice::new(seed);
    Tensor::from_fn(dtype, shape, |_| Ok(dice.number(size).into()))
}

fn model(x: Tensor, add: impl FnOnce(&mut Builder, Value) -> Result<Value>) -> Result<Case> {
    let mut b = Builder::default();
    let input = b.input("x", &(&x).into())?;
    let y = add(&mut b, input)?;
    b.output("y", y);
    Ok((b.finish(), vec![x]))
}

/// Two dense layers, each with weights of 40 by 40.
fn dense(dtype: DType) -> Result<Case> {
    model(random(0, dtype, &[3, 40], 1.0)?, |b, x| {
        (1..3).try_fold(x, |x, seed| {
            let weights = b.constant(random(seed, dtype, &[40, 40], 0.3)?);
            let y = b.apply(MatMul { transposed: false }, &[x, weights])?;
            b.apply(Unary::Tanh, &[y])
        })
    })
}

/// A float32 model whose one branch computes in float16.
fn branching() -> Result<Case> {
    let (halves, _) = dense(DType::F16)?;
    let (wide, inputs) = dense(DType::F32)?;
    let (narrow, _) = model(inputs[0].clone(), |b, x| {
        let x = b.cast(x, DType::F16)?;
        let y = halves.inline(b, &[x], |b, node, x| b.apply_many(node.op.clone(), x))?;
        b.cast(y[0], DType::F32)
    })?;
    let (graph, mut inputs) = model(inputs[0].clone(), |b, x| {
        let condition = b.input("condition", &ValueType::fixed(DType::Bool, &[]))?;
        b.apply(If { branches: [narrow.into(), wide.into()] }, &[condition, x])
    })?;
    inputs.push(Tensor::from_scalars(DType::Bool, &[], [true])?);
    Ok((graph, inputs))
}

fn conv(b: &mut Builder, x: Value, weights: Value) -> Result<Value> {
    let ones = || Shape::from_elem(1, 2);
    let padding = Padding::Explicit { front: ones(), back: ones() };
    let window = Window { strides: ones(), dilations: ones(), padding, ceil: false };
    b.conv(Conv { window, groups: 1 }, Layout::ChannelsFirst, [x, weights], None)
}

/// A QDQ convolution. With 3 taps, only a CPU with products of bytes runs it on bytes.
fn quantized(taps: usize) -> Result<Case> {
    model(random(0, DType::F32, &[1, 64, 10, 10], 1.0)?, |b, x| {
        let scale = b.constant(Tensor::from_scalars(DType::F32, &[], [0.01])?);
        let zero_point = Some(b.constant(Tensor::zeros(DType::I8, &[])?));
        let how = Quantization { scale, zero_point, axis: 0, block: 0 };
        let (x, weights) =
            (b.quantize(&how, x, DType::I8)?, random(1, DType::I8, &[8, 64, taps, taps], 100.0)?);
        let weights = b.constant(weights);
        let [x, weights] = [x, weights].map(|bytes| b.dequantize(&how, bytes, DType::F32));
        conv(b, x?, weights?)
    })
}

/// A convolution, and then one with so few outputs that the CPU splits its filter.
fn narrow() -> Result<Case> {
    model(random(0, DType::F32, &[1, 4, 9, 9], 1.0)?, |b, x| {
        [[16, 4, 3, 3], [1, 16, 7, 7]].iter().try_fold(x, |x, shape| {
            let weights = b.constant(random(1, DType::F32, shape, 0.1)?);
            conv(b, x, weights)
        })
    })
}

fn on(isa: Isa) -> Options {
    Options { host: cpu(isa), ..Options::default() }
}

fn lasting(graph: &Graph) -> Result<Graph> {
    open(&store(graph, &Options::default()).1)?.graph()
}

/// The constants that are more than a few numbers.
fn weights(graph: &Graph) -> impl Iterator<Item = &Fact> {
    let facts = graph.values().map(|value| &graph[value]);
    facts.filter(|fact| fact.is_constant() && !fact.has_few_elements())
}

fn tensors(graph: &Graph) -> Vec<Option<&Tensor>> {
    weights(graph).map(Fact::constant).collect()
}

#[test]
fn each_instruction_set_gets_what_the_source_would_give_it() -> Result<()> {
    let cases =
        [dense(DType::F16), dense(DType::BF16), branching(), quantized(1), quantized(3), narrow()];
    for case in cases {
        let (graph, inputs) = case?;
        for there in Isa::available() {
            let (_, first) = store(&graph, &on(there));
            // A start that compiles nothing must still be able to write a whole file.
            let second = image(&open(&first)?.compiled(&on(there))??);
            for here in Isa::available() {
                let expected = results(&Program::compile(graph.clone(), &on(here))?, &inputs)?;
                for bytes in [&first, &second] {
                    let found = results(&open(bytes)?.program(&on(here))?, &inputs)?;
                    assert_eq!(found, expected, "from {there:?} to {here:?}\n{graph:?}");
                }
            }
        }
    }
    Ok(())
}

#[test]
fn a_16_bit_model_is_stored_without_widening() -> Result<()> {
    for dtype in [DType::F16, DType::BF16] {
        let (source, _) = dense(dtype)?;
        let stored = lasting(&source)?;
        assert!(stored.values().all(|value| stored[value].dtype == dtype), "{stored:?}");
        assert_eq!(tensors(&stored), tensors(&source));
    }
    let stored = lasting(&branching()?.0)?;
    let branch = &stored.nodes()[0].op.subgraphs()[0];
    assert_eq!(tensors(branch), tensors(&dense(DType::F16)?.0));
    Ok(())
}

#[test]
fn a_qdq_model_is_stored_with_its_bytes_whether_or_not_this_cpu_multiplies_them() -> Result<()> {
    for taps in [1, 3] {
        let (source, _) = quantized(taps)?;
        let stored = lasting(&source)?;
        assert_eq!(tensors(&stored), tensors(&source));
        assert!(stored.nodes().iter().any(|node| matches!(node.op, Op::Conv(_))), "{stored:?}");
    }
    Ok(())
}

#[test]
fn weights_that_packing_gives_back_are_not_held_twice() -> Result<()> {
    let portable =
        |case: Result<Case>| Program::compile(case?.0, &Options::default())?.portable().graph();
    let packed = |graph: Option<Graph>| {
        let is_packed = |fact: &Fact| matches!(fact.contents, Contents::Packed(_));
        graph.map(|graph| weights(&graph).map(is_packed).collect::<Vec<_>>())
    };
    assert_eq!(packed(portable(dense(DType::F32))?), None);
    assert_eq!(packed(portable(dense(DType::F16))?), Some(vec![true, true]));
    assert_eq!(packed(portable(narrow())?), Some(vec![true, false]));
    Ok(())
}
