// The configuration: its file, its keys, and the stages of a pipeline.

#include "serving.h"

static char path[64], warnings[1000];

static void remove_file(void) { unlink(path); }

// Names a file for this process alone.
static const char *scratch_file(void) {
  if (!*path) CHECK(atexit(remove_file) == 0);
  snprintf(path, sizeof path, "configuration-%d.json", (int)getpid());
  return path;
}

static void use_file(const char *variable, const char *text) {
  FILE *file = fopen(scratch_file(), "wb");
  CHECK(file && fputs(text, file) >= 0 && fclose(file) == 0 && setenv(variable, path, 1) == 0);
}

static void keep_warning(const char *file, int line, const char *function, odla_log_level level,
                         const char *message) {
  (void)file, (void)line, (void)function;
  if (level == ODLA_LOG_LEVEL_WARN) snprintf(warnings, sizeof warnings, "%s", message);
}

// The threads that ran the three products of `build_chain`, as letters: "aab".
static const char *threads_of(odla_computation chain) {
  static char letters[4];
  const char *names[] = {"\"first\"", "\"second\"", "\"y\""};
  int threads[3] = {0};
  client c;
  odla_device device = new_device();
  odla_device_trace trace;
  join(&c, chain, 1);
  OK(odla_StartDeviceProfiler(device));
  OK(execute(chain, c.context));
  CHECK(is_served(&c));
  OK(odla_RetrieveDeviceTrace(device, &trace));
  OK(odlax_StoreDeviceTrace(scratch_file(), trace));
  FILE *file = fopen(path, "r");
  for (char line[500]; fgets(line, sizeof line, file);) {
    for (int i = 0; i < 3; i++) {
      if (strstr(line, names[i])) threads[i] = atoi(strstr(line, "\"tid\":") + 6);
    }
  }
  CHECK(fclose(file) == 0 && threads[0] && threads[1] && threads[2]);
  letters[0] = 'a';
  for (int i = 1; i < 3; i++) letters[i] = letters[i - 1] + (threads[i] != threads[i - 1]);
  return letters;
}

static int is_cut(const char *letters, int processors, const char *json) {
  odla_computation chain = build_chain();
  if (processors) OK(odla_SetComputationItem(chain, ODLA_PROCESSOR_NUM, ITEM(processors)));
  OK(odlax_Configure(chain, json));
  return strcmp(threads_of(chain), letters) == 0;
}

static void the_map_chooses_the_stages(void) {
  mode = PIPELINE;
  CHECK(is_cut("aab", 0, "{\"pipeline\": {\"^FIRST|Sec\": [0, 0], \"y\": [1, 7]}}"));
  CHECK(is_cut("abb", 0, "{\"pipeline\": {\"first\": [0, 0], \"^__all_unmatched__$\": [1, 1]}}"));
  // "^f" sorts before "s", which matches "first" too, and "y" follows its operand.
  CHECK(is_cut("abb", 0, "{\"pipeline\": {\"s\": [1, 1], \"^f\": [0, 0]}}"));
  CHECK(is_cut("aaa", 0, "{\"pipeline\": {\"^y\": [1, 1]}, \"threads\": 1}"));
}

static void without_a_map_the_processors_share_the_cost(void) {
  mode = PIPELINE;
  CHECK(is_cut("abc", 0, "{}") && is_cut("aaa", 1, "{}") && is_cut("abc", 1, "{\"debug\": true}"));
}

static void stages_that_run_backwards_are_refused(void) {
  mode = "{\"execution_mode\": \"pipeline\", \"pipeline\": {\"first\": [1, 1], \"^y\": [0, 0]}}";
  odla_computation chain = build_chain();
  REFUSED(execute(chain, new_context()), ODLA_INVALID_PARAM,
          "backwards: \"^y\" puts \"y\" in stage 0, but it reads \"second\" of stage 1");
}

static void a_file_for_odla_popart_works_however_it_is_saved(void) {
  use_file("ODLA_POPART_CONFIG",
           "\xEF\xBB\xBF{\"version\": \"1.0.0\", \"sdk_version\": \"f00d\", \"amp\": 0.4,\r\n"
           "\"Execution_Mode\": \"PIPELINE\", \"batch_per_step\": 10.0, \"ipu_num\": 2,\r\n"
           "\"load_onnx\": false, \"load_onnx_path\": \"none\", \"debug\": false,\r\n"
           "\"save_model\": false, \"save_model_path\": \"none\", \"queue_capacity\": 1048576,\r\n"
           "\"queue_type\": \"LockFreeQueue\",\r\n"
           "\"pipeline\": {\"^f\": [0, 0], \"^y\": [1, 1]}}\r\n");
  CHECK(strcmp(threads_of(build_chain()), "aab") == 0 && !*warnings);
}

static void a_large_queue_takes_no_memory(void) {
  mode = "{\"execution_mode\": \"parallel\", \"queue_capacity\": 2147483647}";
  client c;
  join(&c, build_chain(), 1);
  long before = resident_bytes();
  OK(execute(c.computation, c.context));
  CHECK_MEMORY(resident_bytes() - before < 30 << 20);
}

