// Static arguments, variables, parts, executors and other outputs, each together with the others.

#include "serving.h"

static const float TWICE[] = {2, 0, 0, 2}, THRICE[] = {3, 0, 0, 3};

static int mentions(void *runnable, const char *text) {
  const char *info;
  OK(odlax_GetCompilationInfo(runnable, &info));
  return strstr(info, text) != NULL;
}

static int has_packed_weights(void *runnable) { return mentions(runnable, "\"packed\""); }

static odla_executable compile(odla_computation computation) {
  odla_executable executable;
  OK(odla_CompileComputation(computation, NULL, &executable));
  return executable;
}

static odla_status launch(odla_executable executable, odla_constants_array constants, client *c,
                          odla_compute_mode how) {
  odla_status status = odla_AsyncLaunchExecutable(executable, constants, c->context, how, NULL);
  return status == ODLA_SUCCESS ? outcome(c) : status;
}

static odla_value argument(const char *id) { return odla_CreateArgument(rows_of(2, 2), ID(id)); }

// y = x w w, in a loop that is itself in a branch.
static odla_computation build_nested(void) {
  const odla_int64 trips = 2;
  odla_computation computation = new_computation();
  odla_value x = odla_CreateArgument(rows_of(1, 2), ID("x")), w = argument("w");
  odla_value least = odla_ReduceMin(x, 2, (odla_uint32[]){0, 1}, 0, shape_of(0, 0, 0), NULL);
  OK(odla_BeginIf(odla_Greater(least, constant(0), NULL), NULL));
  OK(odla_EnterBranchBody(1));
  OK(odla_BeginLoop(odla_CreateConstant(vector_of(ODLA_INT64, 1), &trips, NULL), NULL));
  odla_values next = {1, {product(odla_CreateLoopVariable(x, NULL), w, "step")}};
  OK(odla_SetValuesAsOutput(odla_EndLoop(NULL, next, NULL, (odla_value_ids){0})));
  OK(odla_EnterBranchBody(0));
  OK(odla_SetValueAsOutput(x));
  OK(odla_SetValuesAsOutput(odla_EndIf((odla_value_ids){1, {ID("y")}})));
  return computation;
}

static void static_arguments_are_packed_inside_control_flow(void) {
  client c;
  join(&c, build_nested(), 5);
  OK(odla_BindToArgumentById(ID("w"), THRICE, c.context));
  OK(execute(c.computation, c.context));
  FLOATS(c.y, 45, 9);
  CHECK(!has_packed_weights(c.computation));
  OK(odlax_SetStaticArgument(c.computation, ID("w"), TWICE));
  OK(execute(c.computation, c.context));
  FLOATS(c.y, 20, 4);
  CHECK(has_packed_weights(c.computation));
}

// y = x w v, where a training step adds 1 to the diagonal of the variable v.
static odla_computation build_trainable(odla_int64 rows, odla_value *v) {
  static const float identity[] = {1, 0, 0, 1};
  odla_computation computation = new_computation();
  odla_value x = odla_CreateArgument(rows_of(rows, 2), ID("x")), w = argument("w");
  *v = odla_CreateVariable(rows_of(2, 2), ID("v"));
  OK(odla_SetValueData(*v, THRICE));
  OK(odla_SetValueAsOutput(product(product(x, w, "first"), *v, "y")));
  odla_value one = odla_CreateConstant(rows_of(2, 2), identity, NULL);
  OK(odlax_UpdateVariable(*v, odla_Add(*v, one, NULL)));
  return computation;
}

static void static_arguments_are_packed_beside_variables(void) {
  client c;
  odla_value v;
  join(&c, build_trainable(1, &v), 5);
  OK(odlax_SetStaticArgument(c.computation, ID("w"), TWICE));
  OK(odla_ExecuteComputation(c.computation, c.context, ODLA_COMPUTE_TRAINING, NULL));
  FLOATS(c.y, 30, 6);
  CHECK(has_packed_weights(c.computation));
  OK(odlax_SetStaticArgument(c.computation, ID("w"), THRICE));
  OK(execute(c.computation, c.context));
  FLOATS(c.y, 60, 12);
}

static char told_by[16];

static void note_thread(void *argument, odla_value_type type, const void *data) {
  (void)argument, (void)type, (void)data;
  CHECK(pthread_getname_np(pthread_self(), told_by, sizeof told_by) == 0);
}

