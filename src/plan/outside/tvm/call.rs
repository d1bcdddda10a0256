//! A node of a TVM graph, which is its own step.

use std::ptr;

use odla_kernels::Exec;
use smallvec::SmallVec;

use super::workspace::{self, Loan};
use super::{EntryType, Function};
use crate::error::{Result, ensure};
use crate::graph::{Fact, Primitive, ValueType};
use crate::plan::Kernel;
use crate::plan::outside::dlpack::DlTensor;
use crate::plan::outside::{self, USUAL_OPERANDS};
use crate::tensor::Tensor;

/// One call of a module's function.
#[derive(Clone, Debug)]
pub struct TvmCall {
    /// The function.
    pub function: Function,
    /// What it reads.
    pub inputs: Vec<EntryType>,
    /// What it writes.
    pub outputs: Vec<EntryType>,
    /// The inputs and outputs, by their indices, that have one storage id. Such an output starts
    /// with the bytes of the input, and takes the input's place if it has room for them all.
    pub in_place: Vec<[usize; 2]>,
}

impl Primitive for TvmCall {
    fn infer(&self, inputs: &[&Fact]) -> Result<Vec<ValueType>> {
        let expected: Vec<_> = self.inputs.iter().map(EntryType::value_type).collect();
        let fit = inputs.iter().map(|input| &input.ty).eq(&expected);
        ensure!(fit, "expected operands of {expected:?} for {:?}", self.function);
        for &[input, output] in &self.in_place {
            let exist = input < self.inputs.len() && output < self.outputs.len();
            ensure!(exist, "there is no input {input} or no output {output} to share storage");
        }
        Ok(self.outputs.iter().map(EntryType::value_type).collect())
    }

    fn eval(&self, inputs: &[&Tensor], results: &[ValueType]) -> Result<Vec<Tensor>> {
        outside::evaluate(self, inputs, results)
    }

    /// Nothing is known of the function.
    fn is_pure(&self) -> bool {
        false
    }
}

impl Kernel for TvmCall {
    fn name(&self) -> String {
        format!("tvm {}", self.function.name())
    }

    fn is_pure(&self) -> bool {
        false
    }

    fn run(&self, exec: &mut Exec, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()> {
        let _loan = Loan::begin();
        let mut tensors = SmallVec::<[DlTensor; USUAL_OPERANDS]>::new();
        for (ty, input) in self.inputs.iter().zip(inputs) {
            let data = aligned(ty, input.as_ptr(), input.len())?;
            if data != input.as_ptr() {
                // SAFETY: the workspace is new, and as long as the input.
                unsafe { data.cast_mut().copy_from_nonoverlapping(input.as_ptr(), input.len()) };
            }
            tensors.push(ty.at(data));
        }
        for (ty, output) in self.outputs.iter().zip(outputs.iter_mut()) {
            tensors.push(ty.at(aligned(ty, output.as_mut_ptr(), output.len())?));
        }
        for &[input, output] in &self.in_place {
            let (bytes, room) = (inputs[input], self.outputs[output].size());
            let data = tensors[inputs.len() + output].data;
            // SAFETY: the output, or the workspace in its place, has that room and is not an input.
            unsafe { data.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len().min(room)) };
            if bytes.len() <= room {
                tensors[input].data = data;
            }
        }
        // SAFETY: the tensors are aligned, of the sizes of the graph, and the outputs are ours.
        unsafe { self.function.call(exec.team, &mut tensors) }?;
        for (tensor, output) in tensors[inputs.len()..].iter().zip(outputs) {
            if !ptr::eq(tensor.data, output.as_ptr()) {
                // SAFETY: the workspace is as long as the output, and has been written.
                unsafe { output.as_mut_ptr().copy_from_nonoverlapping(tensor.data, output.len()) };
            }
        }
        Ok(())
    }
}

/// `start`, or a workspace of `size` bytes if the function cannot use the memory there. Our own
/// buffers are aligned for it, but the caller's need not be.
#[inline]
fn aligned(ty: &EntryType, start: *const u8, size: usize) -> Result<*const u8> {
    assert_eq!(size, ty.size(), "an operand is not of its type");
    match start.addr().is_multiple_of(workspace::ALIGNMENT) {
        true => Ok(start),
        false => workspace::take(size).map(<*mut u8>::cast_const),
    }
}
