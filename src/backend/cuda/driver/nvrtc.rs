//! NVRTC, which compiles CUDA C.

use std::ffi::{CString, c_char};
use std::ptr;

use cudarc::nvrtc::sys::nvrtcResult::{self, NVRTC_ERROR_OUT_OF_MEMORY, NVRTC_SUCCESS};
use cudarc::nvrtc::sys::{self, nvrtcProgram};

use super::{Gpu, OLDEST, Version, libraries};
use crate::error::{Result, error};
use crate::sys::OnceCell;

/// The loaded compiler.
pub struct Nvrtc {
    pub version: Version,
    /// Those that it knows, such as 90.
    architectures: Vec<i32>,
}

/// A source, and then what it compiles to.
struct Program(nvrtcProgram);

impl Nvrtc {
    /// The compiler, if one is installed.
    pub fn get(gpu: &Gpu) -> Result<&'static Self> {
        static NVRTC: OnceCell<Nvrtc> = OnceCell::new();
        NVRTC.get_or_try_init(|| Self::load(gpu.driver_version))
    }

    /// How to get a compiler that suits a driver.
    pub fn advice(driver: Version) -> String {
        let package = if driver.0 == 12 { "nvidia-cuda-nvrtc-cu12" } else { "nvidia-cuda-nvrtc" };
        format!("install the CUDA toolkit {driver}, or run pip install '{package}=={driver}.*'")
    }

    fn load(driver: Version) -> Result<Self> {
        libraries::preload("nvrtc", driver);
        let (advice, mut version, mut count) = (Self::advice(driver), Version(0, 0), 0);
        // SAFETY: its initialisers are sound, and each result has the room that it needs.
        unsafe {
            if !sys::is_culib_present() {
                return Err(error!(Library, "NVRTC was not found: {advice}"));
            }
            sys::nvrtcVersion(&mut version.0, &mut version.1);
            if version < OLDEST {
                return Err(error!(Library, "NVRTC {version} is too old: {advice}"));
            }
            sys::nvrtcGetNumSupportedArchs(&mut count);
            let mut architectures = vec![0; count as usize];
            sys::nvrtcGetSupportedArchs(architectures.as_mut_ptr());
            Ok(Self { version, architectures })
        }
    }

    /// The forms of a kernel for `gpu`, best first: a cubin if that can use one, and PTX.
    pub fn compile(&self, source: &str, gpu: &Gpu) -> Result<Vec<Vec<u8>>> {
        let own = gpu.card.architecture as i32;
        let known = self.architectures.iter().copied().filter(|&known| known <= own).max();
        let has_cubin = known == Some(own) && gpu.takes_cubins();
        let kind = if has_cubin { "sm" } else { "compute" };
        let target = format!("-arch={kind}_{}", known.unwrap_or(own));
        // Two nodes round twice. Kernels ask for each fused multiply-add that they want.
        let mut options = vec![&target, "-std=c++17", "-default-device", "-fmad=false", "-w"];
        options.extend((self.version >= Version(12, 4)).then_some("-minimal"));
        options.extend((self.version >= Version(12, 9)).then_some("-no-cache"));
        let c_string = |text: &str| CString::new(text).expect("generated text has no zeros");
        let (source, options) =
            (c_string(source), Vec::from_iter(options.into_iter().map(c_string)));
        let options: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
        let (mut program, none) = (Program(ptr::null_mut()), ptr::null());
        // SAFETY: the strings outlive the calls, and each pair of functions belongs together.
        unsafe {
            let name = c"kernel.cu".as_ptr();
            let mut status =
                sys::nvrtcCreateProgram(&mut program.0, source.as_ptr(), name, 0, none, none);
            if status == NVRTC_SUCCESS {
                status =
                    sys::nvrtcCompileProgram(program.0, options.len() as i32, options.as_ptr());
            }
            if status == NVRTC_ERROR_OUT_OF_MEMORY {
                return Err(error!(OutOfMemory, "NVRTC is out of memory"));
            } else if status != NVRTC_SUCCESS {
                let log = program.read(sys::nvrtcGetProgramLogSize, sys::nvrtcGetProgramLog);
                let log = String::from_utf8_lossy(&log);
                let log = log.trim_end_matches(['\0', '\n']);
                return Err(error!(
                    Failure,
                    "NVRTC {} cannot compile a kernel: {log}", self.version
                ));
            }
            let cubin = has_cubin.then(|| program.read(sys::nvrtcGetCUBINSize, sys::nvrtcGetCUBIN));
            Ok(cubin
                .into_iter()
                .chain([program.read(sys::nvrtcGetPTXSize, sys::nvrtcGetPTX)])
                .collect())
        }
    }
}

impl Program {
    /// # Safety
    /// `fill` writes no more bytes than `size` gives.
    unsafe fn read(
        &self,
        size: unsafe fn(nvrtcProgram, *mut usize) -> nvrtcResult,
        fill: unsafe fn(nvrtcProgram, *mut c_char) -> nvrtcResult,
    ) -> Vec<u8> {
        let mut len = 0;
        // SAFETY: the caller's contract.
        unsafe {
            size(self.0, &mut len);
            let mut bytes = vec![0; len];
            if len > 0 {
                fill(self.0, bytes.as_mut_ptr().cast());
            }
            bytes
        }
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        // SAFETY: the program is not used again, and NVRTC refuses a null one.
        unsafe { sys::nvrtcDestroyProgram(&mut self.0) };
    }
}
