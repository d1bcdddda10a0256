//! Products of `f64` matrices.

use odla_kernels::DoubleMatmul;

use crate::support::{Random, check};

#[test]
fn products_of_doubles_keep_their_digits() {
    let random = &mut Random(9);
    for [batch, m, k, n] in
        [[1, 1, 1, 1], [3, 7, 5, 33], [1, 13, 300, 70], [2, 200, 9, 32], [1, 0, 3, 4]]
    {
        let kernel = DoubleMatmul { batch, m, k, n };
        // Their sums are exact in `f64`, and far from it in `f32`.
        let mut wholes = |len| Vec::from_iter((0..len).map(|_| random.within(0..=1 << 20) as f64));
        let (left, right) = (wholes(batch * m * k), wholes(batch * k * n));
        let sum = |at: usize| {
            (0..k).map(|i| left[at / n * k + i] * right[(at / n / m * k + i) * n + at % n]).sum()
        };
        let expected: Vec<f64> = (0..batch * m * n).map(sum).collect();
        let scratch_len = |_, threads| kernel.scratch_len(threads);
        check(kernel, &[], 0.0, scratch_len, |isa, exec, _| {
            let mut found = vec![f64::NAN; expected.len()];
            kernel.run(isa, exec, [&left, &right], &mut found);
            assert!(found == expected, "{isa:?}: {kernel:?}");
        });
    }
}
