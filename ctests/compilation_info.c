// Compilation info describes what requests run.

#include "serving.h"

static int mentions(void *runnable, const char *text) {
  const char *info;
  OK(odlax_GetCompilationInfo(runnable, &info));
  return strstr(info, text) != NULL;
}

static int has_later_stages(void *runnable) {
  return mentions(runnable, "\"stage\":1") || mentions(runnable, "\"stage\":2");
}

// Three products with the weights that `make` gives.
static odla_computation build_products(odla_value (*make)(odla_value_type, odla_value_id)) {
  odla_computation computation = new_computation();
  odla_value x = odla_CreateArgument(rows_of(8, 64), ID("x")), w = make(rows_of(64, 64), ID("w"));
  OK(odla_SetValueAsOutput(product(product(product(x, w, "first"), w, "second"), w, "y")));
  return computation;
}

static void a_model_with_variables_has_stages_too(void) {
  mode = PIPELINE;
  CHECK(has_later_stages(build_products(odla_CreateArgument)));
  CHECK(has_later_stages(build_products(odla_CreateVariable)));
}

static void a_part_has_one_stage(void) {
  odla_executable part;
  mode = PIPELINE;
  odla_computation whole = build_products(odla_CreateArgument);
  OK(odlax_CompileParts(whole, 1, (odla_uint32[]){0}, 1, &part));
  CHECK(has_later_stages(whole) && !has_later_stages(part));
}

static void static_arguments_show_as_the_weights_that_they_become(void) {
  static float w[64 * 64];
  odla_computation computation = build_products(odla_CreateArgument);
  CHECK(!mentions(computation, "\"allocation\":\"packed\""));
  OK(odlax_SetStaticArgument(computation, ID("w"), w));
  CHECK(mentions(computation, "\"allocation\":\"packed\""));
}

int main(void) {
  return RUN(a_model_with_variables_has_stages_too) + RUN(a_part_has_one_stage) +
         RUN(static_arguments_show_as_the_weights_that_they_become);
}
