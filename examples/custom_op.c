// Adds an operator that odla-rs does not have: the sum of each `width` neighbours in a vector.

#include <ODLA/odla.h>
#include <stdio.h>

// Checks the input, and says what the output is. That starts as the input's type.
static const char *shape(const odlax_call *call) {
  const odlax_tensor *x = &call->inputs[0];
  int64_t width = call->attributes[0].ints[0];
  if (x->dtype.code != ODLAX_FLOAT || x->dtype.bits != 32 || x->ndim != 1)
    return "expected a vector of float32";
  if (x->shape[0] < 0) return NULL;  // The length is not known yet, so the output's is not either.
  if (width < 1 || width > x->shape[0]) return "the width does not fit the vector";
  call->outputs[0].shape[0] = x->shape[0] - width + 1;
  return NULL;
}

static const char *compute(const odlax_call *call) {
  const float *x = call->inputs[0].data;
  float *y = call->outputs[0].data;
  for (int64_t i = 0; i < call->outputs[0].shape[0]; i++) {
    y[i] = 0;
    for (int64_t j = 0; j < call->attributes[0].ints[0]; j++) y[i] += x[i + j];
  }
  return NULL;
}

int main(void) {
  const odlax_kernel kernel = {.version = ODLAX_KERNEL_VERSION, .name = "MovingSum",
                               .input_count = 1, .output_count = 1, .attributes = "width:int",
                               .shape = shape, .compute = compute};
  odlax_RegisterKernel(&kernel);

  odla_computation computation;
  odla_CreateComputation(&computation);
  odla_value_type type = {ODLA_FLOAT32, {1, {6}}};
  odla_values inputs = {1, {odla_CreateArgument(type, (odla_value_id) "x")}};
  odla_value_ids ids = {1, {(odla_value_id) "y"}};
  odla_SetValuesAsOutput(odla_CustomOp(inputs, "MovingSum", NULL, ids, 3));

  float x[6] = {1, 2, 3, 4, 5, 6}, y[4];
  odla_context context;
  odla_CreateContext(&context);
  odla_BindToArgumentById((odla_value_id) "x", x, context);
  odla_BindToOutputById((odla_value_id) "y", y, context);
  if (odla_ExecuteComputation(computation, context, ODLA_COMPUTE_INFERENCE, NULL) != ODLA_SUCCESS) {
    fprintf(stderr, "%s\n", odlax_GetLastError());
    return 1;
  }
  printf("%g %g %g %g\n", y[0], y[1], y[2], y[3]);
  odla_DestroyContext(context);
  odla_DestroyComputation(computation);
  return 0;
}
