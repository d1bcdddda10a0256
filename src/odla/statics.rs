//! Static arguments, which are set for a whole model and run as its constants do.
//!
//! Setting one makes a new [`Statics`], and changes none. A request keeps the one that it started
//! with, so none sees half of a change and nothing waits for a request.

use std::sync::Arc;

use super::model::Model;
use super::{CallerMemory, Id, serial};
use crate::engine::Program;
use crate::error::{Result, ensure, invalid};
use crate::graph::ValueType;
use crate::plan::Input;
use crate::sys::{Mutex, OnceCell};
use crate::tensor::{DType, Tensor};

/// The static arguments of a model at one moment.
struct Statics {
    serial: u64,
    /// By the index of the argument.
    tensors: Vec<Option<Tensor>>,
    /// Made by the first run, so that setting many arguments in a row packs each once.
    program: OnceCell<Program>,
    /// Stands in for each of the tensors in a request that has ended.
    nothing: Tensor,
}

/// Where a model keeps the latest. Until an argument is set, a run takes no lock.
#[derive(Default)]
pub(super) struct Latest(OnceCell<Mutex<Snapshot>>);

/// The static arguments that one request runs with, if there are any.
#[derive(Clone, Default)]
pub(super) struct Snapshot(Option<Arc<Statics>>);

impl Latest {
    pub fn snapshot(&self) -> Snapshot {
        self.0.get().map(|latest| latest.lock().clone()).unwrap_or_default()
    }
}

impl Snapshot {
    /// Whether no argument is static.
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// Tells it from those of other moments. It is 0 if no argument is static.
    pub fn serial(&self) -> u64 {
        self.0.as_ref().map_or(0, |statics| statics.serial)
    }

    /// Takes its tensors out of the inputs of a run.
    pub fn withdraw(self, inputs: &mut [Input]) {
        let Some(statics) = self.0 else { return };
        for (input, _) in inputs.iter_mut().zip(&statics.tensors).filter(|(_, own)| own.is_some()) {
            *input = Input::Owned(statics.nothing.clone());
        }
    }

    /// The elements of an argument, if it is static.
    pub fn tensor(&self, argument: usize) -> Option<&Tensor> {
        self.0.as_ref()?.tensors.get(argument)?.as_ref()
    }

    /// The program for inference. Any other of the model's may be given the same inputs, and then
    /// reads the static ones as it reads the rest.
    pub fn program<'a>(&'a self, model: &'a Model) -> Result<&'a Program> {
        let Some(statics) = &self.0 else { return Ok(&model.program) };
        statics.program.get_or_try_init(|| model.program.with_constants(&statics.tensors))
    }
}

impl Model {
    /// Makes an argument static, with a copy of `elements`, for the requests that start later.
    pub fn set_static(&self, id: &Id, elements: CallerMemory) -> Result<()> {
        // A trimmed model cannot be compiled for other elements.
        self.graph()?;
        let arguments = &self.signature.arguments;
        let index = arguments.iter().position(|port| port.ids.iter().any(|own| own == id));
        let index = index.ok_or_else(|| invalid!("no argument has the id {id}"))?;
        let ty = &arguments[index].ty;
        let shape = ty.known_shape().ok_or_else(|| invalid!("expected a fixed shape, found {ty}"));
        let tensor = shape.and_then(|shape| elements.read(ty.dtype, &shape));
        let tensor = tensor.map_err(|error| error.within(format_args!("argument {id}")))?;
        self.replace_static(index, tensor)
    }

    /// Makes the argument with this index static.
    pub(super) fn replace_static(&self, index: usize, tensor: Tensor) -> Result<()> {
        let arguments = &self.signature.arguments;
        let port =
            arguments.get(index).ok_or_else(|| invalid!("no argument has the index {index}"))?;
        let (id, ty, found) = (&port.value.id, &port.ty, ValueType::from(&tensor));
        ensure!(*ty == found, "the static argument {id} is {ty}, found {found}");
        let nothing = Tensor::zeros(DType::U8, &[0])?;
        let mut latest = self.statics.0.get_or_init(Mutex::default).lock();
        let mut tensors: Vec<_> =
            (0..arguments.len()).map(|at| latest.tensor(at).cloned()).collect();
        tensors[index] = Some(tensor);
        let statics = Statics { serial: serial(), tensors, program: OnceCell::new(), nothing };
        let _earlier = latest.0.replace(Arc::new(statics));
        // Freeing its weights takes time, which runs need not wait for.
        drop(latest);
        Ok(())
    }
}
