// Storing and loading executables.

#include "stored.h"

#include <signal.h>

static void a_file_runs_after_it_is_deleted_and_can_be_stored_again(void) {
  odla_executable first = compiled(build_scaling(3));
  OK(odla_StoreExecutable(at_path("a.odla"), first));
  OK(odla_DestroyExecutable(first));
  odla_executable second = loaded("a.odla");
  OK(odla_StoreExecutable(at_path("a.odla"), second));
  odla_executable third = loaded("a.odla");
  CHECK(unlink("a.odla") == 0);
  CHECK(factor_of(second) == 3 && factor_of(third) == 3);
}

static void memory_says_how_much_it_needs_and_is_copied(void) {
  odla_executable executable = compiled(build_scaling(3)), copy;
  size_t size = 0;
  REFUSED(odla_StoreExecutable(in_memory(NULL, 0), executable), ODLA_INVALID_PARAM, "found 0");
  CHECK(sscanf(strstr(odlax_GetLastError(), "needs"), "needs %zu", &size) == 1);
  char *memory = (char *)malloc(size + 11) + 1;
  OK(odla_StoreExecutable(in_memory(memory, size + 10), executable));
  REFUSED(odla_LoadExecutable(in_memory(memory, size - 1), NULL, &copy), ODLA_INVALID_PARAM,
          "cut short");
  OK(odla_LoadExecutable(in_memory(memory, size + 10), NULL, &copy));
  memset(memory, 0, size);
  CHECK(factor_of(copy) == 3);
  free(memory - 1);
}

static void ports_keep_their_ids_types_and_limits(void) {
  odla_computation computation = new_computation();
  int most = 2;
  OK(odla_SetComputationItem(computation, ODLA_MAX_BATCH_SIZE, ITEM(most)));
  odla_value x = odla_CreateArgument(floats(-1), ID("a/\xff")), value;
  OK(odla_SetValueAsOutput(odla_Neg(x, (odla_value_id)7)));
  OK(odla_SetValueAsOutput(x));
  odla_executable executable = compiled(computation);
  OK(odla_StoreExecutable(at_path("a.odla"), executable));
  OK(odla_DestroyExecutable(executable));

  executable = loaded("a.odla");
  odla_uint32 count;
  odla_value_id id;
  odla_value_type type;
  OK(odla_GetNumOfOutputsFromExecutable(executable, &count));
  OK(odla_GetArgFromExecutableByIdx(executable, 0, &x));
  OK(odla_GetValueId(x, &id));
  OK(odla_GetValueType(x, &type));
  CHECK(count == 2 && !strcmp((const char *)id, "a/\xff") && type.shape.dims[0] == -1);

  float in[3] = {1, 2, 3}, negated[2], same[2];
  odla_context context = new_context();
  odla_value_shape shape;
  OK(odla_SetRuntimeShape(context, x, shape_of(1, 2, 0)));
  OK(odla_GetOutputFromExecutableByIdx(executable, 0, &value));
  OK(odla_GetRuntimeShape(context, value, &shape));
  CHECK(shape.size == 1 && shape.dims[0] == 2);
  OK(odla_BindToArgument(x, in, context));
  OK(odla_BindToOutputById((odla_value_id)7, negated, context));
  OK(odla_BindToOutputById(ID("a__"), same, context));
  OK(odla_LaunchExecutable(executable, context));
  FLOATS(negated, -1, -2);
  FLOATS(same, 1, 2);
  OK(odla_SetRuntimeShape(context, x, shape_of(1, 3, 0)));
  REFUSED(odla_LaunchExecutable(executable, context), ODLA_INVALID_PARAM, "maximum of 2");
}

