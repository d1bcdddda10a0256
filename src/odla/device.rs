//! Devices: what each is, how busy, and which one a model runs on.

use std::ffi::CString;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use crossbeam_utils::atomic::AtomicCell;

use super::config::Config;
use super::handle::{Handle, Object};
use crate::backend::DeviceName;
use crate::backend::cuda::Gpu;
use crate::error::{Result, error};
use crate::serve::Tasks;
use crate::session::c_string;
use crate::sys::Mutex;
use crate::sys::machine::{self, Memory, Ticks};

/// The device that was last made current.
static CURRENT: AtomicCell<Handle> = AtomicCell::new(Handle(0));
/// The GPU that was last allocated.
static LATEST_GPU: AtomicCell<Handle> = AtomicCell::new(Handle(0));

/// This CPU, or a GPU. Its strings live as long as it does.
pub struct Device {
    /// Without one, it leaves the choice to the configuration.
    pub name: Option<DeviceName>,
    pub gpu: Option<&'static Gpu>,
    /// The name that it gives itself.
    pub model: CString,
    /// A GPU's UUID, or sixteen characters that depend on the host's name and the CPU's model.
    pub fingerprint: CString,
    /// The version of CUDA that the driver is for, or the release of the operating system's kernel.
    pub driver: CString,
    /// The reading that the next answer about utilisation is measured from, and the last answer.
    load: Mutex<(Ticks, f32)>,
    pub tasks: Tasks,
}

impl Object for Device {
    const KIND: &str = "a device";
}

impl Device {
    /// The handle of a new one.
    pub fn publish(name: Option<DeviceName>) -> Result<Handle> {
        let gpu =
            if let Some(DeviceName::Cuda(index)) = name { Some(Gpu::get(index)?) } else { None };
        let [model, fingerprint, driver] = match gpu {
            Some(gpu) => [gpu.name.clone(), gpu.uuid(), format!("CUDA {}", gpu.driver_version)],
            None => {
                let (model, mut hasher) = (machine::cpu_name(), DefaultHasher::new());
                (&model, machine::host_name()).hash(&mut hasher);
                [model, format!("{:016x}", hasher.finish()), machine::kernel_release()]
            }
        }
        .map(c_string);
        let (load, tasks) = Default::default();
        let handle =
            Handle::new(Arc::new(Self { name, gpu, model, fingerprint, driver, load, tasks }));
        if gpu.is_some() {
            LATEST_GPU.store(handle);
        }
        Ok(handle)
    }

    /// Makes a device current, or none.
    pub fn set_current(handle: Handle) {
        CURRENT.store(handle);
    }

    fn current() -> Option<DeviceName> {
        CURRENT.load().find::<Self>()?.name
    }

    /// The device that the caller wants: the one that a call `named`, or else that of the
    /// configuration, or else the current one.
    pub(super) fn chosen(named: Option<DeviceName>, config: &Config) -> Option<DeviceName> {
        named.or(config.device).or_else(Self::current)
    }

    /// The GPU whose memory callers are given: the current device, or else the last that was allocated.
    pub fn lending_gpu() -> Option<&'static Gpu> {
        CURRENT.load().find::<Self>().or_else(|| LATEST_GPU.load().find())?.gpu
    }

    /// The share of the time that it was busy: lately for a GPU, and else since the last call or
    /// since boot.
    pub fn utilisation(&self) -> Result<f32> {
        if let Some(gpu) = self.gpu {
            return Ok(gpu.readings().utilisation);
        }
        let now = machine::ticks().map_err(|cause| error!(Failure, "{cause}"))?;
        let (last, share) = &mut *self.load.lock();
        if now.total > last.total {
            *share = now.busy.saturating_sub(last.busy) as f32 / (now.total - last.total) as f32;
            *last = now;
        }
        Ok(share.min(1.0))
    }

    /// How much memory it has, and how much of that cannot be reclaimed.
    pub fn memory(&self) -> Result<Memory> {
        let Some(gpu) = self.gpu else {
            return machine::memory().map_err(|cause| error!(Failure, "{cause}"));
        };
        gpu.memory_use().map(|[used, total]| Memory { used: used as i64, total: total as i64 })
    }
}
