//! The CPU as a device: what it is, and how busy.

use std::ffi::{CStr, CString};
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};

use super::handle::Object;
use super::{Tasks, c_string};
use crate::error::{Result, error};
use crate::sys::Mutex;

/// This CPU. Its strings live as long as it does.
pub(crate) struct Device {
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

/// The clock ticks of all cores since boot, and the share that was last worked out from them.
#[derive(Clone, Copy, Default)]
struct Load {
    busy: u64,
    total: u64,
    share: f32,
}

/// The machine's memory, in bytes.
pub(crate) struct Memory {
    pub total: i64,
    pub used: i64,
}

/// The model of the CPU. Virtual machines give one name to many, so its numbers are part of it.
pub(super) fn cpu_identity() -> String {
    let cpuinfo = read("/proc/cpuinfo").unwrap_or_default();
    let names = ["model name", "cpu family", "model", "CPU implementer", "CPU part"];
    let parts = names.into_iter().filter_map(|name| field(&cpuinfo, name));
    [std::env::consts::ARCH].into_iter().chain(parts).collect::<Vec<_>>().join(" ")
}

impl Device {
    pub fn new() -> Self {
        let text = |path| read(path).unwrap_or_default();
        let cpuinfo = text("/proc/cpuinfo");
        let model = field(&cpuinfo, "model name").unwrap_or(std::env::consts::ARCH);
        let mut hasher = DefaultHasher::new();
        (model, text("/proc/sys/kernel/hostname")).hash(&mut hasher);
        Self {
            model: c_string(model),
            fingerprint: c_string(format_args!("{:016x}", hasher.finish())),
            kernel: c_string(text("/proc/sys/kernel/osrelease").trim()),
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
        let stat = read("/proc/stat")?;
        // user, nice, system, idle, iowait, irq, softirq and steal.
        let ticks: Vec<u64> =
            stat.split_whitespace().skip(1).take(8).flat_map(str::parse).collect();
        let total: u64 = ticks.iter().sum();
        let busy = total - ticks.iter().skip(3).take(2).sum::<u64>();
        let mut load = self.load.lock();
        if total > load.total {
            let share = busy.saturating_sub(load.busy) as f32 / (total - load.total) as f32;
            *load = Load { busy, total, share: share.min(1.0) };
        }
        Ok(load.share)
    }

    /// How much memory the machine has, and how much of it cannot be reclaimed.
    pub fn memory(&self) -> Result<Memory> {
        let meminfo = read("/proc/meminfo")?;
        let bytes = |name| {
            let kib =
                field(&meminfo, name).and_then(|f| f.strip_suffix(" kB")?.parse::<i64>().ok());
            kib.map(|kib| kib * 1024).ok_or_else(|| error!(Failure, "/proc/meminfo lacks {name}"))
        };
        let total = bytes("MemTotal")?;
        Ok(Memory { total, used: total - bytes("MemAvailable")? })
    }
}

fn read(path: &str) -> Result<String> {
    fs::read_to_string(path).map_err(|cause| error!(Failure, "cannot read {path}: {cause}"))
}

/// The value in the first line of the form `name: value`.
fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    let mut fields = text.lines().filter_map(|line| line.split_once(':'));
    fields.find(|(key, _)| key.trim() == name).map(|(_, value)| value.trim())
}
