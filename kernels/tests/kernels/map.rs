//! Elementwise functions, alone and in chains.

use std::f64::consts::{FRAC_1_SQRT_2, PI};

use odla_kernels::{
    Activation, Binary, Comparison, Exec, Isa, Map, MapInput, MapStep, Operand, Team, Unary,
};

use crate::support::{Random, check, is_close, maximum, offset, sigmoid};

fn activation(op: Activation, x: f64) -> f64 {
    match op {
        Activation::None => x,
        Activation::Clamp { low, high } => x.clamp(low.into(), high.into()),
        Activation::LeakyRelu { alpha } => binary(Binary::Prelu, x, alpha.into()),
        Activation::Gelu => x * libm::erfc(-x * FRAC_1_SQRT_2) / 2.0,
        Activation::GeluTanh => {
            x * (1.0 + ((2.0 / PI).sqrt() * (x + 0.044715 * x.powi(3))).tanh()) / 2.0
        }
        Activation::Snap { step, low, high } => {
            f64::from((x as f32 / step).round_ties_even().max(low).min(high) * step)
        }
        Activation::Silu => x * sigmoid(x),
        Activation::Sigmoid => sigmoid(x),
        Activation::Tanh => x.tanh(),
        Activation::HardSwish => x * (x / 6.0 + 0.5).clamp(0.0, 1.0),
        Activation::HardSigmoid { alpha, beta } => {
            (f64::from(alpha) * x + f64::from(beta)).clamp(0.0, 1.0)
        }
    }
}

fn unary(op: Unary, x: f64) -> f64 {
    match op {
        Unary::Activation(op) => activation(op, x),
        Unary::Neg => -x,
        Unary::Abs => x.abs(),
        Unary::Exp => x.exp(),
        Unary::Log => x.ln(),
        Unary::Sqrt => x.sqrt(),
        Unary::Rsqrt => x.sqrt().recip(),
        Unary::Reciprocal => x.recip(),
        Unary::Erf => libm::erf(x),
        Unary::Floor => x.floor(),
        Unary::Ceil => x.ceil(),
        Unary::Round => x.round_ties_even(),
        Unary::Sign if x == 0.0 => 0.0,
        Unary::Sign => x.signum(),
        Unary::Sin => x.sin(),
        Unary::Cos => x.cos(),
        Unary::Atan => x.atan(),
        Unary::Asin => x.asin(),
        Unary::Acos => x.acos(),
        Unary::Tan => x.tan(),
        Unary::Cosh => x.cosh(),
        Unary::Sinh => x.sinh(),
        Unary::Asinh => libm::asinh(x),
        Unary::Acosh if x < 1.0 => f64::NAN,
        Unary::Acosh => libm::acosh(x),
        Unary::Atanh => libm::atanh(x),
        Unary::Softplus if x > 100.0 => x,
        Unary::Softplus => x.exp().ln_1p(),
        Unary::Softsign => x / (1.0 + x.abs()),
        Unary::Elu { alpha } if x < 0.0 => f64::from(alpha) * x.exp_m1(),
        Unary::Elu { .. } => x,
    }
}

fn binary(op: Binary, a: f64, b: f64) -> f64 {
    match op {
        Binary::Add => a + b,
        Binary::Sub => a - b,
        Binary::Mul => a * b,
        Binary::Div => a / b,
        Binary::Pow => a.powf(b),
        Binary::Max => maximum(a, b),
        Binary::Min => -maximum(-a, -b),
        Binary::Prelu if a < 0.0 => a * b,
        Binary::Prelu => a,
    }
}

fn select(test: Comparison, [a, b, yes, no]: [f64; 4]) -> f64 {
    let holds = match test {
        Comparison::Less => a < b,
        Comparison::LessOrEqual => a <= b,
        Comparison::Equal => a == b,
    };
    if holds { yes } else { no }
}

const BINARIES: [Binary; 7] =
    [Binary::Add, Binary::Sub, Binary::Mul, Binary::Max, Binary::Min, Binary::Prelu, Binary::Div];
/// Below it, errors are held to the spacing of denormals.
const LEAST_NORMAL: f64 = f32::MIN_POSITIVE as f64;
const SPECIAL: [f32; 9] =
    [0.0, -0.0, 1.0, -2.5, f32::NAN, f32::INFINITY, f32::NEG_INFINITY, f32::MAX, f32::MIN];

