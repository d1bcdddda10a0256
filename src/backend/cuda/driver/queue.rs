//! CUDA's streams and graphs. Their GPU must be [entered](Gpu::enter) while they are used.

use std::time::Duration;
use std::{mem, ptr};

use cudarc::driver::sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
use cudarc::driver::sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
use cudarc::driver::sys::{
    self, CUevent, CUevent_st, CUgraphExec_st, CUresult, CUstream_flags, CUstream_st,
};

use super::{Function, Gpu, Shared, call};
use crate::error::{Result, catch_panic, error};

/// The sizes of a launch.
#[derive(Clone, Copy, Debug)]
pub struct Geometry {
    pub blocks: usize,
    /// In each block.
    pub threads: usize,
    /// The bytes of dynamic shared memory of each block.
    pub shared: usize,
}

/// A CUDA stream: work that runs in its order.
#[derive(Debug)]
pub struct Queue {
    pub(super) gpu: &'static Gpu,
    pub(super) stream: Shared<CUstream_st>,
}

/// Captured work, which one launch repeats.
#[derive(Debug)]
pub struct GraphExec(&'static Gpu, Shared<CUgraphExec_st>);

struct Event(&'static Gpu, Shared<CUevent_st>);

impl Queue {
    /// One whose work follows that of the default stream, such as the host's own `cudaMemcpy`.
    pub fn new(gpu: &'static Gpu) -> Result<Self> {
        Self::with_flags(gpu, CUstream_flags::CU_STREAM_DEFAULT)
    }

    fn with_flags(gpu: &'static Gpu, flags: CUstream_flags) -> Result<Self> {
        let mut stream = ptr::null_mut();
        // SAFETY: the result is written to a pointer.
        unsafe { call!(gpu, cuStreamCreate(&mut stream, flags as u32)) }?;
        Ok(Self { gpu, stream: Shared(stream) })
    }

    /// Starts a copy.
    ///
    /// # Safety
    /// Both addresses are valid for `size` bytes, until the queue has been synchronised.
    pub unsafe fn copy(&self, to: u64, from: u64, size: usize) -> Result<()> {
        // SAFETY: the caller's contract.
        unsafe { call!(self.gpu, cuMemcpyAsync(to, from, size, self.stream.0)) }
    }

    /// Starts a kernel, which `is_dependent` if it may start before the one before it has ended.
    ///
    /// # Safety
    /// `arguments` are the fields of its one parameter, and all that they point to stays valid.
    pub unsafe fn launch(
        &self,
        function: &Function,
        geometry: Geometry,
        arguments: &[u64],
        is_dependent: bool,
    ) -> Result<()> {
        // SAFETY: an attribute of zeros is one that the driver ignores.
        let mut attribute: sys::CUlaunchAttribute = unsafe { mem::zeroed() };
        attribute.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
        attribute.value.programmaticStreamSerializationAllowed = 1;
        let config = sys::CUlaunchConfig {
            gridDimX: geometry.blocks as u32,
            gridDimY: 1,
            gridDimZ: 1,
            blockDimX: geometry.threads as u32,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: geometry.shared as u32,
            hStream: self.stream.0,
            attrs: &mut attribute,
            numAttrs: (is_dependent && self.gpu.card.has_dependent_launch).into(),
        };
        let (function, mut parameter) = (function.handle.0, arguments.as_ptr().cast_mut().cast());
        // SAFETY: the caller's contract.
        unsafe {
            call!(self.gpu, cuLaunchKernelEx(&config, function, &mut parameter, ptr::null_mut()))
        }
    }

    /// Waits for all its work.
    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: the stream lives.
        unsafe { call!(self.gpu, cuStreamSynchronize(self.stream.0)) }
    }

    /// Runs what `enqueue` starts, and gives the time that the GPU took for it.
    pub fn time(&self, enqueue: impl FnOnce() -> Result<()>) -> Result<Duration> {
        type Elapsed = unsafe extern "C" fn(*mut f32, CUevent, CUevent) -> CUresult;
        let start = Event::record(self)?;
        enqueue()?;
        let (end, mut milliseconds) = (Event::record(self)?, 0.0);
        self.synchronize()?;
        // SAFETY: that is the function's type. `cudarc` has only the form of newer drivers.
        let status = unsafe {
            let elapsed = sys::culib().get::<Elapsed>("cuEventElapsedTime");
            elapsed.map_err(|cause| error!(Library, "{cause}"))?(
                &mut milliseconds,
                start.1.0,
                end.1.0,
            )
        };
        self.gpu.check("cuEventElapsedTime", status)?;
        Ok(Duration::from_secs_f32(milliseconds.max(0.0) / 1e3))
    }

    /// Starts captured work.
    ///
    /// # Safety
    /// The kernels that were captured, and all that their arguments point to, are still there.
    pub unsafe fn replay(&self, graph: &GraphExec) -> Result<()> {
        // SAFETY: the caller's contract.
        unsafe { call!(self.gpu, cuGraphLaunch(graph.1.0, self.stream.0)) }
    }
}

impl GraphExec {
    /// Captures what `enqueue` starts on the queue that it is given. Nothing runs.
    pub fn capture(gpu: &'static Gpu, enqueue: impl FnOnce(&Queue) -> Result<()>) -> Result<Self> {
        // While a blocking stream captures, the host's other threads could not use the default one.
        let queue = Queue::with_flags(gpu, CUstream_flags::CU_STREAM_NON_BLOCKING)?;
        let (stream, mut graph, mut own) = (queue.stream.0, ptr::null_mut(), ptr::null_mut());
        // SAFETY: the stream lives, results are written to pointers, and the graph is destroyed once.
        unsafe {
            call!(gpu, cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL))?;
            let enqueued = catch_panic(|| enqueue(&queue));
            let ended = call!(gpu, cuStreamEndCapture(stream, &mut graph));
            let made = enqueued.and(ended);
            let made =
                made.and_then(|()| call!(gpu, cuGraphInstantiateWithFlags(&mut own, graph, 0)));
            if !graph.is_null() {
                sys::cuGraphDestroy(graph);
            }
            made.map(|()| Self(gpu, Shared(own)))
        }
    }
}

impl Event {
    fn record(Queue { gpu, stream }: &Queue) -> Result<Self> {
        let mut event = ptr::null_mut();
        // SAFETY: the result is written to a pointer, and the stream lives.
        unsafe {
            call!(gpu, cuEventCreate(&mut event, 0))?;
            let own = Self(gpu, Shared(event));
            call!(gpu, cuEventRecord(event, stream.0)).map(|()| own)
        }
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // SAFETY: the handle is not used again.
        self.gpu.release(|| unsafe { sys::cuStreamDestroy_v2(self.stream.0) });
    }
}

impl Drop for GraphExec {
    fn drop(&mut self) {
        // SAFETY: the handle is not used again.
        self.0.release(|| unsafe { sys::cuGraphExecDestroy(self.1.0) });
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the handle is not used again.
        self.0.release(|| unsafe { sys::cuEventDestroy_v2(self.1.0) });
    }
}
