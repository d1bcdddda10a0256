// The build options that change what a caller binds and reads, and the compilation info.

#include "support.h"

static const float X[] = {-3, 1};

static odla_uint32 output_count(odla_computation computation) {
  odla_uint32 count = 0;
  OK(odla_GetNumOfOutputsFromComputation(computation, &count));
  return count;
}

static const float *value_of(const char *id, odla_context context) {
  static float elements[2];
  odla_value value;
  OK(odla_FindValueById(ID(id), &value));
  OK(odla_GetValueData(value, elements, context));
  return elements;
}

static void debug_keeps_every_named_value(void) {
  for (int early = 0; early < 2; early++) {
    const char *debug = "{\"build\": {\"debug\": true}}";
    odla_computation fresh;
    OK(odla_CreateComputation(&fresh));
    if (early) OK(odlax_Configure(fresh, debug));
    model m = build_model(2, 1);
    OK(odla_ReleaseValue(odla_Neg(m.y, ID("late"))));
    if (!early) OK(odlax_Configure(m.computation, debug));
    float y[2];
    odla_context context = new_context();
    OK(run(m.computation, context, X, y));
    FLOATS(y, 0, 2);
    FLOATS(value_of("x", context), -3, 1);
    FLOATS(value_of("offset", context), 1);
    FLOATS(value_of("sum", context), -2, 2);
    FLOATS(value_of("late", context), -0.0f, -2);
    odla_value first;
    OK(odla_GetOutputFromComputationByIdx(m.computation, 0, &first));
    CHECK(first == m.y && output_count(m.computation) == 5);
  }
}

static void debug_leaves_out_the_values_of_branches(void) {
  odla_computation computation;
  OK(odla_CreateComputation(&computation));
  OK(odlax_Configure(computation, "{\"build\": {\"debug\": true}}"));
  odla_value x = odla_CreateArgument(floats(2), ID("x"));
  OK(odla_BeginIf(odla_CreateArgument(vector_of(ODLA_BOOL, 1), ID("which")), ID("if")));
  for (int branch = 1; branch >= 0; branch--) {
    OK(odla_EnterBranchBody(branch));
    OK(odla_SetValueAsOutput(branch ? odla_Neg(x, ID("inner")) : odla_Abs(x, ID("inner"))));
  }
  odla_value_ids ids = {1, {ID("y")}};
  OK(odla_SetValueAsOutput(odla_EndIf(ids).values[0]));
  CHECK(output_count(computation) == 3);
  const char *info;
  OK(odlax_GetCompilationInfo(computation, &info));
  CHECK(strstr(info, "\"kernel\":\"if\""));
}

static void outputs_replace_the_declared_ones(void) {
  model m = build_model(2, 1);
  OK(odla_SetValueAsOutput(odla_Exp(odla_CreateArgument(floats(2), ID("other")), ID("z"))));
  OK(odlax_Configure(m.computation, "{\"build\": {\"outputs\": [\"sum\"]}}"));
  CHECK(output_count(m.computation) == 1);
  float sum[2];
  odla_context context = new_context();
  REFUSED(odla_BindToOutputById(ID("y"), sum, context), ODLA_INVALID_PARAM, "no output has");
  REFUSED(odla_BindToOutput(m.y, sum, context), ODLA_INVALID_PARAM, "is not an output");
  OK(odla_BindToArgument(m.x, X, context));
  OK(odla_BindToOutputById(ID("sum"), sum, context));
  OK(execute(m.computation, context));
  FLOATS(sum, -2, 2);
  const char *info;
  OK(odlax_GetCompilationInfo(m.computation, &info));
  CHECK(strstr(info, "\"sum\"") && !strstr(info, "\"z\"") && !strstr(info, "\"other\""));
  REFUSED(odlax_Configure(m.computation, "{\"build\": {\"outputs\": []}}"), ODLA_FAILURE, "compiled");
}

static void an_unknown_output_loses_nothing(void) {
  model m = build_model(2, 1);
  OK(odlax_Configure(m.computation, "{\"build\": {\"outputs\": [\"summ\"]}}"));
  odla_context context = new_context();
  REFUSED(execute(m.computation, context), ODLA_INVALID_PARAM, "\"summ\"; the nearest is \"sum\"");
  OK(odlax_Configure(m.computation, "{\"build\": {\"outputs\": []}}"));
  float y[2];
  OK(run(m.computation, context, X, y));
  FLOATS(y, 0, 2);
}

static void an_executable_has_the_info_of_its_computation(void) {
  model m = build_model(2, 1);
  const char *info;
  OK(odlax_GetCompilationInfo(m.computation, &info));
  CHECK(strstr(info, "\"kernel\":\"map\"") && strstr(info, "\"fused\":[\"sum\"]"));
  char *first = strdup(info);
  odla_executable executable;
  OK(odla_CompileComputation(m.computation, NULL, &executable));
  OK(odla_DestroyComputation(m.computation));
  OK(odlax_GetCompilationInfo(executable, &info));
  CHECK(strcmp(first, info) == 0);
  free(first);
  CHECK(odlax_GetCompilationInfo(m.computation, &info) == ODLA_INVALID_PARAM);
  CHECK(odlax_GetCompilationInfo(executable, NULL) == ODLA_INVALID_PARAM);
}

int main(void) {
  return RUN(debug_keeps_every_named_value) | RUN(debug_leaves_out_the_values_of_branches) |
         RUN(outputs_replace_the_declared_ones) | RUN(an_unknown_output_loses_nothing) |
         RUN(an_executable_has_the_info_of_its_computation);
}
