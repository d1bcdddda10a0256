//! A model before it is compiled.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Executable, Port, Result, files};
use crate::backend::external::registry;
use crate::error::catching;
use crate::formats::{onnx, tvm};
use crate::graph::{Graph, Metadata};
use crate::odla::{self, Handle, TuningListener, singleton};
use crate::session::Signature;

/// A model that has been loaded, and can be configured and compiled.
///
/// It starts with the configuration that `ODLA_CONFIG` names, and is never the current computation
/// of the C API.
pub struct Computation {
    handle: Handle,
    inner: Arc<odla::Computation>,
    inputs: Vec<Port>,
    defaults: Vec<Port>,
    outputs: Vec<Port>,
    metadata: Metadata,
}

impl Computation {
    /// Loads an ONNX file. External data is looked for beside it.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        catching(|| Self::new(|| onnx::load_file(path.as_ref())))
    }

    /// Loads an ONNX model from memory.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        catching(|| Self::new(|| onnx::load_bytes(bytes)))
    }

    /// Loads a module of TVM's graph executor.
    ///
    /// The inputs are those that `params` does not hold. The outputs are `output0`, `output1` and
    /// so on.
    ///
    /// # Safety
    /// The library's code runs in this process, now and whenever the model does. It must be sound,
    /// and `graph` must call each function with the tensors that it was compiled for.
    #[expect(unsafe_code, reason = "runs foreign code")]
    pub unsafe fn load_tvm(graph: &Path, library: &Path, params: Option<&Path>) -> Result<Self> {
        catching(|| Self::new(|| tvm::load(graph, library, params)))
    }

    /// Registers the kernels of an extension library, for all models that are loaded later.
    ///
    /// # Safety
    /// The library's code runs in this process, now and whenever a model uses one of its kernels.
    /// It must be sound, and keep to what `odlax_kernel.h` asks of a kernel.
    #[expect(unsafe_code, reason = "runs foreign code")]
    pub unsafe fn load_extension(library: impl AsRef<Path>) -> Result<()> {
        files::claim_input(&library, "the library")?;
        catching(|| registry::load_extension(library.as_ref()))
    }

    fn new(read: impl FnOnce() -> Result<Graph>) -> Result<Self> {
        let handle = singleton::adopt(read)?;
        let inner = handle.get::<odla::Computation>()?;
        let mut computation = Self {
            handle,
            inner,
            inputs: Vec::new(),
            defaults: Vec::new(),
            outputs: Vec::new(),
            metadata: Metadata::default(),
        };
        computation.list_ports();
        Ok(computation)
    }

    fn list_ports(&mut self) {
        let Signature { arguments, defaults, outputs, metadata, .. } =
            self.inner.builder().signature();
        [self.inputs, self.defaults, self.outputs] = [arguments, defaults, outputs]
            .map(|all| all.iter().map(|port| Port::of(port, &metadata)).collect());
        self.metadata = metadata;
    }

    /// What the model takes.
    pub fn inputs(&self) -> &[Port] {
        &self.inputs
    }

    /// The further inputs that have [a default](Executable::defaults).
    pub fn defaults(&self) -> &[Port] {
        &self.defaults
    }

    /// What the model gives.
    pub fn outputs(&self) -> &[Port] {
        &self.outputs
    }

    /// The keys and values that the model's file has, such as the names of its classes.
    pub fn metadata(&self) -> impl ExactSizeIterator<Item = (&str, &str)> {
        self.metadata.pairs.iter()
    }

    /// Sets the configuration keys that a JSON object has, such as `{"threads": 2}`, and keeps the
    /// others. After an error, none has changed. `extensions` is refused: see
    /// [`Computation::load_extension`].
    pub fn configure(&mut self, json: &str) -> Result<()> {
        catching(|| self.inner.read_config(json.as_bytes(), false).map(|()| self.list_ports()))
    }

    /// The `mode` of tuning that is configured, such as `"use_cache"`.
    pub fn tuning_mode(&self) -> &'static str {
        self.inner.settings().config.build.tuning.mode.name()
    }

    /// The `cache_file` of tuning that is configured.
    pub fn tuning_cache_file(&self) -> Option<PathBuf> {
        self.inner.settings().config.build.tuning.cache_file
    }

    /// Has tuning call `listen(node, done, total)` before it times the candidates for a node.
    ///
    /// `done` counts the nodes before it, of `total` in one sweep over the model. There is a sweep
    /// for the weights, and one for each plan.
    pub fn on_tuning(
        &mut self,
        listen: impl Fn(&str, usize, usize) + Send + Sync + 'static,
    ) -> Result<()> {
        let listener = TuningListener(Arc::new(move |at| listen(at.node, at.done, at.total)));
        self.inner.configure(|settings| settings.tuning_listener = Some(listener))
    }

    /// Optimises the model and packs its weights.
    pub fn compile(self) -> Result<Executable> {
        catching(|| self.inner.compiled(None).cloned().map(Executable::new))
    }
}

impl Drop for Computation {
    fn drop(&mut self) {
        // It fails only for a stale handle, and nothing else has this one.
        let _ = singleton::destroy(self.handle);
    }
}

impl fmt::Debug for Computation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { inputs, outputs, .. } = self;
        f.debug_struct("Computation").field("inputs", inputs).field("outputs", outputs).finish()
    }
}
