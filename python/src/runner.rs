//! Runs a model for any number of Python's threads.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use odla_rs::{Context, ElementType, Executable, Port, Request, Tensor, command};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyString};
use smallvec::SmallVec;

use crate::address::Address;
use crate::arrays::{self, Dtype, Lent, Spares};
use crate::dlpack;
use crate::errors::{Fail, InvalidArgument, Raise};
use crate::model::Model;

/// Up to so many elements, a copy of a result costs less than new memory for the next.
const COPIED: usize = 256;

/// The ports of one side, and the place of each name.
struct Ports {
    list: Vec<(Port, Dtype)>,
    places: Py<PyDict>,
    side: &'static str,
}

impl Ports {
    fn new(py: Python<'_>, side: &'static str, ports: &[Port]) -> PyResult<Self> {
        let places = PyDict::new(py);
        ports.iter().enumerate().rev().try_for_each(|(at, own)| places.set_item(own.name(), at))?;
        let list =
            ports.iter().map(|own| Ok((own.clone(), Dtype::new(py, own.ty().element_type())?)));
        Ok(Self { list: list.collect::<PyResult<_>>()?, places: places.unbind(), side })
    }

    #[inline]
    fn place(&self, name: &Bound<'_, PyAny>) -> PyResult<usize> {
        let Some(place) = self.places.bind(name.py()).get_item(name)? else {
            let (side, ports) = (self.side, Vec::from_iter(self.list.iter().map(|(port, _)| port)));
            let problem = format!("no {side} is named {}: the model has {ports:?}", name.repr()?);
            return Err(InvalidArgument::new_err(problem));
        };
        place.extract()
    }
}

/// What one run at a time uses.
struct Slot {
    context: Context,
    has_state: bool,
}

/// The slots that no run has. Its lock is held only under the interpreter's, and never across a call
/// of Python, so a forked child finds it free.
#[derive(Default)]
struct Idle(Mutex<Vec<Boxed>>);

/// A slot is large, and each run moves one twice.
type Boxed = Box<Slot>;

impl Idle {
    fn lock(&self) -> MutexGuard<'_, Vec<Boxed>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The elements of an input.
enum Operand<'py> {
    Lent(Lent<'py>),
    Strings(Tensor),
}

#[pyclass(frozen, module = "odla._native")]
pub struct Runner {
    executable: Executable,
    /// With the defaults.
    inputs: Ports,
    outputs: Ports,
    /// The input for which each output is kept, if any is.
    state: BTreeMap<usize, usize>,
    idle: Idle,
    /// For each output.
    spares: Vec<Arc<Spares>>,
}

#[pymethods]
impl Runner {
    /// `state` has pairs of an output and the input that it is kept for.
    #[new]
    fn new(py: Python<'_>, model: &Model, state: Vec<[Bound<'_, PyString>; 2]>) -> PyResult<Self> {
        let executable = model.0.clone();
        let inputs =
            Ports::new(py, "input", &[executable.inputs(), executable.defaults()].concat())?;
        let outputs = Ports::new(py, "output", executable.outputs())?;
        let pair = |[output, input]: &[Bound<PyString>; 2]| {
            Ok((outputs.place(output)?, inputs.place(input)?))
        };
        let state = state.iter().map(pair).collect::<PyResult<_>>()?;
        let spares = outputs.list.iter().map(|_| Arc::default()).collect();
        let runner = Self { executable, inputs, outputs, state, idle: Idle::default(), spares };
        runner.idle.lock().push(runner.new_slot()?);
        Ok(runner)
    }

