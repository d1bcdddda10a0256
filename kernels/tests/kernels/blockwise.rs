//! Products with block-quantised weights.

use odla_kernels::{BlockCoding, BlockMatmul, BlockMatrix, Epilogue, Exec, Isa, Team};

use crate::support::{Random, check};

/// Multiples of 1/128, with the greatest in every 16, so that rounding them to bytes changes none.
fn whole_steps(random: &mut Random, rows: usize, depth: usize) -> Vec<f32> {
    let step =
        |at: usize| if (at % depth).is_multiple_of(16) { 254 } else { random.within(0..=254) };
    (0..rows * depth).map(step).map(|step| (step as f32 - 127.0) / 128.0).collect()
}

fn check_product(random: &mut Random, bits: usize, block: usize, [m, depth, n]: [usize; 3]) {
    let (blocks, levels) = (depth.div_ceil(block), 1 << bits);
    let codes: Vec<u8> =
        (0..n * blocks * block * bits / 8).map(|_| random.within(0..=255) as u8).collect();
    let scales = random.floats(n * blocks, 1.0 / levels as f32);
    let mut zero = |_| random.within(0..=levels - 1) as f32;
    let zeros = Some(Vec::from_iter((0..n * blocks).map(&mut zero))).filter(|_| random.flip());
    let (left, bias) = (whole_steps(random, m, depth), random.floats(n, 1.0));
    let weight = |column: usize, k: usize| {
        let (bit, own) = ((column * blocks * block + k) * bits, column * blocks + k / block);
        let code = (usize::from(codes[bit / 8]) >> (bit % 8)) % levels;
        let zero = zeros.as_ref().map_or((levels / 2) as f32, |all| all[own]);
        f64::from(code as f32 - zero) * f64::from(scales[own])
    };
    let sum = |at: usize| {
        let terms = (0..depth).map(|k| f64::from(left[at / n * depth + k]) * weight(at % n, k));
        terms.sum::<f64>() + f64::from(bias[at % n])
    };
    let expected: Vec<f64> = (0..m * n).map(sum).collect();
    let coding =
        BlockCoding { bits, depth, block, has_zero_points: zeros.is_some(), codebook: None };
    let pack = |isa| {
        BlockMatrix::pack(isa, &Team::solo(), (coding, n), &codes, &scales, zeros.as_deref())
            .unwrap()
    };
    let packed: Vec<_> = Isa::available().into_iter().map(|isa| (isa, pack(isa))).collect();
    let on = |isa| &packed.iter().find(|(own, _)| *own == isa).unwrap().1;
    for may_round in [false, true] {
        let kernel = BlockMatmul { m, row_stride: depth, may_round };
        let epilogue = Epilogue { bias: Some(&bias), ..Epilogue::default() };
        let run =
            |isa, exec: &mut Exec, out: &mut [f32]| kernel.run(exec, &left, on(isa), epilogue, out);
        check(
            (kernel, coding, n),
            &expected,
            2e-5,
            |isa, threads| kernel.scratch_len(on(isa), threads),
            run,
        );
    }
}

#[test]
fn every_coding_matches_the_reference() {
    let random = &mut Random(21);
    for bits in [2, 4, 8] {
        for block in [16, 32, 128] {
            for shape in [[1, 256, 70], [1, 40, 3], [4, 128, 64], [11, 300, 133]] {
                check_product(random, bits, block, shape);
            }
        }
    }
}
