//! The library's version, vendors and devices.

use std::ffi::{CStr, CString, c_char};
use std::mem::MaybeUninit;
use std::ptr;
use std::sync::Arc;

use super::abi::odla_device_info::*;
use super::abi::odla_device_name::*;
use super::abi::odla_element_type::*;
use super::abi::*;
use super::boundary::boundary;
use super::convert::{AsHandle, check_optional, put};
use crate::backend::cuda::Gpu;
use crate::backend::{DeviceName, cpu};
use crate::error::{Result, ensure};
use crate::odla::{Device, Handle, Object};
use crate::session::c_string;
use crate::sys::Lazy;

static VERSION: Lazy<CString> = Lazy::new(|| {
    let own = env!("CARGO_PKG_VERSION");
    c_string(format_args!("odla-rs {own} (ODLA {ODLA_MAJOR}.{ODLA_MINOR}.{ODLA_PATCH})"))
});

struct Vendor;

impl Object for Vendor {
    const KIND: &str = "a vendor";
}

pub(super) struct DeviceConfig;

impl Object for DeviceConfig {
    const KIND: &str = "a device configuration";
}

/// The version of this library and of ODLA, as text that is never freed.
#[unsafe(no_mangle)]
pub extern "C" fn odla_GetVersionString() -> *const c_char {
    VERSION.as_ptr()
}

/// Gives the one vendor, whatever the name. It is never destroyed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_GetVendor(
    vendor_name: MaybeUninit<odla_vendor_name>,
    vendor: *mut odla_vendor,
) -> odla_status {
    static VENDOR: Lazy<Handle> = Lazy::new(|| Handle::new(Arc::new(Vendor)));
    // SAFETY: the name and the result pointer are the caller's.
    boundary("odla_GetVendor", || unsafe {
        CEnum::read(vendor_name)?;
        put(vendor, || Ok(VENDOR.pointer()))
    })
}

/// Copies a C string: a description, or the instruction set and the number of threads in use.
///
/// `retrieved_info_value_size`, unless NULL, gets the size with the final zero, also if the buffer
/// is too small. To ask for the size alone, pass NULL for `info_value`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_GetVendorInfo(
    vendor: odla_vendor,
    info_name: MaybeUninit<odla_vendor_info>,
    allocated_info_value_size: odla_size_t,
    info_value: *mut odla_void,
    retrieved_info_value_size: *mut odla_size_t,
) -> odla_status {
    boundary("odla_GetVendorInfo", || {
        vendor.get::<Vendor>()?;
        // SAFETY: the name came from C.
        let text = c_string(match unsafe { CEnum::read(info_name) }? {
            odla_vendor_info::OVI_DESCRIPTION => {
                format!("{}: neural networks on CPUs and NVIDIA GPUs", VERSION.to_string_lossy())
            }
            odla_vendor_info::OVI_FEATURE_SET => {
                format!("isa={} threads={}", cpu::instruction_set(), cpu::threads())
            }
        });
        let (needed, found) = (text.count_bytes() + 1, allocated_info_value_size);
        if info_value.is_null() || !retrieved_info_value_size.is_null() {
            // SAFETY: the result pointer is the caller's.
            unsafe { put(retrieved_info_value_size, || Ok(needed)) }?;
        }
        if !info_value.is_null() {
            ensure!(needed <= found, "expected a buffer of {needed} bytes, found one of {found}");
            // SAFETY: the caller's buffer has room for the text.
            unsafe { ptr::copy_nonoverlapping(text.as_ptr(), info_value.cast(), needed) };
        }
        Ok(())
    })
}

/// Gives the GPU with that index for ODLA_DEVICE_NVIDIA_GPU and ODLA_DEVICE_NVIDIA_TENSORRT, if the
/// machine has one. Any other accelerator is this CPU, which is logged. `vendor` may be NULL.
///
/// Where a call takes a device, that of ODLA_DEVICE_DEFAULT is as NULL: the configuration chooses.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_AllocateDevice(
    vendor: odla_vendor,
    device_name: MaybeUninit<odla_device_name>,
    device_idx: odla_int32,
    device: *mut odla_device,
) -> odla_status {
    let allocate = |name| {
        check_optional::<Vendor>(vendor)?;
        let is_cpu =
            matches!(name, ODLA_DEVICE_DEFAULT | ODLA_DEVICE_INTEL_X86 | ODLA_DEVICE_INTEL_DNNL);
        let exists = device_idx == 0 || (device_idx > 0 && !is_cpu);
        ensure!(exists, "expected the device index 0, found {device_idx}");
        let is_gpu = matches!(name, ODLA_DEVICE_NVIDIA_GPU | ODLA_DEVICE_NVIDIA_TENSORRT);
        let own = match is_gpu.then(|| Gpu::get(0)) {
            Some(Ok(_)) => Some(DeviceName::Cuda(device_idx as usize)),
            _ if is_cpu => (name != ODLA_DEVICE_DEFAULT).then_some(DeviceName::Cpu),
            missing => {
                let reason =
                    missing.and_then(Result::err).map_or(String::new(), |why| format!(": {why}"));
                log::warn!("{name:?} was asked for, and the CPU is used in its place{reason}");
                None
            }
        };
        Ok(Device::publish(own)?.pointer())
    };
    // SAFETY: the name and the result pointer are the caller's.
    boundary("odla_AllocateDevice", || unsafe {
        put(device, || allocate(CEnum::read(device_name)?))
    })
}

