// Static, partial and padded arguments.

#include "stored.h"

// y = x w + bias, on rows of two floats. All three are arguments.
static odla_computation build_layer(void) {
  odla_computation computation = new_computation();
  odla_value x = odla_CreateArgument(rows_of(-1, 2), ID("x"));
  odla_value w = odla_CreateArgument(rows_of(2, 2), ID("w"));
  odla_value bias = odla_CreateArgument(floats(2), ID("bias"));
  OK(odla_SetValueAsOutput(odla_Add(product(x, w, "product"), bias, ID("y"))));
  return computation;
}

static void set_scale(void *runnable, float factor) {
  float w[] = {factor, 0, 0, factor};
  OK(odlax_SetStaticArgument(runnable, ID("w"), w));
  memset(w, 0, sizeof w);
}

static void static_arguments_serve_every_context_until_they_are_replaced(void) {
  odla_computation computation = build_layer();
  client a, b;
  float zeros[4] = {0};
  join(&a, computation, 2);
  join(&b, computation, 3);
  set_scale(computation, 5);
  REFUSED(execute(computation, a.context), ODLA_INVALID_PARAM, "\"bias\": nothing is bound");
  OK(odlax_SetStaticArgument(computation, ID("bias"), (float[]){100, 200}));
  OK(odla_BindToArgumentById(ID("w"), zeros, b.context));
  OK(odlax_WarmUp(computation, a.context));
  for (float factor = 5; factor < 8; set_scale(computation, ++factor)) {
    OK(execute(computation, a.context));
    OK(execute(computation, b.context));
    FLOATS(a.y, 100 + 2 * factor, 200 + factor);
    FLOATS(b.y, 100 + 3 * factor, 200 + factor);
  }
}

static void a_stored_executable_keeps_them_and_takes_others(void) {
  static char memory[1 << 14];
  odla_computation computation = build_layer();
  odla_executable original, copies[2];
  OK(odla_CompileComputation(computation, NULL, &original));
  set_scale(computation, 2);
  OK(odla_DestroyComputation(computation));
  odla_resource_location places[] = {at_path("layer"), in_memory(memory, sizeof memory)};
  for (int i = 0; i < 2; i++) {
    // The second is a copy of the first.
    OK(odla_StoreExecutable(places[i], i ? copies[0] : original));
    OK(odla_LoadExecutable(places[i], NULL, &copies[i]));
  }
  memset(memory, 0, sizeof memory);
  client c;
  join(&c, NULL, 3);
  REFUSED(odla_LaunchExecutable(copies[0], c.context), ODLA_INVALID_PARAM, "\"bias\"");
  float bias[] = {10, 20};
  OK(odla_BindToArgumentById(ID("bias"), bias, c.context));
  for (int i = 0; i < 2; i++) {
    OK(odla_LaunchExecutable(copies[i], c.context));
    FLOATS(c.y, 16, 22);
    set_scale(copies[i], 4);
    OK(odla_LaunchExecutable(copies[i], c.context));
    FLOATS(c.y, 22, 24);
  }
  OK(odla_LaunchExecutable(original, c.context));
  FLOATS(c.y, 16, 22);
}

static void a_request_sees_one_set_of_elements(void) {
  enum { REQUESTS = 8 };
  odla_computation computation = new_computation();
  odla_value x = odla_CreateArgument(rows_of(-1, 2), ID("x"));
  odla_value w = odla_CreateArgument(rows_of(2, 2), ID("w"));
  OK(odla_SetValueAsOutput(product(product(product(x, w, "first"), w, "second"), w, "y")));
  client clients[REQUESTS];
  set_scale(computation, 2);
  for (int i = 0; i < REQUESTS; i++) join(&clients[i], computation, i);
  for (int round = 0; round < 20; round++) {
    for (int i = 0; i < REQUESTS; i++) {
      OK(odla_AsyncExecuteComputation(computation, clients[i].context, ODLA_COMPUTE_DEFAULT, NULL));
      if (i % 3 == 0) set_scale(computation, 2 + i % 2);
    }
    for (int i = 0; i < REQUESTS; i++) {
      OK(odlax_Wait(clients[i].context, -1, NULL));
      const float *y = clients[i].y;
      CHECK((y[1] == 8 || y[1] == 27) && y[0] == i * y[1]);
    }
  }
}

