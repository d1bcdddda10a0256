//! How kernels from outside the library are described, and the libraries that they are in.
//!
//! A file may come from anywhere, so no library that it holds or names is loaded unless the caller
//! trusts it. Without that, it can only use the kernels that the process has registered.

use std::collections::HashMap;
use std::ffi::{CString, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Json, Restorer, Saver, Stored, record, variants};
use crate::backend::external::dlpack::DataType;
use crate::backend::external::registry::{self, Operator};
use crate::backend::external::tvm::{EntryType, Function, Module, TvmCall};
use crate::backend::external::{Attribute, Custom, Library};
use crate::error::{Result, ensure, error, invalid};
use crate::tensor::{DType, Tensor};

/// How far the caller trusts a stored executable. Nothing in the file has a say in this.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trust {
    /// No library is loaded for it.
    DataOnly,
    /// The libraries that it holds or names are loaded.
    Code,
}

/// The contents of the libraries that are being embedded, by the address of each [`Library`].
pub(super) type Embedded = HashMap<usize, Tensor>;

/// The libraries that a trusted file has had loaded, by their descriptions.
pub(super) type Loaded = Vec<(Json, Arc<Library>)>;

struct LibraryRecord {
    path: PathBuf,
    code: Option<Tensor>,
}

record! {
    DataType { code, bits, lanes }
    LibraryRecord { path, code }
    TvmCall { function, inputs, outputs, in_place }
}

variants! {
    Attribute { Ints(value), Floats(value), Text(value) }
}

/// A string, or the bytes of one that is not UTF-8.
impl Stored for CString {
    fn save(&self, _: &mut Saver) -> Result<Json> {
        Ok(self.to_str().map_or_else(|_| self.to_bytes().into(), Json::from))
    }

    fn restore(json: &Json, from: &mut Restorer) -> Result<Self> {
        let bytes = json.as_str().map_or_else(|| Vec::restore(json, from), |text| Ok(text.into()));
        Self::new(bytes?).map_err(|cause| invalid!("{cause}"))
    }
}

impl Stored for PathBuf {
    fn save(&self, to: &mut Saver) -> Result<Json> {
        CString::new(self.as_os_str().as_bytes()).map_err(|cause| invalid!("{cause}"))?.save(to)
    }

    fn restore(json: &Json, from: &mut Restorer) -> Result<Self> {
        Ok(Path::new(OsStr::from_bytes(CString::restore(json, from)?.as_bytes())).into())
    }
}

impl Stored for Arc<Library> {
    fn save(&self, to: &mut Saver) -> Result<Json> {
        let (address, mut code) = (Self::as_ptr(self).addr(), None);
        if let Some(embedded) = &mut to.embedded {
            let read = || self.bytes().and_then(|b| Tensor::from_bytes(DType::U8, &[b.len()], &b));
            let contents = embedded.remove(&address).map_or_else(read, Ok)?;
            code = Some(embedded.entry(address).or_insert(contents).clone());
        }
        LibraryRecord { path: self.path().into(), code }.save(to)
    }

    fn restore(json: &Json, from: &mut Restorer) -> Result<Self> {
        let LibraryRecord { path, code } = Stored::restore(json, from)?;
        let Some(loaded) = &mut from.libraries else {
            let relation = if code.is_some() { "holds" } else { "needs" };
            return Err(error!(
                Library,
                "the executable {relation} the library {path:?}, whose code is only loaded by \
                 odlax_LoadTrustedExecutable, or by the command with --trust"
            ));
        };
        if let Some((_, library)) = loaded.iter().find(|(known, _)| known == json) {
            return Ok(library.clone());
        }
        let embedded = |code: Tensor| Library::from_bytes(&path, code.bytes());
        let library = code.map_or_else(|| Library::open(&path), embedded)?;
        loaded.push((json.clone(), library.clone()));
        Ok(library)
    }
}

/// Embedded code that is trusted comes first, then the registry, and then the library's path.
impl Stored for Arc<Operator> {
    fn save(&self, to: &mut Saver) -> Result<Json> {
        // An entry of the engine cache would be given whichever kernel has the name.
        let is_registered = registry::find(&self.name).is_some_and(|own| Self::ptr_eq(&own, self));
        ensure!(is_registered || !to.is_digest, "the kernel {:?} has been replaced", self.name);
        to.record(&[("name", &self.name), ("library", &self.library)])
    }

    fn restore(json: &Json, from: &mut Restorer) -> Result<Self> {
        Restorer::expect_fields(json, &["name", "library"])?;
        let name: String = from.field(json, "name")?;
        let has_code = from.libraries.is_some() && !json["library"]["code"].is_null();
        if let Some(registered) = registry::find(&name).filter(|_| !has_code) {
            return Ok(registered);
        }
        let missing = format!("the kernel {name:?} is not registered");
        let library = Option::<Arc<Library>>::restore(&json["library"], from);
        let library = library.map_err(|error| error.within(&missing))?;
        let library = library.ok_or_else(|| error!(UnsupportedOp, "{missing}"))?;
        let kernel =
            registry::kernels_of(&library)?.into_iter().rfind(|kernel| kernel.name == name);
        kernel.map(Self::new).ok_or_else(|| error!(Library, "{library:?} has no kernel {name:?}"))
    }
}

impl Stored for Custom {
    fn save(&self, to: &mut Saver) -> Result<Json> {
        let named =
            self.attributes().map(|(declared, value)| (declared.name.clone(), value.clone()));
        let (attributes, results) = (named.collect::<Vec<_>>(), self.results().to_vec());
        to.record(&[
            ("kernel", self.operator()),
            ("attributes", &attributes),
            ("results", &results),
        ])
    }

    fn restore(json: &Json, from: &mut Restorer) -> Result<Self> {
        Restorer::expect_fields(json, &["kernel", "attributes", "results"])?;
        let owned: Vec<(String, Attribute)> = from.field(json, "attributes")?;
        let attributes: Vec<_> =
            owned.iter().map(|(name, value)| (&**name, value.clone())).collect();
        Self::new(from.field(json, "kernel")?, &attributes, from.field(json, "results")?)
    }
}

impl Stored for Function {
    fn save(&self, to: &mut Saver) -> Result<Json> {
        to.record(&[("name", &self.name().to_owned()), ("library", self.library())])
    }

    fn restore(json: &Json, from: &mut Restorer) -> Result<Self> {
        Restorer::expect_fields(json, &["name", "library"])?;
        Module::new(from.field(json, "library")?).function(&from.field::<String>(json, "name")?)
    }
}

impl Stored for EntryType {
    fn save(&self, to: &mut Saver) -> Result<Json> {
        (self.dtype(), self.sizes().to_vec()).save(to)
    }

    fn restore(json: &Json, from: &mut Restorer) -> Result<Self> {
        Stored::restore(json, from).and_then(|(dtype, sizes)| Self::new(dtype, sizes))
    }
}
