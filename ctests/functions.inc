// Every function of the ABI: FUNCTION(result, name, parameter types). A released line never changes.
// The file is included wherever the list is needed, so it has no guard.

FUNCTION(odla_value, odla_ACos, odla_value, odla_value_id)
FUNCTION(odla_value, odla_ACosh, odla_value, odla_value_id)
FUNCTION(odla_value, odla_ASin, odla_value, odla_value_id)
FUNCTION(odla_value, odla_ASinh, odla_value, odla_value_id)
FUNCTION(odla_value, odla_ATan, odla_value, odla_value_id)
FUNCTION(odla_value, odla_ATanh, odla_value, odla_value_id)
FUNCTION(odla_value, odla_Abs, odla_value, odla_value_id)
FUNCTION(odla_value, odla_Add, odla_value, odla_value, odla_value_id)
FUNCTION(odla_status, odla_AllocateDevice, odla_vendor, odla_device_name, odla_int32, odla_device *)
FUNCTION(odla_status, odla_AllocateDeviceMemory, odla_void **, odla_size_t)
FUNCTION(odla_status, odla_AllocateHostMemory, odla_void **, odla_size_t)
FUNCTION(odla_value, odla_And, odla_value, odla_value, odla_value_id)
FUNCTION(odla_value, odla_ArgMax, odla_value, odla_int32, odla_bool, odla_bool, odla_value_type,
         odla_value_id)
FUNCTION(odla_value, odla_ArgMin, odla_value, odla_int32, odla_bool, odla_bool, odla_value_type,
         odla_value_id)
FUNCTION(odla_status, odla_AsyncExecuteComputation, odla_computation, odla_context,
         odla_compute_mode, odla_device)
FUNCTION(odla_status, odla_AsyncLaunchExecutable, odla_executable, odla_constants_array,
         odla_context, odla_compute_mode, odla_device)
FUNCTION(odla_status, odla_AsyncStartDeviceProfiler, odla_device)
FUNCTION(odla_status, odla_AsyncStopDeviceProfiler, odla_device)
FUNCTION(odla_value, odla_AveragePool, odla_value, odla_memory_layout, const odla_uint32 *,
         const odla_uint32 *, const odla_uint32 *, const odla_uint32 *, odla_bool, odla_value_shape,
         odla_value_id)
FUNCTION(odla_value, odla_BatchMatMul, odla_value, odla_bool, odla_value, odla_bool,
         odla_value_shape, odla_value_id)
FUNCTION(odla_value, odla_BatchMatmul, odla_value, odla_bool, odla_value, odla_bool,
         odla_value_shape, odla_value_id)
FUNCTION(odla_value, odla_BatchNormalization, odla_value, odla_memory_layout, odla_value,
         odla_value, odla_float32, odla_value, odla_value, odla_float32, odla_float32,
         odla_value_id)
FUNCTION(odla_status, odla_BeginIf, odla_value, odla_value_id)
FUNCTION(odla_status, odla_BeginLoop, odla_value, odla_value_id)
FUNCTION(odla_status, odla_BindToArgument, odla_value, const odla_void *, odla_context)
FUNCTION(odla_status, odla_BindToArgumentById, odla_value_id, const odla_void *, odla_context)
FUNCTION(odla_status, odla_BindToOutput, odla_value, odla_void *, odla_context)
FUNCTION(odla_status, odla_BindToOutputById, odla_value_id, odla_void *, odla_context)
FUNCTION(odla_status, odla_BindValueToArgumentById, odla_value_id, odla_value, odla_context)
FUNCTION(odla_status, odla_BindValueToOutputById, odla_value_id, odla_value, odla_context)
FUNCTION(odla_value, odla_Broadcast, odla_value, odla_value_shape, odla_value_id)
FUNCTION(odla_value, odla_Cast, odla_value, odla_element_type, odla_value_id)
FUNCTION(odla_value, odla_Ceil, odla_value, odla_value_id)
FUNCTION(odla_value, odla_Celu, odla_value, odla_float32, odla_value_id)
FUNCTION(odla_value, odla_Clamp, odla_value, odla_float32, odla_float32, odla_value_id)
FUNCTION(odla_value, odla_CloneValue, odla_value, odla_value_id)
FUNCTION(odla_value, odla_CloneValueById, odla_value_id, odla_value_id)
FUNCTION(odla_status, odla_CompileComputation, odla_computation, odla_device, odla_executable *)
FUNCTION(odla_value, odla_Compress, odla_value, odla_value, odla_int32, odla_value_shape,
         odla_value_id)
