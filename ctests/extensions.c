// Custom operators: kernels that the program registers, and extension libraries.

#include "files.h"

#define EXTENSION MODULES "/extension.so"

static const odla_value_ids Y = {1, {ID("y")}};

static odla_values only(odla_value value) { return (odla_values){1, {value}}; }

static odlax_kernel kernel_named(const char *name, odlax_kernel_function compute) {
  return (odlax_kernel){ODLAX_KERNEL_VERSION, name, 1, 1, NULL, NULL, compute, NULL};
}

// y = relu(Scale(2 x, factor 3, offset 1)), on rows of two floats.
static odla_computation build_scale(void) {
  odla_computation computation = new_computation();
  odla_value x = odla_CreateArgument(rows_of(-1, 2), ID("x"));
  odla_value_ids ids = {1, {ID("scaled")}};
  odla_values scaled = odla_CustomOp(only(odla_Add(x, x, NULL)), "unknown", "Scale", ids, 3.0, 1);
  OK(odla_SetValueAsOutput(odla_Relu(scaled.values[0], ID("y"))));
  return computation;
}

static void expect_scale(odla_computation computation, float offset) {
  client c;
  join(&c, computation, 2);
  OK(execute(computation, c.context));
  FLOATS(c.y, 12 + offset, 6 + offset);
}

static void a_kernel_runs_and_fails_like_any_step(void) {
  OK(odlax_LoadExtension(EXTENSION));
  client c;
  join(&c, build_scale(), -1);
  REFUSED(execute(c.computation, c.context), ODLA_FAILURE,
          "node \"scaled\": the kernel \"Scale\": element 0 is negative");
  expect_scale(c.computation, 1);
}

static void shapes_follow_the_input(void) {
  OK(odlax_LoadExtension(EXTENSION));
  odla_computation computation = new_computation();
  odla_value x = odla_CreateArgument(floats(-1), ID("x"));
  odla_values results = odla_CustomOp(only(x), "local.Twice", NULL, Y);
  CHECK(results.size == 2);
  OK(odla_SetValuesAsOutput(results));
  odla_context context = new_context();
  for (int length = 3; length >= 0; length--) {
    float in[] = {1, 2, 3}, out[7] = {0};
    int64_t told = -1;
    odla_value_shape shape;
    set_rows(context, length);
    OK(odla_GetRuntimeShape(context, results.values[0], &shape));
    OK(odla_BindToOutput(results.values[1], &told, context));
    OK(run(computation, context, in, out));
    CHECK(shape.dims[0] == 2 * length && told == length && out[2 * length] == 0);
    CHECK(!memcmp(out, in, 4 * length) && !memcmp(out + length, in, 4 * length));
  }
}

static const char *inspect(const odlax_call *call) {
  const odlax_attribute *a = call->attributes;
  const odlax_tensor *x = call->inputs;
  CHECK(a[0].count == 1 && a[0].ints[0] == -7 && a[1].floats[0] == 0.1);
  CHECK(a[2].count == 4 && !strcmp(a[2].string, "same") && a[5].count == 0);
  CHECK(a[3].count == 2 && a[3].ints[1] == INT64_MAX && a[4].count == 1 && a[4].floats[0] == 2.5);
  CHECK(call->input_count == 2 && call->output_count == 3 && x->device.device_type == 1);
  CHECK(x->ndim == 2 && x->shape[1] == 2 && x->strides[0] == 2 && x->strides[1] == 1);
  CHECK(x[1].dtype.code == ODLAX_BOOL && x[1].dtype.bits == 8 && *(uint8_t *)x[1].data == 1);
  memcpy(call->outputs[2].data, x->data, sizeof(float[4]));
  ++*(int *)call->user_data;
  return NULL;
}

static void a_kernel_is_given_its_attributes_and_dense_tensors(void) {
  int calls = 0;
  char mode_name[] = "same";
  const char *attributes = "axis:int alpha:float mode:string pads:ints scales:floats none:ints=";
  OK(odlax_RegisterKernel(&(odlax_kernel){ODLAX_KERNEL_VERSION, "Inspect", ODLAX_ANY_COUNT,
                                          ODLAX_ANY_COUNT, attributes, NULL, inspect, &calls}));
  odla_computation computation = new_computation();
  float elements[] = {1, 2, 3, 4}, y[4];
  odla_value x = odla_CreateConstant(rows_of(2, 2), elements, NULL);
  odla_values inputs = {2,
                        {odla_Transpose(x, shape_of(2, 1, 0), shape_of(0, 0, 0), NULL),
                         odla_CreateConstant(vector_of(ODLA_BOOL, 1), "\1", NULL)}};
  odla_value_ids ids = {3, {NULL, NULL, ID("y")}};
  odla_values results = odla_CustomOp(inputs, "Inspect", NULL, ids, -7, 0.1, mode_name, 2,
                                      (int64_t[]){0, INT64_MAX}, 1, (double[]){2.5}, 0, NULL);
  mode_name[0] = 0;
  OK(odla_SetValueAsOutput(results.values[2]));
  odla_context context = new_context();
  OK(odla_BindToOutputById(ID("y"), y, context));
  for (int runs = 1; runs <= 2; runs++) {
    OK(execute(computation, context));
    CHECK(calls == runs);
  }
  FLOATS(y, 1, 3, 2, 4);
}

