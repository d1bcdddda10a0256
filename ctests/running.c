// Building, binding and running computations and executables.

#include "support.h"

static const float X[] = {-3, 0, 2};

static void runs_again_on_other_buffers(void) {
  model m = build_model(3, 1);
  odla_context context = new_context();
  float first[4] = {9, 9, 9, 9}, second[3];
  OK(run(m.computation, context, X, first));
  OK(run(m.computation, context, first, second));
  FLOATS(first, 0, 1, 3, 9);
  FLOATS(second, 1, 2, 4);
  OK(run(m.computation, context, second, second));
  FLOATS(second, 2, 3, 5);
  OK(odla_DestroyComputation(m.computation));
  OK(odla_DestroyContext(context));
}

static void ports_are_found_by_index(void) {
  model m = build_model(3, 1);
  odla_uint32 arguments, outputs;
  odla_value x, y, sum;
  odla_value_id id;
  odla_value_type type;
  OK(odla_GetNumOfArgsFromComputation(m.computation, &arguments));
  OK(odla_GetNumOfOutputsFromComputation(m.computation, &outputs));
  OK(odla_GetArgFromComputationByIdx(m.computation, 0, &x));
  OK(odla_GetOutputFromComputationByIdx(m.computation, 0, &y));
  CHECK(arguments == 1 && outputs == 1 && x == m.x && y == m.y);
  REFUSED(odla_GetArgFromComputationByIdx(m.computation, 1, &x), ODLA_INVALID_PARAM, "found 1");
  OK(odla_FindValueById(ID("sum"), &sum));
  OK(odla_GetValueId(sum, &id));
  OK(odla_GetValueTypeById(ID("sum"), &type));
  CHECK(strcmp((const char *)id, "sum") == 0);
  CHECK(type.element_type == ODLA_FLOAT32 && type.shape.size == 1 && type.shape.dims[0] == 3);
}

static void the_latest_binding_counts(void) {
  model m = build_model(3, 1);
  odla_context context = new_context();
  float by_id[3] = {0}, by_value[3] = {0};
  for (int round = 0; round < 2; round++) {
    OK(run(m.computation, context, X, by_id));
    OK(odla_BindToArgument(m.x, by_id, context));
    OK(odla_BindToOutput(m.y, by_value, context));
    OK(execute(m.computation, context));
    FLOATS(by_id, 0, 1, 3);
    FLOATS(by_value, 1, 2, 4);
  }
}

static void an_unbound_output_is_read_afterwards(void) {
  model m = build_model(-1, 1);
  odla_context context = new_context();
  odla_value_type type;
  odla_uint32 count;
  float y[3];
  REFUSED(odla_GetValueData(m.y, y, context), ODLA_INVALID_PARAM, "has not computed \"y\"");
  OK(odla_SetRuntimeValueType(context, m.x, floats(3)));
  OK(odla_BindToArgument(m.x, X, context));
  OK(execute(m.computation, context));
  OK(odla_GetRuntimeNumOfOutputs(context, &count));
  OK(odla_GetRuntimeValueType(context, m.y, &type));
  CHECK(count == 1 && type.shape.size == 1 && type.shape.dims[0] == 3);
  OK(odla_GetValueData(m.y, y, context));
  FLOATS(y, 0, 1, 3);
}

static void constants_are_copied_and_may_be_outputs(void) {
  odla_computation computation;
  float data[2] = {1, 2}, first[2], second[2];
  odla_value again;
  OK(odla_CreateComputation(&computation));
  odla_value constant = odla_CreateConstant(floats(2), data, NULL);
  data[0] = 7;
  odla_values both = {2, {constant, constant}};
  OK(odla_SetValuesAsOutput(both));
  OK(odla_GetOutputFromComputationByIdx(computation, 1, &again));
  odla_context context = new_context();
  OK(odla_BindToOutput(constant, first, context));
  OK(odla_BindToOutput(again, second, context));
  OK(execute(computation, context));
  FLOATS(first, 1, 2);
  FLOATS(second, 1, 2);
}

static void an_argument_is_an_output_under_its_identifier(void) {
  odla_computation computation;
  float y[3];
  OK(odla_CreateComputation(&computation));
  OK(odla_SetValueAsOutput(odla_CreateArgument(floats(3), ID("a/b:0"))));
  odla_context context = new_context();
  OK(odla_BindToArgumentById(ID("a/b:0"), X, context));
  OK(odla_BindToOutputById(ID("a_b_0"), y, context));
  OK(execute(computation, context));
  FLOATS(y, -3, 0, 2);
}

static void ids_may_be_integers_and_values_released(void) {
  odla_computation computation;
  odla_value_id id;
  float y[3];
  OK(odla_CreateComputation(&computation));
  odla_value x = odla_CreateArgument(floats(3), ID("x"));
  odla_value twice = odla_Add(x, x, ID(1));
  odla_value result = odla_Relu(twice, ID(65535));
  OK(odla_ReleaseValue(x));
  OK(odla_ReleaseValueById(ID(1)));
  REFUSED(odla_ReleaseValue(twice), ODLA_INVALID_PARAM, "destroyed");
  OK(odla_SetValueAsOutputById(ID(65535)));
  OK(odla_GetValueId(result, &id));
  CHECK(id == ID(65535));
  odla_context context = new_context();
  OK(odla_BindToArgument(x, X, context));
  OK(odla_BindToOutputById(ID(65535), y, context));
  OK(execute(computation, context));
  FLOATS(y, 0, 0, 4);
}

