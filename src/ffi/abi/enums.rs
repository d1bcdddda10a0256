//! The enums. Each counts up from 0, in the order that ODLA gives.

use std::mem::MaybeUninit;

use crate::error::{Result, ensure};

/// The type of a value's elements. A quantised type is treated as the integer type of its size.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum odla_element_type {
    ODLA_INT8,
    ODLA_INT16,
    ODLA_INT32,
    ODLA_INT64,
    ODLA_UINT8,
    ODLA_UINT16,
    ODLA_UINT32,
    ODLA_UINT64,
    ODLA_QINT8,
    ODLA_QINT16,
    ODLA_QINT32,
    ODLA_QINT64,
    ODLA_QUINT8,
    ODLA_QUINT16,
    ODLA_QUINT32,
    ODLA_QUINT64,
    ODLA_FLOAT16,
    ODLA_BFLOAT16,
    ODLA_FLOAT32,
    ODLA_FLOAT64,
    ODLA_BOOL,
    ODLA_STRING,
}

/// How a call ended. After a failure, `odlax_GetLastError` names the cause.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum odla_status {
    ODLA_SUCCESS,
    ODLA_DL_ERROR,
    ODLA_FILE_NOT_EXIST,
    ODLA_INVALID_PARAM,
    ODLA_MEM_ERROR,
    ODLA_UNSUPPORTED_DATATYPE,
    ODLA_UNSUPPORTED_DEVICE_TYPE,
    ODLA_UNSUPPORTED_OP,
    ODLA_TIMEOUT,
    ODLA_INTERNAL_LOGIC_ERR,
    ODLA_RECOVERABLE_ERR,
    ODLA_PARTITION_RESET,
    ODLA_FULL_RESET,
    ODLA_UNRECOVERABLE_ERR,
    ODLA_FAILURE,
}

/// A maker of devices. Every name stands for this library.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum odla_vendor_name {
    ODLA_VENDOR_DEFAULT,
    ODLA_VENDOR_ALIBABA,
    ODLA_VENDOR_ARM,
    ODLA_VENDOR_CAMBRICON,
    ODLA_VENDOR_GRAPHCORE,
    ODLA_VENDOR_HABANA,
    ODLA_VENDOR_INTEL,
    ODLA_VENDOR_NVIDIA,
    ODLA_VENDOR_QUALCOMM,
}

/// What `odla_GetVendorInfo` can tell.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum odla_vendor_info {
    OVI_DESCRIPTION,
    OVI_FEATURE_SET,
}

/// A kind of device. Every name stands for this CPU.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum odla_device_name {
    ODLA_DEVICE_DEFAULT,
    ODLA_DEVICE_ALIBABA_HANGUANG,
    ODLA_DEVICE_ARM_CORTEX_M,
    ODLA_DEVICE_CAMBRICON_MLU220,
    ODLA_DEVICE_CAMBRICON_MLU270,
    ODLA_DEVICE_GRAPHCORE_IPU,
    ODLA_DEVICE_HABANA_GAUDI,
    ODLA_DEVICE_HABANA_GOYA,
    ODLA_DEVICE_INTEL_X86,
    ODLA_DEVICE_INTEL_DNNL,
    ODLA_DEVICE_NVIDIA_GPU,
    ODLA_DEVICE_NVIDIA_TENSORRT,
    ODLA_DEVICE_QUALCOMM_AIC100,
}

/// What `odla_GetDeviceInfo` can tell.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum odla_device_info {
    ODLA_DEVICE_INFO_ODLA_LIB_VERSION,
    ODLA_DEVICE_INFO_DEV_COUNT,
    ODLA_DEVICE_INFO_DEV_INDEX,
    ODLA_DEVICE_INFO_DEV_TYPE,
    ODLA_DEVICE_INFO_DEV_UUID,
    ODLA_DEVICE_INFO_PROCESSOR_UTIL,
    ODLA_DEVICE_INFO_MEMORY_UTIL,
    ODLA_DEVICE_INFO_TOTAL_MEMORY,
    ODLA_DEVICE_INFO_USED_MEMORY,
    ODLA_DEVICE_INFO_POWER_USAGE,
    ODLA_DEVICE_INFO_POWER_LIMIT,
    ODLA_DEVICE_INFO_DRIVER_VERSION,
    ODLA_DEVICE_INFO_SDK_VERSION,
}

/// Whether a run is for inference or for training.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum odla_compute_mode {
    ODLA_COMPUTE_DEFAULT,
    ODLA_COMPUTE_INFERENCE,
    ODLA_COMPUTE_TRAINING,
}

