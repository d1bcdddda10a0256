//! How busy a GPU is, from NVML, which comes with the driver.

use std::ffi::{CString, c_char, c_void};
use std::ptr;

use libloading::Library;

use super::Gpu;
use crate::sys::Lazy;

/// Each is 0 where it cannot be read.
#[derive(Clone, Copy, Default)]
pub struct Readings {
    /// The share of the last moments in which a kernel was running.
    pub utilisation: f32,
    /// In watts.
    pub power: f32,
    /// In watts.
    pub power_limit: f32,
}

static NVML: Lazy<Option<Library>> = Lazy::new(|| {
    // SAFETY: its initialisers are sound, and that is the function's type.
    unsafe {
        let library = Library::new("libnvidia-ml.so.1").ok()?;
        let status = library.get::<extern "C" fn() -> i32>("nvmlInit_v2").ok()?();
        (status == 0).then_some(library)
    }
});

impl Gpu {
    /// What it is doing now.
    pub fn readings(&self) -> Readings {
        type Find = unsafe extern "C" fn(*const c_char, *mut *mut c_void) -> i32;
        type Read = unsafe extern "C" fn(*mut c_void, *mut [u32; 2]) -> i32;
        let read = |function: &str| {
            let (nvml, uuid) = (NVML.as_ref()?, CString::new(self.uuid()).ok()?);
            let (mut device, mut numbers) = (ptr::null_mut(), [0; 2]);
            // SAFETY: those are the functions' types, and none writes more than two numbers.
            let succeeds = unsafe {
                nvml.get::<Find>("nvmlDeviceGetHandleByUUID").ok()?(uuid.as_ptr(), &mut device) == 0
                    && nvml.get::<Read>(function).ok()?(device, &mut numbers) == 0
            };
            succeeds.then_some(numbers[0] as f32)
        };
        Readings {
            utilisation: read("nvmlDeviceGetUtilizationRates").unwrap_or(0.0) / 100.0,
            power: read("nvmlDeviceGetPowerUsage").unwrap_or(0.0) / 1000.0,
            power_limit: read("nvmlDeviceGetEnforcedPowerLimit").unwrap_or(0.0) / 1000.0,
        }
    }
}
