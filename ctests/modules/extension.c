// An extension library. Its variants set VERSION, set OFFSET, or import a symbol that nothing has.

#include <ODLA/odlax_kernel.h>
#include <stdio.h>

#ifndef VERSION
#define VERSION ODLAX_KERNEL_VERSION
#endif
#ifndef OFFSET
#define OFFSET 0
#endif

static int64_t count_of(const odlax_tensor *tensor) {
  int64_t count = 1;
  for (int axis = 0; axis < tensor->ndim; axis++) count *= tensor->shape[axis];
  return count;
}

static const char *floats_only(const odlax_call *call) {
  int is_float = call->inputs[0].dtype.code == ODLAX_FLOAT && call->inputs[0].dtype.bits == 32;
  return is_float ? NULL : "expected float32";
}

// y = factor x + offset, for an x of 0 or more.
static const char *scale(const odlax_call *call) {
  const float *x = call->inputs[0].data;
  float *y = call->outputs[0].data;
  for (int64_t i = 0; i < count_of(call->inputs); i++) {
    if (x[i] < 0) {
      snprintf(call->message, call->message_size, "element %d is negative", (int)i);
      return call->message;
    }
    y[i] = x[i] * call->attributes[0].floats[0] + call->attributes[1].ints[0] + OFFSET;
  }
  return NULL;
}

static const char *shape_of_twice(const odlax_call *call) {
  if (call->inputs[0].ndim != 1) return "expected a vector";
  call->outputs[0].shape[0] *= 2;
  call->outputs[1].ndim = 0;
  call->outputs[1].dtype.code = ODLAX_INT;
  call->outputs[1].dtype.bits = 64;
  return floats_only(call);
}

// A vector and then itself again, and its length.
static const char *twice(const odlax_call *call) {
  int64_t length = call->inputs[0].shape[0];
  for (int64_t i = 0; i < 2 * length; i++)
    ((float *)call->outputs[0].data)[i] = ((const float *)call->inputs[0].data)[i % length];
  *(int64_t *)call->outputs[1].data = length;
  return NULL;
}

const odlax_kernel *odlax_extension_kernel(size_t index) {
  static const odlax_kernel kernels[] = {
      {ODLAX_KERNEL_VERSION, "Scale", 1, 1, "factor:float offset:int=1", floats_only, scale, NULL},
      {VERSION, "local.Twice", 1, 2, NULL, shape_of_twice, twice, NULL},
  };
#ifdef LACKING
  extern void nobody_has_this(void);
  nobody_has_this();
#endif
  return index < 2 ? &kernels[index] : NULL;
}
