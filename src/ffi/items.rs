//! Items: the settings of computations, contexts and arguments. docs/c-api.md lists them.

use std::ffi::c_int;
use std::mem::MaybeUninit;

use super::abi::odla_item_type::*;
use super::abi::*;
use super::boundary::boundary;
use super::convert::{self, AsHandle};
use super::quant_table;
use super::serving::set_callback;
use crate::backend::Precision;
use crate::error::{Error, Result, ensure, error, invalid};
use crate::odla::{Computation, Context, Value};
use crate::session::Side;
use crate::tensor::DType;

/// odla_popart's number for the path of a stored executable.
const CACHE_PATH: i32 = 1001;

/// An item, whose type says what its value points to.
#[derive(Clone, Copy)]
struct Item {
    ty: odla_item_type,
    value: odla_item_value,
}

impl Item {
    unsafe fn read<T: Copy>(self) -> Result<T> {
        ensure!(!self.value.is_null(), "expected the value of {:?}, found NULL", self.ty);
        // SAFETY: the caller vouches for the variable.
        Ok(unsafe { self.value.cast::<T>().read_unaligned() })
    }

    /// A `bool` of one byte.
    unsafe fn flag(self) -> Result<bool> {
        // SAFETY: passed on to the caller.
        Ok(unsafe { self.read::<u8>() }? != 0)
    }

    /// An `int` of at least `least`.
    unsafe fn count(self, least: usize) -> Result<usize> {
        // SAFETY: passed on to the caller.
        let found = unsafe { self.read::<c_int>() }?;
        let count = usize::try_from(found).ok().filter(|&count| count >= least);
        count.ok_or_else(|| invalid!("expected {least} or more for {:?}, found {found}", self.ty))
    }
}

/// The type of an item. One that we do not know may be another backend's, and so is no bad value.
unsafe fn known_type(raw: MaybeUninit<odla_item_type>) -> Result<odla_item_type> {
    // SAFETY: passed on to the caller.
    let (known, number) = unsafe { (CEnum::read(raw), CEnum::number(raw)) };
    known.map_err(|_| error!(UnsupportedType, "the item {number} is not known"))
}

fn misplaced(ty: odla_item_type, owner: &str) -> Error {
    error!(UnsupportedType, "{ty:?} is not an item of {owner}")
}

/// Sets an item of a computation, before its first run. The value is read during the call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_SetComputationItem(
    computation: odla_computation,
    item_type: MaybeUninit<odla_item_type>,
    value: odla_item_value,
) -> odla_status {
    // SAFETY: the type and the value are the caller's.
    boundary("odla_SetComputationItem", || unsafe {
        let computation = computation.get::<Computation>()?;
        if CEnum::number(item_type) == CACHE_PATH {
            let path = convert::path(value.cast())?.into();
            computation.set_cache(|cache| cache.file = Some(path));
            return Ok(());
        }
        set_on_computation(&computation, Item { ty: known_type(item_type)?, value })
    })
}

unsafe fn set_on_computation(computation: &Computation, item: Item) -> Result<()> {
    // SAFETY: the caller vouches for a value of the type that each item has.
    unsafe {
        match item.ty {
            ODLA_MIN_BATCH_SIZE => {
                let size = item.count(0)?;
                computation.configure(|settings| settings.min_batch = Some(size))
            }
            ODLA_MAX_BATCH_SIZE => {
                let size = item.count(1)?;
                computation.configure(|settings| settings.max_batch = Some(size))
            }
            // A size of -1 is dynamic anyway, and each shape gets a plan of its own.
            ODLA_DYNAMIC_BATCH | ODLA_DYNAMIC_SHAPE | ODLA_DYNAMIC_VALUE => item.flag().map(drop),
            ODLA_OPT_BATCH_SIZE => item.count(0).map(drop),
            ODLA_PROCESSOR_NUM => {
                let count = item.count(1)?;
                computation.configure(|settings| settings.items.processors = Some(count))
            }
            ODLA_USE_SIM_MODE | ODLA_USE_DLA_CORE | ODLA_AGGREGATE_OPS => Ok(()),
            ODLA_ENABLE_ENGINE_CACHE => {
                let enabled = !item.value.is_null() && item.flag()?;
                computation.set_cache(|cache| cache.enabled = enabled);
                Ok(())
            }
            ODLA_CACHE_DIR => {
                let path = convert::path(item.value.cast()).ok();
                let folder = path.filter(|path| !path.as_os_str().is_empty()).map(Into::into);
                computation.set_cache(|cache| cache.folder = folder);
                Ok(())
            }
            ODLA_BATCHES_PER_STEP => {
                let count = item.count(1)?;
                computation.configure(|settings| settings.items.batches_per_step = Some(count))
            }
            ODLA_LOAD_ENGINE_MODE => Err(error!(
                UnsupportedType,
                "{:?} is refused: a computation is built or loaded whole", item.ty
            )),
            ODLA_FP16_MODE => switch_precision(
                computation,
                &[Precision::F16],
                item.flag()?.then_some(Precision::F16),
            ),
            ODLA_BF16_MODE => {
                let precision = match CEnum::read(item.read()?)? {
                    odla_bf16_mode::BF16_DISABLE => None,
                    odla_bf16_mode::BF16_PERFORMACE_MODE => Some(Precision::BF16),
                    _ => Some(Precision::High),
                };
                switch_precision(computation, &[Precision::High, Precision::BF16], precision)
            }
            ODLA_USE_DATA_TYPE => use_data_type(computation, convert::dtype(item.read()?)?),
            ODLA_QUANT_TABLE => {
                let is_usable = !item.value.is_null()
                    && item.value.cast::<odla_value_quant_info>().is_aligned();
                ensure!(is_usable, "expected the entries of {:?}, found {:?}", item.ty, item.value);
                quant_table::set(computation, Some(item.value.expose_provenance()), None)
            }
            ODLA_QUANT_TABLE_SIZE => quant_table::set(computation, None, Some(item.count(0)?)),
            other => Err(misplaced(other, "a computation")),
        }
    }
}