static void output_strings_outlive_the_inputs(void) {
  odla_computation computation;
  char word[] = "né";
  const char *x[2] = {word, ""}, *y[2];
  OK(odla_CreateComputation(&computation));
  odla_value text = odla_CreateArgument(vector_of(ODLA_STRING, 2), ID("x"));
  OK(odla_SetValueAsOutput(odla_CloneValue(text, ID("y"))));
  odla_context context = new_context();
  OK(run(computation, context, x, y));
  word[0] = 'x';
  CHECK(strcmp(y[0], "né") == 0 && strcmp(y[1], "") == 0);
  x[1] = NULL;
  REFUSED(run(computation, context, x, y), ODLA_INVALID_PARAM, "string 1 is NULL");
}

static void output_strings_can_be_the_inputs_of_another_model(void) {
  const char *words[2] = {"a word that is long enough to be missed", "né"};
  odla_context context = new_context();
  for (int turn = 0; turn < 3; turn++) {
    odla_computation computation;
    OK(odla_CreateComputation(&computation));
    odla_value text = odla_CreateArgument(vector_of(ODLA_STRING, 2), ID("x"));
    OK(odla_SetValueAsOutput(odla_CloneValue(text, ID("y"))));
    OK(run(computation, context, words, words));
    CHECK(strlen(words[0]) == 39 && strcmp(words[1], "né") == 0);
  }
}

static void values_may_be_bound_in_place_of_buffers(void) {
  model m = build_model(-1, 1);
  odla_context context = new_context();
  odla_value in = odla_CreateValue(floats(3), NULL), out = odla_CreateValue(floats(3), NULL);
  float y[3];
  OK(odla_BindValueToArgumentById(ID("x"), in, context));
  OK(odla_BindValueToOutputById(ID("y"), out, context));
  OK(odla_SetValueData(in, X));
  OK(execute(m.computation, context));
  OK(odla_GetValueData(out, y, NULL));
  FLOATS(y, 0, 1, 3);
  OK(odla_BindValueToOutputById(ID("y"), odla_CreateValue(floats(2), NULL), context));
  REFUSED(execute(m.computation, context), ODLA_INVALID_PARAM, "float32[2] cannot hold float32[3]");
}

static void an_executable_outlives_its_computation(void) {
  odla_context context = new_context();
  model m = build_model(3, 1);
  odla_executable executable;
  odla_uint32 arguments, outputs;
  odla_value x, y;
  float result[3];
  OK(odla_CompileComputation(m.computation, NULL, &executable));
  OK(odla_DestroyComputation(m.computation));
  OK(odla_GetNumOfArgsFromExecutable(executable, &arguments));
  OK(odla_GetNumOfOutputsFromExecutable(executable, &outputs));
  CHECK(arguments == 1 && outputs == 1);
  OK(odla_GetArgFromExecutableByIdx(executable, 0, &x));
  OK(odla_GetOutputFromExecutableByIdx(executable, 0, &y));
  OK(odla_BindToArgument(x, X, context));
  OK(odla_BindToOutputById(ID("y"), result, context));
  OK(odla_LaunchExecutable(executable, context));
  FLOATS(result, 0, 1, 3);
  OK(odla_DestroyExecutable(executable));
  REFUSED(odla_BindToOutput(y, result, context), ODLA_INVALID_PARAM, "destroyed");
  REFUSED(odla_BindToOutputById(ID("y"), result, context), ODLA_INVALID_PARAM, "no output has");
}

static void a_context_keeps_no_weights_alive(void) {
  enum { LENGTH = 1 << 22 };
  static float weights[LENGTH], y[LENGTH];
  odla_computation computation;
  memset(weights, 1, sizeof weights);
  OK(odla_CreateComputation(&computation));
  odla_value x = odla_CreateArgument(floats(1), ID("x"));
  odla_value w = odla_CreateConstant(floats(LENGTH), weights, ID("w"));
  OK(odla_SetValueAsOutput(odla_Add(x, w, ID("y"))));
  OK(run(computation, new_context(), X, y));
  long before = resident_bytes();
  OK(odla_DestroyComputation(computation));
  CHECK_MEMORY(resident_bytes() < before - (long)sizeof weights / 2);
}

int main(void) {
  return RUN(a_context_keeps_no_weights_alive) +
         RUN(runs_again_on_other_buffers) + RUN(ports_are_found_by_index) +
         RUN(the_latest_binding_counts) + RUN(an_unbound_output_is_read_afterwards) +
         RUN(constants_are_copied_and_may_be_outputs) +
         RUN(an_argument_is_an_output_under_its_identifier) +
         RUN(ids_may_be_integers_and_values_released) + RUN(output_strings_outlive_the_inputs) +
         RUN(output_strings_can_be_the_inputs_of_another_model) +
         RUN(values_may_be_bound_in_place_of_buffers) + RUN(an_executable_outlives_its_computation);
}
