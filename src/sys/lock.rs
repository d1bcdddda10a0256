//! Locks that are held for long: a fork does not wait for them, and a child takes them over.

#![expect(unsafe_code, reason = "a lock hands out its value")]

use std::cell::UnsafeCell;
use std::convert::Infallible;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::time::Duration;
use std::{fmt, mem};

use super::fork::has_survived;
use super::{Condvar, Mutex, this_thread, without_forks};

/// A lock whose holder may take any time, and call the host's code.
#[derive(Default)]
pub struct Lock<T> {
    state: Mutex<State>,
    is_free: Condvar,
    value: UnsafeCell<T>,
}

#[derive(Default)]
struct State {
    holder: Option<u64>,
    /// Whether the holder has borrowed the value mutably.
    is_changing: bool,
    is_awaited: bool,
}

// SAFETY: only the holder reaches the value.
unsafe impl<T: Send> Sync for Lock<T> {}

/// Holds a [`Lock`], to whose value it dereferences.
pub struct LockGuard<'a, T> {
    lock: &'a Lock<T>,
    is_changing: bool,
    /// It stays on the thread that the lock knows as its holder.
    _thread: PhantomData<*mut T>,
}

impl<T> Lock<T> {
    pub const fn new(value: T) -> Self {
        let state = Mutex::new(State { holder: None, is_changing: false, is_awaited: false });
        Self { state, is_free: Condvar::new(), value: UnsafeCell::new(value) }
    }

    /// Waits for any holder in this process. If a fork has left the holder behind while it was
    /// changing the value, that is leaked and `replacement` gives another.
    pub fn lock_or(&self, replacement: impl FnOnce() -> T) -> LockGuard<'_, T> {
        let mut state = self.state.lock();
        while state.holder.is_some_and(has_survived) {
            state.is_awaited = true;
            state = self.is_free.wait(state, Duration::MAX);
        }
        if state.is_changing {
            // SAFETY: no thread of this process holds the lock, and the old value is not read.
            unsafe { self.value.get().write(replacement()) };
        }
        (state.holder, state.is_changing) = (Some(this_thread()), false);
        LockGuard { lock: self, is_changing: false, _thread: PhantomData }
    }

    /// Like [`Lock::lock_or`], where the default will do as a replacement.
    pub fn lock(&self) -> LockGuard<'_, T>
    where
        T: Default,
    {
        self.lock_or(T::default)
    }
}

impl<T> Deref for LockGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: this is the holder.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T> DerefMut for LockGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        if !mem::replace(&mut self.is_changing, true) {
            self.lock.state.lock().is_changing = true;
        }
        // SAFETY: this is the holder.
        unsafe { &mut *self.lock.value.get() }
    }
}

impl<T> Drop for LockGuard<'_, T> {
    fn drop(&mut self) {
        let State { is_awaited, .. } = mem::take(&mut *self.lock.state.lock());
        if is_awaited {
            self.lock.is_free.notify_all();
        }
    }
}

/// A cell that is filled once, and read without a lock. If a fork comes while a thread is making
/// the value, the child makes its own.
pub struct OnceCell<T> {
    value: once_cell::sync::OnceCell<T>,
    making: Lock<()>,
}

impl<T> OnceCell<T> {
    pub const fn new() -> Self {
        Self { value: once_cell::sync::OnceCell::new(), making: Lock::new(()) }
    }

    #[inline]
    pub fn get(&self) -> Option<&T> {
        self.value.get()
    }

    /// The value, which one thread makes while others wait.
    #[inline]
    pub fn get_or_init(&self, make: impl FnOnce() -> T) -> &T {
        let Ok(value) = self.get_or_try_init(|| Ok::<_, Infallible>(make()));
        value
    }

    /// Like [`OnceCell::get_or_init`]. After an error it is still empty.
    #[inline]
    pub fn get_or_try_init<E>(&self, make: impl FnOnce() -> Result<T, E>) -> Result<&T, E> {
        self.get().map_or_else(|| self.init(make), Ok)
    }

    #[cold]
    fn init<E>(&self, make: impl FnOnce() -> Result<T, E>) -> Result<&T, E> {
        let _making = self.making.lock();
        let fill = |value| without_forks(|| self.value.get_or_init(|| value));
        self.get().map_or_else(|| make().map(fill), Ok)
    }
}

impl<T> Default for OnceCell<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T: fmt::Debug> fmt::Debug for OnceCell<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.value.fmt(f)
    }
}

/// A static that is made on first use, in a [`OnceCell`].
pub struct Lazy<T>(OnceCell<T>, fn() -> T);

impl<T> Lazy<T> {
    pub const fn new(make: fn() -> T) -> Self {
        Self(OnceCell::new(), make)
    }
}

impl<T> Deref for Lazy<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        self.0.get_or_init(self.1)
    }
}
