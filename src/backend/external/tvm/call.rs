//! A node of a TVM graph, which is its own step.

use std::any::Any;
use std::mem::MaybeUninit;
use std::ptr;

use odla_kernels::Exec;
use serde::{Deserialize, Serialize};

use super::frame::Frame;
use super::workspace::Loan;
use super::{EntryType, Function};
use crate::backend::cpu::Kernel;
use crate::backend::external;
use crate::backend::external::dlpack::DlTensor;
use crate::error::{Result, ensure};
use crate::graph::stored::Stored;
use crate::graph::{Fact, Opaque, Primitive, ValueType};
use crate::tensor::Tensor;

/// One call of a module's function.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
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
        external::evaluate(self, inputs, results)
    }

    /// Nothing is known of the function.
    fn is_pure(&self) -> bool {
        false
    }
}

impl Stored for TvmCall {
    const TAG: &str = "tvm_call";
}

impl Opaque for TvmCall {
    fn name(&self) -> &'static str {
        "TvmCall"
    }

    fn kernel(&self, _: &[&ValueType]) -> Result<Option<Box<dyn Any>>> {
        Ok(Some(self.clone().into_any()))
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
        assert!(inputs.len() == self.inputs.len() && outputs.len() == self.outputs.len());
        let (mut stack, loan) = (MaybeUninit::uninit(), Loan::begin());
        let (mut frame, count) = (Frame::new(&mut stack, &loan), inputs.len() + outputs.len());
        let tensors = frame.take::<DlTensor>(count)?;
        let (read, written) = tensors.split_at_mut(inputs.len());
        for ((tensor, ty), input) in read.iter_mut().zip(&self.inputs).zip(inputs) {
            let data = tensor.write(frame.describe(ty, ptr::from_ref(*input))?).data;
            if !ptr::eq(data, input.as_ptr()) {
                // SAFETY: that memory is new, and as long as the input.
                unsafe { data.copy_from_nonoverlapping(input.as_ptr(), input.len()) };
            }
        }
        for ((tensor, ty), output) in written.iter_mut().zip(&self.outputs).zip(&mut *outputs) {
            tensor.write(frame.describe(ty, ptr::from_mut(*output))?);
        }
        // SAFETY: there is one for each input and output, and all have been written.
        let tensors = unsafe { tensors.assume_init_mut() };
        for &[input, output] in &self.in_place {
            let (bytes, room) = (inputs[input], self.outputs[output].size());
            let data = tensors[inputs.len() + output].data;
            // SAFETY: the output, or the memory in its place, has that room and is not an input.
            unsafe { data.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len().min(room)) };
            if bytes.len() <= room {
                tensors[input].data = data;
            }
        }
        let arguments = frame.take::<*const DlTensor>(count)?;
        for (argument, tensor) in arguments.iter_mut().zip(&*tensors) {
            argument.write(tensor);
        }
        // SAFETY: each argument has been written. The tensors are aligned and of the sizes of the
        // graph, and the outputs are ours.
        unsafe { self.function.call(exec.team, arguments.assume_init_ref()) }?;
        for (tensor, output) in tensors[inputs.len()..].iter().zip(outputs) {
            if !ptr::eq(tensor.data, output.as_ptr()) {
                // SAFETY: that memory is as long as the output, and has been written.
                unsafe { output.as_mut_ptr().copy_from_nonoverlapping(tensor.data, output.len()) };
            }
        }
        Ok(())
    }
}