FUNCTION(odla_value, odla_Concat, odla_values, odla_int32, odla_value_shape, odla_value_id)
FUNCTION(odla_value, odla_Conv, odla_value, odla_memory_layout, odla_uint32, odla_value,
         odla_memory_layout, const odla_uint32 *, const odla_uint32 *, const odla_uint32 *,
         const odla_uint32 *, odla_value, odla_value_shape, odla_value_id)
FUNCTION(odla_status, odla_CopyMemory, odla_void *, odla_void *, odla_size_t, odla_memcpy_type)
FUNCTION(odla_value, odla_Cos, odla_value, odla_value_id)
FUNCTION(odla_value, odla_Cosh, odla_value, odla_value_id)
FUNCTION(odla_value, odla_CreateArgument, odla_value_type, odla_value_id)
FUNCTION(odla_status, odla_CreateComputation, odla_computation *)
FUNCTION(odla_value, odla_CreateConstant, odla_value_type, const odla_void *, odla_value_id)
FUNCTION(odla_status, odla_CreateConstantsArray, odla_constants_array *)
FUNCTION(odla_status, odla_CreateContext, odla_context *)
FUNCTION(odla_status, odla_CreateDeviceConfig, odla_device_config *)
FUNCTION(odla_status, odla_CreateDeviceTrace, odla_device_trace *)
FUNCTION(odla_status, odla_CreateExecutable, odla_executable *, odla_context, odla_computation)
FUNCTION(odla_value, odla_CreateLoopVariable, odla_value, odla_value_id)
FUNCTION(odla_value, odla_CreateValue, odla_value_type, odla_value_id)
FUNCTION(odla_value, odla_CreateVariable, odla_value_type, odla_value_id)
FUNCTION(odla_value, odla_CumSum, odla_value, odla_value, odla_bool, odla_bool, odla_value_id)
FUNCTION(odla_values, odla_CustomOp, odla_values, const odla_char *, const odla_char *,
         odla_value_ids, ...)
FUNCTION(odla_value, odla_DeConv, odla_value, odla_memory_layout, odla_uint32, odla_value,
         odla_memory_layout, const odla_uint32 *, const odla_uint32 *, const odla_uint32 *,
         const odla_uint32 *, odla_value, odla_value_shape, odla_value_id)
FUNCTION(odla_value, odla_Dequantize, odla_value, odla_value, odla_value, odla_int32,
         odla_element_type, odla_value_id)
FUNCTION(odla_status, odla_DestroyComputation, odla_computation)
FUNCTION(odla_status, odla_DestroyConstantsArray, odla_constants_array)
FUNCTION(odla_status, odla_DestroyContext, odla_context)
FUNCTION(odla_status, odla_DestroyDevice, odla_device)
FUNCTION(odla_status, odla_DestroyDeviceConfig, odla_device_config)
FUNCTION(odla_status, odla_DestroyExecutable, odla_executable)
FUNCTION(odla_value, odla_Det, odla_value, odla_value_shape, odla_value_id)
FUNCTION(odla_status, odla_DifferentiateComputation, odla_computation)
FUNCTION(odla_value, odla_DimsExpand, odla_value, odla_value, odla_value, odla_value_shape,
         odla_value_id)
