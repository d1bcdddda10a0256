// TVM modules as computations.

#include "tvm_support.h"

static odla_status try_load(const char *json, const char *params, odla_computation *computation) {
  write_bytes("graph.json", json, strlen(json));
  return odlax_LoadTvmModule("graph.json", library, params, computation);
}

static odla_computation load(const char *json, const char *params) {
  odla_computation computation;
  OK(try_load(json, params, &computation));
  OK(odlax_Configure(computation, mode));
  return computation;
}

static odla_computation load_network(void) {
  write_params("params", SIZE_MAX);
  return load(json_of(NETWORK), "params");
}

static odla_context with_buffers(const void *x, void *output0) {
  odla_context context = new_context();
  OK(odla_BindToArgumentById(ID("x"), x, context));
  OK(odla_BindToOutputById(ID("output0"), output0, context));
  return context;
}

static void buffers_of_any_alignment_give_the_outputs(void) {
  odla_computation computation = load_network();
  odla_uint32 count;
  OK(odla_GetNumOfArgsFromComputation(computation, &count));
  CHECK(count == 1);
  for (int shift = 0; shift < 33; shift++) {
    float x[36], y[37] = {0}, same[4];
    memcpy(x + shift, (float[]){1, 2, 3, 4}, sizeof same);
    odla_context context = with_buffers(x + shift, y + shift);
    OK(odla_BindToOutputById(ID("output1"), same, context));
    OK(execute(computation, context));
    FLOATS(y + shift, NETWORK_RESULT, 0);
    FLOATS(same, 1, 2, 3, 4);
  }
}

// Short ones are copied to the stack, and from some length on, one after the other is not.
static void unaligned_buffers_of_any_length_give_the_outputs(void) {
  const char *graph =
      GRAPH(ARGUMENT("x") "," NODE("only", "add", "[0, 0], [0, 0]", 2, 1, 0), "0", "[1, 0]",
            "0, 1, 2", F "," F, "[%d], [%d]", "0, 1");
  for (int length = 1; length < 600; length += 26) {
    static float x[601] __attribute__((aligned(128))), y[602] __attribute__((aligned(128)));
    char text[1000];
    snprintf(text, sizeof text, graph, length, length);
    odla_computation computation = load(json_of(text), NULL);
    for (int i = 0; i <= length; i++) x[i] = i;
    OK(execute(computation, with_buffers(x + 1, y + 1)));
    for (int i = 0; i <= length; i++) CHECK(y[i] == 2 * i);
    CHECK(y[length + 1] == 0);
    OK(odla_DestroyComputation(computation));
  }
}

static void requests_in_flight_keep_their_values_apart(void) {
  enum { REQUESTS = 12 };
  odla_computation computation = load_network();
  odla_context contexts[REQUESTS];
  float x[REQUESTS][4], y[REQUESTS][4];
  for (int i = 0; i < REQUESTS; i++) {
    memcpy(x[i], (float[]){1 + i, 2, 3, 4}, sizeof x[i]);
    contexts[i] = with_buffers(x[i], y[i]);
    OK(odla_AsyncExecuteComputation(computation, contexts[i], ODLA_COMPUTE_INFERENCE, NULL));
  }
  for (int i = 0; i < REQUESTS; i++) {
    OK(odlax_Wait(contexts[i], -1, NULL));
    FLOATS(y[i], 100 + i, 89, 78, 67 + 2 * i);
  }
}

static void without_params_the_weights_are_arguments(void) {
  odla_computation computation = load(json_of(NETWORK), NULL);
  float x[] = {1, 2, 3, 4}, w[] = {10, 20, 30, 40}, y[4];
  odla_context context = with_buffers(x, y);
  OK(odla_BindToArgumentById(ID("w"), w, context));
  OK(execute(computation, context));
  FLOATS(y, NETWORK_RESULT);
}