static void a_bad_static_argument_changes_nothing(void) {
  odla_computation computation = build_layer();
  client c;
  join(&c, computation, 3);
  set_scale(computation, 2);
  REFUSED(odlax_SetStaticArgument(computation, ID("y"), c.x), ODLA_INVALID_PARAM, "no argument");
  REFUSED(odlax_SetStaticArgument(computation, ID("x"), c.x), ODLA_INVALID_PARAM, "fixed shape");
  REFUSED(odlax_SetStaticArgument(computation, ID("w"), NULL), ODLA_INVALID_PARAM, "NULL");
  REFUSED(odlax_SetStaticArgument(c.context, ID("w"), c.x), ODLA_INVALID_PARAM, "a computation");
  OK(odla_BindToArgumentById(ID("bias"), c.x, c.context));
  OK(execute(computation, c.context));
  FLOATS(c.y, 9, 3);
}

static odla_status bind_part(const void *data, size_t count, odlax_padding how, odla_context to) {
  return odlax_BindToPartialArgument(ID("x"), data, count, how, to);
}

static void the_rest_of_a_partial_argument_is_made_up(void) {
  odla_computation computation = new_computation();
  odla_value offsets = odla_CreateArgument(vector_of(ODLA_INT64, -1), ID("x"));
  OK(odla_SetValueAsOutput(odla_Cast(offsets, ODLA_FLOAT32, ID("y"))));
  odla_context context = new_context();
  int64_t x[] = {1, 2, 3, 4};
  float y[5] = {0};
  set_rows(context, 4);
  OK(odla_BindToOutputById(ID("y"), y, context));
#define GIVES(data, count, how, ...)                                           \
  OK(bind_part(data, count, how, context)), OK(execute(computation, context)); \
  FLOATS(y, __VA_ARGS__)
  GIVES(x, 4, ODLAX_PAD_WITH_ZEROS, 1, 2, 3, 4, 0);
  GIVES(x, 2, ODLAX_PAD_WITH_ZEROS, 1, 2, 0, 0, 0);
  GIVES(NULL, 0, ODLAX_PAD_WITH_LAST, 0, 0, 0, 0, 0);
  GIVES(x, 2, ODLAX_PAD_WITH_LAST, 1, 2, 2, 2, 0);
  x[1] = 7;
  set_rows(context, 5);
  OK(execute(computation, context));
  FLOATS(y, 1, 7, 7, 7, 7);
  set_rows(context, 1);
  REFUSED(execute(computation, context), ODLA_INVALID_PARAM, "up to 1 elements for [1], found 2");
  REFUSED(bind_part(NULL, 1, ODLAX_PAD_WITH_LAST, context), ODLA_INVALID_PARAM, "NULL");
  REFUSED(bind_part(x, 1, (odlax_padding)2, context), ODLA_INVALID_PARAM, "odlax_padding");
  OK(run(computation, context, x + 2, y));
  FLOATS(y, 3);
}

int main(void) {
  setenv("ODLA_LOG", "off", 1);
  return RUN_IN_EVERY_MODE(static_arguments_serve_every_context_until_they_are_replaced) +
         RUN_IN_FOLDER(a_stored_executable_keeps_them_and_takes_others) +
         RUN_IN_EVERY_MODE(a_request_sees_one_set_of_elements) +
         RUN(a_bad_static_argument_changes_nothing) +
         RUN_IN_EVERY_MODE(the_rest_of_a_partial_argument_is_made_up);
}