/// Has products run in 8 bits, in 16, or as they were built.
fn use_data_type(computation: &Computation, dtype: DType) -> Result<()> {
    let precision = match dtype {
        DType::F32 | DType::I8 | DType::U8 => Precision::Exact,
        DType::F16 => Precision::F16,
        DType::BF16 => Precision::BF16,
        _ => {
            return Err(error!(
                UnsupportedType,
                "expected 8-bit integers or floats of 16 or 32 bits for ODLA_USE_DATA_TYPE, found {dtype}"
            ));
        }
    };
    computation.configure(|settings| {
        (settings.precision, settings.quantization.is_wanted) = (precision, dtype.size() == 1);
    })
}

/// Sets the precision that a mode asks for. Turning it off only takes back one of its `own`.
fn switch_precision(
    computation: &Computation,
    own: &[Precision],
    wanted: Option<Precision>,
) -> Result<()> {
    computation.configure(|settings| {
        let other = Some(settings.precision).filter(|precision| !own.contains(precision));
        settings.precision = wanted.or(other).unwrap_or_default();
    })
}

/// Sets an item of a context, such as ODLA_RUN_BATCH_SIZE. The value is read during the call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_SetContextItem(
    context: odla_context,
    item_type: MaybeUninit<odla_item_type>,
    value: odla_item_value,
) -> odla_status {
    // SAFETY: the type and the value are the caller's.
    boundary("odla_SetContextItem", || unsafe {
        let mut held = Context::hold(context.handle())?;
        let item = Item { ty: known_type(item_type)?, value };
        match item.ty {
            ODLA_RUN_BATCH_SIZE => item.count(0).map(|batch| held.request.session.set_batch(batch)),
            ODLA_AGGREGATE_OPS => Ok(()),
            ODLA_ASYNC_CALLBACK_FUNC => {
                set_callback(&mut held, value);
                Ok(())
            }
            ODLA_ASYNC_CALLBACK_ARG => {
                held.argument = value.expose_provenance();
                Ok(())
            }
            other => Err(misplaced(other, "a context")),
        }
    })
}

/// Sets the least or the greatest shape that an argument may be given, before the first run.
///
/// An entry of -1 sets no limit. ODLA_OPT_SHAPE is accepted, and changes nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_SetValueShapeInfo(
    value: odla_value,
    item_type: MaybeUninit<odla_item_type>,
    value_shape: odla_value_shape,
) -> odla_status {
    boundary("odla_SetValueShapeInfo", || {
        let value = value.get::<Value>()?;
        let sizes = value_shape.entries()?.iter().map(|&size| usize::try_from(size).ok());
        // SAFETY: the type came from C.
        let limits: Vec<_> = match unsafe { known_type(item_type) }? {
            ODLA_MIN_SHAPE => sizes.map(|size| size.unwrap_or(0)..=usize::MAX).collect(),
            ODLA_MAX_SHAPE => sizes.map(|size| 0..=size.unwrap_or(usize::MAX)).collect(),
            ODLA_OPT_SHAPE => return Ok(()),
            other => return Err(misplaced(other, "a shape")),
        };
        // Generated code also declares the shapes of outputs, which follow from the arguments'.
        if value.is(Side::Argument) { Computation::limit(&value, &limits) } else { Ok(()) }
    })
}

/// Accepts the least, greatest or usual element of an argument that holds a size. These change
/// nothing, since each run is planned for the sizes that it is given.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_SetInputValueInfo(
    value: odla_value,
    item_type: MaybeUninit<odla_item_type>,
    value_input: odla_item_value,
) -> odla_status {
    // SAFETY: the type and the value are the caller's.
    boundary("odla_SetInputValueInfo", || unsafe {
        value.get::<Value>()?;
        let item = Item { ty: known_type(item_type)?, value: value_input };
        match item.ty {
            ODLA_MIN_VALUE | ODLA_MAX_VALUE | ODLA_OPT_VALUE => item.read::<i32>().map(drop),
            other => Err(misplaced(other, "an argument's elements")),
        }
    })
}
