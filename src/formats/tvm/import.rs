//! Turns a TVM graph into one of ours.
//!
//! TVM's nodes read and write a pool of buffers. Following what each buffer holds, from node to
//! node, gives values that are written once. The arena of each request then does the pool's job.

use std::collections::HashMap;

use super::{Call, Entry, Node, Param, TvmGraph};
use crate::backend::external::tvm::{COPY, EntryType, Module, NOP, TvmCall};
use crate::error::{Result, ensure, invalid};
use crate::graph::{Graph, Value};
use crate::ops::Builder;
use crate::tensor::Tensor;

/// Tensors by the names of their nodes.
pub type Weights<'a> = HashMap<&'a str, Tensor>;

/// Those of `params` that `graph` has arguments for, which must be of their types.
pub fn weights<'a>(graph: &'a TvmGraph, params: &[Param]) -> Result<Weights<'a>> {
    let params: HashMap<&str, &Param> = params.iter().map(|param| (&*param.name, param)).collect();
    let mut weights = Weights::new();
    for (name, Entry { ty: expected, .. }) in graph.argument_entries() {
        let Some(Param { ty: found, bytes, .. }) = params.get(name) else { continue };
        ensure!(expected == found, "expected {expected:?} for {name:?}, found {found:?}");
        let ty = found.value_type();
        weights.insert(name, Tensor::from_bytes(ty.dtype, &ty.shape()?, bytes)?);
    }
    Ok(weights)
}

/// The graph that computes what `graph` does, with the functions of `module`.
pub fn graph(graph: &TvmGraph, module: &Module, weights: &Weights) -> Result<Graph> {
    let pool = vec![None; graph.entries.len()];
    let mut importer =
        Importer { entries: &graph.entries, module, builder: Builder::default(), pool };
    for (name, entry) in graph.argument_entries() {
        let added = importer.argument(name, entry, weights.get(name));
        added.map_err(|error| error.within(format_args!("the argument {name:?}")))?;
    }
    for node in &graph.nodes {
        if let Some(call) = &node.call {
            importer.builder.set_source(&*node.name);
            importer.call(node, call).map_err(|error| node.blame(error))?;
        }
    }
    for (index, &head) in graph.heads.iter().enumerate() {
        let (name, entry) = (format!("output{index}"), &graph.entries[head]);
        importer.builder.set_source(&*name);
        let value = importer.read(entry.storage, &entry.ty).map_err(|error| error.within(&name))?;
        importer.builder.output(name, value);
    }
    Ok(importer.builder.finish())
}

struct Importer<'a> {
    entries: &'a [Entry],
    module: &'a Module,
    builder: Builder,
    /// What was last written to each storage id.
    pool: Vec<Option<(Value, EntryType)>>,
}

impl Importer<'_> {
    fn argument(&mut self, name: &str, entry: &Entry, weight: Option<&Tensor>) -> Result<()> {
        let Entry { ty, storage } = entry;
        ensure!(self.pool[*storage].is_none(), "another argument has its storage id, {storage}");
        let value = match weight {
            Some(tensor) => self.builder.constant(tensor.clone()),
            None => self.builder.input(name, &ty.value_type())?,
        };
        self.pool[*storage] = Some((value, ty.clone()));
        Ok(())
    }

    fn call(&mut self, node: &Node, call: &Call) -> Result<()> {
        let entries = self.entries;
        let read: Vec<&Entry> = call.inputs.iter().map(|&input| &entries[input]).collect();
        let written = &entries[node.outputs.clone()];
        match &*call.function {
            NOP => return Ok(()),
            COPY => {
                let value = self.read(read[0].storage, &written[0].ty)?;
                self.pool[written[0].storage] = Some((value, written[0].ty.clone()));
                return Ok(());
            }
            _ => {}
        }
        let places: HashMap<usize, usize> =
            written.iter().enumerate().map(|(output, entry)| (entry.storage, output)).collect();
        ensure!(places.len() == written.len(), "two of its outputs have one storage id");
        let shared = |(input, entry): (usize, &&Entry)| Some([input, *places.get(&entry.storage)?]);
        let primitive = TvmCall {
            function: self.module.function(&call.function)?,
            inputs: read.iter().map(|entry| call.argument_type(entry)).collect(),
            outputs: written.iter().map(|entry| call.argument_type(entry)).collect(),
            in_place: read.iter().enumerate().filter_map(shared).collect(),
        };
        let inputs =
            read.iter().zip(&primitive.inputs).map(|(from, ty)| self.read(from.storage, ty));
        let (inputs, types) = (inputs.collect::<Result<Vec<_>>>()?, primitive.outputs.clone());
        let results = self.builder.apply_many(primitive, &inputs)?;
        for (entry, contents) in written.iter().zip(results.into_iter().zip(types)) {
            self.pool[entry.storage] = Some(contents);
        }
        Ok(())
    }

    /// The start of a storage buffer, as a value of type `ty`.
    fn read(&mut self, storage: usize, ty: &EntryType) -> Result<Value> {
        let contents = self.pool[storage].clone();
        let (value, held) = contents.ok_or_else(|| invalid!("nothing writes storage {storage}"))?;
        let fits = ty.size() <= held.size();
        ensure!(fits, "expected {ty:?} in storage {storage}, found that {held:?} has replaced it");
        if held == *ty {
            return Ok(value);
        }
        if (held.dtype(), held.size()) == (ty.dtype(), ty.size()) {
            return self.builder.reshape(value, &ty.value_type().dims);
        }
        let (function, outputs) = (self.module.function(COPY)?, vec![ty.clone()]);
        let copy = TvmCall { function, inputs: vec![held], outputs, in_place: Vec::new() };
        self.builder.apply(copy, &[value])
    }
}
