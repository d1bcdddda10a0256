// The library computes in IEEE's mode whatever the caller's is, and calls back in the caller's.

#include <fenv.h>
#include <float.h>

#include "serving.h"

#ifdef __x86_64__
#include <xmmintrin.h>
static void flush_denormals(void) { _mm_setcsr(_mm_getcsr() | 0x8040); }
#else
static void flush_denormals(void) { __builtin_aarch64_set_fpcr(__builtin_aarch64_get_fpcr() | 1 << 24); }
#endif

// Whether the calling thread rounds up, and whether it has denormals. On x86, fegetround() would
// tell of `long double` instead.
static int float_mode(void) {
  volatile float least = FLT_MIN, half = least / 2, sum = 1 + least;
  return 2 * (sum > 1) + (half != 0);
}

static int callers_mode, calls;

static void called_back(void) {
  CHECK(float_mode() == callers_mode);
  __atomic_add_fetch(&calls, 1, __ATOMIC_RELAXED);
}

// Copies its input, and leaves the thread in another mode.
static const char *copy(const odlax_call *call) {
  called_back();
  memcpy(call->outputs[0].data, call->inputs[0].data, 2 * sizeof(float));
  flush_denormals();
  return NULL;
}

static void on_output(void *argument, odla_value_type type, const void *data) {
  (void)argument, (void)type, (void)data;
  called_back();
}

static void on_end(client *self) { (void)self, called_back(); }

static void task(odla_device device, odla_values inputs, odla_values outputs) {
  (void)device, (void)inputs, (void)outputs;
  called_back();
}

// y = Copy(x) * (FLT_MIN / 4), whose second factor is folded as the computation is built.
static odla_computation build(void) {
  const odlax_kernel kernel = {ODLAX_KERNEL_VERSION, "Copy", 1, 1, NULL, NULL, copy, NULL};
  const float least = FLT_MIN, four = 4;
  OK(odlax_RegisterKernel(&kernel));
  odla_computation computation = new_computation();
  odla_values x = {1, {odla_CreateArgument(rows_of(-1, 2), ID("x"))}};
  odla_value copied = odla_CustomOp(x, "Copy", NULL, (odla_value_ids){1, {ID("copy")}}).values[0];
  odla_value tiny = odla_Div(odla_CreateConstant(floats(1), &least, NULL),
                             odla_CreateConstant(floats(1), &four, NULL), NULL);
  OK(odla_SetValueAsOutput(odla_Mul(copied, tiny, ID("y"))));
  return computation;
}

static void request(odla_computation computation) {
  client c;
  odla_value y;
  callers_mode = float_mode(), calls = 0;
  join(&c, computation, 2);
  OK(odla_GetOutputFromComputationByIdx(computation, 0, &y));
  OK(odlax_SetOutputCallback(c.context, y, on_output, NULL));
  OK(execute(computation, c.context));
  FLOATS(c.y, 0x1p-127f, 0x1p-128f);
  listen(&c, on_end);
  OK(submit(&c));
  await(&c.called);
  odla_device device = new_device();
  OK(odla_RunTaskAsync(device, (odla_task){.func = task}));
  OK(odla_DestroyDevice(device));
  CHECK(calls == 6 && float_mode() == callers_mode);
}

static void each_request_calls_back_in_its_callers_mode(void) {
  odla_computation computation = build();
  request(computation);
  CHECK(fesetround(FE_UPWARD) == 0);
  request(computation);
}

static void a_caller_without_denormals_gets_them(void) {
  flush_denormals();
  request(build());
}

int main(void) {
  // Valgrind has no modes but rounding.
  if (under_valgrind()) return 0;
  return RUN_IN_EVERY_MODE(each_request_calls_back_in_its_callers_mode) +
         RUN_IN_EVERY_MODE(a_caller_without_denormals_gets_them);
}
