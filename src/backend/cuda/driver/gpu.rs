//! The driver, and the GPUs that it has.

use std::ffi::CStr;
use std::marker::PhantomData;
use std::sync::atomic::AtomicBool;
use std::{fmt, process, ptr};

use cudarc::driver::sys::CUdevice_attribute::*;
use cudarc::driver::sys::CUpointer_attribute::*;
use cudarc::driver::sys::CUresult::{self, *};
use cudarc::driver::sys::{self, CUctx_st, CUmemorytype};

use super::blas::Blas;
use super::memory::{Allocation, Lent};
use super::{OLDEST, Shared, Version, call};
use crate::error::{Error, Result, error, invalid};
use crate::sys::{Mutex, OnceCell, as_library};

/// The first architecture with `cp.async`, and with tensor cores for tf32 and bfloat16.
const OLDEST_ARCHITECTURE: usize = 80;

static DRIVER: OnceCell<Driver> = OnceCell::new();

struct Driver {
    /// No other process can use it, not even a forked child.
    process: u32,
    version: Version,
    gpus: Box<[OnceCell<Gpu>]>,
}

impl Driver {
    fn get() -> Result<&'static Self> {
        let driver = DRIVER.get_or_try_init(Self::load)?;
        let advice = "use the CPU, or start the process with exec";
        match driver.process == process::id() {
            true => Ok(driver),
            false => Err(error!(Failure, "a GPU cannot be used after a fork: {advice}")),
        }
    }

    fn load() -> Result<Self> {
        let advice = format_args!("install an NVIDIA driver for CUDA {OLDEST} or later");
        let (mut number, mut count) = (0, 0);
        // SAFETY: the driver's initialisers are sound, and each result is written to an integer.
        unsafe {
            if !sys::is_culib_present() {
                return Err(error!(Library, "libcuda.so.1 was not found: {advice}"));
            }
            sys::cuDriverGetVersion(&mut number);
            let version = Version(number / 1000, number % 1000 / 10);
            if version < OLDEST {
                return Err(error!(Library, "the driver is for CUDA {version}: {advice}"));
            }
            match as_library(|| sys::cuInit(0)) {
                CUDA_SUCCESS => _ = sys::cuDeviceGetCount(&mut count),
                CUDA_ERROR_NO_DEVICE => {}
                status => return Err(error!(Library, "cuInit gave {}: {advice}", name(status))),
            }
            let gpus = (0..count).map(|_| OnceCell::new()).collect();
            Ok(Self { process: process::id(), version, gpus })
        }
    }
}

fn name(status: CUresult) -> String {
    let mut text = ptr::null();
    // SAFETY: the driver gives a static string, or leaves the pointer null.
    unsafe {
        sys::cuGetErrorName(status, &mut text);
        text.as_ref()
            .map_or("an unknown error".into(), |text| CStr::from_ptr(text).to_string_lossy().into())
    }
}

/// What kernels are fitted to.
#[derive(Clone, Copy, Debug)]
pub struct Card {
    /// Such as 90, for sm_90.
    pub architecture: usize,
    /// The number of streaming multiprocessors.
    pub processors: usize,
    /// The bytes of shared memory that one of them has.
    pub shared_memory: usize,
    /// The most of those that one block may have.
    pub block_shared_memory: usize,
    /// Whether a kernel may start before the one before it has ended.
    pub has_dependent_launch: bool,
}

/// A GPU with its primary context, which it shares with the host's own CUDA code.
pub struct Gpu {
    /// Its place among the GPUs that the driver shows.
    pub index: usize,
    /// The name of its model.
    pub name: String,
    uuid: u128,
    /// Its sizes.
    pub card: Card,
    /// The version of CUDA that the driver is for.
    pub driver_version: Version,
    context: Shared<CUctx_st>,
    /// The error after which the driver fails every call.
    sticky_error: OnceCell<Error>,
    /// Memory that tensors have given back.
    pub(super) spares: Mutex<Vec<Allocation>>,
    pub(super) blas: OnceCell<Option<Blas>>,
    pub(super) refuses_cubins: AtomicBool,
}

/// While it lives, a GPU's context is the calling thread's. The host's own comes back afterwards.
pub struct Current(PhantomData<*const ()>);

impl Drop for Current {
    fn drop(&mut self) {
        // SAFETY: `Gpu::enter` pushed a context on this thread.
        unsafe { sys::cuCtxPopCurrent_v2(&mut ptr::null_mut()) };
    }
}

impl Gpu {
    /// The number of GPUs, which is 0 without a driver.
    pub fn count() -> usize {
        Driver::get().map_or(0, |driver| driver.gpus.len())
    }

