// Parts, callbacks for outputs, errors at the wait, and what is known before a run.

#include "serving.h"

static odla_value constant(float number) { return odla_CreateConstant(floats(1), &number, NULL); }

// "y" = (x + 1)^2, and "z" = (x + 1) x g, which needs a value and an argument of the first part.
static odla_computation build_there_and_back(odla_value outputs[2]) {
  odla_computation computation = new_computation();
  odla_value x = odla_CreateArgument(floats(2), ID("x"));
  odla_value g = odla_CreateArgument(floats(2), ID("g"));
  odla_value sum = odla_Add(x, constant(1), NULL);
  OK(odla_SetValueAsOutput(outputs[0] = odla_Mul(sum, sum, ID("y"))));
  OK(odla_SetValueAsOutput(outputs[1] = odla_Mul(odla_Mul(sum, x, NULL), g, ID("z"))));
  return computation;
}

static const odla_uint32 ONE_EACH[] = {0, 1};

static void parts_keep_values_between_them(void) {
  odla_value outputs[2];
  odla_executable parts[2];
  OK(odlax_CompileParts(build_there_and_back(outputs), 2, ONE_EACH, 2, parts));
  odla_context context = new_context();
  for (int lap = 0; lap < 2; lap++) {
    float x[2] = {1, 2}, g[2] = {10, 100}, y[2], z[2] = {0};
    OK(odla_BindToArgumentById(ID("x"), x, context));
    if (lap == 1) OK(odla_BindToOutputById(ID("z"), z, context));
    OK(odla_LaunchExecutable(parts[0], context));
    REFUSED(odla_GetValueData(outputs[1], z, context), ODLA_INVALID_PARAM, "has not computed");
    CHECK(z[0] == 0);
    x[0] = x[1] = -7;
    OK(odlax_ReleaseArena(context));
    if (lap == 0) REFUSED(odla_LaunchExecutable(parts[1], context), ODLA_INVALID_PARAM, "\"g\"");
    OK(odla_BindToArgumentById(ID("g"), g, context));
    OK(odla_LaunchExecutable(parts[1], context));
    OK(odla_GetValueData(outputs[0], y, context));
    if (lap == 0) OK(odla_GetValueData(outputs[1], z, context));
    FLOATS(y, 4, 9);
    FLOATS(z, 20, 600);
  }
}

static void parts_run_in_order(void) {
  odla_value outputs[2];
  odla_executable parts[2];
  float x[2] = {1, 2};
  odla_computation whole = build_there_and_back(outputs);
  REFUSED(odlax_CompileParts(whole, 1, ONE_EACH, 2, parts), ODLA_INVALID_PARAM, "2 outputs");
  REFUSED(odlax_CompileParts(whole, 2, ONE_EACH, 1, parts), ODLA_INVALID_PARAM, "below 1");
  REFUSED(odlax_CompileParts(whole, 2, ONE_EACH, 3, parts), ODLA_INVALID_PARAM, "part 2 has no");
  OK(odlax_CompileParts(whole, 2, ONE_EACH, 2, parts));
  odla_context context = new_context();
  OK(odla_BindToArgumentById(ID("x"), x, context));
  OK(odla_BindToArgumentById(ID("g"), x, context));
  OK(odlax_WarmUp(parts[1], context));
  REFUSED(odla_LaunchExecutable(parts[1], context), ODLA_FAILURE, "expected part 0, found 1");
  OK(odla_LaunchExecutable(parts[0], context));
  OK(odla_LaunchExecutable(parts[0], context));
  OK(odlax_DescribeArena(parts[1], context, ODLA_COMPUTE_INFERENCE, NULL, NULL));
  OK(odla_LaunchExecutable(parts[1], context));
  REFUSED(odla_LaunchExecutable(parts[1], context), ODLA_FAILURE, "in order");
  OK(odla_LaunchExecutable(parts[0], context));
  OK(execute(whole, context));
  REFUSED(odla_LaunchExecutable(parts[1], context), ODLA_FAILURE, "in order");
}

