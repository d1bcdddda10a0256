// Bad input gets a status and a message that names the cause, and the process carries on.

#include "support.h"

static const float X[] = {-3, 0, 2};

static odla_computation begin(void) {
  odla_computation computation;
  OK(odla_CreateComputation(&computation));
  return computation;
}

static void the_first_error_reaches_binding_and_execution(void) {
  odla_computation computation = begin();
  odla_value x = odla_CreateArgument(floats(3), ID("x"));
  odla_value sum = odla_Add(x, odla_CreateArgument(floats(4), ID("w")), ID("sum"));
  odla_value y = odla_Relu(sum, ID("y"));
  CHECK(sum == NULL && y == NULL && odla_SetValueAsOutput(y) == ODLA_INVALID_PARAM);
  const char *cause = "odla_Add \"sum\": the shapes [3] and [4] do not broadcast";
  odla_context context = new_context();
  odla_executable executable;
  float result[3];
  REFUSED(odla_BindToArgumentById(ID("x"), X, context), ODLA_INVALID_PARAM, cause);
  REFUSED(odla_BindToArgument(x, X, context), ODLA_INVALID_PARAM, cause);
  REFUSED(odla_BindToOutput(y, result, context), ODLA_INVALID_PARAM, cause);
  REFUSED(execute(computation, context), ODLA_INVALID_PARAM, cause);
  REFUSED(odla_CompileComputation(computation, NULL, &executable), ODLA_INVALID_PARAM, cause);
  OK(run(build_model(3, 1).computation, context, X, result));
  FLOATS(result, 0, 1, 3);
}

static void bad_bindings_are_named(void) {
  model m = build_model(3, 1);
  odla_context context = new_context();
  float y[4];
  REFUSED(execute(m.computation, context), ODLA_INVALID_PARAM, "argument \"x\": nothing is bound");
  REFUSED(odla_BindToArgumentById(ID("z"), X, context), ODLA_INVALID_PARAM, "has the id \"z\"");
  REFUSED(odla_BindToArgumentById(ID("y"), X, context), ODLA_INVALID_PARAM, "no argument has");
  REFUSED(odla_BindToArgumentById(NULL, X, context), ODLA_INVALID_PARAM, "no argument has");
  REFUSED(odla_BindToOutput(m.x, y, context), ODLA_INVALID_PARAM, "\"x\" is not an output");
  REFUSED(odla_BindToArgument(m.x, NULL, context), ODLA_INVALID_PARAM, "found NULL");
  REFUSED(run(m.computation, context, X, (char *)y + 1), ODLA_INVALID_PARAM, "not aligned");
  OK(run(m.computation, context, X, y));
  FLOATS(y, 0, 1, 3);
}

static void dead_and_wrong_handles_are_named(void) {
  model m = build_model(3, 1);
  odla_context context = new_context();
  REFUSED(execute((odla_computation)context, context), ODLA_INVALID_PARAM,
          "odla_ExecuteComputation: expected a computation, found a context");
  REFUSED(execute(m.computation, NULL), ODLA_INVALID_PARAM, "expected a context, found NULL");
  OK(odla_DestroyComputation(m.computation));
  CHECK(build_model(3, 1).computation != m.computation);
  REFUSED(execute(m.computation, context), ODLA_INVALID_PARAM, "was destroyed");
  REFUSED(odla_DestroyComputation(m.computation), ODLA_INVALID_PARAM, "was destroyed");
  REFUSED(odla_BindToArgument(m.x, X, context), ODLA_INVALID_PARAM, "was destroyed");
}

static void a_computation_needs_an_output(void) {
  odla_computation computation = begin();
  odla_value x = odla_CreateArgument(floats(3), ID("x"));
  float y[3];
  REFUSED(execute(computation, new_context()), ODLA_INVALID_PARAM, "has no output");
  OK(odla_SetValueAsOutput(odla_Relu(x, ID("y"))));
  OK(run(computation, new_context(), X, y));
}

static void refuse_argument(odla_value_type type, odla_status status, const char *cause) {
  odla_computation computation = begin();
  REFUSED(odla_CreateArgument(type, ID("x")), NULL, cause);
  REFUSED(execute(computation, new_context()), status, "odla_CreateArgument \"x\"");
}