    /// The GPU with this index, which is opened once and for all.
    pub fn get(index: usize) -> Result<&'static Self> {
        let Driver { gpus, version, .. } = Driver::get()?;
        let missing = || match gpus.len() {
            0 => {
                error!(Library, "the driver sees no GPU: install one, or see CUDA_VISIBLE_DEVICES")
            }
            count => invalid!("expected the index of a GPU, below {count}, found {index}"),
        };
        let gpu = gpus.get(index).ok_or_else(missing)?;
        gpu.get_or_try_init(|| Self::open(index, *version))
    }

    fn open(index: usize, driver_version: Version) -> Result<Self> {
        let (mut device, mut name, mut context) = (0, [0_u8; 256], ptr::null_mut());
        let (mut uuid, opening) = (sys::CUuuid { bytes: [0; 16] }, Opening);
        // SAFETY: each result is written to a variable of its type and size.
        unsafe {
            call!(opening, cuDeviceGet(&mut device, index as i32))?;
            call!(opening, cuDeviceGetName(name.as_mut_ptr().cast(), 255, device))?;
            call!(opening, cuDeviceGetUuid_v2(&mut uuid, device))?;
        }
        let name = CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into();
        let attribute = |which| {
            let mut value = 0;
            // SAFETY: the result is written to an integer.
            unsafe { call!(opening, cuDeviceGetAttribute(&mut value, which, device)) }?;
            Result::<_>::Ok(value as usize)
        };
        let architecture = 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
            + attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        if architecture < OLDEST_ARCHITECTURE {
            let advice =
                format_args!("install a GPU of sm_{OLDEST_ARCHITECTURE} (Ampere) or later");
            return Err(error!(Library, "the {name} is sm_{architecture}: {advice}"));
        }
        let card = Card {
            architecture,
            processors: attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
            shared_memory: attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR)?,
            block_shared_memory: attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?,
            // Earlier drivers cannot capture one in a graph.
            has_dependent_launch: architecture >= 90 && driver_version >= Version(12, 3),
        };
        // SAFETY: the result is written to a pointer.
        as_library(|| unsafe { call!(opening, cuDevicePrimaryCtxRetain(&mut context, device)) })?;
        Ok(Self {
            index,
            name,
            uuid: u128::from_be_bytes(bytemuck::cast(uuid.bytes)),
            card,
            driver_version,
            context: Shared(context),
            sticky_error: OnceCell::new(),
            spares: Mutex::default(),
            blas: OnceCell::new(),
            refuses_cubins: false.into(),
        })
    }

    /// The GPU whose memory `address` is in. None is, until the driver has been loaded.
    #[inline]
    pub fn holding(address: *const u8) -> Option<&'static Self> {
        // What the library lent is known even where the driver no longer answers.
        DRIVER.get().and_then(|_| Lent::gpu_at(address).or_else(|| Self::asking_driver(address)))
    }

    fn asking_driver(address: *const u8) -> Option<&'static Self> {
        Driver::get().ok()?;
        let attribute = |which| {
            let (mut value, address) = (0_u32, address.addr() as u64);
            // SAFETY: both attributes are 32-bit numbers, and any address may be asked about.
            let status =
                unsafe { sys::cuPointerGetAttribute((&raw mut value).cast(), which, address) };
            (status == CUDA_SUCCESS).then_some(value)
        };
        let is_device = |kind: &u32| *kind == CUmemorytype::CU_MEMORYTYPE_DEVICE as u32;
        attribute(CU_POINTER_ATTRIBUTE_MEMORY_TYPE).filter(is_device)?;
        Self::get(attribute(CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL)? as usize).ok()
    }

    /// Makes it the calling thread's GPU, unless it can no longer be used.
    pub fn enter(&self) -> Result<Current> {
        Driver::get()?;
        if let Some(error) = self.sticky_error.get() {
            return Err(error.clone().within("the GPU failed earlier, and needs a new process"));
        }
        // SAFETY: the context is never released.
        unsafe { call!(self, cuCtxPushCurrent_v2(self.context.0)) }.map(|()| Current(PhantomData))
    }

    /// Frees something of its own. If it can no longer be used, that is left to the process's end.
    pub(super) fn release(&self, free: impl FnOnce() -> CUresult) {
        if let Ok(_current) = self.enter() {
            free();
        }
    }

    /// The outcome of a call of the driver's.
    pub(super) fn check(&self, function: &str, status: CUresult) -> Result<()> {
        let is_sticky = matches!(
            status,
            CUDA_ERROR_ECC_UNCORRECTABLE
                | CUDA_ERROR_ILLEGAL_ADDRESS
                | CUDA_ERROR_LAUNCH_TIMEOUT
                | CUDA_ERROR_ASSERT
                | CUDA_ERROR_HARDWARE_STACK_ERROR
                | CUDA_ERROR_ILLEGAL_INSTRUCTION
                | CUDA_ERROR_MISALIGNED_ADDRESS
                | CUDA_ERROR_INVALID_ADDRESS_SPACE
                | CUDA_ERROR_INVALID_PC
                | CUDA_ERROR_LAUNCH_FAILED
        );
        Opening.check(function, status).map_err(|error| match is_sticky {
            true => self.sticky_error.get_or_init(|| error).clone(),
            false => error,
        })
    }

    /// What tells it from all others, as `nvidia-smi` shows it.
    pub fn uuid(&self) -> String {
        let digits = format!("{:032x}", self.uuid);
        format!("GPU-{}", [0..8, 8..12, 12..16, 16..20, 20..32].map(|part| &digits[part]).join("-"))
    }

    /// A GPU that has been opened in this process, if any has.
    pub fn any_open() -> Option<&'static Self> {
        DRIVER.get().and_then(|_| Driver::get().ok())?.gpus.iter().find_map(OnceCell::get)
    }

    /// The bytes of its memory that are in use by any process, and all that it has.
    pub fn memory_use(&self) -> Result<[usize; 2]> {
        let (_current, mut free, mut total) = (self.enter()?, 0, 0);
        // SAFETY: the results are written to integers.
        unsafe { call!(self, cuMemGetInfo_v2(&mut free, &mut total)) }?;
        Ok([total - free, total])
    }
}

/// Checks calls that no context is needed for.
struct Opening;

impl Opening {
    fn check(&self, function: &str, status: CUresult) -> Result<()> {
        match status {
            CUDA_SUCCESS => Ok(()),
            CUDA_ERROR_OUT_OF_MEMORY => Err(error!(OutOfMemory, "the GPU is out of memory")),
            _ => Err(error!(Failure, "the CUDA driver's {function} gave {}", name(status))),
        }
    }
}

impl fmt::Debug for Gpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}