FUNCTION(odla_value, odla_Div, odla_value, odla_value, odla_value_id)
FUNCTION(odla_value, odla_Dropout, odla_value, odla_float32, odla_value_id)
FUNCTION(void, odla_Dump, odla_value)
FUNCTION(odla_value, odla_Einsum, odla_values, const odla_char *, odla_value_shape, odla_value_id)
FUNCTION(odla_value, odla_Elu, odla_value, odla_float32, odla_value_id)
FUNCTION(odla_values, odla_EndIf, odla_value_ids)
FUNCTION(odla_values, odla_EndLoop, odla_value, odla_values, const odla_loop_output_mode *,
         odla_value_ids)
FUNCTION(odla_status, odla_EnterBranchBody, odla_bool)
FUNCTION(odla_value, odla_Equal, odla_value, odla_value, odla_value_id)
FUNCTION(odla_value, odla_Erf, odla_value, odla_value_id)
FUNCTION(odla_status, odla_ExecuteComputation, odla_computation, odla_context, odla_compute_mode,
         odla_device)
FUNCTION(odla_value, odla_Exp, odla_value, odla_value_id)
FUNCTION(odla_value, odla_ExpandDims, odla_value, odla_value_shape, odla_value_id)
FUNCTION(odla_value, odla_Fill, odla_value_type, odla_fill_method, odla_float32, odla_float32,
         odla_float32, odla_value_id)
FUNCTION(odla_status, odla_FindValueById, odla_value_id, odla_value *)
FUNCTION(odla_value, odla_Floor, odla_value, odla_value_id)
FUNCTION(odla_status, odla_FreeDeviceMemory, odla_void *)
FUNCTION(odla_status, odla_FreeHostMemory, odla_void *)
FUNCTION(odla_values, odla_GRU, odla_value, odla_rnn_weight_format, odla_rnn_gate_order,
         odla_value_shape, odla_value, odla_value, odla_value, odla_value, odla_value, odla_int32,
         odla_rnn_direction, odla_bool, odla_rnn_outputs, odla_value_ids)
FUNCTION(odla_value, odla_Gather, odla_value, odla_value, odla_int32, odla_value_shape,
         odla_value_id)
FUNCTION(odla_value, odla_GatherElements, odla_value, odla_value, odla_int32, odla_value_shape,
         odla_value_id)
FUNCTION(odla_value, odla_GatherND, odla_value, odla_value, odla_int32, odla_value_shape,
         odla_value_id)
FUNCTION(odla_value, odla_Gelu, odla_value, odla_bool, odla_value_id)
FUNCTION(odla_value, odla_Gemm, odla_value, odla_bool, odla_value, odla_bool, odla_float32,
         odla_float32, odla_value, odla_value_shape, odla_value_id)
FUNCTION(odla_status, odla_GetArgFromComputationByIdx, odla_computation, odla_uint32, odla_value *)
FUNCTION(odla_status, odla_GetArgFromExecutableByIdx, odla_executable, odla_uint32, odla_value *)
FUNCTION(odla_status, odla_GetDeviceInfo, odla_device, odla_device_info, odla_scalar_value *)
FUNCTION(odla_logging_func, odla_GetLogger, void)
FUNCTION(odla_status, odla_GetNumOfArgsFromComputation, odla_computation, odla_uint32 *)
FUNCTION(odla_status, odla_GetNumOfArgsFromExecutable, odla_executable, odla_uint32 *)
FUNCTION(odla_status, odla_GetNumOfOutputsFromComputation, odla_computation, odla_uint32 *)
FUNCTION(odla_status, odla_GetNumOfOutputsFromExecutable, odla_executable, odla_uint32 *)
FUNCTION(odla_status, odla_GetOutputFromComputationByIdx, odla_computation, odla_uint32,
         odla_value *)
