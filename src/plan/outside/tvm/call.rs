//! A node of a TVM graph, which is its own step.

use std::{mem, ptr};

use odla_kernels::Exec;
use smallvec::SmallVec;

use super::workspace::{self, ALIGNMENT, Loan};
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
        let mut detour = Detour::new(inputs, outputs)?;
        let mut tensors = SmallVec::<[DlTensor; USUAL_OPERANDS]>::new();
        for (ty, input) in self.inputs.iter().zip(inputs) {
            let data = detour.place(ty, input.as_ptr(), input.len());
            if data != input.as_ptr() {
                // SAFETY: that part of the workspace is unused, and as long as the input.
                unsafe { data.cast_mut().copy_from_nonoverlapping(input.as_ptr(), input.len()) };
            }
            tensors.push(ty.at(data));
        }
        for (ty, output) in self.outputs.iter().zip(outputs.iter_mut()) {
            tensors.push(ty.at(detour.place(ty, output.as_mut_ptr(), output.len())));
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
        let mut arguments = SmallVec::<[*const DlTensor; USUAL_OPERANDS]>::new();
        tensors.iter().for_each(|tensor| arguments.push(tensor));
        // SAFETY: the tensors are aligned, of the sizes of the graph, and the outputs are ours.
        unsafe { self.function.call(exec.team, &arguments) }?;
        for (tensor, output) in tensors[inputs.len()..].iter().zip(outputs) {
            if !ptr::eq(tensor.data, output.as_ptr()) {
                // SAFETY: the workspace is as long as the output, and has been written.
                unsafe { output.as_mut_ptr().copy_from_nonoverlapping(tensor.data, output.len()) };
            }
        }
        Ok(())
    }
}

/// The rest of one workspace for the operands that the function cannot use where they lie. Our own
/// buffers are aligned for it, but the caller's need not be.
struct Detour(*const u8);

impl Detour {
    #[inline]
    fn new(inputs: &[&[u8]], outputs: &[&mut [u8]]) -> Result<Self> {
        let all = inputs.iter().copied().chain(outputs.iter().map(|output| &**output));
        let misplaced = all.filter(|bytes| !bytes.as_ptr().addr().is_multiple_of(ALIGNMENT));
        match misplaced.map(|bytes| bytes.len().next_multiple_of(ALIGNMENT)).sum() {
            0 => Ok(Self(ptr::without_provenance(ALIGNMENT))),
            size => Ok(Self(workspace::take(size)?)),
        }
    }

    /// Where the function finds the next operand, which is the `size` bytes at `start`.
    #[inline]
    fn place(&mut self, ty: &EntryType, start: *const u8, size: usize) -> *const u8 {
        assert!(size == ty.size(), "an operand is not of its type");
        if start.addr().is_multiple_of(ALIGNMENT) {
            return start;
        }
        let rest = self.0.wrapping_add(size.next_multiple_of(ALIGNMENT));
        mem::replace(&mut self.0, rest)
    }
}
