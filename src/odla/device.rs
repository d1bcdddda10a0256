//! The CPU as a device: what it is, and how busy.

use std::ffi::{CStr, CString};
use std::hash::{DefaultHasher, Hash, Hasher};

use super::handle::Object;
use crate::error::{Result, error};
use crate::serve::Tasks;
use crate::session::c_string;
use crate::sys::Mutex;
use crate::sys::machine::{self, Memory, Ticks};

/// This CPU. Its strings live as long as it does.
pub struct Device {
    model: CString,
    fingerprint: CString,
    kernel: CString,
    /// The reading that the next answer about utilisation is measured from.
    load: Mutex<Load>,
    pub tasks: Tasks,
}

impl Object for Device {
    const KIND: &str = "a device";
}

/// A reading, and the share that was last worked out from it.
#[derive(Clone, Copy, Default)]
struct Load {
    ticks: Ticks,
    share: f32,
}

impl Device {
    pub fn new() -> Self {
        let model = machine::cpu_name();
        let mut hasher = DefaultHasher::new();
        (&model, machine::host_name()).hash(&mut hasher);
        Self {
            model: c_string(model),
            fingerprint: c_string(format_args!("{:016x}", hasher.finish())),
            kernel: c_string(machine::kernel_release()),
            load: Mutex::default(),
            tasks: Tasks::default(),
        }
    }

    /// The name that the CPU gives itself.
    pub fn model(&self) -> &CStr {
        &self.model
    }

    /// Sixteen characters that depend on the host's name and the CPU's model.
    pub fn fingerprint(&self) -> &CStr {
        &self.fingerprint
    }

    /// The release of the operating system's kernel.
    pub fn kernel(&self) -> &CStr {
        &self.kernel
    }

    /// The share of the time that the cores were busy since the last call, or else since boot.
    pub fn utilisation(&self) -> Result<f32> {
        let now = machine::ticks().map_err(|cause| error!(Failure, "{cause}"))?;
        let mut load = self.load.lock();
        let Ticks { busy, total } = load.ticks;
        if now.total > total {
            let share = now.busy.saturating_sub(busy) as f32 / (now.total - total) as f32;
            *load = Load { ticks: now, share: share.min(1.0) };
        }
        Ok(load.share)
    }

    /// How much memory the machine has, and how much of it cannot be reclaimed.
    pub fn memory(&self) -> Result<Memory> {
        machine::memory().map_err(|cause| error!(Failure, "{cause}"))
    }
}