FUNCTION(odla_status, odla_GetOutputFromExecutableByIdx, odla_executable, odla_uint32, odla_value *)
FUNCTION(odla_status, odla_GetRawDataPtr, odla_value, odla_void **)
FUNCTION(odla_status, odla_GetRuntimeNumOfOutputs, odla_context, odla_uint32 *)
FUNCTION(odla_status, odla_GetRuntimeShape, odla_context, odla_value, odla_value_shape *)
FUNCTION(odla_status, odla_GetRuntimeValueType, odla_context, odla_value, odla_value_type *)
FUNCTION(odla_status, odla_GetValueData, odla_value, odla_void *, odla_context)
FUNCTION(odla_status, odla_GetValueDataById, odla_value_id, odla_void *)
FUNCTION(odla_status, odla_GetValueId, odla_value, odla_value_id *)
FUNCTION(odla_status, odla_GetValueType, odla_value, odla_value_type *)
FUNCTION(odla_status, odla_GetValueTypeById, odla_value_id, odla_value_type *)
FUNCTION(odla_status, odla_GetVendor, odla_vendor_name, odla_vendor *)
FUNCTION(odla_status, odla_GetVendorInfo, odla_vendor, odla_vendor_info, odla_size_t, odla_void *,
         odla_size_t *)
FUNCTION(const char *, odla_GetVersionString, void)
FUNCTION(odla_value, odla_Greater, odla_value, odla_value, odla_value_id)
FUNCTION(odla_value, odla_GreaterOrEqual, odla_value, odla_value, odla_value_id)
FUNCTION(odla_value, odla_GroupNormalization, odla_value, odla_memory_layout, odla_int32,
         odla_float32, odla_value, odla_value, odla_float32, odla_float32, odla_value_id)
FUNCTION(odla_value, odla_HardSigmoid, odla_value, odla_float32, odla_float32, odla_value_id)
FUNCTION(odla_value, odla_HardSwish, odla_value, odla_value_id)
FUNCTION(odla_value, odla_Hardmax, odla_value, odla_int32, odla_value_id)
FUNCTION(odla_status, odla_InitDevice, odla_device, odla_device_config)
FUNCTION(odla_status, odla_InitValue, odla_computation, odla_value, odla_element_type,
         odla_value_shape)
FUNCTION(odla_value, odla_InstanceNormalization, odla_value, odla_memory_layout, odla_float32,
         odla_value, odla_value, odla_float32, odla_float32, odla_value_id)
FUNCTION(odla_value, odla_Inverse, odla_value, odla_value_id)
FUNCTION(odla_value, odla_IsInf, odla_value, odla_bool, odla_bool, odla_value_id)
FUNCTION(odla_value, odla_IsNaN, odla_value, odla_value_id)
FUNCTION(odla_value, odla_LRN, odla_value, odla_memory_layout, odla_int32, odla_float32,
         odla_float32, odla_float32, odla_value_id)
FUNCTION(odla_values, odla_LSTM, odla_value, odla_rnn_weight_format, odla_rnn_gate_order,
         odla_value_shape, odla_value, odla_value, odla_value, odla_value, odla_value, odla_value,
         odla_value, odla_int32, odla_rnn_direction, odla_rnn_outputs, odla_value_ids)
FUNCTION(odla_status, odla_LaunchExecutable, odla_executable, odla_context)
FUNCTION(odla_value, odla_LayerNorm, odla_value, odla_size_t, const odla_int32 *, odla_float32,
         odla_value, odla_value, odla_value_id)
FUNCTION(odla_value, odla_LeakyRelu, odla_value, odla_float32, odla_value_id)
FUNCTION(odla_value, odla_Less, odla_value, odla_value, odla_value_id)
FUNCTION(odla_value, odla_LessOrEqual, odla_value, odla_value, odla_value_id)
FUNCTION(odla_status, odla_LoadComputation, odla_resource_location, odla_computation *)
FUNCTION(odla_status, odla_LoadConstantsArray, const odla_char *, odla_constants_array *)
FUNCTION(odla_status, odla_LoadExecutable, odla_resource_location, odla_device, odla_executable *)
FUNCTION(odla_value, odla_Log, odla_value, odla_value_id)
FUNCTION(odla_value, odla_LogSoftmax, odla_value, odla_int32, odla_value_id)
FUNCTION(odla_value, odla_LpNormalize, odla_value, odla_int32, odla_memory_layout, odla_size_t,
         const odla_int32 *, odla_float32, odla_value, odla_value_id)
