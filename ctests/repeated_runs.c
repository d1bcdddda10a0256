// A run that differs from the last in anything at all must not be taken for a repeat of it.

#include "support.h"

enum { MOST = 8, BUFFERS = 3, RUNS = 20000 };

// Buffers overlap if they start in the same row.
static float memory[BUFFERS][2 * MOST];

// What the context has been told, and so what its next run must do.
static struct {
  model models[2];
  odla_context context;
  int which, length, is_listening, calls;
  float *x, *y;
} now;

static int below(int limit) {
  static unsigned long long state = 1;
  state = state * 6364136223846793005ull + 1442695040888963407ull;
  return (int)((state >> 33) % (unsigned)limit);
}

static float *some_buffer(void) { return memory[below(BUFFERS)] + below(2) * below(MOST); }

static void count_call(void *argument, odla_value_type type, const void *data) {
  (void)argument, (void)type, (void)data;
  now.calls++;
}

static void bind_some(float **buffer, const char *id, odla_value value) {
  const int is_argument = buffer == &now.x;
  if (below(4)) *buffer = some_buffer();
  if (is_argument) {
    OK(odla_BindToArgumentById(ID(id), *buffer, now.context));
    if (below(2)) OK(odla_BindToArgument(value, *buffer, now.context));
  } else {
    OK(odla_BindToOutputById(ID(id), *buffer, now.context));
    if (below(2)) OK(odla_BindToOutput(value, *buffer, now.context));
  }
}

static void change_something(void) {
  const model m = now.models[now.which];
  odla_size_t size;
  switch (below(20)) {
    case 0: bind_some(&now.x, "x", m.x); break;
    case 1: bind_some(&now.y, "y", m.y); break;
    case 2: now.which = !now.which; break;
    case 3: OK(odlax_ReleaseArena(now.context)); break;
    case 4: OK(odlax_WarmUp(m.computation, now.context)); break;
    case 5:
      OK(odlax_DescribeArena(m.computation, now.context, ODLA_COMPUTE_INFERENCE, &size, NULL));
      break;
    case 6:
      now.length = below(MOST + 1);
      for (int i = 0; i < 2; i++) {
        OK(odla_SetRuntimeValueType(now.context, now.models[i].x, floats(now.length)));
      }
      break;
    case 7:
      now.is_listening = below(4) == 0;
      OK(odlax_SetOutputCallback(now.context, now.models[0].y,
                                 now.is_listening ? count_call : NULL, NULL));
      break;
    default: break;
  }
}

static void every_run_does_what_was_last_asked(void) {
  for (int i = 0; i < 2; i++) now.models[i] = build_model(-1, (float)(1 + i));
  now.context = new_context();
  now.length = MOST, now.x = memory[0], now.y = memory[1];
  for (int i = 0; i < 2; i++) {
    OK(odla_SetRuntimeValueType(now.context, now.models[i].x, floats(MOST)));
  }
  OK(run(now.models[0].computation, now.context, now.x, now.y));
  for (long run = 0; run < repeats(RUNS); run++) {
    change_something();
    float *const all = &memory[0][0], expected[BUFFERS * 2 * MOST];
    for (size_t i = 0; i < COUNT(expected); i++) expected[i] = all[i] = (float)(below(99) - 9);
    for (int i = 0; i < now.length; i++) {
      const float sum = now.x[i] + (float)(1 + now.which);
      expected[now.y - all + i] = sum > 0 ? sum : 0;
    }
    now.calls = 0;
    OK(execute(now.models[now.which].computation, now.context));
    CHECK(memcmp(all, expected, sizeof expected) == 0);
    CHECK(now.calls == (now.is_listening && now.which == 0));
    odla_value_type type;
    OK(odla_GetRuntimeValueType(now.context, now.models[now.which].y, &type));
    CHECK(type.shape.dims[0] == now.length);
  }
}

static void a_repeat_has_a_deadline_too(void) {
  model m = build_model(3, 1);
  odla_context context = new_context();
  float x[3] = {1, 2, 3}, y[3];
  for (int round = 0; round < 2; round++) {
    OK(odlax_SetTimeouts(context, -1, -1));
    for (int i = 0; i < 3; i++) OK(run(m.computation, context, x, y));
    FLOATS(y, 2, 3, 4);
    OK(odlax_SetTimeouts(context, 0, 0));
    REFUSED(run(m.computation, context, x, y), ODLA_TIMEOUT, "deadline");
  }
}

int main(void) {
  return RUN(every_run_does_what_was_last_asked) +
         RUN(a_repeat_has_a_deadline_too);
}
