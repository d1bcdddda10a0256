// The released ABI: every header path, function, struct layout, callback and enum value.
// It fails to compile or to link if any of them changes. handles.cpp does the same for C++, and
// symbols.sh fails if the headers have a name that is missing here.

#include <ODLA/odla.h>
#include <ODLA/odla_common.h>
#include <ODLA/odla_compute.h>
#include <ODLA/odla_device.h>
#include <ODLA/odla_log.h>
#include <ODLA/odla_memory.h>
#include <ODLA/odla_ops.h>
#include <ODLA/odla_profiler.h>
#include <ODLA/odla_task.h>
#include <ODLA/odla_value.h>
#include <ODLA/odla_version.h>
#include <ODLA/odlax_kernel.h>
#include <ODLA/odlax_tvm.h>
#include <ODLA/ops/odla_ops_basic.h>
#include <ODLA/ops/odla_ops_control_flow.h>
#include <ODLA/ops/odla_ops_custom.h>
#include <ODLA/ops/odla_ops_math.h>
#include <ODLA/ops/odla_ops_nn.h>
#include <ODLA/ops/odla_ops_process.h>
#include <ODLA/ops/odla_ops_quantization.h>
#include <ODLA/ops/odla_ops_training.h>

#define FUNCTION(result, name, ...) result (*const address_of_##name)(__VA_ARGS__) = name;
#include "functions.inc"

// C99 has no static assertion, but an array cannot have a negative size.
#define HOLDS(condition) extern char holds[(condition) ? 1 : -1]
#define SIZE(type, size) HOLDS(sizeof(type) == size)
#define SAME(type, ...) HOLDS(__builtin_types_compatible_p(type, __VA_ARGS__))
#define FIELD(type, name, offset, ...)   \
  HOLDS(offsetof(type, name) == offset); \
  SAME(__typeof__(((type *)0)->name), __VA_ARGS__)

SIZE(odla_scalar_value, 16);
FIELD(odla_scalar_value, data_type, 0, odla_element_type);
FIELD(odla_scalar_value, val_int32, 8, int32_t);
FIELD(odla_scalar_value, val_uint32, 8, uint32_t);
FIELD(odla_scalar_value, val_int64, 8, int64_t);
FIELD(odla_scalar_value, val_uint64, 8, uint64_t);
FIELD(odla_scalar_value, val_fp32, 8, float);
FIELD(odla_scalar_value, val_fp64, 8, double);
FIELD(odla_scalar_value, val_str, 8, const char *);

SIZE(odla_value_shape, 88);
FIELD(odla_value_shape, size, 0, int32_t);
FIELD(odla_value_shape, dims, 8, int64_t[10]);

SIZE(odla_value_type, 96);
FIELD(odla_value_type, element_type, 0, odla_element_type);
FIELD(odla_value_type, shape, 8, odla_value_shape);

SIZE(odla_values, 520);
FIELD(odla_values, size, 0, size_t);
FIELD(odla_values, values, 8, odla_value[64]);

SIZE(odla_value_ids, 520);
FIELD(odla_value_ids, size, 0, size_t);
FIELD(odla_value_ids, value_ids, 8, odla_value_id[64]);

SIZE(odla_resource_location, 24);
FIELD(odla_resource_location, location_type, 0, odla_resource_location_type);
FIELD(odla_resource_location, location, 8, const void *);
FIELD(odla_resource_location, size, 16, size_t);

SIZE(odla_value_quant_info, 32);
FIELD(odla_value_quant_info, value_id, 0, odla_value_id);
FIELD(odla_value_quant_info, ch_idx, 8, int);
FIELD(odla_value_quant_info, scale, 12, float);
FIELD(odla_value_quant_info, offset, 16, float);
FIELD(odla_value_quant_info, min, 20, float);
FIELD(odla_value_quant_info, max, 24, float);

SIZE(odla_task, 1048);
FIELD(odla_task, func, 0, void (*)(odla_device, odla_values, odla_values));
FIELD(odla_task, inputs, 8, odla_values);
FIELD(odla_task, outputs, 528, odla_values);

