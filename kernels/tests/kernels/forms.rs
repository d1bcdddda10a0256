//! Values in bfloat16 and in bytes, through the kernels that compute in floats.

use half::bf16;
use odla_kernels::{
    Activation, Algorithm, Epilogue, Form, Grid, Isa, PackedFilter, Recode, Target, Team, Values,
};

use crate::conv::{convolve, random_geometry};
use crate::sums::coarse;
use crate::support::{Random, check};

/// The grid that [`coarse`] numbers lie on, but for 1.
fn fine_grid() -> Form {
    bytes_of(1.0 / 128.0, -128.0)
}

pub fn bytes_of(step: f32, low: f32) -> Form {
    Form::Bytes(Grid::of(Activation::Snap { step, low, high: low + 255.0 }).unwrap())
}

/// The step of a grid, and its fewest steps.
fn spacing(grid: Grid) -> [f32; 2] {
    let Activation::Snap { step, low, .. } = grid.snap() else { unreachable!() };
    [step, low]
}

/// Numbers in a form.
pub struct Stored {
    form: Form,
    words: Vec<u32>,
    len: usize,
}

impl Stored {
    pub fn new(form: Form, numbers: &[f32]) -> Self {
        let encode = |&x: &f32| match form {
            Form::Floats => x.to_ne_bytes().to_vec(),
            Form::Bfloats => bf16::from_f32(x).to_ne_bytes().to_vec(),
            Form::Bytes(grid) => {
                vec![((x / spacing(grid)[0]).round_ties_even() - spacing(grid)[1]) as u8]
            }
        };
        let bytes: Vec<u8> = numbers.iter().flat_map(encode).collect();
        let mut words = vec![0; numbers.len()];
        bytemuck::cast_slice_mut(&mut words)[..bytes.len()].copy_from_slice(&bytes);
        Self { form, words, len: bytes.len() }
    }

    pub fn values(&self) -> Values<'_> {
        Values { form: self.form, bytes: &bytemuck::cast_slice(&self.words)[..self.len] }
    }

    pub fn numbers(&self) -> Vec<f32> {
        let decode = |bytes: &[u8]| match self.form {
            Form::Floats => bytemuck::pod_read_unaligned(bytes),
            Form::Bfloats => bytemuck::pod_read_unaligned::<bf16>(bytes).to_f32(),
            Form::Bytes(grid) => (f32::from(bytes[0]) + spacing(grid)[1]) * spacing(grid)[0],
        };
        self.values().bytes.chunks(self.form.size()).map(decode).collect()
    }
}

/// Has `run` change the numbers of `out` while they are in a form.
pub fn through(form: Form, out: &mut [f32], run: impl FnOnce(Target)) {
    let mut stored = Stored::new(form, out);
    run(Target { form, bytes: &mut bytemuck::cast_slice_mut(&mut stored.words)[..stored.len] });
    out.copy_from_slice(&stored.numbers());
}

/// What a result in a form may be off by, if it was [`held`] in that.
pub fn tolerance(form: Form) -> f64 {
    if form == Form::Bfloats { 4e-3 } else { 5e-5 }
}

/// The number on the grid of a form, if it has one.
pub fn held(form: Form, x: f64) -> f64 {
    let Form::Bytes(grid) = form else { return x };
    let [step, low] = spacing(grid).map(f64::from);
    (x / step).round_ties_even().max(low).min(low + 255.0) * step
}

/// The forms of an input, a residual and an output, and `lens` numbers for the first two.
pub fn random_operands(random: &mut Random, lens: [usize; 2]) -> ([Stored; 2], Form) {
    let operands = lens.map(|len| {
        let form = random.pick(&[Form::Floats, Form::Bfloats, fine_grid()]);
        Stored::new(form, &coarse(len, len as u64))
    });
    (operands, random.pick(&[Form::Floats, Form::Bfloats, bytes_of(1.0 / 64.0, -100.0)]))
}