    /// `options` may have `terminate` set at any time. `out` has arrays to write outputs to.
    fn run<'py>(
        &self,
        names: Option<&Bound<'py, PyAny>>,
        feed: &Bound<'py, PyDict>,
        options: Option<Py<PyAny>>,
        out: Option<&Bound<'py, PyDict>>,
        as_dlpack: bool,
    ) -> PyResult<Bound<'py, PyList>> {
        let py = feed.py();
        let wanted = self.wanted(names)?;
        let (operands, rooms) = (self.operands(feed)?, out.map(|out| self.rooms(out)).transpose()?);
        let rooms = rooms.as_deref().unwrap_or_default();
        self.with_slot(|slot| {
            self.expect_inputs(&operands, slot.has_state)?;
            self.recycle(&mut slot.context).raise()?;
            let mut request = slot.context.request();
            for &place in wanted.iter().filter(|at| as_dlpack && !self.state.contains_key(at)) {
                request = request.leave_on_device(self.outputs.list[place].0.name()).raise()?;
            }
            run_detached(py, self.lend(request, &operands, rooms).raise()?, options)?;
            slot.has_state = !self.state.is_empty();
            for (place, room) in rooms {
                let name = self.outputs.list[*place].0.name();
                let (expected, found) = (slot.context.output_shape(name).raise()?, &room.shape[..]);
                if expected != found {
                    let problem = format!(
                        "output {name:?} has the shape {expected:?}, and its array {found:?}"
                    );
                    return Err(InvalidArgument::new_err(problem));
                }
            }
            let mut results = SmallVec::<[_; 8]>::from_elem(None, self.outputs.list.len());
            for (name, array) in out.into_iter().flatten() {
                results[self.outputs.place(&name)?] = Some(array);
            }
            for &place in &wanted {
                if results[place].is_none() {
                    results[place] = Some(self.result(py, slot, place, as_dlpack)?);
                }
            }
            PyList::new(py, wanted.iter().map(|&place| &results[place]))
        })
    }

    fn reset_state(&self) -> PyResult<()> {
        self.with_slot(|slot| {
            slot.context.reset_state();
            slot.has_state = false;
            Ok(())
        })
    }

    fn truncate_state(&self, length: usize) -> PyResult<()> {
        self.with_slot(|slot| slot.context.truncate_state(length).raise())
    }

    fn state<'py>(&self, input: &Bound<'py, PyString>) -> PyResult<Bound<'py, PyAny>> {
        let (port, dtype) = &self.inputs.list[self.inputs.place(input)?];
        let tensor = self.with_slot(|slot| slot.context.state(port.name()).raise())?;
        dtype.array(input.py(), tensor, Weak::new())
    }

    /// A page with the graph and the time of each step. It leaves any state alone.
    fn profile(
        &self,
        feed: &Bound<'_, PyDict>,
        title: &str,
        runs: NonZeroUsize,
    ) -> PyResult<String> {
        let (mut context, operands) = (self.executable.context(), self.operands(feed)?);
        self.expect_inputs(&operands, false)?;
        for (place, operand) in operands {
            let tensor = match operand {
                Operand::Lent(own) => {
                    // SAFETY: the owner keeps the elements.
                    unsafe { Tensor::from_address(own.element_type, &own.shape, own.address) }
                        .raise()?
                }
                Operand::Strings(tensor) => tensor,
            };
            context.bind(self.inputs.list[place].0.name(), &tensor).raise()?;
        }
        let page = feed.py().detach(|| command::page(&mut context, title, runs));
        page.map_err(|error| Fail::new_err(format!("{error:#}")))
    }
}

type Operands<'py> = SmallVec<[(usize, Operand<'py>); 4]>;

impl Runner {
    fn new_slot(&self) -> PyResult<Box<Slot>> {
        let mut context = self.executable.context();
        for (&output, &input) in &self.state {
            let (output, input) = (&self.outputs.list[output].0, &self.inputs.list[input].0);
            context.keep_state(output.name(), input.name()).raise()?;
        }
        Ok(Slot { context, has_state: false }.into())
    }

    #[inline]
    fn with_slot<T>(&self, work: impl FnOnce(&mut Slot) -> PyResult<T>) -> PyResult<T> {
        let idle = self.idle.lock().pop();
        let mut slot = match idle {
            Some(slot) => slot,
            None if self.state.is_empty() => self.new_slot()?,
            None => {
                return Err(Fail::new_err(
                    "another run is using the state: give each thread a copy of the session",
                ));
            }
        };
        let outcome = work(&mut slot);
        self.idle.lock().push(slot);
        outcome
    }

    /// The places of the outputs with these names. No names means all that are not kept as state.
    #[inline]
    fn wanted(&self, names: Option<&Bound<'_, PyAny>>) -> PyResult<SmallVec<[usize; 8]>> {
        let mut places = SmallVec::new();
        if let Some(names) = names {
            if names.is_instance_of::<PyString>() {
                return Err(InvalidArgument::new_err(format!(
                    "expected a list of outputs' names, found {}",
                    names.repr()?
                )));
            }
            for name in names.try_iter()? {
                places.push(self.outputs.place(&name?)?);
            }
        }
        if places.is_empty() {
            places.extend((0..self.outputs.list.len()).filter(|at| !self.state.contains_key(at)));
        }
        Ok(places)
    }

