// A residual network of convolutions with its gradients, for the tests and the benchmark of memory.

#ifndef RESIDUAL_H
#define RESIDUAL_H

#include "support.h"

typedef struct {
  int layers, batch, side, channels;
} residual;

static inline size_t image_floats(residual net) {
  return (size_t)net.batch * net.side * net.side * net.channels;
}

static inline size_t filter_floats(residual net) { return (size_t)9 * net.channels * net.channels; }

// The loss, and then the gradient of each layer's filter.
static inline size_t result_floats(residual net) { return 1 + net.layers * filter_floats(net); }

// Numbers from -size to size, which depend on the seed alone.
static inline float *noise(size_t count, float size, odla_uint32 seed) {
  float *numbers = malloc(count * sizeof(float));
  CHECK(numbers);
  for (size_t i = 0; i < count; i++) {
    seed = seed * 1664525u + 1013904223u;
    numbers[i] = size * ((seed >> 8) / 8388608.0f - 1);
  }
  return numbers;
}

static inline odla_value trained_layer(residual net, odla_value x, int layer) {
  const odla_uint32 ones[] = {1, 1};
  const odla_value_type type = {ODLA_FLOAT32, {4, {net.channels, net.channels, 3, 3}}};
  char id[32];
  snprintf(id, sizeof id, "w%d", layer);
  odla_value filter = odla_CreateVariable(type, ID(id));
  float *numbers = noise(filter_floats(net), 0.5f / net.channels, layer + 1);
  OK(odla_SetValueData(filter, numbers));
  free(numbers);
  snprintf(id, sizeof id, "layer%d", layer);
  return odla_Conv(x, ODLA_CHANNELS_LAST, 1, filter, ODLA_OIS, ones, ones, ones, ones, NULL,
                   shape_of(0, 0, 0), ID(id));
}

// Blocks of x = relu(x + conv(relu(conv(x)))) on the argument "x". The loss is the sum of the last.
static inline odla_computation build_residual(residual net, const char *json) {
  const odla_value_type type = {ODLA_FLOAT32, {4, {net.batch, net.side, net.side, net.channels}}};
  const odla_uint32 axes[] = {0, 1, 2, 3};
  odla_computation computation;
  OK(odla_CreateComputation(&computation));
  OK(odlax_Configure(computation, json));
  odla_value x = odla_CreateArgument(type, ID("x"));
  for (int layer = 0; layer < net.layers; layer += 2) {
    odla_value branch = odla_Relu(trained_layer(net, x, layer), NULL);
    x = odla_Relu(odla_Add(x, trained_layer(net, branch, layer + 1), NULL), NULL);
  }
  OK(odla_SetValueAsOutput(odla_ReduceSum(x, 4, axes, 0, shape_of(0, 0, 0), ID("loss"))));
  OK(odla_DifferentiateComputation(computation));
  return computation;
}

// A context that reads `image` and writes `results`.
static inline odla_context bind_residual(residual net, odla_computation computation,
                                         const float *image, float *results) {
  odla_context context = new_context();
  OK(odla_BindToArgumentById(ID("x"), image, context));
  for (int index = 0; index <= net.layers; index++) {
    odla_value output;
    OK(odla_GetOutputFromComputationByIdx(computation, index, &output));
    float *own = index == 0 ? results : results + 1 + (index - 1) * filter_floats(net);
    OK(odla_BindToOutput(output, own, context));
  }
  return context;
}

static inline size_t arena_bytes(void *runnable, odla_context context) {
  odla_size_t bytes;
  OK(odlax_DescribeArena(runnable, context, ODLA_COMPUTE_INFERENCE, &bytes, NULL));
  return bytes;
}

// The configuration for a strategy. It is valid until the next call.
static inline const char *saving(const char *strategy, size_t budget, const char *directory) {
  static char json[1000];
  snprintf(json, sizeof json,
           "{\"memory\": {\"strategy\": \"%s\", \"budget_bytes\": %zu, \"swap_dir\": \"%s\"}}",
           strategy, budget, directory);
  return json;
}

#endif