FUNCTION(odla_value, odla_Max, odla_value, odla_value, odla_value_id)
FUNCTION(odla_value, odla_MaxPool, odla_value, odla_memory_layout, const odla_uint32 *,
         const odla_uint32 *, const odla_uint32 *, const odla_uint32 *, odla_value_shape,
         odla_value_id)
FUNCTION(odla_value, odla_Mean, odla_values, odla_value_id)
FUNCTION(odla_value, odla_Min, odla_value, odla_value, odla_value_id)
FUNCTION(odla_value, odla_Mod, odla_value, odla_value, odla_int64, odla_value_id)
FUNCTION(odla_value, odla_Mul, odla_value, odla_value, odla_value_id)
FUNCTION(odla_value, odla_MultiHeadAttention, odla_value, odla_value, odla_value, odla_value,
         odla_value, odla_value, odla_value, odla_value, odla_value_id)
FUNCTION(odla_value, odla_NMS, odla_value, odla_value, odla_uint32, odla_float32, odla_float32,
         odla_value_type, odla_value_id)
FUNCTION(odla_value, odla_Neg, odla_value, odla_value_id)
FUNCTION(odla_value, odla_NegativeLogLikeliHoodLoss, odla_value, odla_value, odla_int32,
         odla_reduction_mode, odla_value, odla_value_shape, odla_value_id)
FUNCTION(odla_value, odla_Not, odla_value, odla_value_id)
FUNCTION(odla_value, odla_NotEqual, odla_value, odla_value, odla_value_id)
FUNCTION(odla_value, odla_OneHot, odla_value, odla_int32, odla_value, odla_int32, odla_value_shape,
         odla_value_id)
FUNCTION(odla_value, odla_Or, odla_value, odla_value, odla_value_id)
FUNCTION(odla_value, odla_PRelu, odla_value, odla_value, odla_value_id)
FUNCTION(odla_value, odla_Pad, odla_value, const odla_uint32 *, const odla_uint32 *,
         odla_value_shape, odla_value_id)
FUNCTION(odla_values, odla_PostProcess, odla_value, odla_value, odla_value, odla_value, odla_value,
         odla_value_id)
FUNCTION(odla_value, odla_Pow, odla_value, odla_value, odla_value_id)
FUNCTION(odla_value, odla_Quantize, odla_value, odla_value, odla_value, odla_int32,
         odla_element_type, odla_value_id)
FUNCTION(odla_values, odla_RNN, odla_value, odla_rnn_weight_format, odla_value_shape, odla_value,
         odla_value, odla_value, odla_value, odla_value, odla_int32, odla_rnn_direction,
         odla_rnn_outputs, odla_value_ids)
FUNCTION(odla_value, odla_ROIAlign, odla_value, odla_memory_layout, odla_value, odla_int32,
         odla_float32, odla_value_shape, odla_value_id)
FUNCTION(odla_value, odla_ROIMaxPool, odla_value, odla_memory_layout, odla_value, odla_int32,
         odla_int32, odla_float32, odla_value_shape, odla_value_id)
FUNCTION(odla_value, odla_Reciprocal, odla_value, odla_value_id)
FUNCTION(odla_value, odla_ReduceL1, odla_value, odla_size_t, const odla_uint32 *, odla_bool,
         odla_float32, odla_value_shape, odla_value_id)
FUNCTION(odla_value, odla_ReduceL2, odla_value, odla_size_t, const odla_uint32 *, odla_bool,
         odla_float32, odla_value_shape, odla_value_id)
FUNCTION(odla_value, odla_ReduceLogSum, odla_value, odla_size_t, const odla_uint32 *, odla_bool,
         odla_value_shape, odla_value_id)
FUNCTION(odla_value, odla_ReduceLogSumExp, odla_value, odla_size_t, const odla_uint32 *, odla_bool,
         odla_value_shape, odla_value_id)