static void every_element_type_reaches_the_kernel(void) {
  const struct {
    const char *name;
    odla_element_type shown;
    int32_t facts[4];
  } cases[] = {
      {"int8", ODLA_INT8, {0, 8, 1, 2}},          {"int16", ODLA_INT16, {0, 16, 1, 2}},
      {"int32", ODLA_INT32, {0, 32, 1, 2}},       {"int64", ODLA_INT64, {0, 64, 1, 2}},
      {"uint8", ODLA_UINT8, {1, 8, 1, 2}},        {"uint16", ODLA_UINT16, {1, 16, 1, 2}},
      {"uint32", ODLA_UINT32, {1, 32, 1, 2}},     {"uint64", ODLA_UINT64, {1, 64, 1, 2}},
      {"float16", ODLA_FLOAT16, {2, 16, 1, 2}},   {"bfloat16", ODLA_BFLOAT16, {4, 16, 1, 2}},
      {"float64", ODLA_FLOAT64, {2, 64, 1, 1}},   {"uint1", ODLA_BOOL, {1, 1, 1, 2}},
      {"bool", ODLA_BOOL, {1, 1, 1, 1}},          {"int4", ODLA_UINT8, {0, 4, 1, 2}},
      {"float32x2", ODLA_FLOAT32, {2, 32, 2, 1}}, {"e4m3_float8", ODLA_UINT8, {6, 8, 1, 2}},
  };
  const char *graph =
      GRAPH(ARGUMENT("x") "," NODE("only", "describe", "[0, 0]", 1, 2, ?), "0", "[1, 0], [1, 1]",
            "0, 1, 3", "'%s', '%s', 'int32'", "[2, 3], [2, 3], [4]", "0, 1, 2");
  for (size_t i = 0; i < COUNT(cases); i++) {
    const int32_t *expected = cases[i].facts;
    // A rank of 1 is expected of "flatten_data".
    char text[1000];
    snprintf(text, sizeof text, graph, cases[i].name, cases[i].name);
    odla_computation computation = load(edited(text, "?", expected[3] == 1 ? "1" : "0"), NULL);
    uint64_t x[7], y[7] = {0}, zero = 0;
    int32_t facts[4];
    memset(x, 1, sizeof x);
    odla_context context = with_buffers(x, y);
    OK(odla_BindToOutputById(ID("output1"), facts, context));
    OK(execute(computation, context));
    size_t size = 6 * ((expected[1] * expected[2] + 7) / 8);
    CHECK(!memcmp(facts, expected, sizeof facts) && !memcmp(x, y, size));
    CHECK(!memcmp((char *)y + size, &zero, sizeof zero));
    odla_value_type type;
    OK(odla_GetValueTypeById(ID("output0"), &type));
    CHECK(type.element_type == cases[i].shown && type.shape.size == 2 + (expected[2] > 1));
  }
}

static void storage_can_be_read_as_another_type(void) {
  const char *graph = GRAPH(ARGUMENT("x") "," NODE("view", "__nop", "[0, 0]", 1, 1, 0), "0",
                            "[1, 0]", "0, 1, 2", F ", 'uint8'", "[2], [5]", "0, 0");
  odla_computation computation = load(json_of(graph), NULL);
  float x[] = {0.1f, 0.3f};
  uint8_t y[6] = {0};
  OK(execute(computation, with_buffers(x, y)));
  CHECK(!memcmp(x, y, 5) && y[5] == 0);
}

static void parallel_loops_use_the_pool(void) {
  float x[4] = {0}, y[4];
  odla_computation computation = load(json_of(ONE_NODE("tasks")), NULL);
  OK(execute(computation, with_buffers(x, y)));
  FLOATS(y, 3, 1);
  computation = load(json_of(ONE_NODE("tasks")), NULL);
  OK(odlax_Configure(computation, "{\"threads\": 2}"));
  OK(execute(computation, with_buffers(x, y)));
  FLOATS(y, 2, 1);
}

static void results_stay_while_the_number_of_tasks_is_chosen(void) {
  float x[] = {1, 2, 3, 4}, y[4];
  odla_computation computation = load(json_of(ONE_NODE("mirror")), NULL);
  odla_context context = with_buffers(x, y);
  for (int i = 0; i < 20; i++, x[0]++) {
    OK(execute(computation, context));
    FLOATS(y, 9 + i, 8, 7, 6 + 2 * i);
  }
}

static void a_task_that_fails_frees_the_others_from_the_barrier(void) {
  const char *graphs[] = {ONE_NODE("mirror"), ONE_NODE("mirror_in_five")};
  for (size_t i = 0; i < COUNT(graphs); i++) {
    float x[] = {-1, 2, 3, 4}, y[4];
    odla_computation computation = load(json_of(graphs[i]), NULL);
    odla_context context = with_buffers(x, y);
    REFUSED(execute(computation, context), ODLA_FAILURE, "Assert fail: FLOATS(0)[0] != -1");
    SAYS("node \"only\": mirror");
    x[0] = -2;
    REFUSED(execute(computation, context), ODLA_FAILURE, "others waited at the barrier");
    x[0] = 1;
    OK(execute(computation, context));
    FLOATS(y, 9, 8, 7, 6);
  }
}