static void the_configuration_travels_but_writes_no_file(void) {
  mode =
      "{\"execution_mode\": \"pipeline\", \"save_model\": true, \"save_model_path\": \"m.onnx\","
      " \"pipeline\": {\"first\": [0, 0], \"second\": [0, 4], \"y\": [0, 9]}}";
  OK(odla_StoreExecutable(at_path("a.odla"), compiled(build_chain())));
  CHECK(unlink("m.onnx") == 0);
  odla_executable executable = loaded("a.odla");
  float x[2] = {1, 2}, y[2];
  odla_context context = bound(1, x, y);
  OK(odla_AsyncLaunchExecutable(executable, NULL, context, ODLA_COMPUTE_INFERENCE, NULL));
  OK(odlax_Wait(context, -1, NULL));
  FLOATS(y, 8, 16);
  CHECK(stage_threads() == 3 && access("m.onnx", F_OK) != 0);
}

static void random_numbers_repeat_only_with_a_seed(void) {
  for (int seed = 0; seed < 2; seed++) {
    odla_computation computation = new_computation();
    OK(odla_SetValueAsOutput(
        odla_Fill(floats(8), ODLA_RandomUniform, 0, 1, (odla_float32)seed, ID("y"))));
    OK(odla_StoreExecutable(at_path("a.odla"), compiled(computation)));
    float y[2][8];
    for (int load = 0; load < 2; load++) {
      odla_executable executable = loaded("a.odla");
      odla_context context = new_context();
      OK(odla_BindToOutputById(ID("y"), y[load], context));
      OK(odla_LaunchExecutable(executable, context));
    }
    CHECK((memcmp(y[0], y[1], sizeof y[0]) == 0) == seed);
  }
}

static void each_retain_takes_one_more_destroy(void) {
  odla_executable executable = compiled(build_scaling(3));
  OK(odlax_RetainExecutable(executable));
  OK(odla_DestroyExecutable(executable));
  CHECK(factor_of(executable) == 3);
  OK(odla_DestroyExecutable(executable));
  REFUSED(odlax_RetainExecutable(executable), ODLA_INVALID_PARAM, "destroyed");
  REFUSED(odla_DestroyExecutable(executable), ODLA_INVALID_PARAM, "destroyed");
}

static void the_batches_in_a_buffer_travel_and_can_be_asked_for(void) {
  odla_computation computation = build_model(1, 1).computation;
  int batches = 2;
  OK(odla_SetComputationItem(computation, ODLA_BATCHES_PER_STEP, ITEM(batches)));
  OK(odla_StoreExecutable(at_path("a.odla"), compiled(computation)));
  odla_executable executable = loaded("a.odla");
  odla_uint64 found;
  OK(odlax_GetCounter(executable, "batches_in_buffer", &found));
  float x[2] = {1, 2}, y[2];
  OK(odla_LaunchExecutable(executable, bound(1, x, y)));
  CHECK(found == 2);
  FLOATS(y, 2, 3);
}

static void a_trimmed_executable_runs_only_the_shapes_that_it_has_run(void) {
  odla_computation computation = build_chain();
  odla_executable executable;
  OK(odla_CompileComputation(computation, NULL, &executable));
  REFUSED(odlax_TrimExecutable(executable), ODLA_FAILURE, "none has been run");
  float x[6] = {1, 2, 3, 4}, y[6];
  CHECK(factor_of(executable) == 8);
  OK(odlax_WarmUp(executable, bound(2, x, y)));
  OK(odlax_TrimExecutable(executable));
  OK(odlax_TrimExecutable(executable));

  odla_context context = bound(2, x, y);
  odla_value output;
  odla_value_shape shape;
  OK(odla_GetOutputFromExecutableByIdx(executable, 0, &output));
  OK(odla_GetRuntimeShape(context, output, &shape));
  CHECK(shape.dims[0] == 2 && factor_of(executable) == 8);
  OK(odla_LaunchExecutable(executable, context));
  FLOATS(y, 8, 16, 24, 32);
  REFUSED(odla_LaunchExecutable(executable, bound(3, x, y)), ODLA_FAILURE, "trimmed");
  REFUSED(odla_StoreExecutable(in_memory(NULL, 0), executable), ODLA_FAILURE, "trimmed");
  REFUSED(odla_StoreComputation(in_memory(NULL, 0), computation), ODLA_FAILURE, "trimmed");
}

