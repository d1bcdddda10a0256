//! Matrix products against a naive one in `f64`.

use odla_kernels::{
    BatchedMatmul, Blocks, Isa, Matmul, MatrixStrides, PackedMatrix, Precision, Target, Team,
    Values,
};

use crate::sums::{check, coarse, random};
use crate::support::POOL;

fn product(
    [m, k, n]: [usize; 3],
    left: impl Fn(usize, usize) -> f32,
    right: impl Fn(usize, usize) -> f32,
) -> Vec<f64> {
    let sum = |i, j| (0..k).map(|d| f64::from(left(i, d)) * f64::from(right(d, j))).sum();
    (0..m * n).map(|at| sum(at / n, at % n)).collect()
}

fn check_packed([m, k, n]: [usize; 3], left: &[f32], row_stride: usize) {
    check_cut([m, k, n], left, row_stride, Blocks::default());
}

fn check_cut([m, k, n]: [usize; 3], left: &[f32], row_stride: usize, blocks: Blocks) {
    let right = random(k * n, 2);
    let sums = product([m, k, n], |i, d| left[i * row_stride + d], |d, j| right[d * n + j]);
    let matmul = Matmul { m, row_stride, blocks };
    check(
        [m, k, n],
        &sums,
        n,
        |isa| PackedMatrix::pack(isa, &Team::solo(), &[(&right, n)], k, false).unwrap(),
        |weights, threads| matmul.scratch_len(weights, threads),
        |weights, exec, epilogue, out| {
            matmul.run(exec, Values::of(left), weights, epilogue, Target::of(out))
        },
    );
}

#[test]
fn every_tile_shape_is_right() {
    for m in (0..15).chain([19]) {
        for n in [0, 1, 4, 7, 8, 13, 16, 24, 33, 48, 61, 64, 150] {
            check_packed([m, 11, n], &random(m * 14, 1), 14);
        }
    }
}

#[test]
fn every_kind_of_block_is_right() {
    for [m, k, n] in [
        [3, 0, 5],
        [1, 900, 270],
        [2, 1100, 130],
        [25, 1024, 140],
        [610, 70, 20],
        [300, 200, 130],
        [38, 1003, 300],
        // Interleaved rows, even with the widest panels.
        [29, 37, 530],
    ] {
        check_packed([m, k, n], &random(m * k, 1), k);
    }
}

#[test]
fn any_blocks_are_right() {
    for [rows, depth] in [[1, 1], [2, 0], [0, 40], [13, 17], [usize::MAX; 2]] {
        for [m, k, n] in [[0, 9, 4], [3, 0, 5], [29, 70, 150], [300, 21, 9]] {
            check_cut([m, k, n], &random(m * k, 1), k, Blocks { tile: 0, rows, depth });
        }
    }
}

#[test]
fn weights_of_16_bits_are_right() {
    for [m, k, n] in [[1, 900, 270], [2, 9, 133], [3, 20, 70], [5, 0, 3], [29, 37, 530]] {
        let (left, right) = (coarse(m * k, 1), coarse(k * n, 2));
        let sums = product([m, k, n], |i, d| left[i * k + d], |d, j| right[d * n + j]);
        let matmul = Matmul { m, row_stride: k, blocks: Blocks::default() };
        for precision in [Precision::F16, Precision::BF16] {
            let pack = |isa| {
                let mut weights =
                    PackedMatrix::pack(isa, &Team::solo(), &[(&right, n)], k, false).unwrap();
                weights.narrow(precision).unwrap();
                weights
            };
            check(
                (precision, m, k, n),
                &sums,
                n,
                pack,
                |weights, threads| matmul.scratch_len(weights, threads),
                |weights, exec, epilogue, out| {
                    matmul.run(exec, Values::of(&left), weights, epilogue, Target::of(out))
                },
            );
        }
    }
}

#[test]
fn weights_that_came_from_16_bits_go_back_to_them_unchanged() {
    let (k, n) = (70, 64);
    let roundings: [(fn(_) -> _, _); 3] = [
        (|x| half::f16::from_f32(x).to_f32(), 2),
        (|x| half::bf16::from_f32(x * 1e30).to_f32(), 2),
        (|x| x, 4),
    ];
    for (round, size) in roundings {
        // Only the last weights can tell.
        let source = [vec![0.5; k * n - 9], random(9, 1).into_iter().map(round).collect()].concat();
        let mut weights =
            PackedMatrix::pack(Isa::best(), &Team::solo(), &[(&source, n)], k, false).unwrap();
        weights.narrow(Precision::F32).unwrap();
        let (mut parts, mut unpacked) = (odla_kernels::Parts::default(), vec![0.0; k * n]);
        weights.save(&mut parts);
        weights.unpack(&mut unpacked);
        assert_eq!((parts.buffers[0].len(), unpacked), (size * k * n, source));
    }
}

#[test]
fn nan_reaches_its_own_row_only() {
    let mut left = random(7 * 9, 1);
    left[20] = f32::NAN;
    check_packed([7, 9, 21], &left, 9);
}

#[test]
fn rows_and_columns_pack_and_unpack() {
    for (k, n) in [(0, 3), (1, 1), (7, 21), (260, 150), (1003, 275)] {
        let source = random(k * n, 3);
        for (isa, transposed) in
            Isa::available().into_iter().flat_map(|isa| [(isa, false), (isa, true)])
        {
            let packed = PackedMatrix::pack(isa, &POOL.team(3), &[(&source, n)], k, transposed);
            let mut found = vec![0.0; k * n];
            packed.unwrap().unpack(&mut found);
            let [down, across] = if transposed { [1, k] } else { [n, 1] };
            let expected = (0..k * n).map(|at| source[at / n * down + at % n * across]);
            assert!(expected.eq(found), "{k}x{n}, transposed: {transposed}, on {isa:?}");
        }
    }
}

#[test]
fn batches_broadcast_and_transpose() {
    for [m, k, n] in [[1, 5, 70], [4, 0, 3], [13, 9, 10], [20, 420, 37]] {
        let (left, right) = (random(2 * m * k, 1), random(3 * k * n, 2));
        for ([a, b], [c, d]) in [([k, 1], [n, 1]), ([1, m], [1, k])] {
            let item = |index: usize| {
                let (left, right) = (&left[index / 3 * m * k..], &right[index % 3 * k * n..]);
                product([m, k, n], |i, x| left[i * a + x * b], |x, j| right[x * c + j * d])
            };
            let sums: Vec<f64> = (0..6).flat_map(item).collect();
            let prepare = |isa| BatchedMatmul {
                isa,
                batch: vec![2, 3],
                m,
                k,
                n,
                left: MatrixStrides { batch: vec![m * k, 0], row: a, column: b },
                right: MatrixStrides { batch: vec![0, k * n], row: c, column: d },
                blocks: Blocks::default(),
            };
            check(
                [m, k, n, a],
                &sums,
                n,
                prepare,
                BatchedMatmul::scratch_len,
                |matmul, exec, epilogue, out| {
                    matmul.run(exec, &left, &right, epilogue, out);
                },
            );
        }
    }
}