static void the_file_is_read_at_each_creation(void) {
  odla_computation first, second;
  CHECK(setenv("ODLA_POPART_CONFIG", "absent.json", 1) == 0);
  REFUSED(odla_CreateComputation(&first), ODLA_FILE_NOT_EXIST, "absent.json (ODLA_POPART_CONFIG)");
  use_file("ODLA_CONFIG", "{\"singleton\": false}");
  CHECK(!odla_CreateComputation(&first) && !odla_CreateComputation(&second) && first != second);
  use_file("ODLA_CONFIG", "{\"ipu_num\": 0}");
  REFUSED(odla_CreateComputation(&first), ODLA_INVALID_PARAM, path);
}

static void an_unknown_key_warns_and_names_the_nearest(void) {
  OK(odlax_Configure(build_chain(), "{\"exection_mode\": \"parallel\"}"));
  CHECK(strstr(warnings, "\"exection_mode\"") && strstr(warnings, "\"execution_mode\""));
}

static void bad_values_are_named(void) {
  const char *cases[][2] = {
      {"{\"debug\": true,\n oops}", "line 2"},
      {"[]", "expected a JSON object"},
      {"{\"execution_mode\": \"fast\"}", "\"pipeline_async\"], found \"fast\""},
      {"{\"ipu_num\": \"2\"}", "\"ipu_num\": expected a whole number from 1"},
      {"{\"queue_capacity\": -4}", "found -4"},
      {"{\"batches_per_step\": 1.5}", "found 1.5"},
      {"{\"debug\": 1}", "\"debug\": expected true or false"},
      {"{\"debug\": true, \"DEBUG\": false}", "\"DEBUG\" is false"},
      {"{\"pipeline\": {\"(a\": [0, 0]}}", "\"pipeline\": \"(a\": this is not a valid regex"},
      {"{\"pipeline\": {\"a\": [0]}}", "expected [processor, stage], found [0]"},
      {"{\"pipeline\": {\"a\": [0, -1]}}", "found -1"},
  };
  client c;
  join(&c, build_chain(), 1);
  for (size_t i = 0; i < COUNT(cases); i++) {
    REFUSED(odlax_Configure(c.computation, cases[i][0]), ODLA_INVALID_PARAM, cases[i][1]);
  }
  OK(execute(c.computation, c.context));
  REFUSED(odlax_Configure(c.computation, PARALLEL), ODLA_FAILURE, "compiled");
}

#define LOAD(file) "{\"load_onnx\": true, \"load_onnx_path\": \"" DIGITS_DIR file "\"}"

// Builds a layer of zeros, and runs whatever the configuration puts in its place.
static odla_status classify(const char *json, int classes, float *y) {
  static const float pixels[64], weights[64 * 10];
  mode = json;
  odla_computation computation = new_computation();
  odla_value x = odla_CreateArgument(rows_of(1, 64), ID("x"));
  OK(odla_SetValueAsOutput(
      product(x, odla_CreateConstant(rows_of(64, classes), weights, NULL), "y")));
  return run(computation, new_context(), pixels, y);
}

static void load_onnx_replaces_the_graph_and_keeps_its_ports(void) {
  float y[10], total = 0;
  OK(classify(LOAD("/digits.onnx"), 10, y));
  for (int i = 0; i < 10; i++) total += y[i];
  CHECK(total > 0.999f && total < 1.001f);
  REFUSED(classify(LOAD("/digits.onnx"), 9, y), ODLA_INVALID_PARAM, "found float32[1, 10]");
  REFUSED(classify(LOAD("/absent.onnx"), 10, y), ODLA_FILE_NOT_EXIST, "absent.onnx");
}

static void save_model_writes_what_was_built(void) {
  char json[200];
  client built, loaded;
  odla_computation computation;
  snprintf(json, sizeof json, "{\"save_model\": true, \"save_model_path\": \"%s\"}",
           scratch_file());
  mode = json;
  join(&built, build_chain(), 1);
  OK(execute(built.computation, built.context));
  OK(odla_LoadComputation((odla_resource_location){ODLA_LOCATION_PATH, path, 0}, &computation));
  join(&loaded, computation, 2);
  CHECK(execute(computation, loaded.context) == ODLA_SUCCESS && is_served(&loaded));
}

int main(void) {
  OK(odla_SetLogger(keep_warning));
  return RUN(the_map_chooses_the_stages) + RUN(without_a_map_the_processors_share_the_cost) +
         RUN(stages_that_run_backwards_are_refused) +
         RUN(a_file_for_odla_popart_works_however_it_is_saved) +
         RUN(a_large_queue_takes_no_memory) + RUN(the_file_is_read_at_each_creation) +
         RUN(an_unknown_key_warns_and_names_the_nearest) + RUN(bad_values_are_named) +
         RUN(load_onnx_replaces_the_graph_and_keeps_its_ports) +
         RUN(save_model_writes_what_was_built);
}
