//! Loads, compiles and runs, as a correct caller would.

use std::ffi::{CStr, c_void};
use std::mem::MaybeUninit;
use std::ptr::null_mut;

use odla_rs::ffi::odla_status::*;
use odla_rs::ffi::operator::dtype;
use odla_rs::ffi::*;
use odla_rs::tensor::DType;

use crate::bounds::MOST_MAPPED;
use crate::faults;

/// How long a run may take. A model can ask for a loop without end.
pub const RUN_MICROSECONDS: i64 = 50_000;

/// The shape of rank 0, which as `output_dims` declares nothing.
pub const SCALAR: odla_value_shape = odla_value_shape { size: 0, dims: [0; ODLA_MAX_DIMENSION] };

/// Whether a call succeeded. Any refusal is fine, but for one that admits a fault.
pub fn ok(status: odla_status) -> bool {
    if status == ODLA_INTERNAL_LOGIC_ERR {
        // SAFETY: the message is a C string.
        let message = unsafe { CStr::from_ptr(odlax_GetLastError()) }.to_string_lossy();
        // A panic has been recorded where it happened.
        if !message.contains("a fault in odla-rs") {
            faults::record(message);
        }
    }
    status == ODLA_SUCCESS
}

/// What `call` writes to its result pointer, if it succeeds.
pub fn given<T>(call: impl FnOnce(*mut T) -> odla_status) -> Option<T> {
    let mut result = MaybeUninit::uninit();
    // SAFETY: a call that succeeds writes its result.
    ok(call(result.as_mut_ptr())).then(|| unsafe { result.assume_init() })
}

/// The location of `size` bytes.
pub fn in_memory(start: *const u8, size: usize) -> odla_resource_location {
    let location_type = MaybeUninit::new(odla_resource_location_type::ODLA_LOCATION_MEMORY);
    odla_resource_location { location_type, location: start.cast(), size }
}

/// The computation of an ONNX model.
pub fn load(model: &[u8]) -> Option<odla_computation> {
    // SAFETY: the location is the slice's.
    given(|out| unsafe { odla_LoadComputation(in_memory(model.as_ptr(), model.len()), out) })
}

/// Elements for a tensor, and behind them a guard that no call may write.
pub struct Elements(Vec<u64>);

impl Elements {
    const GUARD: u64 = 0xa5a5_a5a5_a5a5_a5a5;

    /// Room for `count` tensors of a type, filled with the `numbers`. None if that is too much.
    pub fn new(
        ty: &odla_value_type,
        count: usize,
        mut numbers: impl FnMut() -> i64,
    ) -> Option<Self> {
        // SAFETY: any bits will do for an enum.
        let dtype = unsafe { dtype(ty.element_type) }.ok()?;
        let len = ty.shape.known().ok()?.iter().try_fold(count, |n, &size| n.checked_mul(size))?;
        let size = if dtype == DType::Str { size_of::<usize>() } else { dtype.size() };
        let bytes = len.checked_mul(size).filter(|&bytes| bytes <= MOST_MAPPED)?;
        let mut words = vec![0; bytes.div_ceil(8)];
        if dtype == DType::Str {
            let texts = [c"", c"a b", c"-1.5", c"é"];
            words.fill_with(|| texts[numbers() as usize % 4].as_ptr().expose_provenance() as u64);
        } else {
            let bytes = bytemuck::cast_slice_mut(&mut words);
            for at in 0..len.min(256) {
                dtype.write(bytes, at, odla_rs::tensor::Scalar::Int(numbers().into()));
            }
        }
        words.push(Self::GUARD);
        Some(Self(words))
    }

    pub fn start(&mut self) -> *mut c_void {
        self.0.as_mut_ptr().cast()
    }
}

impl Drop for Elements {
    fn drop(&mut self) {
        if self.0.last() != Some(&Self::GUARD) {
            faults::record("a call wrote past the end of the caller's buffer");
        }
    }
}

/// Compiles a computation and runs it.
pub fn computation(computation: odla_computation) {
    // SAFETY: the result pointer is ours.
    let compiled = given(|out| unsafe { odla_CompileComputation(computation, null_mut(), out) });
    compiled.into_iter().for_each(executable);
}

