// The time of a layer whose weights are constants, static arguments, and bound arguments.

#include "../ctests/support.h"
#include "timing.h"

enum { CONSTANT, STATIC, BOUND, KINDS };
enum { ROWS = 8, WIDTH = 768, LAPS = 21, RUNS = 20 };

static float x[ROWS * WIDTH], y[ROWS * WIDTH], w[WIDTH * WIDTH];

static odla_computation build(int kind) {
  odla_computation computation;
  odla_value_type rows = {ODLA_FLOAT32, shape_of(2, ROWS, WIDTH)};
  odla_value_type square = {ODLA_FLOAT32, shape_of(2, WIDTH, WIDTH)};
  OK(odla_CreateComputation(&computation));
  odla_value input = odla_CreateArgument(rows, ID("x"));
  odla_value weights = kind == CONSTANT ? odla_CreateConstant(square, w, ID("w"))
                                        : odla_CreateArgument(square, ID("w"));
  OK(odla_SetValueAsOutput(odla_Gemm(input, 0, weights, 1, 1, 1, NULL, rows.shape, ID("y"))));
  return computation;
}

int main(void) {
  odla_computation computations[KINDS];
  odla_context contexts[KINDS];
  double laps[KINDS][LAPS], replacing[LAPS];
  for (size_t i = 0; i < COUNT(w); i++) w[i] = x[i % COUNT(x)] = (float)(i % 7) - 3;
  for (int kind = 0; kind < KINDS; kind++) {
    computations[kind] = build(kind);
    contexts[kind] = new_context();
  }
  OK(odla_BindToArgumentById(ID("w"), w, contexts[BOUND]));
  for (int lap = 0; lap < LAPS; lap++) {
    double start = seconds();
    OK(odlax_SetStaticArgument(computations[STATIC], ID("w"), w));
    OK(run(computations[STATIC], contexts[STATIC], x, y));
    replacing[lap] = seconds() - start;
    for (int kind = 0; kind < KINDS; kind++) {
      OK(run(computations[kind], contexts[kind], x, y));
      start = seconds();
      for (int i = 0; i < RUNS; i++) OK(run(computations[kind], contexts[kind], x, y));
      laps[kind][lap] = (seconds() - start) / RUNS;
    }
  }
  double constant = median(laps[CONSTANT], LAPS);
  printf("constant %.0f us; static %.2f and bound %.2f of that; replacing and running %.0f us\n",
         constant * 1e6, median(laps[STATIC], LAPS) / constant,
         median(laps[BOUND], LAPS) / constant, median(replacing, LAPS) * 1e6);
  return 0;
}