#[test]
fn each_function_is_accurate_everywhere() {
    use {Activation as A, Unary as U};
    let sweep = (-12_000..12_000).map(|step| step as f32 / 128.0);
    let magnitudes = (-1520..1300).map(|step| 1.07f64.powi(step) as f32).flat_map(|x| [x, -x]);
    let values: Vec<f32> = sweep.chain(magnitudes).chain(SPECIAL).collect();
    // These are held to a relative error, and the others to an absolute one below 1.
    let relative = [U::Neg, U::Abs, U::Exp, U::Log, U::Sqrt, U::Rsqrt, U::Reciprocal, U::Erf];
    let relative = relative.into_iter().chain([U::Activation(A::Tanh)]);
    let relative =
        relative.map(|op| (op, LEAST_NORMAL)).chain([(U::Activation(A::Sigmoid), 1e-31)]);
    let (leaky, hard) = (A::LeakyRelu { alpha: 0.1 }, A::HardSigmoid { alpha: 0.2, beta: 0.5 });
    let snap = A::Snap { step: 0.3, low: -7.0, high: 248.0 };
    let absolute =
        [A::None, snap, A::RELU, leaky, A::Gelu, A::GeluTanh, A::Silu, A::HardSwish, hard];
    let absolute = absolute.map(U::Activation).into_iter().chain([U::Floor, U::Ceil, U::Round]);
    for (op, floor) in relative.chain(absolute.map(|op| (op, 1.0))) {
        let tolerance = if floor < 1.0 { 4e-7 } else { 7e-7 };
        let map = Map::new(&[values.len()], &[[1]], &[MapStep::Unary(op, Operand::Input(0))]);
        for isa in Isa::available() {
            let mut output = vec![0.0; values.len()];
            map.run(
                isa,
                &mut Exec { team: &Team::solo(), scratch: &mut vec![0.0; map.scratch_len(1)] },
                &[MapInput::Floats(&values)],
                &mut output,
            );
            for (&x, found) in values.iter().zip(output) {
                let expected = unary(op, x.into());
                assert!(
                    is_close(found, expected, tolerance, floor),
                    "{isa:?}: {op:?} of {x} is {found}, not {expected}"
                );
            }
        }
    }
}

/// Checks one step on dense inputs to a relative `tolerance`, with the signs of zeros.
fn check_accuracy(step: MapStep, inputs: &[&[f32]], tolerance: f64) {
    let len = inputs[0].len();
    let map = Map::new(&[len], &vec![[1]; inputs.len()], &[step]);
    let operand = |input: usize, at: usize| f64::from(inputs[input][at]);
    let reference = |at| match step {
        MapStep::Unary(op, _) => unary(op, operand(0, at)),
        MapStep::Binary(op, ..) => binary(op, operand(0, at), operand(1, at)),
        MapStep::Select(test, _) => select(test, [0, 1, 2, 3].map(|input| operand(input, at))),
    };
    let expected: Vec<f64> = (0..len).map(reference).collect();
    for isa in Isa::available() {
        let mut output = vec![0.0; len];
        let exec = &mut Exec { team: &Team::solo(), scratch: &mut vec![0.0; map.scratch_len(1)] };
        map.run(
            isa,
            exec,
            &Vec::from_iter(inputs.iter().copied().map(MapInput::Floats)),
            &mut output,
        );
        for (at, (&found, &expected)) in output.iter().zip(&expected).enumerate() {
            let signs_agree =
                found.is_nan() || found.is_sign_negative() == expected.is_sign_negative();
            assert!(
                signs_agree && is_close(found, expected, tolerance, LEAST_NORMAL),
                "{isa:?}: {step:?} of {:?} is {found:e}, not {expected:e}",
                inputs.iter().map(|input| input[at]).collect::<Vec<_>>()
            );
        }
    }
}

/// Every `step`th normal number, with both signs.
fn normal_numbers(step: usize) -> impl Iterator<Item = f32> {
    let bits = f32::MIN_POSITIVE.to_bits()..=f32::MAX.to_bits();
    bits.step_by(step).map(f32::from_bits).flat_map(|x| [x, -x])
}

#[test]
fn series_keep_their_digits_over_the_whole_range() {
    // Next to a multiple of π/2, a sine or a cosine is all that the range reduction leaves.
    let roots = (1..6_000_000).step_by(61).map(|turns| (f64::from(turns) * PI / 2.0) as f32);
    let values: Vec<f32> = SPECIAL.into_iter().chain(normal_numbers(9973)).chain(roots).collect();
    for (op, tolerance) in [
        (Unary::Sign, 0.0),
        (Unary::Sin, 7e-8),
        (Unary::Cos, 7e-8),
        (Unary::Atan, 3e-7),
        (Unary::Asin, 5e-7),
        (Unary::Acos, 5e-7),
        (Unary::Tan, 3e-7),
        (Unary::Cosh, 5e-7),
        (Unary::Sinh, 6e-7),
        (Unary::Asinh, 6e-7),
        (Unary::Acosh, 6e-7),
        (Unary::Atanh, 6e-7),
        (Unary::Softsign, 3e-7),
        (Unary::Softplus, 5e-7),
        (Unary::Elu { alpha: 1.7 }, 5e-7),
    ] {
        check_accuracy(MapStep::Unary(op, Operand::Input(0)), &[&values], tolerance);
    }
}