static void inference_with_variables_is_pipelined(void) {
  client c;
  odla_value v, y;
  mode = "{\"execution_mode\": \"pipeline\", \"pipeline\": {\"first\": [0, 0], \"y\": [0, 1]}}";
  join(&c, build_trainable(1, &v), 5);
  OK(odla_BindToArgumentById(ID("w"), TWICE, c.context));
  OK(odla_GetOutputFromComputationByIdx(c.computation, 0, &y));
  OK(odlax_SetOutputCallback(c.context, y, note_thread, NULL));
  OK(execute(c.computation, c.context));
  FLOATS(c.y, 30, 6);
  CHECK(strcmp(told_by, "odla-stage-1") == 0);
  OK(odla_SetValueData(v, TWICE));
  OK(execute(c.computation, c.context));
  FLOATS(c.y, 20, 4);
}

static void inference_with_variables_is_merged(void) {
  client blocker, crowd[3];
  odla_value v;
  mode = PARALLEL;
  odla_computation computation = build_trainable(-1, &v);
  OK(odlax_SetStaticArgument(computation, ID("w"), TWICE));
  plug(&blocker, computation);
  for (int i = 0; i < 3; i++) {
    join(&crowd[i], computation, i);
    OK(submit(&crowd[i]));
  }
  unplug(&blocker);
  for (int i = 0; i < 3; i++) {
    OK(outcome(&crowd[i]));
    FLOATS(crowd[i].y, 6 * i, 6);
  }
  CHECK(counter(computation, "merged") == 3);
}

// "first" = x w and y = first w.
static odla_computation build_square(void) {
  odla_computation computation = new_computation();
  odla_value x = odla_CreateArgument(rows_of(1, 2), ID("x")), w = argument("w");
  odla_value first = product(x, w, "first");
  OK(odla_SetValueAsOutput(first));
  OK(odla_SetValueAsOutput(product(first, w, "y")));
  return computation;
}

static void parts_keep_the_static_arguments_that_they_began_with(void) {
  client c;
  odla_executable parts[2];
  join(&c, build_square(), 5);
  OK(odlax_CompileParts(c.computation, 2, (odla_uint32[]){0, 1}, 2, parts));
  OK(odlax_SetStaticArgument(parts[0], ID("w"), TWICE));
  OK(odla_LaunchExecutable(parts[0], c.context));
  CHECK(has_packed_weights(parts[1]));
  OK(odlax_SetStaticArgument(parts[0], ID("w"), THRICE));
  OK(odla_LaunchExecutable(parts[1], c.context));
  FLOATS(c.y, 20, 4);
  OK(odla_LaunchExecutable(parts[0], c.context));
  OK(odla_LaunchExecutable(parts[1], c.context));
  FLOATS(c.y, 45, 9);
}

// A constants array with four floats.
static odla_constants_array array_of(const char *name, const char *shape, const float *elements) {
  char header[129], path[] = "/tmp/odla-constants-XXXXXX";
  const odla_uint64 size = sizeof header - 1;
  odla_constants_array array;
  int length = snprintf(header, sizeof header,
                        "{\"%s\": {\"dtype\": \"F32\", \"shape\": %s, \"data_offsets\": [0, 16]}}",
                        name, shape);
  memset(header + length, ' ', size - length);
  FILE *file = fdopen(mkstemp(path), "wb");
  CHECK(file && fwrite(&size, 8, 1, file) && fwrite(header, size, 1, file));
  CHECK(fwrite(elements, 16, 1, file) && fclose(file) == 0);
  OK(odla_LoadConstantsArray(path, &array));
  CHECK(unlink(path) == 0);
  return array;
}

static void a_constants_array_gives_one_request_its_static_arguments(void) {
  const odla_compute_mode infer = ODLA_COMPUTE_INFERENCE;
  client c;
  odla_constants_array empty, thrice = array_of("w", "[2, 2]", THRICE);
  OK(odla_CreateConstantsArray(&empty));
  join(&c, build_square(), 5);
  odla_executable executable = compile(c.computation);
  OK(launch(executable, thrice, &c, infer));
  FLOATS(c.y, 45, 9);
  REFUSED(launch(executable, NULL, &c, infer), ODLA_INVALID_PARAM, "\"w\": nothing is bound");
  OK(odlax_SetStaticArgument(executable, ID("w"), TWICE));
  OK(launch(executable, empty, &c, infer));
  FLOATS(c.y, 20, 4);
  OK(odla_AsyncLaunchExecutable(executable, thrice, c.context, infer, NULL));
  OK(odla_DestroyConstantsArray(thrice));
  OK(outcome(&c));
  FLOATS(c.y, 45, 9);
  OK(odla_LaunchExecutable(executable, c.context));
  FLOATS(c.y, 20, 4);
  REFUSED(launch(executable, thrice, &c, infer), ODLA_INVALID_PARAM, "destroyed");
  REFUSED(launch(executable, array_of("u", "[2, 2]", TWICE), &c, infer), ODLA_INVALID_PARAM,
          "no argument has the id \"u\"");
  REFUSED(launch(executable, array_of("w", "[4]", TWICE), &c, infer), ODLA_INVALID_PARAM,
          "is float32[2, 2], found float32[4]");
}