FUNCTION(odla_value, odla_ReduceMax, odla_value, odla_size_t, const odla_uint32 *, odla_bool,
         odla_value_shape, odla_value_id)
FUNCTION(odla_value, odla_ReduceMean, odla_value, odla_size_t, const odla_uint32 *, odla_bool,
         odla_value_shape, odla_value_id)
FUNCTION(odla_value, odla_ReduceMin, odla_value, odla_size_t, const odla_uint32 *, odla_bool,
         odla_value_shape, odla_value_id)
FUNCTION(odla_value, odla_ReduceProd, odla_value, odla_size_t, const odla_uint32 *, odla_bool,
         odla_value_shape, odla_value_id)
FUNCTION(odla_value, odla_ReduceSum, odla_value, odla_size_t, const odla_uint32 *, odla_bool,
         odla_value_shape, odla_value_id)
FUNCTION(odla_value, odla_ReduceSumSquare, odla_value, odla_size_t, const odla_uint32 *, odla_bool,
         odla_value_shape, odla_value_id)
FUNCTION(odla_status, odla_ReleaseDeviceTrace, odla_device_trace)
FUNCTION(odla_status, odla_ReleaseValue, odla_value)
FUNCTION(odla_status, odla_ReleaseValueById, odla_value_id)
FUNCTION(odla_value, odla_Relu, odla_value, odla_value_id)
FUNCTION(odla_value, odla_Reshape, odla_value, odla_value_shape, odla_value_id)
FUNCTION(odla_value, odla_ReshapeDynamic, odla_value, odla_value, odla_value_id)
FUNCTION(odla_value, odla_Resize, odla_value, odla_interpolation_mode, odla_resize_coordinate_mode,
         odla_uint32, odla_value_shape, odla_value_id)
FUNCTION(odla_value, odla_ResizeDynamic, odla_value, odla_value, odla_value,
         odla_interpolation_mode, odla_resize_coordinate_mode, odla_value_shape, odla_value_id)
FUNCTION(odla_status, odla_RetrieveDeviceTrace, odla_device, odla_device_trace *)
FUNCTION(odla_value, odla_Round, odla_value, odla_value_id)
FUNCTION(odla_value, odla_Rsqrt, odla_value, odla_value_id)
FUNCTION(odla_status, odla_RunTask, odla_device, odla_task)
FUNCTION(odla_status, odla_RunTaskAsync, odla_device, odla_task)
FUNCTION(odla_value, odla_Select, odla_value, odla_value, odla_value, odla_value_shape,
         odla_value_id)
FUNCTION(odla_value, odla_Selu, odla_value, odla_float32, odla_float32, odla_value_id)
FUNCTION(odla_status, odla_SetActiveComputation, odla_computation)
FUNCTION(odla_status, odla_SetAsyncExecutor, odla_async_executor)
FUNCTION(odla_status, odla_SetComputationItem, odla_computation, odla_item_type, odla_item_value)
FUNCTION(odla_status, odla_SetContextItem, odla_context, odla_item_type, odla_item_value)
FUNCTION(odla_status, odla_SetCurrentDevice, odla_device)
FUNCTION(odla_status, odla_SetDeviceConfigItem, odla_device_config, odla_device_config_item, ...)
FUNCTION(odla_status, odla_SetDeviceTraceItem, odla_device_trace, odla_device_trace_item, ...)
FUNCTION(odla_status, odla_SetInputValueInfo, odla_value, odla_item_type, odla_item_value)
FUNCTION(odla_status, odla_SetLogLevel, odla_log_level)
FUNCTION(odla_status, odla_SetLogger, odla_logging_func)
FUNCTION(odla_status, odla_SetRuntimeShape, odla_context, odla_value, odla_value_shape)
FUNCTION(odla_status, odla_SetRuntimeValueType, odla_context, odla_value, odla_value_type)
FUNCTION(odla_status, odla_SetValueAsOutput, odla_value)
FUNCTION(odla_status, odla_SetValueAsOutputById, odla_value_id)
FUNCTION(odla_status, odla_SetValueData, odla_value, const odla_void *)
FUNCTION(odla_status, odla_SetValueDataById, odla_value_id, const odla_void *)
FUNCTION(odla_status, odla_SetValueShapeInfo, odla_value, odla_item_type, odla_value_shape)
FUNCTION(odla_status, odla_SetValuesAsOutput, odla_values)
FUNCTION(odla_value, odla_Shape, odla_value, odla_value_shape, odla_value_id)
FUNCTION(odla_value, odla_Shift, odla_value, odla_value, odla_bool, odla_value_id)
FUNCTION(odla_value, odla_Shrink, odla_value, odla_float32, odla_float32, odla_value_id)
FUNCTION(odla_value, odla_Sigmoid, odla_value, odla_value_id)
FUNCTION(odla_value, odla_Sign, odla_value, odla_value_id)
FUNCTION(odla_value, odla_Sin, odla_value, odla_value_id)
FUNCTION(odla_value, odla_Sinh, odla_value, odla_value_id)
FUNCTION(odla_value, odla_Slice, odla_value, const odla_int32 *, const odla_int32 *,
         const odla_int32 *, odla_value_shape, odla_value_id)
