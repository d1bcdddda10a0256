//! The input spells a sequence of calls of the C API, with good and bad parameters.

mod draw;
mod table;

use std::collections::VecDeque;
use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::ptr::null_mut;

use draw::{Draw, Handles, Keep};
use odla_rs::ffi::odla_item_type::*;
use odla_rs::ffi::*;
use table::CALLS;

use crate::run::{self, Elements, given, ok};

const MOST_CALLS: usize = 48;

/// The steps that need more care than drawing each parameter on its own.
static STEPS: &[fn(&mut Session)] = &[
    Session::add_constant,
    Session::add_operand,
    Session::run_last_value,
    Session::read_value,
    Session::set_item,
    Session::differentiate,
    Session::compile_parts,
    |session| super::onnx::export(Draw::draw(session)),
];

/// What is left of the input, and what the calls so far have made.
#[derive(Default)]
struct Session {
    input: VecDeque<u8>,
    values: Handles<odla_value>,
    computations: Handles<odla_computation>,
    executables: Handles<odla_executable>,
    contexts: Handles<odla_context>,
    /// The arrays that were drawn for the present call.
    arrays: Vec<Vec<u32>>,
}

pub fn run(input: &[u8]) {
    let session = &mut Session::default();
    session.input.extend(input);
    if session.byte() % 2 == 1 {
        // SAFETY: the result pointer is the session's.
        ok(unsafe { odla_CreateComputation(session.computations.place()) });
    }
    session.add_operand();
    for _ in 0..MOST_CALLS {
        if session.input.is_empty() {
            break;
        }
        let choice = usize::from(session.byte());
        match CALLS.get(choice) {
            Some(call) => call(session),
            None => STEPS[choice % STEPS.len()](session),
        }
        session.arrays.clear();
        session.limit_runs();
    }
    session.run_last_value();
}

impl Session {
    /// The next byte of the input. Zero, which also follows its end, always makes a plain choice.
    fn byte(&mut self) -> u8 {
        self.input.pop_front().unwrap_or(0)
    }

    fn typed_elements(&mut self) -> Option<(odla_value_type, Elements)> {
        let ty = Draw::draw(self);
        let numbers: Vec<i64> = (0..1 + self.byte() % 8).map(|_| Draw::draw(self)).collect();
        let mut numbers = numbers.into_iter().cycle();
        Some((ty, Elements::new(&ty, 1, || numbers.next().unwrap_or(0))?))
    }

    fn add_constant(&mut self) {
        if let Some((ty, mut elements)) = self.typed_elements() {
            // SAFETY: the elements are of the type.
            unsafe { odla_CreateConstant(ty, elements.start(), Draw::draw(self)) }.keep(self);
        }
    }

    /// An argument, or in interpret mode a value with data.
    fn add_operand(&mut self) {
        if self.computations.all().next().is_some() {
            // SAFETY: the id is drawn.
            unsafe { odla_CreateArgument(Draw::draw(self), Draw::draw(self)) }.keep(self);
        } else if let Some((ty, mut elements)) = self.typed_elements() {
            // SAFETY: the id is drawn, and the elements are of the type.
            unsafe {
                let value = odla_CreateValue(ty, Draw::draw(self));
                ok(odla_SetValueData(value, elements.start()));
                value.keep(self);
            }
        }
    }

    fn run_last_value(&mut self) {
        if let Some(computation) = self.computations.all().last() {
            ok(odla_SetValueAsOutput(Draw::draw(self)));
            run::computation(computation);
        }
    }

    /// The gradient of the sum of a value, which few calls would otherwise get as far as.
    fn differentiate(&mut self) {
        let y = Draw::draw(self);
        let mut xs = odla_values { size: 1, values: [null_mut(); ODLA_MAX_OUTPUTS] };
        xs.values[0] = self.values.all().next().unwrap_or(y);
        // SAFETY: there are no axes, and the ids are drawn.
        unsafe {
            let sum = odla_ReduceSum(y, 0, std::ptr::null(), 0, run::SCALAR, null_mut());
            sum.keep(self);
            odlax_Gradients(sum, xs, Draw::draw(self)).keep(self);
        }
    }

    fn compile_parts(&mut self) {
        let (runnable, parts_of_outputs) = (Draw::draw(self), Draw::draw(self));
        let [outputs, count] = [self.byte(), self.byte()].map(|byte| u32::from(byte % 4) + 1);
        let mut parts = [null_mut(); 4];
        // SAFETY: both arrays have room for the counts.
        ok(unsafe {
            odlax_CompileParts(runnable, outputs, parts_of_outputs, count, parts.as_mut_ptr())
        });
        parts.into_iter().filter(|part| !part.is_null()).for_each(run::executable);
    }

    fn read_value(&mut self) {
        let (value, context) = (Draw::draw(self), Draw::draw(self));
        self.contexts.all().for_each(wait);
        // SAFETY: the result pointer is ours, and the buffer is of the value's type.
        unsafe {
            let ty = given(|out| odla_GetRuntimeValueType(context, value, out));
            let ty = ty.or_else(|| given(|out| odla_GetValueType(value, out)));
            if let Some(mut room) = ty.and_then(|ty| Elements::new(&ty, 1, || 0)) {
                ok(odla_GetValueData(value, room.start(), context));
            }
        }
    }

    /// The items that are numbers, and that leave the size of a buffer as it is.
    fn set_item(&mut self) {
        let items = [
            ODLA_RUN_BATCH_SIZE,
            ODLA_MIN_BATCH_SIZE,
            ODLA_MAX_BATCH_SIZE,
            ODLA_FP16_MODE,
            ODLA_BF16_MODE,
            ODLA_PROCESSOR_NUM,
        ];
        let item = items[usize::from(self.byte()) % items.len()];
        let mut number: c_int = Draw::draw(self);
        let (ty, value) = (MaybeUninit::new(item), (&raw mut number).cast());
        // SAFETY: none of these items is larger than the number.
        ok(unsafe {
            match item {
                ODLA_RUN_BATCH_SIZE => odla_SetContextItem(Draw::draw(self), ty, value),
                _ => odla_SetComputationItem(Draw::draw(self), ty, value),
            }
        });
    }

    fn limit_runs(&self) {
        if let Some(context) = self.contexts.all().last() {
            ok(odlax_SetTimeouts(context, -1, run::RUN_MICROSECONDS));
        }
    }
}

fn wait(context: odla_context) {
    // SAFETY: the result pointer may be NULL.
    ok(unsafe { odlax_Wait(context, -1, null_mut()) });
}

/// Leaves the library as the input found it.
impl Drop for Session {
    fn drop(&mut self) {
        self.contexts.all().for_each(wait);
        self.contexts.all().for_each(|context| _ = ok(odla_DestroyContext(context)));
        self.executables.all().for_each(|executable| _ = ok(odla_DestroyExecutable(executable)));
        self.computations.all().for_each(|made| _ = ok(odla_DestroyComputation(made)));
        self.values.all().for_each(|value| _ = ok(odla_ReleaseValue(value)));
        // An error abandons an `If` or a loop that interpret mode has left open.
        ok(odla_SetValueAsOutput(null_mut()));
    }
}
