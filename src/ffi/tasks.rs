//! Tasks: functions of the caller's, run at once or in the background.

use std::sync::atomic::{AtomicPtr, Ordering};
use std::{mem, ptr};

use crate::sys::{FloatMode, Lazy};

use super::abi::odla_status::ODLA_SUCCESS;
use super::abi::*;
use super::boundary::{boundary, producing};
use super::convert::{self, AsHandle, check_optional};
use crate::error::{Result, invalid};
use crate::odla::Device;
use crate::serve::Tasks;

/// The caller's `odla_async_executor`, or NULL.
static EXECUTOR: AtomicPtr<()> = AtomicPtr::new(ptr::null_mut());

/// The tasks that name no device.
static WITHOUT_DEVICE: Lazy<Tasks> = Lazy::new(Tasks::default);

/// A task that has been checked.
struct Call {
    function: unsafe extern "C" fn(odla_device, odla_values, odla_values),
    device: odla_device,
    task: odla_task,
    /// That of whoever asked for it.
    mode: FloatMode,
}

// SAFETY: its pointers are handles, which are numbers.
unsafe impl Send for Call {}

impl Call {
    fn new(device: odla_device, task: odla_task) -> Result<Self> {
        check_optional::<Device>(device)?;
        for list in [&task.inputs, &task.outputs] {
            convert::listed(&list.values, list.size)?;
        }
        let function = task.func.ok_or_else(|| invalid!("expected a function, found NULL"))?;
        Ok(Self { function, device, task, mode: FloatMode::of_host() })
    }

    unsafe fn run(self) {
        let _mode = self.mode.enter();
        // SAFETY: the caller vouches for the function.
        FloatMode::call_host(|| unsafe {
            (self.function)(self.device, self.task.inputs, self.task.outputs)
        });
    }
}

/// Calls a task's function on the calling thread. `device` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_RunTask(device: odla_device, task: odla_task) -> odla_status {
    // SAFETY: the function is the caller's.
    boundary("odla_RunTask", || Call::new(device, task).map(|call| unsafe { call.run() }))
}

/// Hands a task to the executor of `odla_SetAsyncExecutor`, and returns what that returns.
///
/// Without one, a device runs its tasks in their order on a thread of its own, and
/// `odla_DestroyDevice` waits for them. The tasks with a NULL device share one thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_RunTaskAsync(device: odla_device, task: odla_task) -> odla_status {
    let start = || {
        let (call, executor) = (Call::new(device, task)?, EXECUTOR.load(Ordering::Acquire));
        // SAFETY: the pointer is NULL or was made from an `odla_async_executor`.
        if let Some(executor) = unsafe { mem::transmute::<*mut (), odla_async_executor>(executor) }
        {
            // SAFETY: the executor is the caller's.
            return Ok(FloatMode::call_host(|| unsafe {
                executor(Some(odla_RunTask), device, task)
            }));
        }
        // SAFETY: the function is the caller's.
        let run = move || unsafe { call.run() };
        match device.is_null() {
            true => WITHOUT_DEVICE.submit(run)?,
            false => device.get::<Device>()?.tasks.submit(run)?,
        }
        Ok(ODLA_SUCCESS)
    };
    producing("odla_RunTaskAsync", start).unwrap_or_else(|status| status)
}

/// Makes `odla_RunTaskAsync` hand its tasks to `executor`. NULL brings back the library's threads.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_SetAsyncExecutor(executor: odla_async_executor) -> odla_status {
    EXECUTOR.store(executor.map_or(ptr::null_mut(), |run| run as *mut ()), Ordering::Release);
    ODLA_SUCCESS
}
