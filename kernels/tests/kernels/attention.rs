//! Fused attention.

use odla_kernels::{Attention, AttentionInputs, MaskStrides, Precision, RowStrides};

use crate::sums::coarse;
use crate::support::{Random, check, check_on, offset, softmax, with_models};

/// A layout with the rows anywhere among the batch dimensions, and its length.
fn layout(random: &mut Random, dims: [usize; 5], columns: usize) -> (RowStrides, usize) {
    let (strides, len) = random.permuted_strides(&dims);
    let stride = |axis: usize| if dims[axis] == 1 { 0 } else { strides[axis] * columns };
    (RowStrides { batch: [0, 1, 2, 3].map(stride), row: stride(4) }, len * columns)
}

fn reference(kernel: &Attention, inputs: AttentionInputs, output: &mut [f64]) {
    for matrix in 0..kernel.batch.iter().product() {
        let start = |layout: RowStrides, row: usize| {
            offset(&kernel.batch, |axis| layout.batch[axis] as isize, matrix) as usize
                + row * layout.row
        };
        for query in 0..kernel.queries {
            let q = &inputs.query[start(kernel.query, query)..][..kernel.depth];
            let score = |key: usize| {
                let k = &inputs.key[start(kernel.key, key)..];
                let dot: f64 = q.iter().zip(k).map(|(&q, &k)| f64::from(q) * f64::from(k)).sum();
                let mask = kernel.mask.map(|m| inputs.mask[start(m.rows, query) + key * m.column]);
                dot * f64::from(kernel.scale) + f64::from(mask.unwrap_or(0.0))
            };
            let scores: Vec<f64> = (0..kernel.keys).map(score).collect();
            let row = &mut output[start(kernel.output, query)..][..kernel.value_depth];
            if kernel.zero_masked_rows && scores.iter().all(|&score| score == f64::NEG_INFINITY) {
                continue;
            }
            for (key, weight) in softmax(&scores).into_iter().enumerate() {
                let weight = if kernel.zero_nan_rows && weight.is_nan() { 0.0 } else { weight };
                let v = &inputs.value[start(kernel.value, key)..];
                row.iter_mut().zip(v).for_each(|(sum, &v)| *sum += weight * f64::from(v));
            }
        }
    }
}

/// Small biases, with long and short runs of both values that mean "masked".
fn mask_values(random: &mut Random, len: usize) -> Vec<f32> {
    let mut values = random.floats(len, 2.0);
    let masked = random.pick(&[f32::MIN, f32::NEG_INFINITY]);
    for run in values.chunks_mut(random.pick(&[1, 5, 170])) {
        if random.flip() {
            run.fill(masked);
        }
    }
    values
}

fn check_shape(
    random: &mut Random,
    batch: [usize; 4],
    [queries, keys, depth, value_depth]: [usize; 4],
) {
    let mut operand = |may_repeat: bool, rows, columns| {
        let [a, b, c, d] =
            batch.map(|dim| if may_repeat { random.pick(&[dim, dim, 1]) } else { dim });
        layout(random, [a, b, c, d, rows], columns)
    };
    let (query, key) = (operand(true, queries, depth), operand(true, keys, depth));
    let (value, output) = (operand(true, keys, value_depth), operand(false, queries, value_depth));
    let masks =
        [(1, keys, 1), (queries, keys, 1), (queries, 1, 0)].map(|(rows, columns, column)| {
            let (rows, len) = operand(true, rows, columns);
            (Some(MaskStrides { rows, column }), len)
        });
    let mask = random.pick(&[(None, 0), masks[0], masks[1], masks[1], masks[2]]);
    let zero_masked_rows = random.flip();
    let kernel = Attention {
        batch,
        queries,
        keys,
        depth,
        value_depth,
        scale: 0.375,
        query: query.0,
        key: key.0,
        value: value.0,
        output: output.0,
        mask: mask.0,
        zero_masked_rows,
        zero_nan_rows: zero_masked_rows && random.flip(),
        ..Attention::default()
    };
    // Bfloat16 holds these, and a scaled query too.
    let [query, key, value] =
        [query.1, key.1, value.1].map(|len| coarse(len, random.within(0..=99) as u64));
    let mut query: Vec<f32> = query.iter().map(|x| (x * 16.0).round() / 4.0).collect();
    if keys > 0 {
        let odd = random.pick(&[f32::NAN, f32::INFINITY]);
        query.iter_mut().skip(99).step_by(900).for_each(|x| *x = odd);
    }
    let mask = mask_values(random, mask.1);
    let inputs = AttentionInputs {
        query: &query,
        key: &key,
        value: &value,
        mask: &mask,
        ..Default::default()
    };
    let mut expected = vec![0.0; output.1];
    reference(&kernel, inputs, &mut expected);
    let scratch_len = |isa, threads| kernel.scratch_len(isa, threads);
    check(kernel, &expected, 1e-5, scratch_len, |isa, exec, out| {
        kernel.run(isa, exec, inputs, out)
    });
    let kernel = Attention { precision: Precision::BF16, ..kernel };
    for isa in with_models().into_iter().filter(|&isa| kernel.arithmetic(isa).is_some()) {
        let scratch_len = |threads| kernel.scratch_len(isa, threads);
        check_on(isa, kernel, &expected, 4e-3, scratch_len, |exec, out| {
            kernel.run(isa, exec, inputs, out)
        });
    }
}

#[test]
fn random_layouts_and_masks_match_the_reference() {
    let random = &mut Random(5);
    for _ in 0..150 {
        let batch = random.pick(&[[1; 4], [2, 1, 1, 3], [1, 2, 2, 1]]);
        let queries = random.pick(&[0, 1, 1, 3, 4, 9, 16, 29, 50]);
        let keys = random.pick(&[0, 1, 7, 16, 35, 150]);
        let [depth, value_depth] = [(); 2].map(|()| random.pick(&[0, 1, 5, 14, 32, 71]));
        check_shape(random, batch, [queries, keys, depth, value_depth]);
    }
}

#[test]
fn long_sequences_match_the_reference() {
    let random = &mut Random(6);
    for shape in [[197, 197, 16, 16], [270, 300, 3, 5], [1, 3000, 64, 64]].repeat(3) {
        check_shape(random, [1, 1, 1, 2], shape);
    }
}