SIZE(odlax_tensor, 48);
FIELD(odlax_tensor, data, 0, void *);
FIELD(odlax_tensor, device.device_type, 8, int32_t);
FIELD(odlax_tensor, device.device_id, 12, int32_t);
FIELD(odlax_tensor, ndim, 16, int32_t);
FIELD(odlax_tensor, dtype.code, 20, uint8_t);
FIELD(odlax_tensor, dtype.bits, 21, uint8_t);
FIELD(odlax_tensor, dtype.lanes, 22, uint16_t);
FIELD(odlax_tensor, shape, 24, int64_t *);
FIELD(odlax_tensor, strides, 32, int64_t *);
FIELD(odlax_tensor, byte_offset, 40, uint64_t);

SIZE(odlax_attribute, 32);
FIELD(odlax_attribute, count, 0, size_t);
FIELD(odlax_attribute, ints, 8, const int64_t *);
FIELD(odlax_attribute, floats, 16, const double *);
FIELD(odlax_attribute, string, 24, const char *);

SIZE(odlax_call, 64);
FIELD(odlax_call, user_data, 0, void *);
FIELD(odlax_call, input_count, 8, size_t);
FIELD(odlax_call, inputs, 16, const odlax_tensor *);
FIELD(odlax_call, output_count, 24, size_t);
FIELD(odlax_call, outputs, 32, odlax_tensor *);
FIELD(odlax_call, attributes, 40, const odlax_attribute *);
FIELD(odlax_call, message, 48, char *);
FIELD(odlax_call, message_size, 56, size_t);

SIZE(odlax_kernel, 56);
FIELD(odlax_kernel, version, 0, uint32_t);
FIELD(odlax_kernel, name, 8, const char *);
FIELD(odlax_kernel, input_count, 16, int32_t);
FIELD(odlax_kernel, output_count, 20, int32_t);
FIELD(odlax_kernel, attributes, 24, const char *);
FIELD(odlax_kernel, shape, 32, odlax_kernel_function);
FIELD(odlax_kernel, compute, 40, odlax_kernel_function);
FIELD(odlax_kernel, user_data, 48, void *);

SAME(odla_logging_func, void (*)(const char *, int, const char *, odla_log_level, const char *));
SAME(odla_async_executor,
     odla_status (*)(odla_status (*)(odla_device, odla_task), odla_device, odla_task));
SAME(odlax_allocate_func, void *(*)(void *, size_t, size_t));
SAME(odlax_free_func, void (*)(void *, void *, size_t));
SAME(odlax_output_func, void (*)(void *, odla_value_type, const void *));
SAME(odlax_kernel_function, const char *(*)(const odlax_call *));
SAME(__typeof__(odlax_extension_kernel), const odlax_kernel *(size_t));