FUNCTION(odla_value, odla_SliceDynamic, odla_value, odla_value, odla_value, odla_value,
         odla_value_shape, odla_value_id)
FUNCTION(odla_value, odla_Softmax, odla_value, odla_int32, odla_value_id)
FUNCTION(odla_value, odla_Softplus, odla_value, odla_value_id)
FUNCTION(odla_value, odla_Softsign, odla_value, odla_value_id)
FUNCTION(odla_values, odla_Split, odla_value, odla_value, odla_int32, odla_value_ids)
FUNCTION(odla_value, odla_Sqrt, odla_value, odla_value_id)
FUNCTION(odla_value, odla_SquaredDifference, odla_value, odla_value, odla_value_id)
FUNCTION(odla_value, odla_Squeeze, odla_value, odla_size_t, const odla_uint32 *, odla_value_shape,
         odla_value_id)
FUNCTION(odla_value, odla_Stack, odla_values, odla_int32, odla_value_shape, odla_value_id)
FUNCTION(odla_status, odla_StartDeviceProfiler, odla_device)
FUNCTION(odla_status, odla_StopDeviceProfiler, odla_device)
FUNCTION(odla_status, odla_StoreComputation, odla_resource_location, odla_computation)
FUNCTION(odla_status, odla_StoreConstantsArray, const odla_char *, odla_constants_array)
FUNCTION(odla_status, odla_StoreExecutable, odla_resource_location, odla_executable)
FUNCTION(odla_value, odla_Sub, odla_value, odla_value, odla_value_id)
FUNCTION(odla_value, odla_Swish, odla_value, odla_value_id)
FUNCTION(odla_value, odla_TFIDFVectorize, odla_value, odla_int32, odla_int32, odla_int32,
         odla_tf_idf_mode, odla_value, odla_value, odla_value, odla_value, odla_value_shape,
         odla_value_id)
FUNCTION(odla_value, odla_Tan, odla_value, odla_value_id)
FUNCTION(odla_value, odla_Tanh, odla_value, odla_value_id)
FUNCTION(odla_value, odla_ThresholdedRelu, odla_value, odla_float32, odla_value_id)
FUNCTION(odla_value, odla_Tile, odla_value, const odla_uint32 *, odla_value_shape, odla_value_id)
FUNCTION(odla_value, odla_TileDynamic, odla_value, odla_value, odla_value_shape, odla_value_id)
FUNCTION(odla_values, odla_TopK, odla_value, odla_uint32, odla_bool, odla_bool, odla_uint32,
         odla_value_type, odla_value_type, odla_value_ids)
FUNCTION(odla_value, odla_Transpose, odla_value, odla_value_shape, odla_value_shape, odla_value_id)
FUNCTION(odla_value, odla_Xor, odla_value, odla_value, odla_value_id)
FUNCTION(odla_status, odlax_BindToPartialArgument, odla_value_id, const odla_void *, odla_size_t,
         odlax_padding, odla_context)