    #[inline]
    fn operands<'py>(&self, feed: &Bound<'py, PyDict>) -> PyResult<Operands<'py>> {
        let mut operands = Operands::new();
        // A conversion runs Python, under which another thread could change the dictionary.
        for (name, value) in feed.iter().collect::<SmallVec<[_; 4]>>() {
            let place = self.inputs.place(&name)?;
            let (port, dtype) = &self.inputs.list[place];
            let operand = match dtype.lend(&value)? {
                Some(lent) => Operand::Lent(lent),
                None if port.ty().element_type() == ElementType::Str => {
                    Operand::Strings(arrays::strings(&value, port)?)
                }
                None => Operand::Lent(
                    foreign(&value, port)?.map_or_else(|| dtype.convert(&value, port), Ok)?,
                ),
            };
            operands.push((place, operand));
        }
        Ok(operands)
    }

    fn rooms<'py>(&self, out: &Bound<'py, PyDict>) -> PyResult<Vec<(usize, Lent<'py>)>> {
        let room = |(name, value): (Bound<'py, PyAny>, Bound<'py, PyAny>)| {
            let place = self.outputs.place(&name)?;
            let (port, dtype) = &self.outputs.list[place];
            let lent =
                dtype.lend(&value)?.map_or_else(|| foreign(&value, port), |own| Ok(Some(own)))?;
            let refusal = || {
                InvalidArgument::new_err(format!(
                    "output {port} needs a writable, contiguous array of that type"
                ))
            };
            Ok((place, lent.filter(|own| own.is_writable).ok_or_else(refusal)?))
        };
        out.copy()?.iter().map(room).collect()
    }

    /// Refuses a feed that lacks an input, or has one that the state would hide.
    #[inline]
    fn expect_inputs(&self, operands: &Operands, has_state: bool) -> PyResult<()> {
        let (count, kept) =
            (self.executable.inputs().len(), if has_state { self.state.len() } else { 0 });
        let is_kept = |place: usize| has_state && self.state.values().any(|&own| own == place);
        if let Some((place, _)) = operands.iter().find(|(place, _)| is_kept(*place)) {
            let name = self.inputs.list[*place].0.name();
            return Err(InvalidArgument::new_err(format!(
                "input {name:?} has state: leave it out, or call reset_state() first"
            )));
        }
        if operands.iter().filter(|(place, _)| *place < count).count() + kept >= count {
            return Ok(());
        }
        let mut is_given = vec![false; self.inputs.list.len()];
        operands.iter().for_each(|(place, _)| is_given[*place] = true);
        let missing = (0..count).filter(|&place| !is_given[place] && !is_kept(place));
        let missing: Vec<_> = missing.map(|place| &self.inputs.list[place].0).collect();
        Err(InvalidArgument::new_err(format!("the feed lacks the inputs {missing:?}")))
    }

    #[inline]
    fn lend<'a>(
        &self,
        mut request: Request<'a>,
        operands: &'a Operands,
        rooms: &'a [(usize, Lent)],
    ) -> odla_rs::Result<Request<'a>> {
        for (place, operand) in operands {
            let name = self.inputs.list[*place].0.name();
            request = match operand {
                // SAFETY: the owner keeps the elements, and is borrowed for as long as the request.
                Operand::Lent(own) => unsafe {
                    request.input_at(name, own.element_type, &own.shape, own.address)
                },
                Operand::Strings(tensor) => request.tensor(name, tensor),
            }?;
        }
        for (place, own) in rooms {
            let (name, len) = (self.outputs.list[*place].0.name(), own.shape.iter().product());
            // SAFETY: likewise, and they are writable.
            request = unsafe { request.output_at(name, own.element_type, len, own.address) }?;
        }
        Ok(request)
    }

    #[inline]
    fn result<'py>(
        &self,
        py: Python<'py>,
        slot: &mut Slot,
        place: usize,
        as_dlpack: bool,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (port, dtype) = &self.outputs.list[place];
        let (tensor, spares) = match self.state.get(&place) {
            Some(&input) => (slot.context.state(self.inputs.list[input].0.name()), Weak::new()),
            None => {
                let own = slot.context.output(port.name()).raise()?;
                let is_few = own.shape().iter().product::<usize>() <= COPIED;
                if is_few && !as_dlpack && own.element_type() != ElementType::Str {
                    return dtype.copy(py, own);
                }
                (slot.context.take_output(port.name()), Arc::downgrade(&self.spares[place]))
            }
        };
        match as_dlpack {
            true => {
                Ok(Bound::new(py, dlpack::Tensor::new(tensor.raise()?, self.executable.gpu())?)?
                    .into_any())
            }
            false => dtype.array(py, tensor.raise()?, spares),
        }
    }

    /// Gives the next run the memory of the arrays that are gone.
    #[inline]
    fn recycle(&self, context: &mut Context) -> odla_rs::Result<()> {
        for ((port, _), spare) in self.outputs.list.iter().zip(&self.spares) {
            let spare = spare.lock().unwrap_or_else(PoisonError::into_inner).take();
            spare.map_or(Ok(()), |spare| context.recycle(port.name(), spare))?;
        }
        Ok(())
    }
}

/// The elements of what is not NumPy's, if a run can use them in place.
fn foreign<'py>(value: &Bound<'py, PyAny>, port: &Port) -> PyResult<Option<Lent<'py>>> {
    match value.cast::<Address>() {
        Ok(address) => Address::lend(address).map(Some),
        Err(_) => dlpack::lend(value, port.name()),
    }
}

/// Runs without the interpreter's lock, until a signal's handler raises or `options` say to stop.
#[inline]
fn run_detached(py: Python<'_>, request: Request<'_>, options: Option<Py<PyAny>>) -> PyResult<()> {
    let check = |py: Python<'_>| {
        let Some(options) = &options else { return Ok(()) };
        match options.bind(py).getattr("terminate")?.is_truthy()? {
            true => Err(Fail::new_err("the run was ended, since its options have terminate set")),
            false => Ok(()),
        }
    };
    check(py)?;
    let mut raised = None;
    let stop = || {
        raised =
            Python::try_attach(|py| py.check_signals().and_then(|()| check(py)).err()).flatten();
        raised.is_some()
    };
    let outcome = py.detach(|| request.run_until(stop));
    raised.map_or_else(|| outcome.raise(), Err)
}