#[test]
fn powers_are_accurate_and_follow_c_in_special_cases() {
    let whole = [-1.0, 2.0, -2.0, 3.0, -3.0, 8_388_609.0, -16_777_215.0, 16_777_216.0];
    let few =
        || SPECIAL.into_iter().chain(whole).chain([0.5, -0.5]).chain(normal_numbers(20_000_003));
    let grid = few().flat_map(|a| few().map(move |b| (a, b)));
    // Exponents that take each base to anywhere in the range of `f32`, and a little beyond.
    let near_one = (-2000..2000).map(|step| 1.0 + step as f32 * f32::EPSILON);
    let bases = normal_numbers(19_997).map(f32::abs).chain(near_one);
    let random = &mut Random(3);
    let spread = bases.map(|a| (a, random.floats(1, 135.0)[0] / a.log2()));
    let (a, b): (Vec<f32>, Vec<f32>) = grid.chain(spread).unzip();
    let step = MapStep::Binary(Binary::Pow, Operand::Input(0), Operand::Input(1));
    check_accuracy(step, &[&a, &b], 7e-8);
}

/// Checks a program whose inputs are `(strides, values)`.
fn check_map(dims: &[usize], inputs: &[(Vec<usize>, Vec<f32>)], steps: &[MapStep]) {
    let element = |flat: usize| {
        let mut results = Vec::new();
        for &step in steps {
            let read = |operand| match operand {
                Operand::Input(index) => {
                    let (strides, values) = &inputs[index];
                    values[offset(dims, |axis| strides[axis] as isize, flat) as usize].into()
                }
                Operand::Constant(value) => value.into(),
                Operand::Step(index) => results[index],
            };
            results.push(match step {
                MapStep::Unary(op, x) => unary(op, read(x)),
                MapStep::Binary(op, a, b) => binary(op, read(a), read(b)),
                MapStep::Select(test, all) => select(test, all.map(read)),
            });
        }
        results[steps.len() - 1]
    };
    let expected: Vec<f64> = (0..dims.iter().product()).map(element).collect();
    let (strides, values): (Vec<_>, Vec<_>) =
        inputs.iter().map(|(s, v)| (s, MapInput::Floats(v))).unzip();
    let map = Map::new(dims, &strides, steps);
    let scratch_len = |_, threads| map.scratch_len(threads);
    check(&map, &expected, 1e-5, scratch_len, |isa, exec, output| {
        map.run(isa, exec, &values, output);
    });
}

#[test]
fn binary_operators_handle_special_values() {
    let inputs = [vec![1, 0], vec![0, 1]].map(|strides| (strides, SPECIAL.to_vec()));
    let [a, b] = [0, 1].map(Operand::Input);
    for op in BINARIES {
        check_map(&[9, 9], &inputs, &[MapStep::Binary(op, a, b)]);
    }
    for test in [Comparison::Less, Comparison::LessOrEqual, Comparison::Equal] {
        check_map(&[9, 9], &inputs, &[MapStep::Select(test, [a, b, b, Operand::Constant(7.0)])]);
    }
}

#[test]
fn sums_around_a_product_keep_the_bits_of_their_steps() {
    let values: Vec<f32> = SPECIAL.into_iter().chain(Random(4).floats(4, 3.0)).collect();
    let (len, all) = (values.len(), Vec::from_iter([0; 4].map(|_| MapInput::Floats(&values))));
    let strides = [0, 1, 2, 3].map(|input| [0, 1, 2, 3].map(|axis| usize::from(axis == input)));
    for choice in 0..24 {
        let sum = |bit: usize| if choice & bit == 0 { Binary::Add } else { Binary::Sub };
        // Each is a function, the input that it joins to the result so far, and whether that comes first.
        let links =
            [(sum(1), 1, false), (Binary::Mul, 2, choice & 1 == 0), (sum(2), 3, choice & 4 == 0)];
        let links = &links[[0..3, 0..2, 1..3][choice / 8].clone()];
        let step = |(at, &(op, input, is_first)): (usize, &_)| {
            let (own, other) =
                (at.checked_sub(1).map_or(Operand::Input(0), Operand::Step), Operand::Input(input));
            if is_first { MapStep::Binary(op, other, own) } else { MapStep::Binary(op, own, other) }
        };
        let map =
            Map::new(&[len; 4], &strides, &Vec::from_iter(links.iter().enumerate().map(step)));
        for isa in Isa::available() {
            let (mut output, scratch) = (vec![0.0; len.pow(4)], &mut vec![0.0; map.scratch_len(1)]);
            map.run(isa, &mut Exec { team: &Team::solo(), scratch }, &all, &mut output);
            for (flat, found) in output.into_iter().enumerate() {
                let input = |at: u32| f64::from(values[flat / len.pow(3 - at) % len]);
                let expected = links.iter().fold(input(0), |own, &(op, at, is_first)| {
                    let other = input(at as u32);
                    (if is_first { binary(op, other, own) } else { binary(op, own, other) } as f32)
                        .into()
                }) as f32;
                assert!(
                    found.to_bits() == expected.to_bits() || found.is_nan() && expected.is_nan(),
                    "{links:?} at {flat}"
                );
            }
        }
    }
}