static void bad_types_are_refused(void) {
  odla_value_type deep = {ODLA_FLOAT32, shape_of(11, 1, 1)};
  odla_value_type huge = {ODLA_FLOAT32, shape_of(2, INT64_MAX, 4)};
  refuse_argument(vector_of((odla_element_type)22, 1), ODLA_INVALID_PARAM, "0 to 21, found 22");
  refuse_argument(floats(-2), ODLA_INVALID_PARAM, "negative");
  refuse_argument(deep, ODLA_INVALID_PARAM, "found 11");
  refuse_argument(huge, ODLA_MEM_ERROR, "too large");
  begin();
  REFUSED(odla_CreateConstant(floats(3), NULL, NULL), NULL, "expected 3 elements, found NULL");
  REFUSED(odla_CreateValue(floats((odla_int64)1 << 54), ID("v")), NULL, "odla_CreateValue: \"v\"");
  begin();
  odla_values too_many = {65, {NULL}};
  REFUSED(odla_SetValuesAsOutput(too_many), ODLA_INVALID_PARAM, "found 65");
}

static void a_run_too_large_for_memory_fails_alone(void) {
  model m = build_model(-1, 1);
  odla_context context = new_context();
  float y[3];
  OK(odla_BindToArgument(m.x, X, context));
  OK(odla_SetRuntimeShape(context, m.x, shape_of(1, INT64_MAX, 0)));
  REFUSED(execute(m.computation, context), ODLA_MEM_ERROR, "too large");
  OK(odla_SetRuntimeShape(context, m.x, shape_of(1, 3, 0)));
  OK(run(m.computation, context, X, y));
}

static void bad_enums_and_result_pointers_are_refused(void) {
  model m = build_model(3, 1);
  REFUSED(odla_ExecuteComputation(m.computation, new_context(), (odla_compute_mode)-1, NULL),
          ODLA_INVALID_PARAM, "odla_compute_mode from 0 to 2, found -1");
  REFUSED(odla_CreateContext(NULL), ODLA_INVALID_PARAM, "found NULL");
}

static odla_status load(odla_resource_location_type type, const void *location, size_t size) {
  odla_resource_location where = {type, location, size};
  odla_computation computation = NULL;
  odla_status status = odla_LoadComputation(where, &computation);
  CHECK(computation == NULL);
  return status;
}

static void bad_models_are_refused(void) {
  model m = build_model(3, 1);
  // The version of the format, and a graph that should go on for 100 bytes.
  const unsigned char truncated[] = {0x08, 0x08, 0x3a, 100, 0x0a, 0x02};
  REFUSED(load(ODLA_LOCATION_PATH, "missing.onnx", 0), ODLA_FILE_NOT_EXIST, "missing.onnx");
  REFUSED(load(ODLA_LOCATION_URI, "file://missing.onnx", 0), ODLA_FILE_NOT_EXIST, "missing.onnx");
  REFUSED(load(ODLA_LOCATION_URI, "urn:model", 0), ODLA_INVALID_PARAM, "expected file://");
  REFUSED(load(ODLA_LOCATION_PATH, NULL, 0), ODLA_INVALID_PARAM, "expected a path");
  REFUSED(load(ODLA_LOCATION_MEMORY, "", 0), ODLA_INVALID_PARAM, "empty");
  REFUSED(load(ODLA_LOCATION_MEMORY, "not a model", 11), ODLA_INVALID_PARAM, "ONNX");
  REFUSED(load(ODLA_LOCATION_MEMORY, truncated, sizeof truncated), ODLA_INVALID_PARAM, "truncated");
  CHECK(odla_Relu(m.y, NULL) != NULL);
}

static void *fail_elsewhere(void *unused) {
  CHECK(*odlax_GetLastError() == '\0');
  REFUSED(odla_DestroyDevice(NULL), ODLA_INVALID_PARAM, "odla_DestroyDevice");
  return unused;
}

static void each_thread_has_its_own_message(void) {
  odla_DestroyContext(NULL);
  finish(start(fail_elsewhere, NULL));
  new_context();
  SAYS("odla_DestroyContext");
}

int main(void) {
  return RUN(the_first_error_reaches_binding_and_execution) + RUN(bad_bindings_are_named) +
         RUN(dead_and_wrong_handles_are_named) + RUN(a_computation_needs_an_output) +
         RUN(bad_types_are_refused) + RUN(a_run_too_large_for_memory_fails_alone) +
         RUN(bad_enums_and_result_pointers_are_refused) + RUN(bad_models_are_refused) +
         RUN(each_thread_has_its_own_message);
}
