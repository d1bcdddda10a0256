// The interface of custom kernels, which docs/extensions.md describes.
//
// An extension library needs this header alone, and does not link to odla-rs. Later versions only
// add members at the ends of odlax_kernel and odlax_call, and go on accepting earlier kernels.

#ifndef ODLA_ODLAX_KERNEL_H
#define ODLA_ODLAX_KERNEL_H

#include <stddef.h>
#include <stdint.h>

#define ODLAX_KERNEL_VERSION 1

// For a kernel that takes any number of inputs, or gives as many outputs as it is asked for.
#define ODLAX_ANY_COUNT (-1)

// DLPack's codes for the kinds of element.
enum { ODLAX_INT = 0, ODLAX_UINT = 1, ODLAX_FLOAT = 2, ODLAX_BFLOAT = 4, ODLAX_BOOL = 6 };

// A tensor is DLPack's DLTensor: that very type if dlpack.h was included first, and otherwise one
// with the same members and layout. It is dense and row-major, on the CPU, and aligned for its
// elements. `lanes` is 1 and `byte_offset` is 0.
#ifdef DLPACK_DLPACK_H_
typedef DLTensor odlax_tensor;
#else
typedef struct odlax_tensor {
  void *data;
  struct {
    int32_t device_type;
    int32_t device_id;
  } device;
  int32_t ndim;
  struct {
    uint8_t code;
    uint8_t bits;
    uint16_t lanes;
  } dtype;
  int64_t *shape;
  int64_t *strides;
  uint64_t byte_offset;
} odlax_tensor;
#endif

// The value of an attribute. Only the pointer of its declared type is set.
typedef struct odlax_attribute {
  // The number of elements, which is 1 for an int or a float, or the length of a string.
  size_t count;
  const int64_t *ints;
  const double *floats;
  const char *string;
} odlax_attribute;

// What a kernel's function is given. None of it outlives the call.
typedef struct odlax_call {
  // As in the odlax_kernel.
  void *user_data;
  size_t input_count;
  const odlax_tensor *inputs;
  size_t output_count;
  odlax_tensor *outputs;
  // In the order of their declaration.
  const odlax_attribute *attributes;
  // Room for the function to format an error message in.
  char *message;
  size_t message_size;
} odlax_call;

// Returns NULL for success, or else an error message: `call->message`, or text that stays valid.
// Any thread may call it, and several at once. It must not throw, or call odla-rs.
typedef const char *(*odlax_kernel_function)(const odlax_call *call);

// An operator. The struct and its strings are copied when it is registered.
typedef struct odlax_kernel {
  // ODLAX_KERNEL_VERSION.
  uint32_t version;
  // The name in odla_CustomOp. For an ONNX node, "domain.OpType", or "OpType" in any domain.
  const char *name;
  int32_t input_count;
  int32_t output_count;
  // NULL, or declarations such as "axis:int scale:float=0.5 mode:string=same pads:ints=0,0".
  const char *attributes;
  // Checks the inputs, and sets `dtype`, `ndim` and up to 32 sizes of each output. These start as
  // the first input's, and stay so if this is NULL. No tensor has data or strides. A size that is
  // not known yet is -1, and so must be the sizes that depend on it.
  odlax_kernel_function shape;
  // Writes every element of the outputs, which overlap no other tensor. The types of the tensors
  // are ones that `shape` has accepted and given.
  odlax_kernel_function compute;
  void *user_data;
} odlax_kernel;

#ifdef __cplusplus
extern "C" {
#endif

// An extension library defines this: its kernel with each index from 0, and NULL after the last.
#ifdef __GNUC__
__attribute__((visibility("default")))
#endif
const odlax_kernel *odlax_extension_kernel(size_t index);

#ifdef __cplusplus
}  // extern "C"
#endif

#endif  // ODLA_ODLAX_KERNEL_H
