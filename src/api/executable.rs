//! A compiled model.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{Context, Header, Port, Result, files};
use crate::backend::DeviceName;
use crate::error::{catching, invalid};
use crate::formats::executable::{MAGIC, Source, Trust};
use crate::odla::Compiled;
use crate::session::{self, Side};
use crate::tensor::try_with_capacity;

/// A compiled model. Clones and contexts share its weights, on any thread.
#[derive(Clone)]
pub struct Executable {
    pub(super) inner: Arc<Compiled>,
    ports: Arc<Ports>,
}

struct Ports {
    /// The inputs followed by the defaults, and the outputs.
    lists: [Vec<Port>; 2],
    /// The first place with each name.
    places: [FxHashMap<String, usize>; 2],
    /// The argument that each input is.
    arguments: Vec<usize>,
}

impl Executable {
    pub(super) fn new(inner: Compiled) -> Self {
        let (own, statics) = (&inner.model().signature, inner.model().statics());
        let arguments: Vec<_> = (0..own.arguments.len()).filter(|&at| !statics.has(at)).collect();
        let inputs = arguments.iter().map(|&at| &own.arguments[at]).chain(&own.defaults);
        let port = |port| Port::of(port, &own.metadata);
        let lists: [Vec<_>; 2] =
            [inputs.map(port).collect(), own.outputs.iter().map(port).collect()];
        let places = lists.each_ref().map(|list| {
            list.iter().enumerate().rev().map(|(at, port)| (port.name().into(), at)).collect()
        });
        Self { inner: inner.into(), ports: Ports { lists, places, arguments }.into() }
    }

    pub(super) fn is_clone_of(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.inner, &other.inner)
    }

    /// The inputs followed by the defaults, or the outputs.
    pub(super) fn ports(&self, side: Side) -> &[Port] {
        &self.ports.lists[side as usize]
    }

    /// The port with a name, and its place among those.
    pub(super) fn find(&self, side: Side, name: &str) -> Result<(usize, &Port)> {
        let found =
            self.ports.places[side as usize].get(name).map(|&at| (at, &self.ports(side)[at]));
        found.ok_or_else(|| match side {
            Side::Argument => {
                invalid!("no input is named {name:?}: the model has {:?}", self.inputs())
            }
            Side::Output => {
                invalid!("no output is named {name:?}: the model has {:?}", self.outputs())
            }
        })
    }

    /// The model's own port for the input or default at a place.
    pub(super) fn argument(&self, place: usize) -> &session::Port {
        let (own, arguments) = (&self.inner.model().signature, &self.ports.arguments);
        arguments
            .get(place)
            .map_or_else(|| &own.defaults[place - arguments.len()], |&at| &own.arguments[at])
    }

    /// The model's own port for the output at a place.
    pub(super) fn output(&self, place: usize) -> &session::Port {
        &self.inner.model().signature.outputs[place]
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

    /// Like [`Executable::from_bytes`], for a device as [`Executable::load_on`] names it.
    pub fn from_bytes_on(bytes: &[u8], device: &str) -> Result<Self> {
        let (source, device) = (Source::Borrowed(bytes), Some(device.parse()?));
        catching(|| Compiled::load(source, Trust::DataOnly, device).map(Self::new))
    }

    /// Whether `bytes` begin as a stored executable does.
    pub fn is_stored_in(bytes: &[u8]) -> bool {
        bytes.starts_with(&MAGIC)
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
        &self.ports(Side::Argument)[..self.ports.arguments.len()]
    }

    /// The further inputs for which the ONNX file has a default. The first run that replaces a set of
    /// them compiles the model again. A stored executable has none.
    pub fn defaults(&self) -> &[Port] {
        &self.ports(Side::Argument)[self.ports.arguments.len()..]
    }

    /// What the model gives.
    pub fn outputs(&self) -> &[Port] {
        self.ports(Side::Output)
    }

    /// The keys and values that the model's file has, such as the names of its classes.
    pub fn metadata(&self) -> impl ExactSizeIterator<Item = (&str, &str)> {
        self.inner.model().signature.metadata.pairs.iter()
    }

    /// What the model's file says about it.
    pub fn header(&self) -> Header<'_> {
        Header::of(&self.inner.model().signature.metadata.header)
    }

    /// The most threads that work on one run.
    pub fn threads(&self) -> usize {
        self.inner.model().program.options().threads
    }

    /// What it was compiled for: `cpu`, or a GPU's `cuda:N` and its model.
    pub fn device(&self) -> String {
        self.inner.model().program.options().device_description()
    }

    /// The index of that GPU, if it is one.
    pub fn gpu(&self) -> Option<usize> {
        Some(self.inner.model().program.options().device.as_ref()?.memory()?.index())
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
        let (inputs, outputs) = (&self.inputs(), &self.outputs());
        f.debug_struct("Executable").field("inputs", inputs).field("outputs", outputs).finish()
    }
}
