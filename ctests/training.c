// Variables, gradients and training steps, in every execution mode.

#include "serving.h"

static odla_value variable(const char *id, float first, float second) {
  const float start[] = {first, second};
  odla_value made = odla_CreateVariable(rows_of(1, 2), ID(id));
  OK(odla_SetValueData(made, start));
  return made;
}

static odla_status train(odla_computation computation, odla_context context) {
  return odla_ExecuteComputation(computation, context, ODLA_COMPUTE_TRAINING, NULL);
}

static const float *elements(odla_value value) {
  static float found[2];
  OK(odla_GetValueData(value, found, NULL));
  return found;
}

static odla_value gradient(odla_value y, odla_value x, const char *id) {
  odla_values xs = {1, {x}};
  odla_value_ids ids = {1, {ID(id)}};
  return odlax_Gradients(y, xs, ids).values[0];
}

// y = x w w, for a batch of rows.
static odla_computation build_square(odla_value *w) {
  odla_computation computation = new_computation();
  *w = variable("w", 2, 3);
  odla_value x = odla_CreateArgument(rows_of(-1, 2), ID("x"));
  OK(odla_SetValueAsOutput(odla_Mul(odla_Mul(x, *w, NULL), *w, ID("y"))));
  return computation;
}

static void each_variable_gets_an_output(void) {
  odla_value w, found;
  odla_computation computation = build_square(&w);
  variable("idle", 1, 1);
  OK(odla_DifferentiateComputation(computation));
  REFUSED(odla_DifferentiateComputation(computation), ODLA_INVALID_PARAM, "already");
  float x[] = {1, 2, 3, 4}, y[4], of_w[2], of_idle[] = {9, 9};
  odla_context context = new_context();
  set_rows(context, 2);
  OK(run(computation, context, x, y));
  FLOATS(y, 4, 18, 12, 36);
  // No gradient was bound, so inference left them out. Training does not.
  OK(odla_GetOutputFromComputationByIdx(computation, 1, &found));
  REFUSED(odla_GetValueData(found, of_w, context), ODLA_INVALID_PARAM, "not computed \"w:grad\"");
  OK(train(computation, context));
  OK(odla_GetValueData(found, of_w, context));
  FLOATS(of_w, 16, 36);
  OK(odla_BindToOutputById(ID("w:grad"), of_w, context));
  OK(odla_BindToOutputById(ID("idle:grad"), of_idle, context));
  OK(odla_SetValueDataById(ID("w"), x));
  OK(execute(computation, context));
  FLOATS(of_w, 8, 24);
  FLOATS(of_idle, 0, 0);
  FLOATS(elements(w), 1, 2);
}

static void gradients_have_gradients(void) {
  odla_computation computation = new_computation();
  odla_value x = odla_CreateArgument(floats(2), ID("x"));
  odla_value cube = odla_Mul(odla_Mul(x, x, NULL), x, NULL);
  OK(odla_SetValueAsOutput(gradient(gradient(cube, x, NULL), x, "y")));
  float in[] = {1, -2}, out[2];
  OK(run(computation, new_context(), in, out));
  FLOATS(out, 6, -12);
}

static void what_cannot_be_done_is_named(void) {
  odla_computation computation = new_computation();
  odla_value whole = odla_Cast(variable("w", 1, 2), ODLA_INT32, ID("whole"));
  OK(odla_SetValueAsOutput(odla_Cast(whole, ODLA_FLOAT32, ID("y"))));
  REFUSED(odla_DifferentiateComputation(computation), ODLA_UNSUPPORTED_OP, "node \"whole\"");
  OK(execute(computation, new_context()));
  REFUSED(odla_DifferentiateComputation(computation), ODLA_FAILURE, "compiled");
  REFUSED(odla_CreateVariable(floats(1), NULL), NULL, "odla_CreateComputation");

  model m = build_model(2, 1);
  REFUSED(odla_DifferentiateComputation(m.computation), ODLA_INVALID_PARAM, "no variable");
  REFUSED(odlax_UpdateVariable(m.x, m.y), ODLA_INVALID_PARAM, "expected a variable");
  new_computation();
  odla_value w = variable("w", 1, 2), longer = odla_CreateArgument(floats(3), NULL);
  REFUSED(odlax_UpdateVariable(w, longer), ODLA_INVALID_PARAM, "float32[1, 2], found float32[3]");
  new_computation();
  REFUSED(odla_CreateVariable(floats(-1), NULL), NULL, "-1");
  new_computation();
  w = variable("w", 1, 2);
  REFUSED(odlax_MinimizeWithSgd(w, w, 1, 0), ODLA_INVALID_PARAM, "momentum");
}

static void dropout_acts_in_training_alone(void) {
  enum { LENGTH = 4000 };
  static float ones[LENGTH], y[LENGTH], slope[LENGTH], last[LENGTH];
  for (int i = 0; i < LENGTH; i++) ones[i] = 1;
  odla_computation computation = new_computation();
  odla_value x = odla_CreateArgument(floats(LENGTH), ID("x"));
  odla_value dropped = odla_Dropout(x, 0.75f, ID("y"));
  OK(odla_SetValueAsOutput(dropped));
  OK(odla_SetValueAsOutput(gradient(dropped, x, "slope")));
  odla_context context = new_context();
  OK(odla_BindToOutputById(ID("slope"), slope, context));
  for (int round = 0; round < 2; round++) {
    OK(run(computation, context, ones, y));
    CHECK(memcmp(y, ones, sizeof y) == 0 && memcmp(slope, ones, sizeof y) == 0);
    OK(train(computation, context));
    int kept = 0;
    for (int i = 0; i < LENGTH; i++) {
      CHECK((y[i] == 0 || y[i] == 4) && slope[i] == y[i]);
      kept += y[i] != 0;
    }
    CHECK(kept > 850 && kept < 1150 && memcmp(y, last, sizeof y) != 0);
    memcpy(last, y, sizeof y);
  }
}

