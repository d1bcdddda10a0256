//! The property test: any graph, once optimised and planned, computes what it did before.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::backends;
use crate::generate::{Generator, with_outliers};
use crate::support::{Dice, check};

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 0,
        ..ProptestConfig::default()
    })]

    #[test]
    fn plans_match_the_reference_on_every_instruction_set_and_beside_a_device(seed: u64, layers in 1..14_usize) {
        let (graph, [first, second]) = Generator::new(seed).grow(layers);
        let (dice, mut spoilt) = (&mut Dice::new(seed), first.clone());
        for (port, input) in graph.inputs().iter().zip(&mut spoilt) {
            // Whether a filter's infinity meets the zeros of padding is not defined.
            if &*port.name == "x" || (&*port.name != "filter" && dice.below(4) == 0) {
                *input = with_outliers(input, dice);
            }
        }
        let runs = [first, second, spoilt];
        check(&graph, &runs);
        backends::check(&graph, &runs, seed);
    }
}
