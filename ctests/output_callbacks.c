// Callbacks for single outputs, and the priorities that bring an output forward.

#include "serving.h"

// What a callback saw of its own output, and of a buffer that is written later.
typedef struct {
  int calls;
  odla_value_type type;
  float own, *later, later_then;
} witness;

static void note_output(void *argument, odla_value_type type, const void *data) {
  witness *self = argument;
  *self = (witness){self->calls + 1, type, *(const float *)data, self->later, *self->later};
}

static void a_callback_comes_as_soon_as_its_output_is_ready(void) {
  static const float twice[] = {2, 0, 0, 2};
  odla_computation computation = new_computation();
  odla_value x = odla_CreateArgument(rows_of(-1, 2), ID("x")), y = x;
  odla_value weights = odla_CreateConstant(rows_of(2, 2), twice, NULL);
  odla_value early = odla_Neg(x, ID("early"));
  for (int i = 0; i < 3; i++) y = product(y, weights, i == 2 ? "y" : NULL);
  OK(odla_SetValuesAsOutput((odla_values){3, {y, early, x}}));
  client c;
  join(&c, computation, 3);
  witness seen[3] = {{.later = c.y}, {.later = c.y}, {.later = c.y}};
  REFUSED(odlax_SetOutputCallback(c.context, weights, note_output, NULL), ODLA_INVALID_PARAM,
          "not an output");
  OK(odlax_SetOutputCallback(c.context, early, note_output, &seen[0]));
  OK(odlax_SetOutputCallback(c.context, y, note_output, &seen[1]));
  OK(odlax_SetOutputCallback(c.context, x, note_output, &seen[2]));
  OK(odlax_WarmUp(computation, c.context));
  OK(execute(computation, c.context));
  CHECK(seen[0].calls == 1 && seen[0].own == -3 && seen[0].later_then == 0);
  CHECK(seen[1].calls == 1 && seen[1].own == 24 && seen[1].later_then == 24);
  CHECK(seen[2].calls == 1 && seen[2].own == 3 && seen[2].type.shape.dims[0] == 1);
  OK(odlax_SetOutputCallback(c.context, early, NULL, NULL));
  OK(execute(computation, c.context));
  CHECK(seen[0].calls == 1 && seen[1].calls == 2);
}

// Builds "first" and then "second", and says whether the configuration has them run the other way.
static int runs_backwards(const char *json) {
  float x[2] = {1, 2}, first[2] = {0};
  mode = json;
  odla_computation computation = new_computation();
  odla_value argument = odla_CreateArgument(floats(2), ID("x"));
  OK(odla_SetValueAsOutput(odla_Neg(argument, ID("first"))));
  odla_value kept = odla_Exp(argument, NULL);
  odla_value second = odla_Add(kept, odla_Exp(argument, ID("merged")), ID("second"));
  OK(odla_SetValueAsOutput(second));
  odla_context context = new_context();
  witness seen = {.later = first};
  OK(odla_BindToArgument(argument, x, context));
  OK(odla_BindToOutputById(ID("first"), first, context));
  OK(odlax_SetOutputCallback(context, second, note_output, &seen));
  OK(execute(computation, context));
  return seen.later_then == 0;
}

static void priorities_bring_an_output_forward(void) {
  CHECK(!runs_backwards("{}"));
  CHECK(runs_backwards("{\"memory\": {\"priorities\": {\"second\": -1}}}"));
  CHECK(runs_backwards("{\"memory\": {\"priorities\": {\"first\": 1}}}"));
  CHECK(runs_backwards("{\"memory\": {\"priorities\": {\"merged\": -1}}}"));
}

static void merged_requests_each_have_their_callback(void) {
  client stopper, clients[3];
  witness seen[3];
  odla_value y;
  mode = PARALLEL;
  plug(&stopper, build_chain());
  OK(odla_GetOutputFromComputationByIdx(stopper.computation, 0, &y));
  for (int i = 0; i < 3; i++) {
    join(&clients[i], stopper.computation, i);
    seen[i] = (witness){.later = clients[i].y};
    OK(odlax_SetOutputCallback(clients[i].context, y, note_output, &seen[i]));
    OK(submit(&clients[i]));
  }
  unplug(&stopper);
  for (int i = 0; i < 3; i++) {
    OK(outcome(&clients[i]));
    CHECK(seen[i].calls == 1 && seen[i].own == 8 * i);
  }
  CHECK(counter(stopper.computation, "merged") == 3);
}

int main(void) {
  return RUN_IN_EVERY_MODE(a_callback_comes_as_soon_as_its_output_is_ready) +
         RUN(priorities_bring_an_output_forward) + RUN(merged_requests_each_have_their_callback);
}
