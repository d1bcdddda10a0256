//! The primitives that work on elements, move them or combine them.

use odla_rs::graph::primitive::*;
use odla_rs::graph::{Dim, Op};
use odla_rs::tensor::DType;

use super::{check, ints};

const MATRIX: &[usize] = &[3, 4];
const BLOCK: &[usize] = &[2, 3, 4];

#[test]
fn functions_of_one_element() {
    use Unary::*;
    let anywhere = [
        Abs,
        Neg,
        Sign,
        Floor,
        Ceil,
        Round,
        Erf,
        Sin,
        Cos,
        Atan,
        Tanh,
        Asinh,
        Sigmoid,
        Softplus,
        Softsign,
        Gelu,
        GeluTanh,
        Silu,
        HardSwish,
        HardSigmoid { alpha: 0.3, beta: 0.5 },
        LeakyRelu { alpha: 0.1 },
        Elu { alpha: 0.7 },
        Unary::RELU,
        Clamp { low: -1.0, high: 2.0 },
    ];
    let domains: [(&[Unary], f32, f32); 3] = [
        (&anywhere, 3.5, 0.0),
        (&[Exp, Sinh, Cosh, Tan, Asin, Acos, Atanh], 0.8, 0.0),
        (&[Log, Sqrt, Rsqrt, Reciprocal, Acosh], 1.0, 2.5),
    ];
    for (ops, scale, shift) in domains {
        for &op in ops {
            check(op, &[MATRIX], &|b, x| {
                let scaled = b.scale(x[0], scale)?;
                let moved = b.with_scalar(Binary::Add, scaled, shift)?;
                b.apply(op, &[moved])
            });
        }
    }
}

#[test]
fn functions_of_two_and_three_elements() {
    use Binary::*;
    for op in [Add, Sub, Mul, Div, Rem, Mod, Pow, Max, Min, PRelu] {
        check(op, &[&[2, 1, 4], &[3, 1]], &|b, x| {
            let shifts = match op {
                Div | Rem | Mod => [5, 2],
                Pow => [2, 0],
                _ => [0, 0],
            };
            let [first, second] = [0, 1].map(|at| b.with_scalar(Add, x[at], shifts[at]));
            b.apply(op, &[first?, second?])
        });
    }
    check("one operand twice", &[MATRIX], &|b, x| b.mul(x[0], x[0]));
    check("an integer power", &[MATRIX], &|b, x| {
        let exponents = ints(b, &[4], &[0, 1, 2, 3])?;
        b.apply(Pow, &[x[0], exponents])
    });
    check(Select, &[MATRIX, &[4], &[]], &|b, x| {
        let condition = b.apply(Less, &x[..2])?;
        b.select(condition, x[0], x[2])
    });
    check("cast", &[MATRIX], &|b, x| b.cast(x[0], DType::F64));
}

#[test]
fn views() {
    check("reshape", &[BLOCK], &|b, x| b.reshape(x[0], &[Dim::int(-1), Dim::int(2)]));
    check("transpose", &[BLOCK], &|b, x| b.transpose(x[0], &[2, 0, 1]));
    check(Broadcast, &[&[3, 1, 1]], &|b, x| b.broadcast(x[0], &[2, 3, 2, 1].map(Dim::int)));
    for bounds in [[1, 4, 1], [0, 9, 2], [-1, i64::MIN, -1], [4, 0, -3], [2, 2, 1]] {
        check(bounds, &[&[2, 5, 2]], &|b, x| b.slice(x[0], 1, bounds));
    }
    check("concat", &[BLOCK, &[2, 1, 4]], &|b, x| b.concat(&[x[0], x[1], x[0]], 1));
    for mode in [Pad::Constant, Pad::Edge, Pad::Reflect, Pad::Wrap] {
        check(mode, &[BLOCK, &[]], &|b, x| {
            let amounts = b.ints(&[0, 2, -1, 0, 1, 2])?;
            b.apply(mode, &[x[0], amounts, x[1]])
        });
    }
    check(Range, &[&[], &[]], &|b, x| {
        let (step, limit) = (b.with_scalar(Binary::Add, x[1], 2)?, b.scalar_like(x[0], 9)?);
        b.apply(Range, &[x[0], limit, step])
    });
}

#[test]
fn gathers_and_scatters() {
    let gathers: [(Op, &[usize]); 6] = [
        (Gather { axis: 0 }.into(), &[4]),
        (Gather { axis: 1 }.into(), &[2, 2]),
        (GatherElements { axis: 2 }.into(), &[1, 2, 2]),
        (GatherElements { axis: 1 }.into(), &[2, 2, 4]),
        (GatherNd { batch_rank: 0 }.into(), &[2, 2]),
        (GatherNd { batch_rank: 1 }.into(), &[2, 2, 1]),
    ];
    for (op, shape) in gathers {
        check(&op, &[BLOCK], &|b, x| {
            let indices =
                ints(b, shape, &[1, 1, -1, 0].repeat(shape.iter().product::<usize>() / 4))?;
            b.apply(op.clone(), &[x[0], indices])
        });
    }
    for combine in
        [None, Some(Binary::Add), Some(Binary::Mul), Some(Binary::Max), Some(Binary::Min)]
    {
        let scatters: [(Op, &[usize], &[usize]); 2] = [
            (ScatterElements { axis: 1, combine }.into(), &[2, 2], &[2, 2]),
            (ScatterNd { combine }.into(), &[4, 1], &[4, 4]),
        ];
        for (op, shape, updates) in scatters {
            check(&op, &[MATRIX, updates], &|b, x| {
                let indices = ints(b, shape, &[1, 1, -1, 0])?;
                b.apply(op.clone(), &[x[0], indices, x[1]])
            });
        }
    }
    check("top k", &[BLOCK], &|b, x| {
        let k = b.ints(&[2])?;
        Ok(b.top_k(x[0], k, 1, false)?[0])
    });
}

#[test]
fn reductions() {
    use Reduction::*;
    for kind in [Sum, Mean, Product, Max, Min] {
        check(kind, &[BLOCK], &|b, x| b.reduce(kind, x[0], &[0, 2], false));
    }
    for kind in [Sum, Product] {
        for (exclusive, reverse) in [(false, false), (true, false), (false, true), (true, true)] {
            let op = Cumulative { kind, axis: 1, exclusive, reverse };
            check(op, &[BLOCK], &|b, x| b.apply(op, x));
        }
    }
}

#[test]
fn a_product_with_zeros_has_the_gradient_of_its_other_factors() {
    let mut b = odla_rs::ops::Builder::default();
    let rows =
        odla_rs::tensor::Tensor::from_slice(&[2, 3], &[2.0, 0.0, 3.0, 0.0, 0.0, 5.0]).unwrap();
    let x = b.input("", &(&rows).into()).unwrap();
    let y = b.reduce(Reduction::Product, x, &[1], false).unwrap();
    let gradient = super::gradients(&mut b, y, &[x]).unwrap()[0];
    b.output("", gradient);
    let found = b.evaluate(&[rows]).unwrap().remove(0);
    assert_eq!(found.as_slice::<f64>().unwrap(), [0.0, 6.0, 0.0, 0.0, 0.0, 0.0]);
}