#[test]
fn values_go_from_any_form_to_any_other() {
    let random = &mut Random(1);
    for _ in 0..80 {
        let (rows, columns) =
            (random.pick(&[0, 1, 7, 40]), random.pick(&[1, 3, 8, 17, 24, 33, 64, 95, 300]));
        let ([input, residual], form) = random_operands(random, [rows * columns, rows * columns]);
        let (bias, gap) = (coarse(columns, 5), random.pick(&[0, 5]));
        let (activation, slope) =
            random.pick(&[(Activation::RELU, 0.0), (Activation::LeakyRelu { alpha: 0.5 }, 0.5)]);
        let epilogue = Epilogue {
            bias: Some(&bias),
            residual: (gap == 0).then(|| residual.values()),
            activation,
        };
        let (x, terms) = (input.numbers(), residual.numbers());
        let number = |at: usize| {
            let sum =
                f64::from(x[at] + bias[at % columns] + if gap == 0 { terms[at] } else { 0.0 });
            held(form, sum.max(sum * slope))
        };
        let row = |row| Vec::from_iter((row * columns..(row + 1) * columns).map(number));
        let expected = Vec::from_iter((0..rows).map(row)).join(&vec![-0.5; gap][..]);
        let kernel = Recode { rows, columns, gap };
        let scratch_len = |_, threads| kernel.scratch_len(threads);
        check((kernel, form), &expected, tolerance(form), scratch_len, |isa, exec, out| {
            out.fill(-0.5);
            through(form, out, |out| kernel.run(isa, exec, input.values(), epilogue, out));
        });
    }
}

#[test]
fn narrowing_keeps_nan_and_snaps_as_a_division_does() {
    let recode = |input: &[f32], form, expected: &[f64], tolerance| {
        let kernel = Recode { rows: 1, columns: input.len(), gap: 0 };
        check(
            form,
            expected,
            tolerance,
            |_, threads| kernel.scratch_len(threads),
            |isa, exec, out| {
                through(form, out, |out| {
                    kernel.run(isa, exec, Values::of(input), Epilogue::default(), out)
                });
            },
        );
    };
    let special =
        [f32::from_bits(!0), f32::from_bits(0x7f80_0001), f32::INFINITY, f32::NEG_INFINITY, 3e38];
    recode(&special, Form::Bfloats, &special.map(f64::from), 4e-3);
    for step in [0.1, 0.023_529_412, 7.3e-20, 3.0] {
        // Ties, and their neighbours.
        let ties = (-20..260).map(|steps| (steps as f32 + 0.5) * step);
        let input: Vec<f32> =
            ties.flat_map(|x| [x.next_down(), x, x.next_up()]).chain(special).collect();
        let snap = |x: &f32| {
            if x.is_nan() { -9.0 } else { (x / step).round_ties_even().clamp(-9.0, 246.0) }
        };
        let expected: Vec<f64> = input.iter().map(|x| f64::from(snap(x) * step)).collect();
        recode(&input, bytes_of(step, -9.0), &expected, 0.0);
    }
}

#[test]
fn depthwise_convolutions_take_every_form() {
    let random = &mut Random(2);
    for _ in 0..60 {
        let (channels, group) = (random.pick(&[6, 24, 70]), random.pick(&[1, 1, 2]));
        let (filter, conv) = random_geometry(random, [channels, channels, channels / group]);
        let lens = [conv.size, conv.output_size(&filter)]
            .map(|[height, width]| conv.batch * height * width * channels);
        let ([input, residual], form) = random_operands(random, lens);
        let (weights, bias, terms) =
            (coarse(filter.weights_len(), 2), coarse(channels, 3), residual.numbers());
        let finish = |(at, sum): (usize, f64)| {
            held(form, (sum + f64::from(bias[at % channels] + terms[at])).max(0.0))
        };
        let sums = convolve(&filter, &conv, &input.numbers(), &weights);
        let expected: Vec<_> = sums.into_iter().enumerate().map(finish).collect();
        let epilogue = Epilogue {
            bias: Some(&bias),
            residual: Some(residual.values()),
            activation: Activation::RELU,
        };
        let pack = |isa: Isa| {
            PackedFilter::pack(isa, &Team::solo(), &weights, &filter, Algorithm::Depthwise).unwrap()
        };
        let scratch_len = |isa, threads| conv.scratch_len(&pack(isa), threads);
        check((filter, conv, form), &expected, tolerance(form), scratch_len, |isa, exec, out| {
            assert!(pack(isa).takes(form));
            through(form, out, |out| conv.run(exec, input.values(), &pack(isa), epilogue, out));
        });
    }
}