static void fixed_shapes_need_no_run_before_trimming(void) {
  odla_executable executable = compiled(build_model(2, 0).computation);
  OK(odlax_TrimExecutable(executable));
  float x[2] = {-1, 2}, y[2];
  OK(odla_LaunchExecutable(executable, bound(2, x, y)));
  FLOATS(y, 0, 2);
}

static void bad_files_are_refused_by_name(void) {
  odla_executable executable = compiled(build_scaling(3)), none = NULL;
  REFUSED(odla_StoreExecutable(at_path("no/a.odla"), executable), ODLA_FILE_NOT_EXIST, "no/a.odla");
  REFUSED(odla_LoadExecutable(at_path("a.odla"), NULL, &none), ODLA_FILE_NOT_EXIST, "a.odla");
  REFUSED(odla_LoadExecutable(at_path("."), NULL, &none), ODLA_INVALID_PARAM, "directory");
  const struct {
    long offset;
    const char *message;
  } damages[] = {{0, "not a stored executable"}, {9, "version 1 to 2, found 258"}, {200, "damaged"}};
  for (size_t i = 0; i < COUNT(damages); i++) {
    OK(odla_StoreExecutable(at_path("a.odla"), executable));
    flip_byte("a.odla", damages[i].offset);
    REFUSED(odla_LoadExecutable(at_path("a.odla"), NULL, &none), ODLA_INVALID_PARAM,
            damages[i].message);
  }
  CHECK(truncate("a.odla", 0) == 0);
  REFUSED(odla_LoadExecutable(at_path("a.odla"), NULL, &none), ODLA_INVALID_PARAM, "cut short");
  CHECK(none == NULL);
}

static void a_killed_writer_leaves_the_old_file_or_the_new_one(void) {
  odla_executable versions[] = {compiled(build_scaling(2)), compiled(build_scaling(3))};
  OK(odla_StoreExecutable(at_path("a.odla"), versions[0]));
  for (int round = 0; round < repeats(100); round++) {
    int ready[2];
    char byte = 0;
    CHECK(pipe(ready) == 0);
    pid_t writer = fork();
    if (writer == 0) {
      CHECK(write(ready[1], &byte, 1) == 1);
      for (int turn = round;; turn++) {
        OK(odla_StoreExecutable(at_path("a.odla"), versions[turn % 2]));
      }
    }
    CHECK(read(ready[0], &byte, 1) == 1 && close(ready[0]) == 0 && close(ready[1]) == 0);
    usleep(60 * round);
    int status;
    CHECK(kill(writer, SIGKILL) == 0 && waitpid(writer, &status, 0) == writer);
    CHECK(WIFSIGNALED(status));
    odla_executable found = loaded("a.odla");
    CHECK(factor_of(found) == 2 || factor_of(found) == 3);
    OK(odla_DestroyExecutable(found));
  }
}

int main(void) {
  return RUN_IN_FOLDER(a_file_runs_after_it_is_deleted_and_can_be_stored_again) |
         RUN(memory_says_how_much_it_needs_and_is_copied) |
         RUN_IN_FOLDER(ports_keep_their_ids_types_and_limits) |
         RUN_IN_FOLDER(the_configuration_travels_but_writes_no_file) |
         RUN_IN_FOLDER(random_numbers_repeat_only_with_a_seed) |
         RUN_IN_FOLDER(the_batches_in_a_buffer_travel_and_can_be_asked_for) |
         RUN(a_trimmed_executable_runs_only_the_shapes_that_it_has_run) |
         RUN(fixed_shapes_need_no_run_before_trimming) |
         RUN(each_retain_takes_one_more_destroy) | RUN_IN_FOLDER(bad_files_are_refused_by_name) |
         RUN_IN_FOLDER(a_killed_writer_leaves_the_old_file_or_the_new_one);
}