// TVM's standalone runtime, under both of its names.
#define TVM(name, ...)                       \
  SAME(__typeof__(UTVM##name), __VA_ARGS__); \
  SAME(__typeof__(MicroTVM##name), __VA_ARGS__)
TVM(RuntimeDSOModuleCreate, void *(const char *, size_t));
TVM(RuntimeDSOModuleDestroy, odla_status(void *));
TVM(RuntimeCreate, void *(const char *, size_t, void *));
TVM(RuntimeDestroy, odla_status(void *));
TVM(RuntimeSetInput, odla_status(void *, int, void *));
TVM(RuntimeRun, odla_status(void *));
TVM(RuntimeGetOutput, odla_status(void *, int, void *));

SIZE(odla_int8, 1); SIZE(odla_int16, 2); SIZE(odla_int32, 4); SIZE(odla_int64, 8);
SIZE(odla_uint8, 1); SIZE(odla_uint16, 2); SIZE(odla_uint32, 4); SIZE(odla_uint64, 8);
SIZE(odla_qint8, 1); SIZE(odla_qint16, 2); SIZE(odla_qint32, 4); SIZE(odla_qint64, 8);
SIZE(odla_quint8, 1); SIZE(odla_quint16, 2); SIZE(odla_quint32, 4); SIZE(odla_quint64, 8);
SIZE(odla_float16, 2); SIZE(odla_bfloat16, 2); SIZE(odla_float32, 4); SIZE(odla_float64, 8);
SIZE(odla_string, 8); SIZE(odla_bool, 4); SIZE(odla_char, 1); SIZE(odla_size_t, 8);

HOLDS(sizeof(odla_element_type) == 4 && ODLA_INT8 == 0 && ODLA_INT16 == 1 && ODLA_INT32 == 2 &&
      ODLA_INT64 == 3 && ODLA_UINT8 == 4 && ODLA_UINT16 == 5 && ODLA_UINT32 == 6 &&
      ODLA_UINT64 == 7 && ODLA_QINT8 == 8 && ODLA_QINT16 == 9 && ODLA_QINT32 == 10 &&
      ODLA_QINT64 == 11 && ODLA_QUINT8 == 12 && ODLA_QUINT16 == 13 && ODLA_QUINT32 == 14 &&
      ODLA_QUINT64 == 15 && ODLA_FLOAT16 == 16 && ODLA_BFLOAT16 == 17 && ODLA_FLOAT32 == 18 &&
      ODLA_FLOAT64 == 19 && ODLA_BOOL == 20 && ODLA_STRING == 21);
HOLDS(sizeof(odla_status) == 4 && ODLA_SUCCESS == 0 && ODLA_DL_ERROR == 1 &&
      ODLA_FILE_NOT_EXIST == 2 && ODLA_INVALID_PARAM == 3 && ODLA_MEM_ERROR == 4 &&
      ODLA_UNSUPPORTED_DATATYPE == 5 && ODLA_UNSUPPORTED_DEVICE_TYPE == 6 &&
      ODLA_UNSUPPORTED_OP == 7 && ODLA_TIMEOUT == 8 && ODLA_INTERNAL_LOGIC_ERR == 9 &&
      ODLA_RECOVERABLE_ERR == 10 && ODLA_PARTITION_RESET == 11 && ODLA_FULL_RESET == 12 &&
      ODLA_UNRECOVERABLE_ERR == 13 && ODLA_FAILURE == 14);
HOLDS(sizeof(odla_vendor_name) == 4 && ODLA_VENDOR_DEFAULT == 0 && ODLA_VENDOR_ALIBABA == 1 &&
      ODLA_VENDOR_ARM == 2 && ODLA_VENDOR_CAMBRICON == 3 && ODLA_VENDOR_GRAPHCORE == 4 &&
      ODLA_VENDOR_HABANA == 5 && ODLA_VENDOR_INTEL == 6 && ODLA_VENDOR_NVIDIA == 7 &&
      ODLA_VENDOR_QUALCOMM == 8);
HOLDS(sizeof(odla_vendor_info) == 4 && OVI_DESCRIPTION == 0 && OVI_FEATURE_SET == 1);
HOLDS(sizeof(odla_device_name) == 4 && ODLA_DEVICE_DEFAULT == 0 &&
      ODLA_DEVICE_ALIBABA_HANGUANG == 1 && ODLA_DEVICE_ARM_CORTEX_M == 2 &&
      ODLA_DEVICE_CAMBRICON_MLU220 == 3 && ODLA_DEVICE_CAMBRICON_MLU270 == 4 &&
      ODLA_DEVICE_GRAPHCORE_IPU == 5 && ODLA_DEVICE_HABANA_GAUDI == 6 &&
      ODLA_DEVICE_HABANA_GOYA == 7 && ODLA_DEVICE_INTEL_X86 == 8 && ODLA_DEVICE_INTEL_DNNL == 9 &&
      ODLA_DEVICE_NVIDIA_GPU == 10 && ODLA_DEVICE_NVIDIA_TENSORRT == 11 &&
      ODLA_DEVICE_QUALCOMM_AIC100 == 12);
HOLDS(sizeof(odla_device_info) == 4 && ODLA_DEVICE_INFO_ODLA_LIB_VERSION == 0 &&
      ODLA_DEVICE_INFO_DEV_COUNT == 1 && ODLA_DEVICE_INFO_DEV_INDEX == 2 &&
      ODLA_DEVICE_INFO_DEV_TYPE == 3 && ODLA_DEVICE_INFO_DEV_UUID == 4 &&
      ODLA_DEVICE_INFO_PROCESSOR_UTIL == 5 && ODLA_DEVICE_INFO_MEMORY_UTIL == 6 &&
      ODLA_DEVICE_INFO_TOTAL_MEMORY == 7 && ODLA_DEVICE_INFO_USED_MEMORY == 8 &&
      ODLA_DEVICE_INFO_POWER_USAGE == 9 && ODLA_DEVICE_INFO_POWER_LIMIT == 10 &&
      ODLA_DEVICE_INFO_DRIVER_VERSION == 11 && ODLA_DEVICE_INFO_SDK_VERSION == 12);
HOLDS(sizeof(odla_compute_mode) == 4 && ODLA_COMPUTE_DEFAULT == 0 && ODLA_COMPUTE_INFERENCE == 1 &&
      ODLA_COMPUTE_TRAINING == 2);
HOLDS(sizeof(odla_item_type) == 4 && ODLA_DYNAMIC_BATCH == 0 && ODLA_MIN_BATCH_SIZE == 1 &&
      ODLA_MAX_BATCH_SIZE == 2 && ODLA_OPT_BATCH_SIZE == 3 && ODLA_RUN_BATCH_SIZE == 4 &&
      ODLA_DYNAMIC_SHAPE == 5 && ODLA_MIN_SHAPE == 6 && ODLA_MAX_SHAPE == 7 &&
      ODLA_OPT_SHAPE == 8 && ODLA_DYNAMIC_VALUE == 9 && ODLA_MIN_VALUE == 10 &&
      ODLA_MAX_VALUE == 11 && ODLA_OPT_VALUE == 12 && ODLA_BF16_MODE == 13 &&
      ODLA_FP16_MODE == 14 && ODLA_USE_SIM_MODE == 15 && ODLA_PROCESSOR_NUM == 16 &&
      ODLA_BATCHES_PER_STEP == 17 && ODLA_USE_DATA_TYPE == 18 && ODLA_LOAD_ENGINE_MODE == 19 &&
      ODLA_USE_DLA_CORE == 20 && ODLA_QUANT_TABLE == 21 && ODLA_QUANT_TABLE_SIZE == 22 &&
      ODLA_AGGREGATE_OPS == 23 && ODLA_ENABLE_ENGINE_CACHE == 24 && ODLA_CACHE_DIR == 25 &&
      ODLA_ASYNC_CALLBACK_FUNC == 26 && ODLA_ASYNC_CALLBACK_ARG == 27);
HOLDS(sizeof(odla_bf16_mode) == 4 && BF16_DISABLE == 0 && BF16_ACCURACY_MODE == 1 &&
      BF16_PERFORMACE_MODE == 2 && BF16_AUTO_MODE == 3);
HOLDS(sizeof(odla_resource_location_type) == 4 && ODLA_LOCATION_PATH == 0 &&
      ODLA_LOCATION_MEMORY == 1 && ODLA_LOCATION_URI == 2);
HOLDS(sizeof(odla_log_level) == 4 && ODLA_LOG_LEVEL_OFF == 0 && ODLA_LOG_LEVEL_FATAL == 1 &&
      ODLA_LOG_LEVEL_ERROR == 2 && ODLA_LOG_LEVEL_WARN == 3 && ODLA_LOG_LEVEL_INFO == 4 &&
      ODLA_LOG_LEVEL_DEBUG == 5 && ODLA_LOG_LEVEL_TRACE == 6);
HOLDS(sizeof(odla_memcpy_type) == 4 && ODLA_MEMCPY_H2H == 0 && ODLA_MEMCPY_H2D == 1 &&
      ODLA_MEMCPY_D2H == 2 && ODLA_MEMCPY_D2D == 3);
HOLDS(sizeof(odla_loop_output_mode) == 4 && ODLA_LOOP_LAST_VALUE == 0 &&
      ODLA_LOOP_FWD_BEFORE == 1 && ODLA_LOOP_FWD_AFTER == 2 && ODLA_LOOP_REV_BEFORE == 3 &&
      ODLA_LOOP_REV_AFTER == 4);
HOLDS(sizeof(odla_memory_layout) == 4 && ODLA_CHANNELS_FIRST == 0 && ODLA_CHANNELS_LAST == 1 &&
      ODLA_SIO == 2 && ODLA_SOI == 3 && ODLA_OIS == 4 && ODLA_IOS == 5);
HOLDS(sizeof(odla_rnn_direction) == 4 && ODLA_RNN_FORWARD == 0 && ODLA_RNN_REVERSE == 1 &&
      ODLA_RNN_BIDIRECTIONAL == 2);
HOLDS(sizeof(odla_rnn_outputs) == 4 && ODLA_RNN_NO_STATE == 0 && ODLA_RNN_HIDDEN_STATE == 1 &&
      ODLA_RNN_CELL_STATE == 2 && ODLA_RNN_HIDDEN_CELL_STATE == 3);
HOLDS(sizeof(odla_reduction_mode) == 4 && ODLA_REDUCE_NONE == 0 && ODLA_REDUCE_MEAN == 1 &&
      ODLA_REDUCE_SUM == 2);
HOLDS(sizeof(odla_rnn_weight_format) == 4 && ODLA_RNN_LDGOI == 0 && ODLA_RNN_LDIGO == 1);
HOLDS(sizeof(odla_rnn_gate_order) == 4 && ODLA_RNN_IOFC == 0 && ODLA_RNN_IFCO == 1 &&
      ODLA_RNN_IFOC == 2 && ODLA_RNN_ICOF == 3 && ODLA_RNN_URO == 4);
HOLDS(sizeof(odla_tf_idf_mode) == 4 && ODLA_TFIDF_TF == 0 && ODLA_TFIDF_IDF == 1 &&
      ODLA_TFIDF_TFIDF == 2);
HOLDS(sizeof(odla_interpolation_mode) == 4 && ODLA_NEAREST == 0 && ODLA_LINEAR == 1 &&
      ODLA_CUBIC == 2);
HOLDS(sizeof(odla_resize_coordinate_mode) == 4 && ODLA_ASSYMMETRIC == 0 && ODLA_HALF_PIXEL == 1 &&
      ODLA_HALF_PIXEL_TF == 2 && ODLA_ALIGN_CORNERS == 3);
HOLDS(sizeof(odla_fill_method) == 4 && ODLA_EyeLike == 0 && ODLA_RandomNormal == 1 &&
      ODLA_RandomUniform == 2);

HOLDS(sizeof(odlax_padding) == 4 && ODLAX_PAD_WITH_ZEROS == 0 && ODLAX_PAD_WITH_LAST == 1);
HOLDS(ODLAX_INT == 0 && ODLAX_UINT == 1 && ODLAX_FLOAT == 2 && ODLAX_BFLOAT == 4 &&
      ODLAX_BOOL == 6);
HOLDS(ODLAX_KERNEL_VERSION == 1 && ODLAX_ANY_COUNT == -1);
HOLDS(ODLA_MAX_DIMENSION == 10 && ODLA_MAX_OUTPUTS == 64);
HOLDS(ODLA_MAJOR == 0 && ODLA_MINOR == 5 && ODLA_PATCH == 0 && ODLA_VERSION_NUMBER == 50);
ODLA_API_EXPORT const char *ODLA_API_CALL odla_GetVersionString(void);

int main(void) { return address_of_odla_GetVersionString() == NULL; }