FUNCTION(odla_status, odlax_Cancel, odla_context)
FUNCTION(odla_status, odlax_Configure, odla_void *, const odla_char *)
FUNCTION(odla_status, odlax_GetCompilationInfo, odla_void *, const odla_char **)
FUNCTION(odla_status, odlax_GetCounter, odla_void *, const odla_char *, odla_uint64 *)
FUNCTION(const char *, odlax_GetLastError, void)
FUNCTION(odla_status, odlax_LoadExtension, const odla_char *)
FUNCTION(odla_status, odlax_LoadTrustedExecutable, odla_resource_location, odla_device,
         odla_executable *)
FUNCTION(odla_status, odlax_LoadTvmModule, const odla_char *, const odla_char *, const odla_char *,
         odla_computation *)
FUNCTION(odla_status, odlax_RegisterKernel, const odlax_kernel *)
FUNCTION(odla_status, odlax_RetainExecutable, odla_executable)
FUNCTION(odla_status, odlax_SetStaticArgument, odla_void *, odla_value_id, const odla_void *)
FUNCTION(odla_status, odlax_SetTimeouts, odla_context, odla_int64, odla_int64)
FUNCTION(odla_status, odlax_StoreDeviceTrace, const odla_char *, odla_device_trace)
FUNCTION(odla_status, odlax_TrimExecutable, odla_executable)
FUNCTION(odla_status, odlax_Wait, odla_context, odla_int64, odla_bool *)
FUNCTION(odla_status, odlax_WarmUp, odla_void *, odla_context)
FUNCTION(odla_status, odlax_GetNumOfVariables, odla_void *, odla_uint32 *)
FUNCTION(odla_status, odlax_GetVariableByIdx, odla_void *, odla_uint32, odla_value *)
FUNCTION(odla_values, odlax_Gradients, odla_value, odla_values, odla_value_ids)
FUNCTION(odla_status, odlax_LoadTrainableComputation, odla_resource_location, const odla_char *const *, odla_uint32, odla_computation *)
FUNCTION(odla_status, odlax_MinimizeWithAdam, odla_value, odla_value, odla_float32, odla_float32, odla_float32, odla_float32)
FUNCTION(odla_status, odlax_MinimizeWithSgd, odla_value, odla_value, odla_float32, odla_float32)
FUNCTION(odla_value, odlax_RunningBatchNormalization, odla_value, odla_memory_layout, odla_value, odla_value, odla_float32, odla_value, odla_value, odla_float32, odla_value_id)
FUNCTION(odla_status, odlax_UpdateVariable, odla_value, odla_value)
FUNCTION(odla_status, odlax_CompileParts, odla_void *, odla_uint32, const odla_uint32 *, odla_uint32, odla_executable *)
FUNCTION(odla_status, odlax_DescribeArena, odla_void *, odla_context, odla_compute_mode, odla_size_t *, const odla_char **)
FUNCTION(odla_status, odlax_ReleaseArena, odla_context)
FUNCTION(odla_status, odlax_SetAllocator, odla_context, odlax_allocate_func, odlax_free_func, odla_void *)
FUNCTION(odla_status, odlax_SetOutputCallback, odla_context, odla_value, odlax_output_func, odla_void *)
FUNCTION(odla_status, odlax_BindToOutputWithSize, odla_value, odla_void *, odla_size_t, odla_context)
FUNCTION(odla_status, odlax_KeepState, odla_context, odla_value, odla_value)
FUNCTION(odla_status, odlax_ResetState, odla_context)
FUNCTION(odla_status, odlax_TruncateState, odla_context, odla_size_t)
FUNCTION(odla_status, odlax_GetMetadataByIdx, odla_void *, odla_uint32, const odla_char **, const odla_char **)
FUNCTION(odla_status, odlax_GetNumOfMetadata, odla_void *, odla_uint32 *)
