//! What C cannot provoke in an executor. The other tests of executors are in ctests/.

use std::sync::Arc;

use odla_rs::backend::Options;
use odla_rs::engine::{Program, StageSplit};
use odla_rs::error::{ErrorKind, Result};
use odla_rs::graph::stored::Stored;
use odla_rs::graph::{Fact, Graph, Opaque, Primitive, ValueType};
use odla_rs::serve::{Executor, Mode, Policy, Request};
use odla_rs::session::{Id, Model, Name, Port, PortKey, Side, Signature, Target};
use odla_rs::tensor::{DType, Tensor};

/// Passes its operand on, and panics if that is negative.
#[derive(Debug, serde::Serialize, serde::Deserialize)]
struct Fragile;

impl Stored for Fragile {
    const TAG: &str = "fragile";
}

impl Opaque for Fragile {
    fn name(&self) -> &'static str {
        "Fragile"
    }
}

impl Primitive for Fragile {
    fn infer(&self, inputs: &[&Fact]) -> Result<Vec<ValueType>> {
        Ok(vec![inputs[0].ty.clone()])
    }

    fn eval(&self, inputs: &[&Tensor], _: &[ValueType]) -> Result<Vec<Tensor>> {
        assert!(inputs[0].get(0).float() >= 0.0, "a negative number");
        Ok(vec![inputs[0].clone()])
    }
}

#[test]
fn a_panic_fails_its_own_request_alone() -> Result<()> {
    let (mut graph, ty) = (Graph::default(), ValueType::fixed(DType::F32, &[1]));
    let x = graph.input("x", &ty)?;
    let y = graph.apply(Fragile, &[x])?;
    graph.output("y", y);
    let [arguments, outputs] =
        ["x", "y"].map(|id| vec![Port::new(PortKey::default(), Id::of(id), ty.clone())]);
    let program = Program::compile(graph, &Options::default())?;
    let model =
        Arc::new(Model::new(Signature { arguments, outputs, ..Signature::default() }, program)?);
    for mode in [Mode::Sequence, Mode::Parallel, Mode::Pipeline] {
        let split = mode.is_pipeline().then(|| Arc::new(StageSplit { count: 2, map: None }));
        let policy =
            Policy { mode, batches_in_buffer: 1, merge_limit: 1, queue_capacity: 1, split };
        let (executor, mut request) = (Executor::new(model.clone(), policy), Request::default());
        let mut run = |x: f32| {
            let (name, x) =
                (Name::Key(&model.signature.arguments[0].key), Tensor::from_slice(&[1], &[x])?);
            request.session.bind(Side::Argument, &name, Target::Tensor(x));
            executor.run(&mut request, None)?;
            request.session.result(0).map(|y| y.get(0).float())
        };
        let error = run(-1.0).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Internal);
        assert!(error.to_string().contains("a negative number"), "{error}");
        assert_eq!(run(2.0)?, 2.0);
    }
    Ok(())
}
