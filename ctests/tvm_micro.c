// TVM's standalone runtime.

#include <ODLA/odlax_tvm.h>

#include "tvm_support.h"

static int64_t four[] = {4};

static odlax_tensor floats_at(float *data) {
  return (odlax_tensor){data, {1, 0}, 1, {ODLAX_FLOAT, 32, 1}, four, NULL, 0};
}

static void *create(const char *json) {
  void *module = MicroTVMRuntimeDSOModuleCreate(library, strlen(library));
  void *runtime = MicroTVMRuntimeCreate(json, strlen(json), module);
  OK(MicroTVMRuntimeDSOModuleDestroy(module));
  return runtime;
}

static void a_program_for_tvm_runs_unchanged(void) {
  // The lengths count: neither text ends where it should.
  char path[1000], json[4000];
  int path_length = snprintf(path, sizeof path, "%s!", library) - 1;
  int json_length = snprintf(json, sizeof json, "%s!", json_of(NETWORK)) - 1;
  void *module = UTVMRuntimeDSOModuleCreate(path, path_length);
  void *runtimes[] = {UTVMRuntimeCreate(json, json_length, module),
                      UTVMRuntimeCreate(json, json_length, module)};
  float x[] = {9, 1, 2, 3, 4}, w[] = {10, 20, 30, 40}, y[4];
  odlax_tensor tensors[] = {floats_at(x), floats_at(w), floats_at(y)};
  OK(UTVMRuntimeSetInput(runtimes[1], 0, &tensors[0]));
  tensors[0].byte_offset = sizeof(float);
  OK(UTVMRuntimeSetInput(runtimes[0], 0, &tensors[0]));
  OK(UTVMRuntimeSetInput(runtimes[0], 1, &tensors[1]));
  memset(w, 0, sizeof w);
  for (int i = 0; i < 3; i++) {
    OK(UTVMRuntimeRun(runtimes[0]));
    OK(UTVMRuntimeRun(runtimes[1]));
    OK(UTVMRuntimeGetOutput(runtimes[0], 0, &tensors[2]));
    FLOATS(y, NETWORK_RESULT);
  }
  OK(UTVMRuntimeGetOutput(runtimes[1], 1, &tensors[2]));
  FLOATS(y, 9, 1, 2, 3);
  OK(UTVMRuntimeDestroy(runtimes[0]));
  OK(UTVMRuntimeDestroy(runtimes[1]));
  OK(UTVMRuntimeDSOModuleDestroy(module));
  REFUSED(UTVMRuntimeRun(runtimes[0]), ODLA_INVALID_PARAM, "UTVMRuntimeRun");
  REFUSED(UTVMRuntimeCreate(json, json_length, module), NULL, "TVM module");
}

static void other_types_and_threads_work(void) {
  void *runtime = create(json_of(
      GRAPH(ARGUMENT("x") "," NODE("only", "describe", "[0, 0]", 1, 2, 0), "0", "[1, 0], [1, 1]",
            "0, 1, 3", "'uint1', 'uint1', 'int32'", "[4], [4], [4]", "0, 1, 2")));
  uint8_t x[] = {1, 0, 0, 1}, y[4];
  int32_t facts[4];
  odlax_tensor in = {x, {1, 0}, 1, {ODLAX_BOOL, 8, 1}, four, NULL, 0};
  odlax_tensor out = {y, {1, 0}, 1, {ODLAX_UINT, 1, 1}, four, NULL, 0};
  odlax_tensor told = {facts, {1, 0}, 1, {ODLAX_INT, 32, 1}, four, NULL, 0};
  OK(MicroTVMRuntimeSetInput(runtime, 0, &in));
  OK(MicroTVMRuntimeRun(runtime));
  OK(MicroTVMRuntimeGetOutput(runtime, 0, &out));
  OK(MicroTVMRuntimeGetOutput(runtime, 1, &told));
  CHECK(!memcmp(x, y, sizeof x) && facts[0] == ODLAX_UINT && facts[1] == 1);
  OK(MicroTVMRuntimeDestroy(runtime));

  float counts[4];
  odlax_tensor tensor = floats_at(counts);
  OK(MicroTVMRuntimeRun(runtime = create(json_of(ONE_NODE("tasks")))));
  OK(MicroTVMRuntimeGetOutput(runtime, 0, &tensor));
  FLOATS(counts, 3, 1);
}

static void a_failure_gives_a_message_and_no_result(void) {
  REFUSED(UTVMRuntimeDSOModuleCreate("./none.so", 9), NULL, "none.so");
  REFUSED(UTVMRuntimeDSOModuleCreate(NULL, 9), NULL, "found NULL");
  REFUSED(create("{"), NULL, "not JSON");
  REFUSED(create(json_of(ONE_NODE("none"))), NULL, "no symbol \"none\"");
  void *runtime = create(json_of(ONE_NODE("mirror")));
  float x[] = {1, 2, 3, 4}, y[] = {0, 0, 0, 0};
  odlax_tensor in = floats_at(x), out = floats_at(y), wrong = in;
  REFUSED(UTVMRuntimeGetOutput(runtime, 0, &out), ODLA_FAILURE, "has not run");
  REFUSED(UTVMRuntimeSetInput(runtime, 1, &in), ODLA_INVALID_PARAM, "below 1, found 1");
  REFUSED(UTVMRuntimeGetOutput(runtime, -1, &out), ODLA_INVALID_PARAM, "found -1");
  REFUSED(UTVMRuntimeSetInput(runtime, 0, NULL), ODLA_INVALID_PARAM, "NULL");
  wrong.strides = four;
  REFUSED(UTVMRuntimeSetInput(runtime, 0, &wrong), ODLA_INVALID_PARAM, "dense");
  wrong = in, wrong.dtype.code = ODLAX_INT;
  REFUSED(UTVMRuntimeSetInput(runtime, 0, &wrong), ODLA_INVALID_PARAM,
          "float32[4], found int32[4]");
  REFUSED(UTVMRuntimeRun(runtime), ODLA_INVALID_PARAM, "an input was refused");
  OK(UTVMRuntimeSetInput(runtime, 0, &in));
  OK(UTVMRuntimeRun(runtime));
  wrong = out, wrong.ndim = 0;
  REFUSED(UTVMRuntimeGetOutput(runtime, 0, &wrong), ODLA_INVALID_PARAM, "found float32[]");
  x[0] = -1;
  OK(UTVMRuntimeSetInput(runtime, 0, &in));
  REFUSED(UTVMRuntimeRun(runtime), ODLA_FAILURE, "Assert fail");
  REFUSED(UTVMRuntimeGetOutput(runtime, 0, &out), ODLA_FAILURE, "failed");
  FLOATS(y, 0, 0, 0, 0);
}

static int tests(void) {
  return RUN(a_program_for_tvm_runs_unchanged) + RUN(other_types_and_threads_work) +
         RUN(a_failure_gives_a_message_and_no_result);
}

int main(void) {
  with_each_module(tests);
  return 0;
}