/// A setting of a computation, a context or an argument.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum odla_item_type {
    ODLA_DYNAMIC_BATCH,
    ODLA_MIN_BATCH_SIZE,
    ODLA_MAX_BATCH_SIZE,
    ODLA_OPT_BATCH_SIZE,
    ODLA_RUN_BATCH_SIZE,
    ODLA_DYNAMIC_SHAPE,
    ODLA_MIN_SHAPE,
    ODLA_MAX_SHAPE,
    ODLA_OPT_SHAPE,
    ODLA_DYNAMIC_VALUE,
    ODLA_MIN_VALUE,
    ODLA_MAX_VALUE,
    ODLA_OPT_VALUE,
    ODLA_BF16_MODE,
    ODLA_FP16_MODE,
    ODLA_USE_SIM_MODE,
    ODLA_PROCESSOR_NUM,
    ODLA_BATCHES_PER_STEP,
    ODLA_USE_DATA_TYPE,
    ODLA_LOAD_ENGINE_MODE,
    ODLA_USE_DLA_CORE,
    ODLA_QUANT_TABLE,
    ODLA_QUANT_TABLE_SIZE,
    ODLA_AGGREGATE_OPS,
    ODLA_ENABLE_ENGINE_CACHE,
    ODLA_CACHE_DIR,
    ODLA_ASYNC_CALLBACK_FUNC,
    ODLA_ASYNC_CALLBACK_ARG,
}

/// How freely float32 arithmetic may be done in bfloat16.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum odla_bf16_mode {
    BF16_DISABLE,
    BF16_ACCURACY_MODE,
    BF16_PERFORMACE_MODE,
    BF16_AUTO_MODE,
}

/// Where a model is read from or written to.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum odla_resource_location_type {
    ODLA_LOCATION_PATH,
    ODLA_LOCATION_MEMORY,
    ODLA_LOCATION_URI,
}

/// How much is logged, from nothing to everything.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum odla_log_level {
    ODLA_LOG_LEVEL_OFF,
    ODLA_LOG_LEVEL_FATAL,
    ODLA_LOG_LEVEL_ERROR,
    ODLA_LOG_LEVEL_WARN,
    ODLA_LOG_LEVEL_INFO,
    ODLA_LOG_LEVEL_DEBUG,
    ODLA_LOG_LEVEL_TRACE,
}

/// The direction of a copy between host and device. The addresses decide it.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum odla_memcpy_type {
    ODLA_MEMCPY_H2H,
    ODLA_MEMCPY_H2D,
    ODLA_MEMCPY_D2H,
    ODLA_MEMCPY_D2D,
}

/// What a loop returns for a variable: its last value, or also its values before or after each
/// iteration, stacked forwards or in reverse.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum odla_loop_output_mode {
    ODLA_LOOP_LAST_VALUE,
    ODLA_LOOP_FWD_BEFORE,
    ODLA_LOOP_FWD_AFTER,
    ODLA_LOOP_REV_BEFORE,
    ODLA_LOOP_REV_AFTER,
}

/// The order of dimensions of an image, or of a kernel (Spatial, Input, Output).
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum odla_memory_layout {
    ODLA_CHANNELS_FIRST,
    ODLA_CHANNELS_LAST,
    ODLA_SIO,
    ODLA_SOI,
    ODLA_OIS,
    ODLA_IOS,
}

/// The direction in which a recurrent layer reads its sequence.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum odla_rnn_direction {
    ODLA_RNN_FORWARD,
    ODLA_RNN_REVERSE,
    ODLA_RNN_BIDIRECTIONAL,
}

/// Which states a recurrent layer returns after its sequence.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum odla_rnn_outputs {
    ODLA_RNN_NO_STATE,
    ODLA_RNN_HIDDEN_STATE,
    ODLA_RNN_CELL_STATE,
    ODLA_RNN_HIDDEN_CELL_STATE,
}

/// How the losses of a batch are combined.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum odla_reduction_mode {
    ODLA_REDUCE_NONE,
    ODLA_REDUCE_MEAN,
    ODLA_REDUCE_SUM,
}

/// The order of dimensions of recurrent weights (Layer, Direction, Gate, Output, Input).
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum odla_rnn_weight_format {
    ODLA_RNN_LDGOI,
    ODLA_RNN_LDIGO,
}

