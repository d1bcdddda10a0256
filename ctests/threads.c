// Several threads, forks and exit.

#include <fenv.h>

#include "support.h"

enum { THREADS = 4, LARGE = 1 << 17 };

static model shared;

static void in_parallel(void *(*body)(void *), void *argument) {
  pthread_t threads[THREADS];
  for (int i = 0; i < THREADS; i++) threads[i] = start(body, argument);
  for (int i = 0; i < THREADS; i++) finish(threads[i]);
}

static void *run_with_own_context(void *unused) {
  odla_context context = new_context();
  float mine = (uintptr_t)context % 1000, y;
  for (int i = 0; i < repeats(2000); i++, mine++) {
    OK(run(shared.computation, context, &mine, &y));
    CHECK(y == mine + 1);
  }
  return unused;
}

static void contexts_run_at_the_same_time(void) {
  shared = build_model(1, 1);
  in_parallel(run_with_own_context, NULL);
}

static int refusals;

static void *run_until_one_is_refused(void *context) {
  while (!__atomic_load_n(&refusals, __ATOMIC_RELAXED)) {
    odla_status status = execute(shared.computation, context);
    if (status != ODLA_SUCCESS) {
      REFUSED(status, ODLA_FAILURE, "in use");
      __atomic_store_n(&refusals, 1, __ATOMIC_RELAXED);
    }
  }
  return NULL;
}

static void overlapping_use_of_a_context_is_refused(void) {
  static float x[LARGE], y[LARGE];
  shared = build_model(LARGE, 1);
  odla_context context = new_context();
  OK(run(shared.computation, context, x, y));
  in_parallel(run_until_one_is_refused, context);
  OK(execute(shared.computation, context));
}

static void *run_until_destroyed(void *unused) {
  odla_context context = new_context();
  float x = 1, y;
  odla_status status;
  while ((status = run(shared.computation, context, &x, &y)) == ODLA_SUCCESS) CHECK(y == 2);
  CHECK(status == ODLA_INVALID_PARAM);
  OK(odla_DestroyContext(context));
  return unused;
}

static void destroying_does_not_harm_a_run(void) {
  OK(odla_SetLogLevel(ODLA_LOG_LEVEL_OFF));
  for (int round = 0; round < repeats(200); round++) {
    shared = build_model(1, 1);
    pthread_t thread = start(run_until_destroyed, NULL);
    usleep(round * 3);
    OK(odla_DestroyComputation(shared.computation));
    finish(thread);
  }
}

static void *churn_handles(void *unused) {
  for (;;) OK(odla_DestroyContext(new_context()));
  return unused;
}

static void a_forked_child_goes_on_running(void) {
  static float x[LARGE], y[LARGE];
  shared = build_model(LARGE, 1);
  odla_context context = new_context();
  OK(run(shared.computation, context, x, y));
  start(churn_handles, NULL);
  for (int round = 0; round < repeats(20); round++) {
    pid_t child = fork();
    if (child == 0) {
      x[LARGE - 1] = round;
      OK(run(shared.computation, round % 2 ? context : new_context(), x, y));
      CHECK(y[LARGE - 1] == round + 1);
      leave_child();
    }
    CHECK(ends_well(child));
  }
}

static void the_callers_floating_point_modes_are_restored(void) {
  volatile float tiny = 1e-38f;
  float x = 1, y;
  CHECK(fesetround(FE_UPWARD) == 0);
  OK(run(build_model(1, 1).computation, new_context(), &x, &y));
  CHECK(fegetround() == FE_UPWARD && tiny / 4 > 0);
}

static void use_at_exit(void) {
  float x = 1, y = 0;
  OK(run(shared.computation, new_context(), &x, &y));
  OK(odla_DestroyComputation(shared.computation));
  CHECK(odla_DestroyComputation(shared.computation) == ODLA_INVALID_PARAM && y == 2);
  CHECK(odla_Relu(odla_CreateValue(floats(1), ID("x")), ID("y")) != NULL);
}

static void exit_handlers_may_call_the_library(void) {
  CHECK(atexit(use_at_exit) == 0);
  CHECK(odla_Relu(odla_CreateValue(floats(1), ID("x")), NULL) && odla_Relu(NULL, NULL) == NULL);
  shared = build_model(1, 1);
}

int main(void) {
  return RUN(contexts_run_at_the_same_time) + RUN(overlapping_use_of_a_context_is_refused) +
         RUN(destroying_does_not_harm_a_run) + RUN(a_forked_child_goes_on_running) +
         RUN(the_callers_floating_point_modes_are_restored) +
         RUN(exit_handlers_may_call_the_library);
}
