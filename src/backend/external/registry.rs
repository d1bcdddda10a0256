//! The custom kernels of the process, by name. `include/ODLA/odlax_kernel.h` is their interface.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_void};
use std::mem::{self, MaybeUninit};
use std::path::Path;
use std::sync::Arc;

use odla_kernels::FloatMode;
use smallvec::SmallVec;

use super::attributes::{Declaration, RawAttribute};
use super::dlpack::DlTensor;
use super::{Attribute, Library};
use crate::error::{Error, ErrorKind, Result, ensure, invalid};
use crate::sys::Mutex;

/// `ODLAX_KERNEL_VERSION`.
const VERSION: u32 = 1;
/// `ODLAX_ANY_COUNT`.
const ANY_COUNT: i32 = -1;
/// Ends the listing of an extension that never returns NULL.
const MAX_KERNELS: usize = 1 << 16;
/// The room that a kernel has for a message.
const MESSAGE_SIZE: usize = 512;

static OPERATORS: Mutex<BTreeMap<String, Arc<Operator>>> = Mutex::new(BTreeMap::new());

/// `odlax_kernel_function`.
pub(super) type Function = unsafe extern "C" fn(*const RawCall) -> *const c_char;

/// `odlax_kernel`.
#[repr(C)]
pub struct RawKernel {
    version: u32,
    name: *const c_char,
    input_count: i32,
    output_count: i32,
    attributes: *const c_char,
    shape: Option<Function>,
    compute: Option<Function>,
    user_data: *mut c_void,
}

/// `odlax_call`.
#[repr(C)]
pub(super) struct RawCall {
    user_data: *mut c_void,
    input_count: usize,
    inputs: *const DlTensor,
    output_count: usize,
    outputs: *mut DlTensor,
    attributes: *const RawAttribute,
    message: *mut c_char,
    message_size: usize,
}

/// A registered kernel.
#[derive(Debug)]
pub struct Operator {
    /// What it is registered as.
    pub name: String,
    /// The number of its inputs, unless any will do.
    pub input_count: Option<usize>,
    /// The number of its outputs, unless it gives as many as it is asked for.
    pub output_count: Option<usize>,
    /// Its attributes, in the order of the variadic arguments.
    pub attributes: Vec<Declaration>,
    /// The extension that it is from, unless the program registered it.
    pub library: Option<Arc<Library>>,
    pub(super) shape: Option<Function>,
    pub(super) compute: Function,
    user_data: *mut c_void,
}

// SAFETY: the header says that any threads may call a kernel, with its data, at the same time.
unsafe impl Send for Operator {}
// SAFETY: as above.
unsafe impl Sync for Operator {}

impl Operator {
    /// # Safety
    /// `kernel` is null, or points to the version and, if that is ours, to all of a valid kernel.
    unsafe fn read(kernel: *const RawKernel, library: Option<Arc<Library>>) -> Result<Self> {
        ensure!(!kernel.is_null(), "expected a kernel, found NULL");
        // SAFETY: the caller's contract.
        let found = unsafe { kernel.cast::<u32>().read_unaligned() };
        ensure!(
            found == VERSION,
            "expected version {VERSION} of the kernel interface, found {found}"
        );
        // SAFETY: the caller's contract.
        let raw = unsafe { kernel.read_unaligned() };
        // SAFETY: a valid kernel has C strings.
        let (name, attributes) = unsafe { (text(raw.name), text(raw.attributes)) };
        ensure!(!name.is_empty(), "expected the name of the kernel, found none");
        let checked = || {
            Ok(Self {
                name: name.clone(),
                input_count: count(raw.input_count, 0, "input_count")?,
                output_count: count(raw.output_count, 1, "output_count")?,
                attributes: Declaration::parse_all(&attributes)?,
                library,
                shape: raw.shape,
                compute: raw.compute.ok_or_else(|| invalid!("expected `compute`, found NULL"))?,
                user_data: raw.user_data,
            })
        };
        checked().map_err(|error: Error| error.within(format_args!("the kernel {name:?}")))
    }

