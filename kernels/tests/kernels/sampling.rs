//! Weighted sums of indexed pixels.

use odla_kernels::Sampling;

use crate::support::{Random, check};

#[test]
fn random_points_match_the_reference() {
    let random = &mut Random(1);
    for channels in [1, 3, 16, 37] {
        let (batch, pixels, taps, points) = (3, 23, random.within(1..=16), random.within(1..=700));
        let kernel = Sampling { batch, pixels, channels, taps, points };
        let (images, weights) = (
            random.floats(batch * pixels * channels, 1.0),
            random.floats(batch * taps * points, 1.0),
        );
        let indices = Vec::from_iter(
            weights.iter().map(|_| random.within(0..=2 * pixels - 1) as i64 - pixels as i64),
        );
        let sum = |flat: usize| {
            let (image, point) = (flat / channels / points, flat / channels % points);
            let term = |at: usize| {
                let pixel = image * pixels + indices[at].rem_euclid(pixels as i64) as usize;
                f64::from(weights[at]) * f64::from(images[pixel * channels + flat % channels])
            };
            (0..taps).map(|tap| term((image * taps + tap) * points + point)).sum()
        };
        let expected: Vec<f64> = (0..batch * points * channels).map(sum).collect();
        check(
            kernel,
            &expected,
            1e-6,
            |_, _| 0,
            |isa, exec, out| {
                kernel.run(isa, exec, &images, (&indices, &weights), out);
            },
        );
    }
}