static void a_loaded_executable_takes_the_keys_of_an_executor(void) {
  static char stored[1 << 18];
  odla_resource_location memory = {ODLA_LOCATION_MEMORY, stored, sizeof stored};
  client c;
  odla_executable loaded;
  odla_value y;
  join(&c, build_chain(), 5);
  OK(odla_StoreExecutable(memory, compile(c.computation)));
  OK(odla_LoadExecutable(memory, NULL, &loaded));
  OK(odla_GetOutputFromExecutableByIdx(loaded, 0, &y));
  REFUSED(odlax_Configure(loaded, "{\"threads\": 1}"), ODLA_INVALID_PARAM, "\"threads\" cannot");
  OK(odlax_Configure(loaded, PIPELINE));
  OK(odlax_SetOutputCallback(c.context, y, note_thread, NULL));
  OK(odla_LaunchExecutable(loaded, c.context));
  CHECK(is_served(&c) && counter(loaded, "completed") == 1 && strcmp(told_by, "odla-stage-2") == 0);
  OK(odla_AsyncLaunchExecutable(loaded, NULL, c.context, ODLA_COMPUTE_INFERENCE, NULL));
  OK(odlax_Configure(loaded, PARALLEL));
  OK(odlax_Wait(c.context, 0, NULL));
  OK(odla_LaunchExecutable(loaded, c.context));
  CHECK(strcmp(told_by, "odla-executor") == 0);
  OK(odla_DestroyExecutable(loaded));
}

static void a_computation_is_compiled_again_for_other_outputs(void) {
  const char *first = "{\"build\": {\"outputs\": [\"first\"]}}";
  float early[2];
  client c;
  join(&c, build_chain(), 5);
  odla_executable whole = compile(c.computation);
  REFUSED(odlax_Configure(c.computation, "{\"threads\": 1}"), ODLA_FAILURE, "compiled");
  OK(odlax_Configure(c.computation, first));
  odla_executable part = compile(c.computation);
  OK(odla_BindToOutputById(ID("first"), early, c.context));
  OK(odla_LaunchExecutable(part, c.context));
  FLOATS(early, 10, 2);
  FLOATS(c.y, 0, 0);
  OK(odla_LaunchExecutable(whole, c.context));
  CHECK(is_served(&c));
  OK(odlax_Configure(c.computation, "{\"build\": {\"outputs\": [\"second\"]}}"));
  OK(odla_BindToOutputById(ID("second"), early, c.context));
  OK(execute(c.computation, c.context));
  FLOATS(early, 20, 4);
  REFUSED(odlax_Configure(c.computation, first), ODLA_FAILURE, "compiled");
}

static void the_graph_that_is_kept_holds_no_packed_weights_twice(void) {
  enum { SIDE = 2048, BYTES = SIDE * SIDE * sizeof(float) };
  static float x[SIDE] = {1}, y[SIDE];
  float *weights = malloc(BYTES);
  for (int i = 0; i < SIDE * SIDE; i++) weights[i] = i % 7;
  // The library's own code becomes resident too.
  compile(build_chain());
  long before = resident_bytes();
  odla_computation computation = new_computation();
  odla_value w = odla_CreateConstant(rows_of(SIDE, SIDE), weights, NULL);
  odla_value sums = product(odla_CreateArgument(rows_of(1, SIDE), ID("x")), w, "y");
  OK(odla_SetValueAsOutput(odla_Neg(sums, ID("negated"))));
  odla_executable negated = compile(computation);
  CHECK_MEMORY(resident_bytes() - before < BYTES * 7 / 4);
  OK(odla_DestroyExecutable(negated));
  OK(odlax_Configure(computation, "{\"build\": {\"outputs\": [\"y\"]}}"));
  OK(run(computation, new_context(), x, y));
  CHECK(memcmp(y, weights, sizeof y) == 0);
  free(weights);
}

int main(void) {
  OK(odla_SetLogLevel(ODLA_LOG_LEVEL_OFF));
  return RUN_IN_EVERY_MODE(static_arguments_are_packed_inside_control_flow) +
         RUN_IN_EVERY_MODE(static_arguments_are_packed_beside_variables) +
         RUN(inference_with_variables_is_pipelined) + RUN(inference_with_variables_is_merged) +
         RUN_IN_EVERY_MODE(parts_keep_the_static_arguments_that_they_began_with) +
         RUN_IN_EVERY_MODE(a_constants_array_gives_one_request_its_static_arguments) +
         RUN(a_loaded_executable_takes_the_keys_of_an_executor) +
         RUN(a_computation_is_compiled_again_for_other_outputs) +
         RUN(the_graph_that_is_kept_holds_no_packed_weights_twice);
}
