//! A compiled model.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use super::{Context, Port, Result, files};
use crate::backend::DeviceName;
use crate::error::catching;
use crate::formats::executable::{MAGIC, Source, Trust};
use crate::odla::Compiled;
use crate::tensor::try_with_capacity;

/// A compiled model. Clones and contexts share its weights, on any thread.
#[derive(Clone)]
pub struct Executable {
    pub(super) inner: Arc<Compiled>,
    inputs: Arc<[Port]>,
    /// The argument that each input is.
    pub(super) arguments: Arc<[usize]>,
    outputs: Arc<[Port]>,
}

impl Executable {
    pub(super) fn new(inner: Compiled) -> Self {
        let (ports, statics) = (&inner.model().signature, inner.model().statics());
        let arguments: Arc<[_]> =
            (0..ports.arguments.len()).filter(|&at| !statics.has(at)).collect();
        let inputs = arguments.iter().map(|&at| Port::of(&ports.arguments[at])).collect();
        let outputs = ports.outputs.iter().map(Port::of).collect();
        Self { inner: Arc::new(inner), inputs, arguments, outputs }
    }

    /// Maps a stored executable. While it is in use, the file may be deleted, or replaced by
    /// [`Executable::store`], but must not be written to.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Self::map(path.as_ref(), Trust::DataOnly, None)
    }

    /// Like [`Executable::load`], for `"cpu"`, `"cuda"` or `"cuda:N"`, whichever it was compiled for.
    pub fn load_on(path: impl AsRef<Path>, device: &str) -> Result<Self> {
        Self::map(path.as_ref(), Trust::DataOnly, Some(device.parse()?))
    }

    /// Like [`Executable::load`], and loads the extension libraries and TVM modules that the file
    /// holds or names.
    ///
    /// # Safety
    /// The file chooses code that runs in this process, and how it is called. All that
    /// [`Computation::load_extension`] and [`Computation::load_tvm`] ask must hold for it.
    ///
    /// [`Computation::load_extension`]: crate::Computation::load_extension
    /// [`Computation::load_tvm`]: crate::Computation::load_tvm
    #[expect(unsafe_code, reason = "runs foreign code")]
    pub unsafe fn load_trusted(path: impl AsRef<Path>) -> Result<Self> {
        Self::map(path.as_ref(), Trust::Code, None)
    }

    /// [`Executable::load_trusted`] and [`Executable::load_on`] in one.
    ///
    /// # Safety
    /// As for the former.
    #[expect(unsafe_code, reason = "runs foreign code")]
    pub unsafe fn load_trusted_on(path: impl AsRef<Path>, device: &str) -> Result<Self> {
        Self::map(path.as_ref(), Trust::Code, Some(device.parse()?))
    }

    fn map(path: &Path, trust: Trust, device: Option<DeviceName>) -> Result<Self> {
        files::claim_input(path, "the model")?;
        catching(|| Compiled::load_file(path, trust, device).map(Self::new))
    }

    /// Loads a stored executable from memory, which is copied.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        catching(|| Compiled::load(Source::Borrowed(bytes), Trust::DataOnly, None).map(Self::new))
    }

    /// Whether `path` is a file that begins as a stored executable does.
    pub fn is_stored(path: impl AsRef<Path>) -> bool {
        let (path, mut start) = (path.as_ref(), [0; MAGIC.len()]);
        let mut read = || File::open(path)?.read_exact(&mut start);
        path.is_file() && read().is_ok() && start == MAGIC
    }

    /// Stores it at `path`, whole or not at all, as [`files::write`] does.
    pub fn store(&self, path: impl AsRef<Path>) -> Result<()> {
        files::claim_output(&path)?;
        catching(|| self.inner.image()?.write_file(path.as_ref()))
    }

    /// What [`Executable::store`] would write.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        catching(|| {
            let image = self.inner.image()?;
            let mut bytes = try_with_capacity(image.size()?)?;
            bytes.resize(image.size()?, 0);
            image.write_bytes(&mut bytes).map(|()| bytes)
        })
    }

    /// The same model behind another executor, with the keys that a JSON object has, such as
    /// `{"execution_mode": "parallel"}`. A key that would change the compiled model is refused.
    pub fn configured(&self, json: &str) -> Result<Self> {
        catching(|| self.inner.configured(json.as_bytes()).map(Self::new))
    }

    /// What the model takes, without the static arguments that were stored with it.
    pub fn inputs(&self) -> &[Port] {
        &self.inputs
    }

    /// What the model gives.
    pub fn outputs(&self) -> &[Port] {
        &self.outputs
    }

    /// The keys and values that the model's file has, such as the names of its classes.
    pub fn metadata(&self) -> impl ExactSizeIterator<Item = (&str, &str)> {
        self.inner.model().signature.metadata.iter()
    }

    /// The most threads that work on one run.
    pub fn threads(&self) -> usize {
        self.inner.model().program.options().threads
    }

    /// What it was compiled for: `cpu`, or a GPU's `cuda:N` and its model.
    pub fn device(&self) -> String {
        self.inner.model().program.options().device_description()
    }

    /// The compilation info, as JSON: the steps, the tensors, the edges and the sizes.
    ///
    /// Where sizes are open, the steps are those that were planned last.
    pub fn info(&self) -> Result<String> {
        catching(|| self.inner.info())
    }

    /// A context for running the model, with no input bound.
    pub fn context(&self) -> Context {
        Context::new(self.clone())
    }
}

impl fmt::Debug for Executable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { inputs, outputs, .. } = self;
        f.debug_struct("Executable").field("inputs", inputs).field("outputs", outputs).finish()
    }
}
