//! Runs that are cut into the stages of a pipeline, against whole ones.

use std::sync::Arc;

use odla_rs::engine::{Extent, Program, Progress, StageSplit, Workspace};
use odla_rs::tensor::Tensor;

use crate::generate::Generator;
use crate::support::{compile_for_device, results_of, run, workspace_of};

/// The outputs of a run in up to `count` stages, and the number of stages that it took.
pub fn run_in_stages(program: &Program, inputs: &[Tensor], count: usize) -> (Vec<Tensor>, usize) {
    let mut progress = Progress::new(Arc::new(StageSplit { count, map: None }), 0);
    let mut workspace = workspace_of(inputs);
    let is_last = |_: &usize| {
        let extent = Extent { part: 0, progress: Some(&mut progress), threads: 1 };
        program.run(&mut workspace, extent, &mut ()).unwrap()
    };
    let stages = (1..=count).find(is_last).expect("the last stage takes all that is left");
    (results_of(&workspace), stages)
}

#[test]
fn a_run_in_stages_gives_the_same_bits() {
    let mut divided = 0;
    for seed in 0..100 {
        let (graph, [inputs, _]) = Generator::new(seed).grow(10);
        let program = compile_for_device(&graph);
        let (whole, _) = run(&program, &inputs, &mut Workspace::default(), 1).unwrap();
        let (found, stages) = run_in_stages(&program, &inputs, 2 + seed as usize % 12);
        assert_eq!(found, whole);
        divided += usize::from(stages > 1);
    }
    assert!(divided > 80, "{divided}");
}
