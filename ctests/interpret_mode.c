// Interpret mode: with no computation, each operator is evaluated at once.

#include <malloc.h>

#include "support.h"

enum { LENGTH = 500 };

// One run of relu(x + w), as generated code makes it: every value is created again under its id.
static void interpret(float seed) {
  float x[LENGTH], w[LENGTH], y[LENGTH];
  for (int i = 0; i < LENGTH; i++) x[i] = seed, w[i] = -i;
  odla_value input = odla_CreateValue(floats(LENGTH), ID("x"));
  OK(odla_SetValueData(input, x));
  odla_value sum = odla_Add(input, odla_CreateConstant(floats(LENGTH), w, ID(1)), ID(2));
  OK(odla_GetValueData(odla_Relu(sum, ID("y")), y, NULL));
  for (int i = 0; i < LENGTH; i++) CHECK(y[i] == (seed > i ? seed - i : 0));
}

static void memory_stays_flat(void) {
  enum { RUNS = 250, SMALLEST_BLOCK = 32 };
  for (int run = 0; run < repeats(50); run++) interpret(run);
  size_t before = mallinfo2().uordblks;
  for (int run = 0; run < repeats(RUNS); run++) interpret(run);
  CHECK_MEMORY(mallinfo2().uordblks < before + RUNS * SMALLEST_BLOCK * 3 / 4);
}

static void an_id_used_again_replaces_the_earlier_value(void) {
  const float one = 1;
  float y;
  odla_value first = odla_CreateConstant(floats(1), &one, ID("v")), found;
  odla_value second = odla_Add(first, first, ID("v"));
  OK(odla_FindValueById(ID("v"), &found));
  OK(odla_GetValueDataById(ID("v"), &y));
  CHECK(found == second && y == 2);
  REFUSED(odla_GetValueData(first, &y, NULL), ODLA_INVALID_PARAM, "destroyed");
  OK(odla_ReleaseValue(second));
  REFUSED(odla_FindValueById(ID("v"), &found), ODLA_INVALID_PARAM, "no value has the id \"v\"");
}

static void *interpret_many(void *first_seed) {
  for (int run = 0; run < repeats(40); run++) interpret(*(int *)first_seed + run);
  return NULL;
}

static void threads_may_use_the_same_ids(void) {
  int seeds[] = {0, 100, 200, 300};
  pthread_t threads[COUNT(seeds)];
  for (size_t i = 0; i < COUNT(seeds); i++) threads[i] = start(interpret_many, &seeds[i]);
  for (size_t i = 0; i < COUNT(seeds); i++) finish(threads[i]);
}

static void a_clone_keeps_the_elements_that_it_was_made_from(void) {
  const float x[] = {1, 2};
  float *raw, y[2];
  odla_value value = odla_CreateValue(floats(2), ID("v"));
  OK(odla_GetRawDataPtr(value, (void **)&raw));
  OK(odla_SetValueDataById(ID("v"), x));
  FLOATS(raw, 1, 2);
  odla_value clone = odla_CloneValueById(ID("v"), NULL);
  raw[1] = 5;
  OK(odla_GetValueData(odla_Add(value, clone, NULL), y, NULL));
  FLOATS(y, 2, 7);
}

static void a_failed_call_does_not_stop_the_next(void) {
  odla_value three = odla_CreateValue(floats(3), NULL), four = odla_CreateValue(floats(4), NULL);
  REFUSED(odla_Add(three, four, ID("sum")), NULL, "odla_Add \"sum\": the shapes [3] and [4]");
  REFUSED(odla_CreateArgument(floats(3), NULL), NULL, "odla_CreateComputation");
  interpret(7);
}

static void it_works_beside_a_computation_that_has_run(void) {
  model m = build_model(1, 1);
  float y = 1;
  OK(run(m.computation, new_context(), &y, &y));
  interpret(7);
  OK(run(m.computation, new_context(), &y, &y));
  CHECK(y == 3);
}

// The operands are large, because small ones would be constants.
static void a_gradient_is_refused_and_is_not_zeros(void) {
  odla_value x = odla_CreateValue(floats(1000), ID("x"));
  odla_values xs = {1, {x}};
  odla_value_ids ids = {1, {ID("gradient")}};
  REFUSED(odlax_Gradients(odla_Exp(x, ID("y")), xs, ids).size, 0, "interpret mode");
}

int main(void) {
  return RUN(memory_stays_flat) + RUN(an_id_used_again_replaces_the_earlier_value) +
         RUN(threads_may_use_the_same_ids) + RUN(a_clone_keeps_the_elements_that_it_was_made_from) +
         RUN(a_failed_call_does_not_stop_the_next) + RUN(a_gradient_is_refused_and_is_not_zeros) +
         RUN(it_works_beside_a_computation_that_has_run);
}
