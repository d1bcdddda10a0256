//! What the system says of this machine: its names, its memory and how busy it is.

use std::env::consts::ARCH;
use std::{fs, io};

/// The name that the CPU gives itself.
pub fn cpu_name() -> String {
    field(&read("/proc/cpuinfo").unwrap_or_default(), "model name").unwrap_or(ARCH).into()
}

/// The model of the CPU. Virtual machines give one name to many, so its numbers are part of it.
pub fn cpu_identity() -> String {
    let cpuinfo = read("/proc/cpuinfo").unwrap_or_default();
    let names = ["model name", "cpu family", "model", "CPU implementer", "CPU part"];
    let parts = names.into_iter().filter_map(|name| field(&cpuinfo, name));
    [ARCH].into_iter().chain(parts).collect::<Vec<_>>().join(" ")
}

/// The host's name, as a line of text.
pub fn host_name() -> String {
    read("/proc/sys/kernel/hostname").unwrap_or_default()
}

/// The release of the operating system's kernel.
pub fn kernel_release() -> String {
    read("/proc/sys/kernel/osrelease").unwrap_or_default().trim().into()
}

/// The clock ticks of all cores since boot.
#[derive(Clone, Copy, Default)]
pub struct Ticks {
    pub busy: u64,
    pub total: u64,
}

pub fn ticks() -> io::Result<Ticks> {
    let stat = read("/proc/stat")?;
    // user, nice, system, idle, iowait, irq, softirq and steal.
    let ticks: Vec<u64> = stat.split_whitespace().skip(1).take(8).flat_map(str::parse).collect();
    let total = ticks.iter().sum();
    Ok(Ticks { busy: total - ticks.iter().skip(3).take(2).sum::<u64>(), total })
}

/// The machine's memory, in bytes.
pub struct Memory {
    pub total: i64,
    /// What cannot be reclaimed.
    pub used: i64,
}

pub fn memory() -> io::Result<Memory> {
    let meminfo = read("/proc/meminfo")?;
    let bytes = |name| {
        let kib = field(&meminfo, name).and_then(|f| f.strip_suffix(" kB")?.parse::<i64>().ok());
        kib.map(|kib| kib * 1024)
            .ok_or_else(|| io::Error::other(format!("/proc/meminfo lacks {name}")))
    };
    let total = bytes("MemTotal")?;
    Ok(Memory { total, used: total - bytes("MemAvailable")? })
}

fn read(path: &str) -> io::Result<String> {
    fs::read_to_string(path)
        .map_err(|cause| io::Error::other(format!("cannot read {path}: {cause}")))
}

/// The value in the first line of the form `name: value`.
fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    let mut fields = text.lines().filter_map(|line| line.split_once(':'));
    fields.find(|(key, _)| key.trim() == name).map(|(_, value)| value.trim())
}