static void a_kernel_that_fails_says_why(void) {
  float x[4] = {0}, y[4];
  odla_computation computation = load(json_of(ONE_NODE("sort_on_the_host")), NULL);
  REFUSED(execute(computation, with_buffers(x, y)), ODLA_UNSUPPORTED_OP, "\"tvm.contrib.sort\"");
  computation = load(json_of(ONE_NODE("greedy")), NULL);
  REFUSED(execute(computation, with_buffers(x, y)), ODLA_MEM_ERROR, "a workspace");
  computation = load(json_of(ONE_NODE("silent")), NULL);
  REFUSED(execute(computation, with_buffers(x, y)), ODLA_FAILURE, "returned -2 with no message");
}

static void a_bad_graph_is_refused(void) {
  const struct {
    const char *old, *replacement;
    odla_status status;
    const char *message;
  } cases[] = {
      {"{'nodes'", "{nodes", ODLA_INVALID_PARAM, "graph.json: this is not JSON"},
      {"'heads'", "'tails'", ODLA_INVALID_PARAM, "\"heads\": expected a list, found nothing"},
      {"[6, 0], [7", "[8, 0], [7", ODLA_INVALID_PARAM, "an index below 8, found 8"},
      {"[0, 0], [1, 0]", "[0, 1], [1, 0]", ODLA_INVALID_PARAM, "an index below 1, found 1"},
      {"[0, 0], [1, 0]", "[0, 0], [2, 0]", ODLA_INVALID_PARAM, "an index below 2, found 2"},
      {"[0, 0], [1, 0]", "[0, 0]", ODLA_INVALID_PARAM, "expected 2 inputs, found 1"},
      {"[0, 1]", "[0, 2]", ODLA_INVALID_PARAM, "expected a null node"},
      {"[0, 1]", "[0]", ODLA_INVALID_PARAM, "nothing writes storage 1"},
      {"7, 8]", "7, 9]", ODLA_INVALID_PARAM, "node_row_ptr"},
      {"3, 2, 2, 0", "8, 2, 2, 0", ODLA_INVALID_PARAM, "storage id: expected an index below 8"},
      {"3, 2, 2, 0", "-1, 2, 2, 0", ODLA_INVALID_PARAM, "found -1"},
      {"3, 2, 2, 0", "3, 2, 2", ODLA_INVALID_PARAM, "expected 8 storage ids, found 7"},
      {"3, 2, 2, 0", "3, 2, 2, 4", ODLA_INVALID_PARAM, "no input of __nop"},
      {"[2, 2], [1, 4]", "[2, 2], [2, 4]", ODLA_INVALID_PARAM, "no input of __nop"},
      {"[2, 2], [2, 2], [1", "[2, 3], [2, 2], [1", ODLA_INVALID_PARAM, "one size for __copy"},
      {"[1, 4]", "[-1, 4]", ODLA_INVALID_PARAM, "cannot be negative"},
      {"[1, 4]", "[9999999999, 9999999999]", ODLA_MEM_ERROR, "too large"},
      {"float32", "complex64", ODLA_UNSUPPORTED_DATATYPE, "complex64"},
      {"'dltype'", "'device_index': ['list_int', [2]], 'dltype'", ODLA_UNSUPPORTED_OP, "CPU"},
      {"tvm_op", "cuda_op", ODLA_UNSUPPORTED_OP, "cuda_op"},
      {"'add'", "'subtract'", ODLA_DL_ERROR, "has no symbol \"subtract\""},
      {"'add'", "'abort'", ODLA_DL_ERROR, "has no symbol \"abort\""},
      {"'add'", "'__tvm_module_ctx'", ODLA_INVALID_PARAM, "expected a kernel's name"},
  };
  odla_computation computation;
  for (size_t i = 0; i < COUNT(cases); i++) {
    const char *json = edited(NETWORK, cases[i].old, cases[i].replacement);
    REFUSED(try_load(json, NULL, &computation), cases[i].status, cases[i].message);
  }
  REFUSED(odlax_LoadTvmModule("none", library, NULL, &computation), ODLA_FILE_NOT_EXIST, "none");
  REFUSED(odlax_LoadTvmModule(NULL, library, NULL, &computation), ODLA_INVALID_PARAM, "NULL");
  library = "./none.so";
  REFUSED(try_load(json_of(NETWORK), NULL, &computation), ODLA_DL_ERROR, "none.so");
}