    /// Calls one of its functions, and gives the message if that fails.
    ///
    /// # Safety
    /// The tensors are as the header promises them to that function.
    pub(super) unsafe fn call(
        &self,
        function: Function,
        inputs: &[DlTensor],
        outputs: &mut [DlTensor],
        values: &[Attribute],
    ) -> Result<(), String> {
        let mut attributes = SmallVec::<[_; super::USUAL_OPERANDS]>::new();
        attributes.extend(values.iter().map(Attribute::raw));
        let mut message = [MaybeUninit::<c_char>::uninit(); MESSAGE_SIZE + 1];
        message[0].write(0);
        message[MESSAGE_SIZE].write(0);
        let call = RawCall {
            user_data: self.user_data,
            input_count: inputs.len(),
            inputs: inputs.as_ptr(),
            output_count: outputs.len(),
            outputs: outputs.as_mut_ptr(),
            attributes: attributes.as_ptr(),
            message: message.as_mut_ptr().cast(),
            message_size: MESSAGE_SIZE,
        };
        // SAFETY: the call is as the header describes it, so the result is null or a C string.
        unsafe {
            let failure = FloatMode::call_host(|| function(&call));
            if failure.is_null() { Ok(()) } else { Err(text(failure)) }
        }
    }
}

/// A copy of a C string, which is empty for null.
///
/// # Safety
/// `start` is null or a C string.
pub(super) unsafe fn text(start: *const c_char) -> String {
    // SAFETY: the caller vouches for the string.
    let text = (!start.is_null()).then(|| unsafe { CStr::from_ptr(start) });
    text.unwrap_or_default().to_string_lossy().into()
}

fn count(found: i32, least: i32, what: &str) -> Result<Option<usize>> {
    let valid = found >= least || found == ANY_COUNT;
    ensure!(valid, "expected {least} or more, or ODLAX_ANY_COUNT, for {what}, found {found}");
    Ok(found.try_into().ok())
}

/// Adds a kernel, in place of any of its name. Nodes that were built keep the one that they have.
///
/// # Safety
/// `kernel` is null or as the header describes it, and its code and data outlive all its nodes.
pub unsafe fn register(kernel: *const RawKernel) -> Result<()> {
    // SAFETY: passed on to the caller.
    unsafe { Operator::read(kernel, None) }.map(|operator| insert(vec![operator]))
}

/// The kernels of an extension library.
pub fn kernels_of(library: &Arc<Library>) -> Result<Vec<Operator>> {
    type Listing = unsafe extern "C" fn(usize) -> *const RawKernel;
    let listing = library.symbol("odlax_extension_kernel")?.as_ptr();
    // SAFETY: the header gives the function of this name this type, and each kernel that it lists
    // is valid for as long as the library is loaded.
    let operators: Result<_> = unsafe {
        let listing = mem::transmute::<*mut c_void, Listing>(listing);
        let kernels = (0..MAX_KERNELS).map(|at| listing(at)).take_while(|kernel| !kernel.is_null());
        kernels.map(|kernel| Operator::read(kernel, Some(library.clone()))).collect()
    };
    operators
        .map_err(|error| Error::new(ErrorKind::Library, error.within(library.path().display())))
}

/// Registers all the kernels of the extension library at `path`, or else none.
pub fn load_extension(path: &Path) -> Result<()> {
    kernels_of(&Library::open(path)?).map(insert)
}

fn insert(operators: Vec<Operator>) {
    let mut table = OPERATORS.lock();
    let add = |operator: Operator| table.insert(operator.name.clone(), Arc::new(operator));
    // These may unload a library, whose destructors should not run under the lock.
    let _replaced: Vec<_> = operators.into_iter().filter_map(add).collect();
    drop(table);
}

/// The kernel that was last registered under `name`.
pub fn find(name: &str) -> Option<Arc<Operator>> {
    OPERATORS.lock().get(name).cloned()
}