/// Runs an executable at two sizes, if it has open ones, and destroys it.
pub fn executable(executable: odla_executable) {
    for open_size in [2, 1] {
        let mut run = Run::new(executable);
        if run.launch(open_size).is_none() || !run.has_open_sizes {
            break;
        }
    }
    ok(odla_DestroyExecutable(executable));
}

struct Run {
    executable: odla_executable,
    context: odla_context,
    buffers: Vec<Elements>,
    /// How many times each buffer holds its tensor.
    batches: usize,
    has_open_sizes: bool,
}

impl Run {
    fn new(executable: odla_executable) -> Self {
        // SAFETY: the result pointer is ours.
        let context = given(|out| unsafe { odla_CreateContext(out) }).expect("a context");
        ok(odlax_SetTimeouts(context, -1, RUN_MICROSECONDS));
        let name = c"batches_in_buffer".as_ptr();
        // SAFETY: the name is a C string, and the result pointer is ours.
        let batches = given(|out| unsafe { odlax_GetCounter(executable.cast(), name, out) });
        let batches = batches.expect("a count") as usize;
        Self { executable, context, buffers: vec![], batches, has_open_sizes: false }
    }

    fn ports(
        &self,
        port: unsafe extern "C" fn(odla_executable, u32, *mut odla_value) -> odla_status,
    ) -> Vec<odla_value> {
        // SAFETY: the result pointer is ours.
        (0..).map_while(|at| given(|out| unsafe { port(self.executable, at, out) })).collect()
    }

    fn launch(&mut self, open_size: i64) -> Option<()> {
        for argument in self.ports(odla_GetArgFromExecutableByIdx) {
            self.bind(argument, open_size)?;
        }
        let mut unbound = self.ports(odla_GetOutputFromExecutableByIdx);
        unbound.retain(|&output| !self.with_room(output, odla_BindToOutput));
        ok(odla_LaunchExecutable(self.executable, self.context)).then_some(())?;
        for output in unbound {
            self.with_room(output, odla_GetValueData);
        }
        self.train();
        Some(())
    }

    /// One step, if there is anything to learn.
    fn train(&self) {
        let Self { executable, context, .. } = *self;
        let (mode, none) = (MaybeUninit::new(odla_compute_mode::ODLA_COMPUTE_TRAINING), null_mut());
        // SAFETY: the result pointers are ours or NULL, and the mode is one of the enum's.
        unsafe {
            if given(|out| odlax_GetNumOfVariables(executable.cast(), out)) > Some(0) {
                ok(odla_AsyncLaunchExecutable(executable, none, context, mode, null_mut()));
                ok(odlax_Wait(context, -1, null_mut()));
            }
        }
    }

    fn bind(&mut self, argument: odla_value, open_size: i64) -> Option<()> {
        // SAFETY: the result pointer is ours.
        let mut ty = given(|out| unsafe { odla_GetValueType(argument, out) })?;
        ty.shape.size = if ty.shape.size < 0 { 2 } else { ty.shape.size };
        for size in ty.shape.dims.iter_mut().filter(|size| **size < 0) {
            (*size, self.has_open_sizes) = (open_size, true);
        }
        let mut numbers = [1, 0, 2, 1, -1, 3, 0].into_iter().cycle();
        self.buffers.push(Elements::new(&ty, self.batches, || numbers.next().unwrap_or(0))?);
        let elements = self.buffers.last_mut()?.start();
        ok(odla_SetRuntimeShape(self.context, argument, ty.shape));
        // SAFETY: the elements are of the type, and live as long as the context.
        ok(unsafe { odla_BindToArgument(argument, elements, self.context) }).then_some(())
    }

    /// Hands `call` a buffer of the size that the library gives for an output.
    fn with_room(
        &mut self,
        output: odla_value,
        call: unsafe extern "C" fn(odla_value, *mut c_void, odla_context) -> odla_status,
    ) -> bool {
        // SAFETY: the result pointer is ours.
        let ty = given(|out| unsafe { odla_GetRuntimeValueType(self.context, output, out) });
        let Some(mut room) = ty.and_then(|ty| Elements::new(&ty, self.batches, || 0)) else {
            return false;
        };
        let start = room.start();
        self.buffers.push(room);
        // SAFETY: the buffer is of the type, and lives as long as the context.
        ok(unsafe { call(output, start, self.context) })
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        ok(odla_DestroyContext(self.context));
    }
}
