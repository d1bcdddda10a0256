// TVM's standalone runtime, under both of the names that TVM gave it. See docs/tvm.md.
//
// Include this in place of TVM's header. A program that keeps TVM's, where these functions return
// nothing, relinks unchanged. After a failure, odlax_GetLastError() names the cause.

#ifndef ODLA_ODLAX_TVM_H
#define ODLA_ODLAX_TVM_H

#include "odla.h"

#ifdef __cplusplus
extern "C" {
#endif

// Opens the shared library at a path. Returns NULL if that fails.
void *UTVMRuntimeDSOModuleCreate(const char *path, size_t path_length);
// The later name of `UTVMRuntimeDSOModuleCreate`.
void *MicroTVMRuntimeDSOModuleCreate(const char *path, size_t path_length);

// Lets go of a library. The runtimes that use it go on working.
odla_status UTVMRuntimeDSOModuleDestroy(void *module);
// The later name of `UTVMRuntimeDSOModuleDestroy`.
odla_status MicroTVMRuntimeDSOModuleDestroy(void *module);

// Makes a runtime, with a storage pool of its own, from graph JSON. Returns NULL if that fails.
void *UTVMRuntimeCreate(const char *json, size_t json_length, void *module);
// The later name of `UTVMRuntimeCreate`.
void *MicroTVMRuntimeCreate(const char *json, size_t json_length, void *module);

// Frees a runtime.
odla_status UTVMRuntimeDestroy(void *runtime);
// The later name of `UTVMRuntimeDestroy`.
odla_status MicroTVMRuntimeDestroy(void *runtime);

// Copies a DLTensor into the input or weight at `index` in the graph's "arg_nodes".
odla_status UTVMRuntimeSetInput(void *runtime, int index, void *tensor);
// The later name of `UTVMRuntimeSetInput`.
odla_status MicroTVMRuntimeSetInput(void *runtime, int index, void *tensor);

// Runs the graph.
odla_status UTVMRuntimeRun(void *runtime);
// The later name of `UTVMRuntimeRun`.
odla_status MicroTVMRuntimeRun(void *runtime);

// Copies the output at `index` in the graph's "heads" into a DLTensor.
odla_status UTVMRuntimeGetOutput(void *runtime, int index, void *tensor);
// The later name of `UTVMRuntimeGetOutput`.
odla_status MicroTVMRuntimeGetOutput(void *runtime, int index, void *tensor);

#ifdef __cplusplus
}  // extern "C"
#endif

#endif  // ODLA_ODLAX_TVM_H
