//! Initializers that are inputs too, which from IR version 4 makes them defaults.
//!
//! Hardly any is ever replaced, and some exporters list every weight so. They are therefore loaded as
//! constants, and the file is read again if one is to be an input.

use std::collections::{HashMap, HashSet};
use std::fs::{File, Metadata};
use std::path::{self, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use super::model::sizes;
use super::read::{self, Source};
use super::{external_data, import, proto};
use crate::distinct::distinct;
use crate::error::{Result, ensure};
use crate::formats::file::unreadable;
use crate::graph::{Defaults, Graph, ValueType};
use crate::tensor::try_with_capacity;

const FIRST_IR_VERSION: i64 = 4;

/// The defaults of a model that was decoded from `source`, if it has any.
pub fn of(source: &Source, model: &proto::Model) -> Result<Option<Arc<dyn Defaults>>> {
    let graph = model.graph.iter().filter(|_| model.ir_version >= FIRST_IR_VERSION);
    let initializers = graph.clone().flat_map(|graph| &graph.initializers);
    let initializers: HashMap<_, _> = initializers.map(|own| (&own.fields.name, own)).collect();
    let input = |input: &proto::ValueInfo| {
        let fields = &initializers.get(&input.name)?.fields;
        let dtype = proto::dtype(fields.element_type.into()).ok()?;
        Some((input.name.clone(), ValueType::fixed(dtype, &sizes(&fields.dims).ok()?)))
    };
    let inputs: Vec<_> = graph.flat_map(|graph| &graph.inputs).filter_map(input).collect();
    if inputs.is_empty() {
        return Ok(None);
    }
    let origin = match *source {
        Source::Memory(bytes) => {
            let mut copy = try_with_capacity(bytes.len())?;
            copy.extend_from_slice(bytes);
            Origin::Memory(copy)
        }
        Source::File { ref file, path, .. } => {
            let locations = initializers.values().filter(|own| own.fields.is_external);
            let locations =
                distinct(locations.filter_map(|own| external_data::entry(&own.fields, "location")));
            let data =
                locations.iter().filter_map(|own| external_data::locate(path, own.as_ref()).ok());
            let file = file.try_clone().map_err(unreadable)?;
            let (path, data) =
                (path::absolute(path).map_err(unreadable)?, data.collect::<Vec<_>>());
            Origin::File { stamps: stamps(&file, &data), file, path, data }
        }
    };
    Ok(Some(Arc::new(Reloadable { inputs, origin })))
}

struct Reloadable {
    inputs: Vec<(String, ValueType)>,
    origin: Origin,
}

enum Origin {
    Memory(Vec<u8>),
    /// It is kept open, so it may be deleted or replaced. The files of its `data` may not.
    File {
        file: File,
        path: PathBuf,
        data: Vec<PathBuf>,
        stamps: Stamps,
    },
}

/// The length and the time of the last change, of a model's file and of each file of its data.
type Stamps = Vec<Option<(u64, SystemTime)>>;

fn stamps(file: &File, data: &[PathBuf]) -> Stamps {
    let stamp = |found: Metadata| Some((found.len(), found.modified().ok()?));
    let all = [file.metadata()].into_iter().chain(data.iter().map(|path| path.metadata()));
    all.map(|found| found.ok().and_then(stamp)).collect()
}

impl Defaults for Reloadable {
    fn inputs(&self) -> &[(String, ValueType)] {
        &self.inputs
    }

    fn graph_with(&self, inputs: &[usize]) -> Result<Graph> {
        let source = match &self.origin {
            Origin::Memory(bytes) => Source::Memory(bytes),
            Origin::File { file, path, data, stamps: before } => {
                let problem = "has changed since it was loaded, so no default can be replaced";
                ensure!(stamps(file, data) == *before, "{} {problem}", path.display());
                let len = file.metadata().map_err(unreadable)?.len() as usize;
                Source::File { file: file.try_clone().map_err(unreadable)?, len, path }
            }
        };
        let (mut model, names) = (source.decode()?, inputs.iter().map(|&at| &self.inputs[at].0));
        model.graph.iter_mut().for_each(|graph| make_inputs(graph, &names.clone().collect()));
        import::graph(&read::main_graph(&source, &mut model, &[])?)
    }
}

/// Takes out the initializers with these names, and gives their types to their inputs.
fn make_inputs(graph: &mut proto::Graph, names: &HashSet<&String>) {
    let taken = graph.initializers.extract_if(.., |own| names.contains(&own.fields.name));
    let taken: HashMap<_, _> = taken.map(|own| (own.fields.name.clone(), own.fields)).collect();
    for input in &mut graph.inputs {
        if let Some(&proto::TensorFields { element_type, ref dims, .. }) = taken.get(&input.name) {
            let dim = |&size: &i64| proto::Dimension { size: Some(size), name: String::new() };
            let shape = Some(proto::Shape { dims: dims.iter().map(dim).collect() });
            input.ty =
                Some(proto::Type { tensor: Some(proto::TensorType { element_type, shape }) });
        }
    }
}
