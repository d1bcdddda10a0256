//! What C cannot provoke. The other tests of the executors are in ctests/.

use crate::error::{ErrorKind, Result};
use crate::graph::stored::Stored;
use crate::graph::{Fact, Graph, Opaque, Primitive, ValueType};
use crate::odla::{Computation, Context, Id, Name, Side, Target, Value, singleton};
use crate::tensor::{DType, Tensor};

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

fn execute(computation: &Computation, x: f64) -> Result<()> {
    let value = singleton::create_value(DType::F32, &[1], &Id::None)?.get::<Value>()?;
    value.data()?.store(&Tensor::from_scalars(DType::F32, &[1], [x])?)?;
    let mut held = Context::hold(Context::create())?;
    held.bind(Side::Argument, Name::Id(Id::of("x")), Target::Value(value))?;
    computation.executor.execute(computation.model()?, held)
}

#[test]
fn a_panic_fails_its_own_request_alone() -> Result<()> {
    for mode in ["sequence", "parallel", "pipeline"] {
        let mut graph = Graph::default();
        let x = graph.input("x", &ValueType::fixed(DType::F32, &[1]))?;
        let y = graph.apply(Fragile, &[x])?;
        graph.output("y", y);
        let handle = singleton::load(|| Ok(graph))?;
        let computation = handle.get::<Computation>()?;
        computation.read_config(format!(r#"{{"execution_mode": "{mode}"}}"#).as_bytes())?;

        let error = execute(&computation, -1.0).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Internal);
        assert!(error.to_string().contains("a negative number"), "{error}");
        execute(&computation, 1.0)?;
        singleton::destroy(handle)?;
    }
    Ok(())
}
