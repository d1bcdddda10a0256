// Computations that are compiled into parts, which run one after another.

#include "serving.h"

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

int main(void) {
  return RUN_IN_EVERY_MODE(parts_keep_values_between_them) + RUN(parts_run_in_order) +
         RUN(a_training_step_takes_effect_with_the_last_part);
}
