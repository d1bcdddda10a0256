//! What the code of TVM's c target imports by name.

use std::ffi::{c_char, c_int, c_void};

use crate::backend::external::tvm::parallel::{self, Environment, Task};
use crate::backend::external::tvm::{host, workspace};

#[unsafe(no_mangle)]
unsafe extern "C" fn TVMAPISetLastError(message: *const c_char) {
    // SAFETY: the message is the caller's.
    unsafe { host::set_last_error(message) }
}

#[unsafe(no_mangle)]
extern "C" fn TVMBackendAllocWorkspace(
    device_type: c_int,
    device_id: c_int,
    size: u64,
    code_hint: c_int,
    bits_hint: c_int,
) -> *mut c_void {
    workspace::allocate(device_type, device_id, size, code_hint, bits_hint)
}

#[unsafe(no_mangle)]
extern "C" fn TVMBackendFreeWorkspace(device_type: c_int, id: c_int, start: *mut c_void) -> c_int {
    workspace::free(device_type, id, start)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn TVMBackendParallelLaunch(
    task: Option<Task>,
    data: *mut c_void,
    count: c_int,
) -> c_int {
    // SAFETY: the task and its data are the caller's.
    unsafe { parallel::launch(task, data, count) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn TVMBackendParallelBarrier(task: c_int, group: *const Environment) -> c_int {
    // SAFETY: the environment is the caller's.
    unsafe { parallel::barrier(task, group) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn TVMBackendGetFuncFromEnv(
    module: *mut c_void,
    name: *const c_char,
    function: *mut c_void,
) -> c_int {
    // SAFETY: the name is the caller's.
    unsafe { host::find_function(module, name, function) }
}

/// It reads none of the parameters that it is passed.
#[unsafe(no_mangle)]
extern "C" fn TVMFuncCall() -> c_int {
    host::call_function()
}