/// The order of the gates in recurrent weights.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum odla_rnn_gate_order {
    ODLA_RNN_IOFC,
    ODLA_RNN_IFCO,
    ODLA_RNN_IFOC,
    ODLA_RNN_ICOF,
    ODLA_RNN_URO,
}

/// Whether n-grams are counted, weighted or both.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum odla_tf_idf_mode {
    ODLA_TFIDF_TF,
    ODLA_TFIDF_IDF,
    ODLA_TFIDF_TFIDF,
}

/// How a resize computes an element from its neighbours.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum odla_interpolation_mode {
    ODLA_NEAREST,
    ODLA_LINEAR,
    ODLA_CUBIC,
}

/// How a resize maps an output position to an input position.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum odla_resize_coordinate_mode {
    ODLA_ASSYMMETRIC,
    ODLA_HALF_PIXEL,
    ODLA_HALF_PIXEL_TF,
    ODLA_ALIGN_CORNERS,
}

/// What `odla_Fill` fills a value with.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum odla_fill_method {
    ODLA_EyeLike,
    ODLA_RandomNormal,
    ODLA_RandomUniform,
}

/// What the elements are that a partial binding leaves out.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum odlax_padding {
    ODLAX_PAD_WITH_ZEROS,
    ODLAX_PAD_WITH_LAST,
}

/// An enum that C passes as an `int`, which may hold any number.
///
/// # Safety
/// The enum is `repr(C)`, and its values are those from 0 to `LAST`.
pub unsafe trait CEnum: Copy {
    /// Its name in the header.
    const NAME: &str;
    /// Its greatest value.
    const LAST: i32;

    /// The number that the caller passed, whether or not the enum has it.
    ///
    /// # Safety
    /// `raw` came from C, so that its bytes are initialised.
    unsafe fn number(raw: MaybeUninit<Self>) -> i32 {
        // SAFETY: the enum is laid out as an `int`, and the caller vouches for its bytes.
        unsafe { raw.as_ptr().cast::<i32>().read() }
    }

    /// The value that the caller passed, or an error if the enum has no such value.
    ///
    /// # Safety
    /// `raw` came from C, so that its bytes are initialised.
    unsafe fn read(raw: MaybeUninit<Self>) -> Result<Self> {
        // SAFETY: passed on to the caller.
        let (name, last, found) = (Self::NAME, Self::LAST, unsafe { Self::number(raw) });
        ensure!((0..=last).contains(&found), "expected an {name} from 0 to {last}, found {found}");
        // SAFETY: the number is one of the enum's values.
        Ok(unsafe { raw.assume_init() })
    }
}

macro_rules! last_values {
    ($($name:ident::$last:ident,)+) => {$(
        // SAFETY: no enum in this file sets a value, so each counts up from 0 to its last.
        unsafe impl CEnum for $name {
            const NAME: &str = stringify!($name);
            const LAST: i32 = Self::$last as i32;
        }
    )+};
}

last_values! {
    odla_element_type::ODLA_STRING,
    odla_status::ODLA_FAILURE,
    odla_vendor_name::ODLA_VENDOR_QUALCOMM,
    odla_vendor_info::OVI_FEATURE_SET,
    odla_device_name::ODLA_DEVICE_QUALCOMM_AIC100,
    odla_device_info::ODLA_DEVICE_INFO_SDK_VERSION,
    odla_compute_mode::ODLA_COMPUTE_TRAINING,
    odla_item_type::ODLA_ASYNC_CALLBACK_ARG,
    odla_bf16_mode::BF16_AUTO_MODE,
    odla_resource_location_type::ODLA_LOCATION_URI,
    odla_log_level::ODLA_LOG_LEVEL_TRACE,
    odla_memcpy_type::ODLA_MEMCPY_D2D,
    odla_loop_output_mode::ODLA_LOOP_REV_AFTER,
    odla_memory_layout::ODLA_IOS,
    odla_rnn_direction::ODLA_RNN_BIDIRECTIONAL,
    odla_rnn_outputs::ODLA_RNN_HIDDEN_CELL_STATE,
    odla_reduction_mode::ODLA_REDUCE_SUM,
    odla_rnn_weight_format::ODLA_RNN_LDIGO,
    odla_rnn_gate_order::ODLA_RNN_URO,
    odla_tf_idf_mode::ODLA_TFIDF_TFIDF,
    odla_interpolation_mode::ODLA_CUBIC,
    odla_resize_coordinate_mode::ODLA_ALIGN_CORNERS,
    odla_fill_method::ODLA_RandomUniform,
    odlax_padding::ODLAX_PAD_WITH_LAST,
}