static void a_training_step_takes_effect_with_the_last_part(void) {
  odla_computation computation = new_computation();
  odla_value w = odla_CreateVariable(floats(1), ID("w"));
  odla_value loss = odla_Mul(odla_Mul(w, w, NULL), odla_CreateArgument(floats(1), ID("x")), NULL);
  OK(odla_SetValueAsOutput(loss));
  OK(odla_DifferentiateComputation(computation));
  OK(odlax_MinimizeWithSgd(loss, constant(0.25f), 0, 0));
  odla_executable parts[2];
  float x = 1, weight = 4, found[2];
  OK(odla_SetValueData(w, &weight));
  OK(odlax_CompileParts(computation, 2, ONE_EACH, 2, parts));
  odla_context context = new_context();
  OK(odla_BindToArgumentById(ID("x"), &x, context));
  OK(odla_BindToOutput(loss, &found[0], context));
  OK(odla_BindToOutputById(ID("w:grad"), &found[1], context));
  const float weights[] = {4, 2, 2, 1};
  for (int call = 0; call < 4; call++) {
    OK(odla_AsyncLaunchExecutable(parts[call % 2], NULL, context, ODLA_COMPUTE_TRAINING, NULL));
    OK(odlax_Wait(context, -1, NULL));
    OK(odla_GetValueData(w, &weight, NULL));
    CHECK(weight == weights[call]);
  }
  FLOATS(found, 4, 4);
}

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

static void the_first_error_is_reported_once_at_the_wait(void) {
  client c;
  join(&c, build_chain(), 1);
  listen(&c, NULL);
  OK(odlax_SetTimeouts(c.context, -1, 0));
  OK(submit(&c));
  await(&c.called);
  // `odlax_Wait` gives the status of the last request, however often it is asked.
  CHECK(outcome(&c) == ODLA_TIMEOUT && outcome(&c) == ODLA_TIMEOUT);
  OK(odlax_SetTimeouts(c.context, -1, -1));
  OK(odla_BindToArgumentById(ID("x"), (char *)c.x + 1, c.context));
  OK(submit(&c));
  await(&c.called);
  OK(odla_BindToArgumentById(ID("x"), c.x, c.context));
  OK(submit(&c));
  OK(outcome(&c));
  REFUSED(odlax_Synchronize(c.context), ODLA_TIMEOUT, "deadline");
  OK(odlax_Synchronize(c.context));
  await(&c.called);
  CHECK(is_served(&c));
}

static void shapes_and_constants_are_known_before_a_run(void) {
  odla_computation computation = new_computation();
  odla_value x = odla_CreateArgument(rows_of(-1, 2), ID("x"));
  odla_value six = odla_Mul(constant(2), constant(3), ID("six"));
  odla_value inner = odla_Mul(x, six, NULL);
  odla_value sizes = odla_Shape(inner, shape_of(1, 2, 0), NULL);
  OK(odla_SetValuesAsOutput((odla_values){3, {odla_Relu(inner, NULL), sizes, six}}));
  odla_context context = new_context();
  odla_value_shape shape;
  odla_int64 found[2];
  float number = 0;
  REFUSED(odla_GetValueData(sizes, found, context), ODLA_INVALID_PARAM, "has not computed");
  set_rows(context, 5);
  OK(odla_GetRuntimeShape(context, inner, &shape));
  CHECK(shape.size == 2 && shape.dims[0] == 5 && shape.dims[1] == 2);
  OK(odla_GetValueDataById(ID("six"), &number));
  CHECK(number == 6);
  for (int is_compiled = 0; is_compiled < 2; is_compiled++) {
    number = found[0] = 0;
    OK(odla_GetValueData(six, &number, NULL));
    OK(odla_GetValueData(sizes, found, context));
    CHECK(number == 6 && found[0] == 5 && found[1] == 2);
    REFUSED(odla_GetValueData(inner, found, context), ODLA_INVALID_PARAM, "not an output");
    odla_executable executable;
    OK(odla_CompileComputation(computation, NULL, &executable));
  }
}

int main(void) {
  return RUN_IN_EVERY_MODE(parts_keep_values_between_them) + RUN(parts_run_in_order) +
         RUN(a_training_step_takes_effect_with_the_last_part) +
         RUN_IN_EVERY_MODE(a_callback_comes_as_soon_as_its_output_is_ready) +
         RUN(priorities_bring_an_output_forward) +
         RUN(merged_requests_each_have_their_callback) +
         RUN(the_first_error_is_reported_once_at_the_wait) +
         RUN(shapes_and_constants_are_known_before_a_run);
}
