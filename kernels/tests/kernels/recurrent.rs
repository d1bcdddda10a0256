//! Recurrent layers.

use odla_kernels::{Cell, Exec, Isa, Precision, Recurrent, RecurrentWeights, States, Team};

use crate::support::{Random, check, check_on, sigmoid, with_models};

struct Layer {
    cell: Cell,
    hidden: usize,
    w: Vec<f32>,
    r: Vec<f32>,
    bias: Vec<f32>,
}

impl Layer {
    /// Takes the states of one sequence one step on.
    fn step(&self, x: &[f64], h: &mut [f64], c: &mut [f64]) {
        let (before, hidden) = (h.to_vec(), self.hidden);
        let (w_bias, r_bias) = self.bias.split_at(self.bias.len() / 2);
        let affine = |matrix: &[f32], bias: &[f32], vector: &[f64], row: usize| {
            let terms = vector.iter().zip(&matrix[row * vector.len()..]);
            terms.map(|(x, &weight)| x * f64::from(weight)).sum::<f64>() + f64::from(bias[row])
        };
        let input = |gate: usize, unit| affine(&self.w, w_bias, x, gate * hidden + unit);
        let state = |gate: usize, unit, h: &[f64]| affine(&self.r, r_bias, h, gate * hidden + unit);
        let sum = |gate, unit| input(gate, unit) + state(gate, unit, &before);
        let reset_state: Vec<f64> = match self.cell {
            Cell::Gru { .. } => (0..hidden).map(|u| sigmoid(sum(1, u)) * before[u]).collect(),
            _ => Vec::new(),
        };
        for u in 0..hidden {
            h[u] = match self.cell {
                Cell::Plain => sum(0, u).tanh(),
                Cell::Lstm => {
                    c[u] = sigmoid(sum(2, u)) * c[u] + sigmoid(sum(0, u)) * sum(3, u).tanh();
                    sigmoid(sum(1, u)) * c[u].tanh()
                }
                Cell::Gru { linear_before_reset } => {
                    let recurrent = match linear_before_reset {
                        true => sigmoid(sum(1, u)) * state(2, u, &before),
                        false => state(2, u, &reset_state),
                    };
                    let update = sigmoid(sum(0, u));
                    (1.0 - update) * (input(2, u) + recurrent).tanh() + update * before[u]
                }
            };
        }
    }
}

fn widen(values: &[f32]) -> Vec<f64> {
    values.iter().map(|&x| x.into()).collect()
}

fn check_layer(random: &mut Random, cell: Cell, [steps, batch, width, hidden]: [usize; 4]) {
    let (rows, state_len) = (cell.gates() * hidden, batch * hidden);
    let [w, r, bias] = [width, hidden, 2].map(|columns| random.floats(rows * columns, 0.2));
    let layer = Layer { cell, hidden, w, r, bias };
    let input = random.floats(steps * batch * width, 2.0);
    let initial = [(); 2].map(|()| random.flip().then(|| random.floats(state_len, 1.0)));
    let kernel = Recurrent { steps, batch, reverse: random.flip(), variant: None };

    let [mut h, mut c] = initial.clone().map(|state| widen(&state.unwrap_or(vec![0.0; state_len])));
    let mut expected = vec![0.0; steps * state_len];
    for step in (0..steps).map(|step| if kernel.reverse { steps - 1 - step } else { step }) {
        for row in 0..batch {
            let x = widen(&input[(step * batch + row) * width..][..width]);
            let own = row * hidden..(row + 1) * hidden;
            layer.step(&x, &mut h[own.clone()], &mut c[own]);
        }
        expected[step * state_len..][..state_len].copy_from_slice(&h);
    }
    expected.extend(h);
    expected.extend(c.iter().filter(|_| cell == Cell::Lstm));

    let operands = [&layer.w[..], &layer.r, &layer.bias];
    let pack = |isa: Isa| {
        RecurrentWeights::pack(isa, &Team::solo(), cell, (width, hidden), operands).unwrap()
    };
    let run = |weights: &RecurrentWeights, exec: &mut Exec, output: &mut [f32]| {
        let (output, last) = output.split_at_mut(steps * state_len);
        let (h, c) = last.split_at_mut(state_len);
        let last = States { hidden: Some(h), cell: (cell == Cell::Lstm).then_some(c) };
        let initial = States { hidden: initial[0].as_deref(), cell: initial[1].as_deref() };
        kernel.run(
            exec,
            weights,
            odla_kernels::Sequences { input: &input, initial, ..Default::default() },
            output,
            last,
        );
    };
    let (case, scratch_len) =
        ((cell, kernel, hidden), |isa, threads| kernel.scratch_len(&pack(isa), threads));
    check(case, &expected, 1e-5, scratch_len, |isa, exec, output| run(&pack(isa), exec, output));
    for isa in with_models().into_iter().filter(|isa| isa.gain(Precision::BF16) > 1 && hidden >= 64)
    {
        let mut weights = pack(isa);
        weights.narrow(Precision::BF16).unwrap();
        assert_eq!(weights.arithmetic(), Some(Precision::BF16));
        let scratch_len = |threads| kernel.scratch_len(&weights, threads);
        check_on(isa, case, &expected, 4e-2, scratch_len, |exec, output| {
            run(&weights, exec, output)
        });
    }
}

#[test]
fn every_cell_matches_the_reference() {
    let random = &mut Random(8);
    let grus = [false, true].map(|linear_before_reset| Cell::Gru { linear_before_reset });
    let empty = [[0, 2, 3, 4], [2, 0, 3, 4], [2, 2, 0, 4], [2, 2, 3, 0]];
    let shapes = [
        [1, 1, 1, 1],
        [400, 3, 5, 9],
        [5, 3, 7, 13],
        [4, 1, 20, 200],
        [3, 7, 9, 130],
        [29, 2, 70, 64],
    ];
    // The last stretch is shorter than the first, which has its rows interleaved.
    let uneven = [[3, 13, 5, 130]];
    for cell in [Cell::Plain, Cell::Lstm, grus[0], grus[1]] {
        empty
            .into_iter()
            .chain(shapes)
            .chain(uneven)
            .for_each(|shape| check_layer(random, cell, shape));
    }
}
