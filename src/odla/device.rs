//! The CPU as a device: what it is, and how busy.

use std::ffi::CString;
use std::hash::{DefaultHasher, Hash, Hasher};

use super::handle::Object;
use crate::error::{Result, error};
use crate::serve::Tasks;
use crate::session::c_string;
use crate::sys::Mutex;
use crate::sys::machine::{self, Memory, Ticks};

/// This CPU. Its strings live as long as it does.
pub struct Device {
    /// The name that it gives itself.
    pub model: CString,
    /// Sixteen characters that depend on the host's name and the CPU's model.
    pub fingerprint: CString,
    /// The release of the operating system's kernel.
    pub kernel: CString,
    /// The reading that the next answer about utilisation is measured from, and the last answer.
    load: Mutex<(Ticks, f32)>,
    pub tasks: Tasks,
}

impl Object for Device {
    const KIND: &str = "a device";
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

    /// The share of the time that the cores were busy since the last call, or else since boot.
    pub fn utilisation(&self) -> Result<f32> {
        let now = machine::ticks().map_err(|cause| error!(Failure, "{cause}"))?;
        let (last, share) = &mut *self.load.lock();
        if now.total > last.total {
            *share = now.busy.saturating_sub(last.busy) as f32 / (now.total - last.total) as f32;
            *last = now;
        }
        Ok(share.min(1.0))
    }

    /// How much memory the machine has, and how much of it cannot be reclaimed.
    pub fn memory(&self) -> Result<Memory> {
        machine::memory().map_err(|cause| error!(Failure, "{cause}"))
    }
}