static void interpret_mode_calls_the_kernel_at_once(void) {
  OK(odlax_LoadExtension(EXTENSION));
  float y[2];
  odla_value x = odla_CreateValue(floats(2), ID("x"));
  OK(odla_SetValueData(x, (float[]){1, 2}));
  OK(odla_GetValueData(odla_CustomOp(only(x), "Scale", NULL, Y, 2.0, 5).values[0], y, NULL));
  FLOATS(y, 7, 9);
}

static const char *never(const odlax_call *call) { return call ? "it should not run" : NULL; }

// What a shape function can get wrong, by the number in its data.
static const char *careless(const odlax_call *call) {
  odlax_tensor *y = call->outputs;
  switch (*(int *)call->user_data) {
    case 0:
      y->ndim = 33;
      break;
    case 1:
      y->dtype.bits = 24;
      break;
    case 2:
      y->shape[0] = -1;
      break;
    case 3:
      y->shape[0] = INT64_MAX;
      break;
    default:
      y->shape[0] += 3;
  }
  return NULL;
}

static void a_wrong_shape_function_is_caught(void) {
  const char *messages[] = {"0 to 32 sizes, found 33", "element type", "found [-1]", "too large"};
  int fault;
  odlax_kernel kernel = kernel_named("Careless", never);
  kernel.shape = careless, kernel.user_data = &fault;
  OK(odlax_RegisterKernel(&kernel));
  for (fault = 0; fault < 4; fault++) {
    new_computation();
    odla_value x = odla_CreateArgument(floats(2), ID("x"));
    REFUSED(odla_CustomOp(only(x), "Careless", NULL, Y).size, 0, messages[fault]);
  }
  // It has promised two elements, and the caller's buffer has no more.
  odla_computation computation = new_computation();
  odla_value x = odla_CreateArgument(floats(-1), ID("x"));
  OK(odla_SetValuesAsOutput(odla_CustomOp(only(x), "Careless", NULL, Y)));
  client c;
  join(&c, computation, 1);
  REFUSED(execute(computation, c.context), ODLA_INVALID_PARAM, "float32[2] at first and then");
}

static void bad_kernels_and_calls_are_refused(void) {
  odlax_kernel good = kernel_named("Good", never), k;
  REFUSED(odlax_RegisterKernel(NULL), ODLA_INVALID_PARAM, "NULL");
#define WITH(change, text) \
  k = good, change, REFUSED(odlax_RegisterKernel(&k), ODLA_INVALID_PARAM, text)
  WITH(k.version = 2, "expected version 1 of the kernel interface, found 2");
  WITH(k.name = NULL, "name");
  WITH(k.compute = NULL, "compute");
  WITH(k.output_count = 0, "output_count, found 0");
  WITH(k.attributes = "a:long", "\"a:long\"");
  WITH(k.attributes = "a:int=x", "expected a number");
  WITH(k.attributes = "a:int a:float", "twice");
  OK(odlax_LoadExtension(EXTENSION));
  odla_value x = odla_CreateValue(vector_of(ODLA_INT32, 2), ID("x"));
  odla_value text = odla_CreateValue(vector_of(ODLA_STRING, 1), ID("text"));
  REFUSED(odla_CustomOp(only(x), "Good", NULL, Y).size, 0, "no kernel has that name");
  REFUSED(odla_CustomOp(only(x), "Scale", NULL, Y, 1.0, 1).size, 0, "expected float32");
  REFUSED(odla_CustomOp(only(text), "Scale", NULL, Y, 1.0, 1).size, 0, "expected numbers");
  REFUSED(odla_CustomOp((odla_values){0, {0}}, "Scale", NULL, Y, 1.0, 1).size, 0, "1 inputs");
}

static void bad_libraries_are_refused(void) {
  size_t size;
  const char *whole = read_bytes(EXTENSION, &size);
  write_bytes("short.so", whole, size / 2);
  write_bytes("text.so", "text", 4);
  REFUSED(odlax_LoadExtension("short.so"), ODLA_DL_ERROR, "truncated");
  REFUSED(odlax_LoadExtension("text.so"), ODLA_DL_ERROR, "text.so");
  REFUSED(odlax_LoadExtension("none.so"), ODLA_DL_ERROR, "none.so");
  REFUSED(odlax_LoadExtension(""), ODLA_DL_ERROR, "cannot be loaded");
  REFUSED(odlax_LoadExtension("."), ODLA_DL_ERROR, "directory");
  REFUSED(odlax_LoadExtension(NULL), ODLA_INVALID_PARAM, "NULL");
  REFUSED(odlax_LoadExtension(MODULES "/tvm_llvm.so"), ODLA_DL_ERROR, "odlax_extension_kernel");
  REFUSED(odlax_LoadExtension(MODULES "/extension_lacking.so"), ODLA_DL_ERROR, "nobody_has_this");
  REFUSED(odlax_LoadExtension(MODULES "/extension_future.so"), ODLA_DL_ERROR, "found 99");
  // The first kernel of that library was good.
  odla_value x = odla_CreateValue(floats(2), ID("x"));
  REFUSED(odla_CustomOp(only(x), "Scale", NULL, Y, 1.0, 1).size, 0, "no kernel has that name");
}