static void a_failed_step_changes_no_variable(void) {
  odla_computation computation = new_computation();
  odla_value first = variable("first", 1, 2), second = variable("second", 3, 4);
  odla_value index = odla_CreateArgument(vector_of(ODLA_INT32, 2), ID("x"));
  OK(odla_SetValueAsOutput(odla_Neg(first, ID("y"))));
  OK(odlax_UpdateVariable(first, odla_Add(first, second, NULL)));
  OK(odlax_UpdateVariable(second, odla_Gather(first, index, 1, shape_of(0, 0, 0), NULL)));
  int picks[] = {1, 7};
  float y[2];
  odla_context context = new_context();
  OK(run(computation, context, picks, y));
  REFUSED(train(computation, context), ODLA_INVALID_PARAM, "7");
  FLOATS(elements(first), 1, 2);
  picks[1] = 0;
  OK(train(computation, context));
  // Outputs and updates all see the variables as they were before the step.
  FLOATS(y, -1, -2);
  FLOATS(elements(first), 4, 6);
  FLOATS(elements(second), 2, 1);
}

enum { WORKERS = 3 };

// Each step adds the argument to two variables, and the output is their difference.
static void *count_and_look(void *computation) {
  client self;
  join(&self, computation, 1);
  for (long step = 0; step < repeats(100); step++) {
    OK(odla_AsyncExecuteComputation(computation, self.context, ODLA_COMPUTE_TRAINING, NULL));
    OK(outcome(&self));
    OK(execute(computation, self.context));
    FLOATS(self.y, 0, 0);
    OK(train(computation, self.context));
  }
  return NULL;
}

static void concurrent_steps_all_count_and_none_shows_in_part(void) {
  odla_computation computation = new_computation();
  odla_value a = variable("a", 0, 0), b = variable("b", 0, 0);
  odla_value x = odla_CreateArgument(rows_of(-1, 2), ID("x"));
  OK(odla_SetValueAsOutput(odla_Mul(odla_Sub(a, b, NULL), x, ID("y"))));
  OK(odlax_UpdateVariable(a, odla_Add(a, x, NULL)));
  OK(odlax_UpdateVariable(b, odla_Add(b, x, NULL)));
  pthread_t workers[WORKERS];
  for (int i = 0; i < WORKERS; i++) workers[i] = start(count_and_look, computation);
  for (int i = 0; i < WORKERS; i++) finish(workers[i]);
  CHECK(elements(a)[0] == 2 * WORKERS * repeats(100) && elements(b)[1] == 2 * WORKERS * repeats(100));
}

static void a_stored_executable_goes_on_training(void) {
  static char file[1 << 20];
  const float rate = 0.125f;
  odla_value w, y, restored;
  odla_computation computation = build_square(&w);
  OK(odla_FindValueById(ID("y"), &y));
  OK(odlax_MinimizeWithSgd(y, odla_CreateConstant(floats(1), &rate, NULL), 0.5f, 0));
  client self;
  join(&self, computation, 1);
  OK(train(computation, self.context));
  FLOATS(elements(w), 1.5f, 2.25f);

  odla_executable executable, loaded;
  odla_resource_location memory = {ODLA_LOCATION_MEMORY, file, sizeof file};
  OK(odla_CompileComputation(computation, NULL, &executable));
  OK(odla_StoreExecutable(memory, executable));
  OK(odla_DestroyExecutable(executable));
  OK(odla_DestroyComputation(computation));
  OK(odla_LoadExecutable(memory, NULL, &loaded));
  odla_uint32 count;
  OK(odlax_GetNumOfVariables(loaded, &count));
  CHECK(count == 2);
  REFUSED(odlax_GetVariableByIdx(loaded, 2, &restored), ODLA_INVALID_PARAM, "below 2");
  OK(odlax_GetVariableByIdx(loaded, 0, &restored));
  OK(odla_AsyncLaunchExecutable(loaded, NULL, self.context, ODLA_COMPUTE_TRAINING, NULL));
  OK(outcome(&self));
  // The velocity of the first step is in the second.
  FLOATS(elements(restored), 0.875f, 1.3125f);
  OK(odla_LaunchExecutable(loaded, self.context));
  FLOATS(self.y, 0.875f * 0.875f, 1.3125f * 1.3125f);
  FLOATS(elements(restored), 0.875f, 1.3125f);
}

int main(void) {
  return RUN_IN_EVERY_MODE(each_variable_gets_an_output) + RUN(gradients_have_gradients) +
         RUN(what_cannot_be_done_is_named) + RUN_IN_EVERY_MODE(dropout_acts_in_training_alone) +
         RUN_IN_EVERY_MODE(a_failed_step_changes_no_variable) +
         RUN_IN_EVERY_MODE(concurrent_steps_all_count_and_none_shows_in_part) +
         RUN(a_stored_executable_goes_on_training);
}