/// The device that a call names, unless it leaves the choice to the configuration.
#[inline]
pub(super) fn named(device: odla_device) -> Result<Option<DeviceName>> {
    if device.is_null() { Ok(None) } else { Ok(device.get::<Device>()?.name) }
}

/// Answers a question about a device. A string lives as long as the device.
///
/// The power of a CPU is not measured: its usage and its limit are 0 watts.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_GetDeviceInfo(
    device: odla_device,
    info_type: MaybeUninit<odla_device_info>,
    info_value: *mut odla_scalar_value,
) -> odla_status {
    // SAFETY: the question and the result pointer are the caller's.
    boundary("odla_GetDeviceInfo", || unsafe {
        put(info_value, || describe(&*device.get()?, CEnum::read(info_type)?))
    })
}

fn describe(device: &Device, question: odla_device_info) -> Result<odla_scalar_value> {
    let scalar = |data_type, value| odla_scalar_value { data_type, value };
    let text = |text: &CStr| scalar(ODLA_STRING, ScalarUnion { val_str: text.as_ptr() });
    let count = |val_int32| scalar(ODLA_INT32, ScalarUnion { val_int32 });
    let bytes = |val_int64| scalar(ODLA_INT64, ScalarUnion { val_int64 });
    let float = |val_fp32| scalar(ODLA_FLOAT32, ScalarUnion { val_fp32 });
    Ok(match question {
        ODLA_DEVICE_INFO_ODLA_LIB_VERSION | ODLA_DEVICE_INFO_SDK_VERSION => text(&VERSION),
        ODLA_DEVICE_INFO_DEV_COUNT => count(device.gpu.map_or(1, |_| Gpu::count() as i32)),
        ODLA_DEVICE_INFO_DEV_INDEX => count(device.gpu.map_or(0, |gpu| gpu.index as i32)),
        ODLA_DEVICE_INFO_DEV_TYPE => text(&device.model),
        ODLA_DEVICE_INFO_DEV_UUID => text(&device.fingerprint),
        ODLA_DEVICE_INFO_DRIVER_VERSION => text(&device.driver),
        ODLA_DEVICE_INFO_PROCESSOR_UTIL => float(device.utilisation()?),
        ODLA_DEVICE_INFO_MEMORY_UTIL => {
            let memory = device.memory()?;
            float(memory.used as f32 / memory.total as f32)
        }
        ODLA_DEVICE_INFO_TOTAL_MEMORY => bytes(device.memory()?.total),
        ODLA_DEVICE_INFO_USED_MEMORY => bytes(device.memory()?.used),
        ODLA_DEVICE_INFO_POWER_USAGE => float(device.gpu.map_or(0.0, |gpu| gpu.readings().power)),
        ODLA_DEVICE_INFO_POWER_LIMIT => {
            float(device.gpu.map_or(0.0, |gpu| gpu.readings().power_limit))
        }
    })
}

/// Checks its handles, since a device needs no setting up. `config` may be NULL.
#[unsafe(no_mangle)]
pub extern "C" fn odla_InitDevice(device: odla_device, config: odla_device_config) -> odla_status {
    boundary("odla_InitDevice", || {
        device.get::<Device>()?;
        check_optional::<DeviceConfig>(config)
    })
}

/// Makes a device the one whose memory `odla_AllocateDeviceMemory` gives, and on which models run
/// if neither a call nor the configuration names one. NULL stands for the default device.
#[unsafe(no_mangle)]
pub extern "C" fn odla_SetCurrentDevice(device: odla_device) -> odla_status {
    boundary("odla_SetCurrentDevice", || {
        named(device).map(|_| Device::set_current(device.handle()))
    })
}

/// Destroys a device, once its tasks have run. Computations do not depend on it.
#[unsafe(no_mangle)]
pub extern "C" fn odla_DestroyDevice(device: odla_device) -> odla_status {
    boundary("odla_DestroyDevice", || {
        device.get::<Device>()?.tasks.shut_down();
        device.handle().take::<Device>().map(drop)
    })
}

/// Creates an empty device configuration.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_CreateDeviceConfig(
    device_config: *mut odla_device_config,
) -> odla_status {
    let create = || Ok(Handle::new(Arc::new(DeviceConfig)).pointer());
    // SAFETY: the result pointer is the caller's.
    boundary("odla_CreateDeviceConfig", || unsafe { put(device_config, create) })
}

/// Destroys a device configuration.
#[unsafe(no_mangle)]
pub extern "C" fn odla_DestroyDeviceConfig(device_config: odla_device_config) -> odla_status {
    boundary("odla_DestroyDeviceConfig", || device_config.handle().take::<DeviceConfig>().map(drop))
}