static void the_configuration_lists_libraries(void) {
  odla_computation computation = new_computation();
  REFUSED(odlax_Configure(computation, "{\"extensions\": [\"./none.so\"]}"), ODLA_DL_ERROR, "none");
  REFUSED(odlax_Configure(computation, "{\"extensions\": 1}"), ODLA_INVALID_PARAM, "a list");
  mode = "{\"extensions\": [\"" EXTENSION "\"]}";
  expect_scale(build_scale(), 1);
}

static void a_replaced_library_serves_only_new_nodes(void) {
  setenv("ENGINE_CACHE_PATH", "cache", 1);
  copy_file(EXTENSION, "own.so");
  OK(odlax_LoadExtension("own.so"));
  odla_computation earlier = build_scale();
  copy_file(MODULES "/extension_shifted.so", "next.so");
  CHECK(rename("next.so", "own.so") == 0);
  OK(odlax_LoadExtension("own.so"));
  expect_scale(build_scale(), 101);
  expect_scale(earlier, 1);
}

static void store_scale(void) {
  odla_executable executable;
  copy_file(EXTENSION, "own.so");
  mode = "{\"extensions\": [\"own.so\"]}";
  OK(odla_CompileComputation(build_scale(), NULL, &executable));
  OK(odla_StoreExecutable(at_path("recorded"), executable));
  mode = "{\"extensions\": [\"own.so\"], \"embed_extensions\": true}";
  OK(odla_CompileComputation(build_scale(), NULL, &executable));
  OK(odla_StoreExecutable(at_path("embedded"), executable));
}

typedef odla_status loader(odla_resource_location, odla_device, odla_executable *);

static void expect_stored_scale(loader *load, const char *path, float offset) {
  odla_executable executable;
  client c;
  OK(load(at_path(path), NULL, &executable));
  join(&c, NULL, 2);
  OK(odla_LaunchExecutable(executable, c.context));
  FLOATS(c.y, 12 + offset, 6 + offset);
}

static void a_stored_executable_loads_code_only_if_it_is_trusted(void) {
  odla_executable executable;
  CHECK(!RUN(store_scale));
  REFUSED(odla_LoadExecutable(at_path("recorded"), NULL, &executable), ODLA_DL_ERROR, "own.so");
  REFUSED(odla_LoadExecutable(at_path("embedded"), NULL, &executable), ODLA_DL_ERROR, "\"Scale\"");
  const char *mapped = read_bytes("/proc/self/maps", NULL);
  CHECK(strstr(mapped, "libc") && !strstr(mapped, "own.so") && !strstr(mapped, "odla-library"));
  expect_stored_scale(odlax_LoadTrustedExecutable, "recorded", 1);
  CHECK(unlink("own.so") == 0);
  REFUSED(odlax_LoadTrustedExecutable(at_path("recorded"), NULL, &executable), ODLA_DL_ERROR,
          "own");
  expect_stored_scale(odlax_LoadTrustedExecutable, "embedded", 1);
  // Neither has registered its kernels, and a file that is not trusted uses ours.
  REFUSED(odla_LoadExecutable(at_path("embedded"), NULL, &executable), ODLA_DL_ERROR, "\"Scale\"");
  OK(odlax_LoadExtension(MODULES "/extension_shifted.so"));
  expect_stored_scale(odla_LoadExecutable, "embedded", 101);
  expect_stored_scale(odlax_LoadTrustedExecutable, "embedded", 1);
}

static void all_tests(void) {
  setenv("ODLA_LOG", "off", 1);
  int failures =
      RUN_IN_EVERY_MODE(a_kernel_runs_and_fails_like_any_step) + RUN(shapes_follow_the_input) +
      RUN(a_kernel_is_given_its_attributes_and_dense_tensors) +
      RUN(interpret_mode_calls_the_kernel_at_once) + RUN(a_wrong_shape_function_is_caught) +
      RUN(bad_kernels_and_calls_are_refused) + RUN(bad_libraries_are_refused) +
      RUN(the_configuration_lists_libraries) + RUN(a_replaced_library_serves_only_new_nodes) +
      RUN(a_stored_executable_loads_code_only_if_it_is_trusted);
  CHECK(failures == 0);
}

int main(void) { return RUN_IN_FOLDER(all_tests); }
