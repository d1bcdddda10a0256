//! A thread's floating-point modes: how it rounds, what it traps on, and whether it has denormals.

use std::cell::Cell;
use std::marker::PhantomData;

thread_local! {
    /// The modes that [`FloatMode::leave_host`] has put aside, unless they are IEEE's.
    static HOST: Cell<Option<FloatMode>> = const { Cell::new(None) };
}

/// A setting of the floating-point modes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FloatMode(register::Bits);

impl FloatMode {
    /// Rounds to nearest, traps on nothing and has denormals. Workers are in this mode, so results
    /// do not depend on which thread computed them if the caller is too.
    pub const IEEE: Self = Self(register::IEEE);
    /// Likewise, but denormals are zero. It is for sums of products alone, which take some
    /// processors a hundred times as long with them.
    pub(crate) const FLUSHING: Self = Self(register::IEEE | register::FLUSH);

    /// The mode of the calling thread.
    #[inline]
    pub fn current() -> Self {
        Self(register::read() & register::MODES)
    }

    /// The mode in which the host's code called ours on this thread.
    #[inline]
    pub fn of_host() -> Self {
        HOST.get().unwrap_or_else(Self::current)
    }

    /// Puts the calling thread in this mode, while the result lives.
    #[inline]
    pub fn enter(self) -> FloatModeGuard {
        FloatModeGuard { mode: self.set(), host: None, thread_bound: PhantomData }
    }

    /// Enters [`Self::IEEE`] on the way from the host's code to ours.
    #[inline]
    pub fn leave_host() -> FloatModeGuard {
        let mut guard = Self::IEEE.enter();
        if guard.mode != Self::IEEE {
            guard.host = Some(HOST.replace(Some(guard.mode)));
        }
        guard
    }

    /// Calls the host's code in the host's mode. Whatever that does to the mode is undone.
    #[inline]
    pub fn call_host<R>(call: impl FnOnce() -> R) -> R {
        let mut guard = Self::of_host().enter();
        guard.host = Some(HOST.take());
        call()
    }

    /// Gives the mode that it replaces.
    #[inline]
    fn set(self) -> Self {
        let before = register::read();
        if before & register::MODES != self.0 {
            register::write(before & !register::MODES | self.0);
        }
        Self(before & register::MODES)
    }
}

/// Restores a thread's mode when it is dropped.
#[derive(Debug)]
#[must_use = "the mode lasts only while the guard lives"]
pub struct FloatModeGuard {
    mode: FloatMode,
    /// What [`HOST`] was, if it has been changed.
    host: Option<Option<FloatMode>>,
    thread_bound: PhantomData<*const ()>,
}

impl Drop for FloatModeGuard {
    #[inline]
    fn drop(&mut self) {
        self.mode.set();
        if let Some(host) = self.host {
            HOST.set(host);
        }
    }
}

/// MXCSR.
#[cfg(target_arch = "x86_64")]
mod register {
    use std::arch::asm;

    pub type Bits = u32;
    /// Everything but the sticky exception flags.
    pub const MODES: Bits = 0xffc0;
    /// All exceptions masked.
    pub const IEEE: Bits = 0x1f80;
    /// Flush to zero, and denormals are zero.
    pub const FLUSH: Bits = 0x8000 | 0x40;

    #[inline]
    pub fn read() -> Bits {
        let mut bits = 0;
        // SAFETY: stores four bytes to a local.
        unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut bits, options(nostack, preserves_flags)) };
        bits
    }

    #[inline]
    pub fn write(bits: Bits) {
        // SAFETY: no reserved bit is set, and no memory access here depends on a denormal.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const bits, options(nostack)) };
    }
}

/// FPCR.
#[cfg(target_arch = "aarch64")]
mod register {
    use std::arch::asm;

    pub type Bits = u64;
    /// Flush to zero, the rounding mode and the trap enables.
    pub const MODES: Bits = FLUSH | 0b11 << 22 | 0x9f00;
    pub const IEEE: Bits = 0;
    pub const FLUSH: Bits = 1 << 24;

    #[inline]
    pub fn read() -> Bits {
        let bits;
        // SAFETY: reads a register that user code may read.
        unsafe { asm!("mrs {}, fpcr", out(reg) bits, options(nostack, preserves_flags)) };
        bits
    }

    #[inline]
    pub fn write(bits: Bits) {
        // SAFETY: no reserved bit is changed, and no memory access here depends on a denormal.
        unsafe { asm!("msr fpcr, {}", in(reg) bits, options(nostack)) };
    }
}

/// Elsewhere every thread keeps the modes that it has.
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod register {
    pub type Bits = u32;
    pub const MODES: Bits = 0;
    pub const IEEE: Bits = 0;
    pub const FLUSH: Bits = 0;

    pub fn read() -> Bits {
        0
    }

    pub fn write(_: Bits) {}
}