fn random_step(random: &mut Random, inputs: usize, index: usize) -> MapStep {
    let [a, b] = [(); 2].map(|()| match random.within(0..=7) {
        0 => Operand::Constant(0.75),
        1..5 if index > 0 => Operand::Step(random.within(index.saturating_sub(3)..=index - 1)),
        _ => Operand::Input(random.within(0..=inputs - 1)),
    });
    match random.within(0..=4) {
        // What is compared has met no rounding.
        4 => MapStep::Select(Comparison::Less, [Operand::Input(0), Operand::Input(1), a, b]),
        0 => MapStep::Unary(random.pick(&[Unary::Neg, Unary::Activation(Activation::Tanh)]), a),
        _ => MapStep::Binary(random.pick(&BINARIES[..6]), a, b),
    }
}

#[test]
fn random_programs_over_random_broadcasts_match_the_reference() {
    let shapes: [&[usize]; 9] = [
        &[],
        &[3, 0, 2],
        &[13],
        &[20_011],
        &[701, 24],
        &[3, 2, 1500],
        &[2, 37, 7, 7],
        &[900, 2, 3],
        &[5, 1, 600],
    ];
    let random = &mut Random(2);
    for dims in shapes.into_iter().cycle().take(120) {
        let input = |_| {
            let own: Vec<usize> = dims.iter().map(|&dim| random.pick(&[dim, dim, 1])).collect();
            let (strides, len) = random.permuted_strides(&own);
            let strides = strides.iter().zip(own).map(|(&s, dim)| if dim == 1 { 0 } else { s });
            (strides.collect(), random.floats(len, 1.0))
        };
        let inputs: Vec<_> = (0..3).map(input).collect();
        let steps: Vec<_> =
            (0..random.within(1..=7)).map(|index| random_step(random, 3, index)).collect();
        check_map(dims, &inputs, &steps);
    }
}

#[test]
fn rows_that_lie_apart_are_read_whatever_their_length() {
    let random = &mut Random(3);
    for columns in [5, 16, 32, 40, 77, 512, 1500].into_iter().cycle().take(56) {
        let dims = [2, random.within(1..=9000 / columns), columns];
        let input = |_| {
            let down = random.pick(&[0, columns, columns + 3, 2 * columns]);
            let plane = (dims[1] - 1) * down + columns;
            (vec![plane, down, 1], random.floats(2 * plane, 1.0))
        };
        let inputs: Vec<_> = (0..3).map(input).collect();
        let steps: Vec<_> =
            (0..random.within(1..=4)).map(|index| random_step(random, 3, index)).collect();
        check_map(&dims, &inputs, &steps);
    }
}

#[test]
fn two_products_keep_the_bits_of_their_steps() {
    let values: Vec<f32> = SPECIAL.into_iter().chain(Random(5).floats(5, 3.0)).collect();
    let (len, all) = (values.len(), [MapInput::Floats(&values); 4]);
    let strides = [0, 1, 2, 3].map(|input| [0, 1, 2, 3].map(|axis| usize::from(axis == input)));
    let product = |at| MapStep::Binary(Binary::Mul, Operand::Input(at), Operand::Input(at + 1));
    for (sum, isa) in
        Isa::available().into_iter().flat_map(|isa| [(Binary::Add, isa), (Binary::Sub, isa)])
    {
        let steps =
            [product(0), product(2), MapStep::Binary(sum, Operand::Step(0), Operand::Step(1))];
        let map = Map::new(&[len; 4], &strides, &steps);
        let (mut output, scratch) = (vec![0.0; len.pow(4)], &mut vec![0.0; map.scratch_len(1)]);
        map.run(isa, &mut Exec { team: &Team::solo(), scratch }, &all, &mut output);
        for (flat, found) in output.into_iter().enumerate() {
            let [a, b, c, d] = [3, 2, 1, 0].map(|at| values[flat / len.pow(at) % len]);
            let expected = if sum == Binary::Add { a * b + c * d } else { a * b - c * d };
            assert!(found.to_bits() == expected.to_bits() || found.is_nan() && expected.is_nan());
        }
    }
}
