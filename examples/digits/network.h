// What training and the demo share: the digits, the weights, and the network that they make.
#ifndef EXAMPLES_DIGITS_NETWORK_H
#define EXAMPLES_DIGITS_NETWORK_H

#include "../common.h"

enum { SIDE = 8, PIXELS = SIDE * SIDE, FULL_INK = 16, HIDDEN = 64, CLASSES = 10 };
// The digits that are kept out of training.
enum { SAMPLES = 360 };

typedef struct {
  uint8_t pixels[PIXELS];
  uint8_t label;
} Digit;

typedef struct {
  Digit digit;
  // What the computation that was trained read it as.
  uint8_t reference;
} Sample;

// The contents of digits.bin, which train.c writes.
typedef struct {
  float hidden_weights[PIXELS][HIDDEN], hidden_bias[HIDDEN];
  float output_weights[HIDDEN][CLASSES], output_bias[CLASSES];
  Sample samples[SAMPLES];
} Data;

static inline void read_file(const char *path, void *contents, size_t size) {
  FILE *file = fopen(path, "rb");
  if (!file) fail("cannot open %s", path);
  if (fread(contents, size, 1, file) != 1 || fgetc(file) != EOF) {
    fail("%s does not have the expected %zu bytes", path, size);
  }
  fclose(file);
}

static inline void draw_image(const Digit *digit, float *image) {
  for (int at = 0; at < PIXELS; at++) image[at] = digit->pixels[at] / (float)FULL_INK;
}

static inline int best_of(const float *scores) {
  int best = 0;
  for (int digit = 1; digit < CLASSES; digit++) {
    if (scores[digit] > scores[best]) best = digit;
  }
  return best;
}

static inline odla_value_type matrix(int rows, int columns) {
  return (odla_value_type){ODLA_FLOAT32, {2, {rows, columns}}};
}

// x * weights + bias.
static inline odla_value dense(odla_value x, odla_value weights, odla_value bias, const char *id) {
  return odla_Gemm(x, 0, weights, 0, 1.0f, 1.0f, bias, (odla_value_shape){0}, (odla_value_id)id);
}

static inline odla_value constant(int rows, int columns, const void *elements) {
  return odla_CreateConstant(matrix(rows, columns), elements, NULL);
}

// The trained network, for `rows` images at a time, or any number if that is -1.
//
// Operator calls add to the current computation. They need no checks of their own, because the
// first failure among them is what the next call with a status reports.
static inline odla_computation build_classifier(const Data *data, int rows) {
  odla_computation computation;
  check(odla_CreateComputation(&computation));
  odla_value x = odla_CreateArgument(matrix(rows, PIXELS), (odla_value_id) "image");
  odla_value weights = constant(PIXELS, HIDDEN, data->hidden_weights);
  x = dense(x, weights, constant(1, HIDDEN, data->hidden_bias), "hidden");
  x = odla_Relu(x, (odla_value_id) "active");
  weights = constant(HIDDEN, CLASSES, data->output_weights);
  x = dense(x, weights, constant(1, CLASSES, data->output_bias), "scores");
  check(odla_SetValueAsOutput(odla_Softmax(x, 1, (odla_value_id) "probabilities")));
  return computation;
}

#endif
