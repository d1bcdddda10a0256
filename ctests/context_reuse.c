// A context outlives any number of computations, and keeps no memory for them.

#include <malloc.h>

#include "serving.h"

static size_t allocated(void) {
  struct mallinfo2 heap = mallinfo2();
  return heap.uordblks + heap.hblkhd;
}

static void count_call(void *calls, odla_value_type type, const void *data) {
  (void)type, (void)data;
  ++*(int *)calls;
}

// Runs a computation with ids of its own once, using all that a context keeps for a port.
static void use_once(odla_context context, int number) {
  char in[32], out[32];
  float x = number, y = 0;
  int calls = 0;
  snprintf(in, sizeof in, "x%d", number);
  snprintf(out, sizeof out, "y%d", number);
  odla_computation computation = new_computation();
  odla_value argument = odla_CreateArgument(floats(-1), ID(in));
  odla_value output = odla_Neg(argument, ID(out));
  OK(odla_SetValueAsOutput(output));
  OK(odla_SetRuntimeShape(context, argument, shape_of(1, 1, 0)));
  OK(odla_BindToArgument(argument, &x, context));
  OK(odla_BindToArgumentById(ID(in), &x, context));
  OK(odla_BindToOutputById(ID(out), &y, context));
  OK(odla_BindToOutput(output, &y, context));
  OK(odlax_SetOutputCallback(context, output, count_call, &calls));
  OK(execute(computation, context));
  CHECK(y == -x && calls == 1);
  OK(odla_DestroyComputation(computation));
}

// The most that the process holds during some rounds.
static size_t peak_of(odla_context context, int first, int rounds) {
  size_t peak = 0;
  for (int number = first; number < first + rounds; number++) {
    use_once(context, number);
    if (allocated() > peak) peak = allocated();
  }
  return peak;
}

static void memory_stays_flat_and_live_bindings_stay(void) {
  int rounds = repeats(1500);
  client by_id;
  join(&by_id, build_chain(), 5);
  odla_context context = by_id.context;
  float x = 1, y = 0;
  model by_value = build_model(1, 1);
  OK(odla_BindToArgument(by_value.x, &x, context));
  OK(odla_BindToOutput(by_value.y, &y, context));
  size_t early = peak_of(context, 0, rounds), late = peak_of(context, rounds, 2 * rounds);
  CHECK_MEMORY(late < early + 16 * 1024);
  OK(execute(by_id.computation, context));
  OK(execute(by_value.computation, context));
  CHECK(is_served(&by_id) && y == 2);
}

static void a_binding_by_id_serves_the_next_computation_with_that_id(void) {
  client c;
  join(&c, build_chain(), 5);
  OK(odla_DestroyComputation(c.computation));
  peak_of(c.context, 0, 100);
  OK(execute(build_chain(), c.context));
  CHECK(is_served(&c));
}

int main(void) {
  return RUN(memory_stays_flat_and_live_bindings_stay) +
         RUN(a_binding_by_id_serves_the_next_computation_with_that_id);
}
