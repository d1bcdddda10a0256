//! The least and the greatest value, and their positions.

use odla_kernels::{Extremes, Isa, Ranking};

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
        for isa in Isa::available().into_iter().filter(|_| len > 0) {
            for (greatest, best) in [false, true].into_iter().zip(expected) {
                let wins = |x: &f32| x.is_nan() || f64::from(*x) == best;
                let found =
                    [false, true].map(|last| Some(Ranking { greatest, last }.best(isa, &values)));
                assert_eq!(found, [values.iter().position(wins), values.iter().rposition(wins)]);
            }
        }
    }
}

#[test]
fn each_column_has_its_winner() {
    let (random, choices) =
        (&mut Random(2), [f32::NEG_INFINITY, -1.0, -0.0, 0.0, 2.0, f32::INFINITY, f32::NAN]);
    for (rows, columns) in [(1, 3), (3, 700), (9, 33)] {
        let matrix = Vec::from_iter((0..rows * (columns + 1)).map(|_| random.pick(&choices)));
        for [greatest, last] in [[false; 2], [false, true], [true, false], [true; 2]] {
            let winner = |column: usize| {
                let key = |row: usize| {
                    matrix[row * (columns + 1) + column] * if greatest { 1.0 } else { -1.0 }
                };
                let best = (0..rows).map(|row| key(row).into()).fold(f64::NEG_INFINITY, maximum);
                let mut all =
                    (0..rows).filter(|&row| key(row).is_nan() || f64::from(key(row)) == best);
                if last { all.next_back() } else { all.next() }.unwrap() as u64
            };
            for isa in Isa::available() {
                let mut found = vec![99; columns];
                Ranking { greatest, last }.best_rows(isa, &matrix, [rows, columns + 1], &mut found);
                assert_eq!(found, Vec::from_iter((0..columns).map(winner)), "{isa:?}");
            }
        }
    }
}
