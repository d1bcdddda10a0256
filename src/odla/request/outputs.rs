//! Says where the outputs of a run go, and hands them to the caller afterwards.

use std::sync::Weak;

use super::{Request, blame};
use crate::engine::Listener;
use crate::error::{Result, ensure, invalid};
use crate::graph::ValueType;
use crate::odla::bounds::Room;
use crate::odla::memory::Texts;
use crate::odla::shape_query::Foreseen;
use crate::odla::signature::{Port, Signature};
use crate::odla::{CallerMemory, Computation, Side, Target, Value, model};
use crate::plan::Output;

impl Request {
    /// Turns the bindings of the outputs into those of a run, and says who listens to each.
    pub(super) fn prepare_outputs(&mut self, signature: &Signature) -> Result<()> {
        let placed = |(output, listener): &(Weak<Value>, Listener)| {
            Some((signature.output_index(&*output.upgrade()?)?, listener.clone()))
        };
        self.workspace.listen(self.listeners.iter().filter_map(placed));
        let outputs = &mut self.bindings[Side::Output as usize];
        outputs.route(&signature.outputs);
        self.outputs.clear();
        for (index, port) in signature.outputs.iter().enumerate() {
            let output = output(port, outputs.target(index));
            self.outputs.push(output.map_err(|error| blame(Side::Output, &port.value, error))?);
        }
        Ok(())
    }

    /// Copies out the results that the run could not write in place.
    pub(in crate::odla) fn deliver(&mut self, signature: &Signature) -> Result<()> {
        self.texts.clear();
        self.texts.resize_with(signature.outputs.len(), Texts::default);
        for (index, (port, output)) in signature.outputs.iter().zip(&self.outputs).enumerate() {
            if let Output::Unbound = output
                && let Some(target) = self.bindings[Side::Output as usize].target(index)
                && self.part.as_ref().is_none_or(|part| part.computes(index))
            {
                let tensor = model::unbound(&self.workspace, index)?;
                let copied = match target {
                    Target::Partial(_) => Err(invalid!("only an argument can be partial")),
                    Target::Value(value) => value.data()?.store(tensor),
                    Target::Memory(memory) => (port.room.expect(tensor.len()))
                        .and_then(|()| memory.write(tensor, &self.texts[index])),
                };
                copied.map_err(|error| blame(Side::Output, &port.value, error))?;
            }
        }
        self.has_results = true;
        Ok(())
    }

    /// The place of `value` among the outputs of the last run, if its results are still here.
    fn result_index(&self, value: &Value) -> Option<usize> {
        let signature = self.signature.as_ref().filter(|_| self.has_results)?;
        // A gradient that inference skipped is an empty tensor of another type.
        signature.output_index(value).filter(|&index| {
            let dtype = signature.outputs[index].ty.dtype;
            self.workspace.output_shape(index).is_some()
                && self.workspace.output(index).is_none_or(|tensor| tensor.dtype() == dtype)
        })
    }

    /// The type of a value, with the sizes that the last run found or that the next will have.
    pub fn runtime_type(&self, value: &Value) -> Result<ValueType> {
        let ty = value.ty();
        let found = self.result_index(value).and_then(|index| self.workspace.output_shape(index));
        if let Some(shape) = found {
            return Ok(ValueType::fixed(ty.dtype, shape));
        }
        if value.is(Side::Argument) {
            return Ok(self.shapes.type_of(value.serial, &ty));
        }
        let open =
            value.place().filter(|place| place.is(Side::Output) && ty.known_shape().is_none());
        let implied = open.and_then(|place| match place.model.get().and_then(Weak::upgrade) {
            Some(model) => model.output_type(value, &self.shapes),
            None => Computation::alive(place.computation)?.output_type(value, &self.shapes),
        });
        let foreseen = || Some(Foreseen::of(value, &self.shapes)?.ty());
        let is_open = ty.known_shape().is_none();
        implied.unwrap_or_else(|| Ok(is_open.then(foreseen).flatten().unwrap_or(ty)))
    }

    /// Copies out an output that the last run left unbound, or else a value that needs no run.
    pub fn read(&self, value: &Value, memory: CallerMemory) -> Result<()> {
        self.read_output(value, memory).or_else(|error| {
            let foreseen = Foreseen::of(value, &self.shapes).zip(self.runtime_type(value).ok());
            foreseen.and_then(|(foreseen, ty)| foreseen.read(&ty, memory)).unwrap_or(Err(error))
        })
    }

    fn read_output(&self, value: &Value, memory: CallerMemory) -> Result<()> {
        let id = &value.id;
        value.port(Side::Output)?;
        let index = self.result_index(value).ok_or_else(|| {
            let ran = self.signature.as_ref().filter(|_| self.has_results);
            match ran.and_then(|signature| signature.output_index(value)) {
                Some(_) => {
                    invalid!("the context has not computed {id}: bind it, or run in training")
                }
                None => invalid!(
                    "the context has not computed {id} since it last failed or was given a shape"
                ),
            }
        })?;
        let is_unbound = matches!(self.outputs[index], Output::Unbound);
        ensure!(is_unbound, "the output {id} was bound, so its elements are in that buffer alone");
        memory.write(model::unbound(&self.workspace, index)?, &self.texts[index])
    }

    /// The number of outputs of what it last ran, or else of the computation that it was made for.
    pub fn output_count(&self) -> Result<usize> {
        let ran = self.signature.as_ref().map(|signature| signature.outputs.len());
        ran.or_else(|| Some(Computation::alive(self.home)?.draft().port_count(Side::Output)))
            .ok_or_else(|| invalid!("the context has no computation, and has run nothing"))
    }
}

/// Where a run writes the output of `port`: in place, or into the workspace.
fn output(port: &Port, target: Option<&Target>) -> Result<Output> {
    let Some(Target::Memory(memory)) = target else { return Ok(Output::Unbound) };
    let capacity = match port.room {
        Room::Enough => usize::MAX,
        Room::AtMost(elements) => elements,
        Room::Unknown => {
            return Err(invalid!(
                "its size depends on the data and has no declared bound, so leave it unbound and \
                 read it with odla_GetRuntimeValueType and odla_GetValueData"
            ));
        }
    };
    let buffer = memory.in_place(port.ty.dtype)?;
    Ok(buffer.map_or(Output::Unbound, |buffer| Output::Caller { buffer, capacity }))
}
