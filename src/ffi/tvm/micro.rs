//! The C API of TVM's standalone runtime.
//!
//! The functions that return nothing in TVM return a status, which its programs never look at.

use std::ffi::{OsStr, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::ptr;
use std::sync::Arc;

use crate::backend::external::Library;
use crate::backend::external::dlpack::{DataType, DlTensor};
use crate::backend::external::tvm::{EntryType, Module};
use crate::error::{Result, ensure, invalid};
use crate::ffi::abi::odla_status;
use crate::ffi::boundary::{boundary, producing};
use crate::ffi::convert::{AsHandle, array};
use crate::odla::{Handle, MicroRuntime, Object};
use crate::tensor::DType;

type Opaque = *mut c_void;

/// Exports each function under its two names. It is handed the one that was called, for messages.
macro_rules! export {
    ($($old:ident, $new:ident = $body:ident $parameters:tt -> $result:ty;)+) => {$(
        export!(@one $old = $body $parameters -> $result);
        export!(@one $new = $body $parameters -> $result);
    )+};
    (@one $name:ident = $body:ident($($parameter:ident: $ty:ty),+) -> $result:ty) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($parameter: $ty),+) -> $result {
            let body: unsafe fn(_, $($ty),+) -> _ = $body;
            // SAFETY: the parameters are the caller's.
            unsafe { body(stringify!($name), $($parameter),+) }
        }
    };
}

export! {
    UTVMRuntimeDSOModuleCreate, MicroTVMRuntimeDSOModuleCreate =
        open(path: *const c_char, length: usize) -> Opaque;
    UTVMRuntimeDSOModuleDestroy, MicroTVMRuntimeDSOModuleDestroy =
        close(module: Opaque) -> odla_status;
    UTVMRuntimeCreate, MicroTVMRuntimeCreate =
        create(json: *const c_char, length: usize, module: Opaque) -> Opaque;
    UTVMRuntimeDestroy, MicroTVMRuntimeDestroy = destroy(runtime: Opaque) -> odla_status;
    UTVMRuntimeSetInput, MicroTVMRuntimeSetInput =
        set_input(runtime: Opaque, index: c_int, tensor: *const DlTensor) -> odla_status;
    UTVMRuntimeRun, MicroTVMRuntimeRun = run(runtime: Opaque) -> odla_status;
    UTVMRuntimeGetOutput, MicroTVMRuntimeGetOutput =
        get_output(runtime: Opaque, index: c_int, tensor: *const DlTensor) -> odla_status;
}

fn handle_to<T: Object>(call: &'static str, make: impl FnOnce() -> Result<T>) -> Opaque {
    producing(call, || Ok(Handle::new(Arc::new(make()?)))).unwrap_or_default().pointer()
}

/// Text with a length, which may count the NUL that ends it.
unsafe fn counted<'a>(start: *const c_char, length: usize, what: &str) -> Result<&'a [u8]> {
    // SAFETY: passed on to the caller.
    let bytes: &[u8] = unsafe { array(start.cast(), length, what) }?;
    Ok(bytes.split(|&byte| byte == 0).next().unwrap_or_default())
}

unsafe fn open(call: &'static str, path: *const c_char, length: usize) -> Opaque {
    handle_to(call, || {
        // SAFETY: passed on to the caller.
        let path = OsStr::from_bytes(unsafe { counted(path, length, "the path") }?);
        Library::open(path.as_ref()).map(Module::new)
    })
}

fn close(call: &'static str, module: Opaque) -> odla_status {
    boundary(call, || module.handle().take::<Module>().map(drop))
}

unsafe fn create(call: &'static str, json: *const c_char, length: usize, module: Opaque) -> Opaque {
    // SAFETY: passed on to the caller.
    let json = unsafe { counted(json, length, "the graph") };
    handle_to(call, || MicroRuntime::new(json?, &*module.get()?))
}

fn destroy(call: &'static str, runtime: Opaque) -> odla_status {
    boundary(call, || runtime.handle().take::<MicroRuntime>().map(drop))
}

fn run(call: &'static str, runtime: Opaque) -> odla_status {
    boundary(call, || runtime.get::<MicroRuntime>()?.run())
}

unsafe fn set_input(
    call: &'static str,
    runtime: Opaque,
    index: c_int,
    from: *const DlTensor,
) -> odla_status {
    // SAFETY: the caller vouches for the tensor, which `elements` finds to be as long as `to`.
    let fill = |ty: &_, to: &mut [u8]| unsafe {
        elements(from, ty).map(|from| ptr::copy_nonoverlapping(from, to.as_mut_ptr(), to.len()))
    };
    boundary(call, || runtime.get::<MicroRuntime>()?.set_input(index, fill))
}

unsafe fn get_output(
    call: &'static str,
    runtime: Opaque,
    index: c_int,
    to: *const DlTensor,
) -> odla_status {
    // SAFETY: the caller vouches for the tensor, which `elements` finds to be as long as `from`.
    let read = |ty: &_, from: &[u8]| unsafe {
        elements(to, ty).map(|to| ptr::copy_nonoverlapping(from.as_ptr(), to, from.len()))
    };
    boundary(call, || runtime.get::<MicroRuntime>()?.output(index, read))
}

/// The first element of a dense tensor with the element type and the element count of `expected`.
unsafe fn elements(tensor: *const DlTensor, expected: &EntryType) -> Result<*mut u8> {
    // SAFETY: the caller vouches for the tensor and its lists.
    let (tensor, sizes, strides) = unsafe {
        let tensor = &array(tensor, 1, "the tensor")?[0];
        let rank = tensor.ndim.try_into().map_err(|_| invalid!("the rank is {}", tensor.ndim))?;
        let strided = if tensor.strides.is_null() { 0 } else { rank };
        (
            tensor,
            array(tensor.shape, rank, "the shape")?,
            array(tensor.strides, strided, "the strides")?,
        )
    };
    let &DlTensor { data, device_type, dtype, byte_offset, .. } = tensor;
    // TVM's own runtime never looks at the device, so programs may have left it zero.
    let is_here = matches!(device_type, 0 | DlTensor::CPU);
    ensure!(is_here, "expected a tensor on the CPU, found the device type {device_type}");
    let bytes = [DType::Bool, DType::U8].map(DataType::of);
    let is_bool = expected.dtype() == EntryType::BOOL && bytes.contains(&Some(dtype));
    let grow = |size: usize, &n: &i64| size.checked_mul(n.try_into().ok()?);
    let size = sizes.iter().try_fold(dtype.size(), grow);
    if (dtype != expected.dtype() && !is_bool) || size != Some(expected.size()) {
        let found = EntryType::new(dtype, sizes.into())?;
        return Err(invalid!("expected {expected:?}, found {found:?}"));
    }
    if expected.size() == 0 {
        return Ok(ptr::dangling_mut());
    }
    let step =
        |dense: i64, (&n, &stride): (&i64, &i64)| (n == 1 || stride == dense).then(|| dense * n);
    let is_dense = sizes.iter().zip(strides).rev().try_fold(1, step).is_some();
    ensure!(is_dense, "expected a dense tensor, found the strides {strides:?} for {sizes:?}");
    ensure!(!data.is_null(), "expected the tensor's data, found NULL");
    Ok(data.wrapping_add(byte_offset as usize))
}