static void bad_params_are_refused(void) {
  odla_computation computation;
  for (size_t size = write_params("params", SIZE_MAX); size--;) {
    write_params("params", size);
    REFUSED(try_load(json_of(NETWORK), "params", &computation), ODLA_INVALID_PARAM, "truncated");
  }
  write_params("params", SIZE_MAX);
  REFUSED(try_load(edited(NETWORK, "[4], [4]", "[4], [2, 2]"), "params", &computation),
          ODLA_INVALID_PARAM, "expected float32[2, 2] for \"w\", found float32[4]");
  REFUSED(try_load(edited(NETWORK, F "," F, F ", 'int32'"), "params", &computation),
          ODLA_INVALID_PARAM, "expected int32[4]");
  REFUSED(try_load(json_of(NETWORK), "graph.json", &computation), ODLA_INVALID_PARAM,
          "params file");
  REFUSED(try_load(json_of(NETWORK), "none", &computation), ODLA_FILE_NOT_EXIST, "none");
}

static void the_profiler_shows_each_node(void) {
  odla_computation computation = load_network();
  odla_device device = new_device();
  odla_device_trace trace;
  float x[4] = {0}, y[4];
  OK(odla_StartDeviceProfiler(device));
  OK(execute(computation, with_buffers(x, y)));
  OK(odla_RetrieveDeviceTrace(device, &trace));
  OK(odlax_StoreDeviceTrace("trace.json", trace));
  const char *text = read_bytes("trace.json", NULL);
  CHECK(strstr(text, "\"tvm add\"") && strstr(text, "\"mixed\"") && strstr(text, "\"more\""));
}

static void store_network(void) {
  copy_file(library, "module.so");
  library = "module.so";
  odla_executable executable;
  OK(odla_CompileComputation(load_network(), NULL, &executable));
  OK(odla_StoreExecutable(at_path("recorded"), executable));
  mode = "{\"embed_extensions\": true}";
  OK(odla_CompileComputation(load_network(), NULL, &executable));
  OK(odla_StoreExecutable(at_path("embedded"), executable));
}

static void launch_trusted(const char *path) {
  odla_executable executable;
  float x[] = {1, 2, 3, 4}, y[4];
  REFUSED(odla_LoadExecutable(at_path(path), NULL, &executable), ODLA_DL_ERROR, "module.so");
  OK(odlax_LoadTrustedExecutable(at_path(path), NULL, &executable));
  OK(odla_LaunchExecutable(executable, with_buffers(x, y)));
  FLOATS(y, NETWORK_RESULT);
}

static void a_stored_module_runs_only_if_it_is_trusted(void) {
  CHECK(!RUN(store_network));
  launch_trusted("recorded");
  CHECK(unlink("module.so") == 0);
  launch_trusted("embedded");
}

static int tests(void) {
  return RUN_IN_EVERY_MODE(buffers_of_any_alignment_give_the_outputs) +
         RUN(unaligned_buffers_of_any_length_give_the_outputs) +
         RUN_IN_EVERY_MODE(requests_in_flight_keep_their_values_apart) +
         RUN(without_params_the_weights_are_arguments) +
         RUN(every_element_type_reaches_the_kernel) +
         RUN(storage_can_be_read_as_another_type) + RUN(parallel_loops_use_the_pool) +
         RUN(results_stay_while_the_number_of_tasks_is_chosen) +
         RUN(a_task_that_fails_frees_the_others_from_the_barrier) +
         RUN_IN_EVERY_MODE(a_kernel_that_fails_says_why) + RUN(a_bad_graph_is_refused) +
         RUN(bad_params_are_refused) + RUN(the_profiler_shows_each_node) +
         RUN(a_stored_module_runs_only_if_it_is_trusted);
}

static void all_tests(void) { with_each_module(tests); }

int main(void) { return RUN_IN_FOLDER(all_tests); }
