//! The least and the greatest value, and their positions.

use odla_kernels::{Extremes, Isa, first_extreme};

use crate::support::{Random, check, maximum};

#[test]
fn both_are_found_wherever_they_lie() {
    let random = &mut Random(1);
    for len in (0..70).chain([8192, 8193, 30_001]) {
        // Whole numbers, so that there are ties.
        let mut values: Vec<f32> =
            random.floats(len, 20.0).iter().map(|x| x.round() + 25.0).collect();
        if len % 7 == 3 {
            values[random.within(0..=len - 1)] = random.pick(&[f32::NAN, f32::INFINITY]);
        }
        let best = |sign: f64| {
            sign * values.iter().map(|&x| sign * f64::from(x)).fold(f64::NEG_INFINITY, maximum)
        };
        let (kernel, expected) = (Extremes(len), [best(-1.0), best(1.0)]);
        let scratch_len = |_, _| kernel.scratch_len();
        check(kernel, &expected, 0.0, scratch_len, |isa, exec, out| {
            out.copy_from_slice(&kernel.run(isa, exec, &values));
        });
        for isa in Isa::available() {
            let first = expected.map(|best| values.iter().position(|&x| f64::from(x) == best));
            assert_eq!([false, true].map(|greatest| first_extreme(isa, &values, greatest)), first);
        }
    }
}
