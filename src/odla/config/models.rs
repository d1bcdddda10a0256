//! The ONNX files that a configuration names.

use std::collections::HashMap;
use std::iter::zip;
use std::path::Path;

use super::Config;
use crate::error::{Result, ensure, invalid};
use crate::formats::file::claims;
use crate::formats::onnx;
use crate::graph::{Graph, Node, Port, Value};
use crate::session::{Room, Signature};

const SAVED_MODEL: &str = "odla_popart_saved.onnx";

impl Config {
    /// The same, but that compiling writes no model.
    pub fn without_saving(self) -> Self {
        Self { save_model: false, ..self }
    }

    /// The graph to run for the one that was built: itself, or the model of `load_onnx`.
    pub fn graph_to_run(&self, built: Graph, signature: &mut Signature) -> Result<Graph> {
        // Saving comes last, and so replaces neither a file that was loaded nor the tuning cache.
        claims::job(|| {
            self.build.claim_cache_file()?;
            let (origin, path) = (self.origin(), self.load_onnx_path.as_deref());
            let loaded =
                self.load_onnx.then(|| substitute(built.clone(), path, signature)).transpose();
            let loaded =
                loaded.map_err(|error| error.within(format_args!("{origin}: \"load_onnx\"")))?;
            let saved = self.save_model_path.as_deref().unwrap_or(SAVED_MODEL.as_ref());
            // The copy is for people to look at, so the computation runs without it.
            if self.save_model
                && let Err(error) = onnx::store_file(&built, saved)
            {
                log::warn!("{origin}: \"save_model\": {error}");
            }
            Ok(loaded.unwrap_or(built))
        })
    }
}

/// Makes the outputs of `graph` those of the model at `path`, computed from the same arguments.
fn substitute(mut graph: Graph, path: Option<&Path>, signature: &mut Signature) -> Result<Graph> {
    let path = path.ok_or_else(|| invalid!("\"load_onnx_path\" is missing"))?;
    let (model, path) = (onnx::load_file(path)?, path.display());
    let argument = |(input, value): (&Port, Option<Value>)| {
        let name = &input.name;
        let value =
            value.ok_or_else(|| invalid!("no argument stands for the input {name:?} of {path}"))?;
        let (expected, found) = (&model[input.value].ty, &graph[value].ty);
        ensure!(expected.may_equal(found), "{name:?} is {expected} in {path}, found {found}");
        Ok(value)
    };
    let arguments = zip(model.inputs(), counterparts(model.inputs(), graph.inputs()));
    let arguments = arguments.map(argument).collect::<Result<Vec<_>>>()?;
    let declared = graph.take_outputs();
    let add = |graph: &mut &mut Graph, node: &Node, operands: &[Value]| {
        graph.apply_many(node.op.clone(), operands)
    };
    let computed = model.replay(&mut graph, &arguments, add)?.take_outputs();
    let results = zip(&declared, counterparts(&declared, &computed));
    for ((Port { name, value }, result), port) in results.zip(&mut signature.outputs) {
        let result = result.ok_or_else(|| invalid!("{path} has no output {name:?}"))?;
        let (expected, found) = (&graph[*value].ty, &graph[result].ty);
        ensure!(expected.may_equal(found), "{name:?} is {expected}, found {found} in {path}");
        // The caller sizes its buffers by what it built.
        if port.room == Room::Enough && expected != found {
            port.room = expected.element_count().known().map_or(Room::Unknown, Room::AtMost);
        }
        graph.output(name.clone(), result);
    }
    Ok(graph)
}

/// For each of `ports`, the one of `others` with its name. If no names agree, but the counts do, the
/// one in its place.
fn counterparts(ports: &[Port], others: &[Port]) -> Vec<Option<Value>> {
    let by_name: HashMap<_, _> = others.iter().rev().map(|own| (&own.name, own.value)).collect();
    let named = Vec::from_iter(ports.iter().map(|port| by_name.get(&port.name).copied()));
    let by_place = ports.len() == others.len() && named.iter().all(Option::is_none);
    if by_place { others.iter().map(|own| Some(own.value)).collect() } else { named }
}
