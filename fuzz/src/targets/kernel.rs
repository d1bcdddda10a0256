//! A registered kernel, so that inputs can have custom nodes.

use std::ffi::{c_char, c_void};
use std::ptr;
use std::sync::Once;

use odla_rs::ffi::odlax_RegisterKernel;

use crate::run::ok;

type Function = extern "C" fn(*const c_void) -> *const c_char;

/// `odlax_kernel`, as odlax_kernel.h declares it.
#[repr(C)]
struct Kernel {
    version: u32,
    name: *const c_char,
    input_count: i32,
    output_count: i32,
    attributes: *const c_char,
    shape: Option<Function>,
    compute: Function,
    user_data: *mut c_void,
}

extern "C" fn succeed(_call: *const c_void) -> *const c_char {
    ptr::null()
}

/// Registers `StandIn`, which has attributes of every type and leaves its output as it is.
pub fn register() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        let kernel = Kernel {
            version: 1,
            name: c"StandIn".as_ptr(),
            input_count: 1,
            output_count: 1,
            attributes: c"a:int b:float=0.5 c:string=same d:ints=1,2 e:floats=0.5".as_ptr(),
            shape: None,
            compute: succeed,
            user_data: ptr::null_mut(),
        };
        // SAFETY: the struct is the header's, and its strings are C strings.
        assert!(ok(unsafe { odlax_RegisterKernel((&raw const kernel).cast()) }));
    });
}
