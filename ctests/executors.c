// Requests in the background: callbacks, waiting, full queues, deadlines and cancellation.

#include <signal.h>

#include "serving.h"

static void a_request_runs_with_or_without_waiting(void) {
  client c;
  join(&c, build_chain(), 3);
  OK(execute(c.computation, c.context));
  FLOATS(c.y, 24, 8);
  c.x[0] = 4;
  OK(submit(&c));
  OK(outcome(&c));
  FLOATS(c.y, 32, 8);
}

static void only_pipeline_async_calls_back_from_execute(void) {
  client c;
  join(&c, build_chain(), 3);
  listen(&c, NULL);
  OK(execute(c.computation, c.context));
  OK(odla_DestroyComputation(c.computation));
  CHECK(is_served(&c) && c.calls == (strcmp(mode, PIPELINE_ASYNC) == 0));
}

static void a_failure_reaches_its_own_callback_once(void) {
  client good, bad;
  join(&good, build_chain(), 1);
  join(&bad, good.computation, 2);
  bad.context = new_context();
  listen(&good, NULL);
  listen(&bad, NULL);
  OK(submit(&bad));
  OK(submit(&good));
  REFUSED(outcome(&bad), ODLA_INVALID_PARAM, "argument \"x\": nothing is bound");
  OK(odla_DestroyComputation(good.computation));
  CHECK(bad.calls == 1 && bad.status == ODLA_INVALID_PARAM && strstr(bad.message, "\"x\""));
  CHECK(good.calls == 1 && good.status == ODLA_SUCCESS && is_served(&good));
}

static void a_failed_computation_tells_the_caller_and_the_callback(void) {
  client c;
  join(&c, build_chain(), 1);
  listen(&c, NULL);
  CHECK(odla_Relu(NULL, ID("broken")) == NULL);
  REFUSED(submit(&c), ODLA_INVALID_PARAM, "broken");
  CHECK(c.calls == 1 && c.status == ODLA_INVALID_PARAM);
}

static void run_again_and_wait(client *self) {
  OK(odla_SetContextItem(self->context, ODLA_ASYNC_CALLBACK_FUNC, NULL));
  self->x[0] = 7;
  OK(execute(self->computation, self->context));
  OK(odla_DestroyContext(self->context));
}

static void a_callback_may_execute_and_destroy_its_context(void) {
  client c;
  join(&c, build_chain(), 1);
  listen(&c, run_again_and_wait);
  OK(submit(&c));
  await(&c.called);
  FLOATS(c.y, 56, 8);
}

static client crowd[20];

static void submit_the_crowd(client *self) {
  (void)self;
  for (size_t i = 0; i < COUNT(crowd); i++) OK(submit(&crowd[i]));
  CHECK(odlax_Wait(crowd[0].context, -1, NULL) == ODLA_TIMEOUT);
}

static void a_callback_never_blocks(void) {
  client c;
  join(&c, build_chain(), 1);
  OK(odlax_Configure(c.computation, "{\"queue_capacity\": 1}"));
  for (size_t i = 0; i < COUNT(crowd); i++) join(&crowd[i], c.computation, i);
  listen(&c, submit_the_crowd);
  OK(submit(&c));
  await(&c.called);
  for (size_t i = 0; i < COUNT(crowd); i++) CHECK(!outcome(&crowd[i]) && is_served(&crowd[i]));
}

static void a_request_in_flight_holds_its_context(void) {
  client stopper, c;
  odla_bool has_ended = 1;
  plug(&stopper, build_chain());
  join(&c, stopper.computation, 1);
  OK(submit(&c));
  REFUSED(submit(&c), ODLA_FAILURE, "in use");
  REFUSED(odla_DestroyContext(c.context), ODLA_FAILURE, "in use");
  CHECK(odlax_Wait(c.context, 1000, &has_ended) == ODLA_TIMEOUT && !has_ended);
  unplug(&stopper);
  CHECK(odlax_Wait(c.context, INT64_MAX, &has_ended) == ODLA_SUCCESS && has_ended);
}

static void *submit_and_wait(void *self) {
  OK(submit(self));
  OK(outcome(self));
  return NULL;
}

static void a_full_queue_blocks_or_refuses(void) {
  client stopper, queued, late;
  odla_computation chain = build_chain();
  OK(odlax_Configure(chain, "{\"execution_mode\": \"parallel\", \"queue_capacity\": 1}"));
  plug(&stopper, chain);
  join(&queued, chain, 1);
  join(&late, chain, 2);
  listen(&late, NULL);
  OK(submit(&queued));
  OK(odlax_SetTimeouts(late.context, 0, -1));
  REFUSED(submit(&late), ODLA_RECOVERABLE_ERR, "the queue is full");
  OK(odlax_SetTimeouts(late.context, -1, 1000));
  REFUSED(execute(chain, late.context), ODLA_TIMEOUT, "deadline");
  CHECK(counter(chain, "refused") == 2 && counter(chain, "waiting") == 1 && late.calls == 0);

  OK(odlax_SetTimeouts(late.context, -1, -1));
  pthread_t blocked = start(submit_and_wait, &late);
  while (counter(chain, "waiting") < 2) usleep(100);
  unplug(&stopper);
  finish(blocked);
  await(&late.called);
  CHECK(is_served(&queued) && is_served(&late));
  CHECK(counter(chain, "completed") == 3 && counter(chain, "failed") == 0);
  CHECK(counter(chain, "waiting") == 0 && counter(chain, "running") == 0);
  CHECK(counter(chain, "latency_ns") >= counter(chain, "max_latency_ns"));
  CHECK(counter(chain, "max_latency_ns") >= 1000000 && counter(chain, "queue_ns") >= 1000000);
  REFUSED(odlax_GetCounter(chain, "depth", &(odla_uint64){0}), ODLA_INVALID_PARAM, "\"waiting\"");
}

// y = 8 x, by way of a loop of as many idle iterations as `trips` says.
static void join_looping(client *self, const odla_int64 *trips) {
  static const float two = 2, four = 4;
  odla_computation computation = new_computation();
  odla_value x = odla_CreateArgument(rows_of(1, 2), ID("x"));
  x = odla_Mul(x, odla_CreateConstant(floats(1), &two, NULL), NULL);
  OK(odla_BeginLoop(odla_CreateArgument(vector_of(ODLA_INT64, 1), ID("trips")), ID("loop")));
  odla_values next = {1, {odla_Relu(odla_CreateLoopVariable(x, NULL), NULL)}};
  x = odla_EndLoop(NULL, next, NULL, (odla_value_ids){1, {NULL}}).values[0];
  OK(odla_SetValueAsOutput(odla_Mul(x, odla_CreateConstant(floats(1), &four, NULL), ID("y"))));
  join(self, computation, 5);
  OK(odla_BindToArgumentById(ID("trips"), trips, self->context));
}

static void a_deadline_ends_an_endless_loop(void) {
  client c;
  odla_int64 trips = INT64_MAX;
  join_looping(&c, &trips);
  OK(odlax_SetTimeouts(c.context, -1, 20000));
  REFUSED(execute(c.computation, c.context), ODLA_TIMEOUT, "deadline");
  trips = 3;
  OK(odlax_SetTimeouts(c.context, -1, -1));
  for (int run = 0; run < 3; run++, c.x[0]++) {
    OK(execute(c.computation, c.context));
    CHECK(is_served(&c));
  }
}

static void cancelling_ends_one_request_alone(void) {
  client c;
  odla_int64 trips = INT64_MAX;
  join_looping(&c, &trips);
  OK(submit(&c));
  CHECK(odlax_Wait(c.context, 20000, NULL) == ODLA_TIMEOUT);
  OK(odlax_Cancel(c.context));
  REFUSED(outcome(&c), ODLA_TIMEOUT, "cancelled");
  trips = 1;
  OK(odlax_Cancel(c.context));
  OK(execute(c.computation, c.context));
  CHECK(is_served(&c));
}

static void warming_up_writes_and_calls_nothing(void) {
  client c;
  join(&c, build_chain(), 1);
  listen(&c, NULL);
  OK(odlax_WarmUp(c.computation, c.context));
  CHECK(c.y[0] == 0 && c.calls == 0);
  CHECK((thread_count() > 1) == (strcmp(mode, SEQUENCE) != 0));
  odla_context bare = new_context();
  REFUSED(odlax_WarmUp(c.computation, bare), ODLA_INVALID_PARAM, "ODLA_RUN_BATCH_SIZE");
  set_rows(bare, 5);
  OK(odlax_WarmUp(c.computation, bare));
  OK(submit(&c));
  await(&c.called);
  CHECK(outcome(&c) == ODLA_SUCCESS && is_served(&c));
}

static void an_executable_has_an_executor_of_its_own(void) {
  client c;
  odla_executable executable;
  join(&c, build_chain(), 1);
  listen(&c, NULL);
  OK(odla_CompileComputation(c.computation, NULL, &executable));
  OK(odla_DestroyComputation(c.computation));
  OK(odlax_WarmUp(executable, c.context));
  OK(odla_AsyncLaunchExecutable(executable, NULL, c.context, ODLA_COMPUTE_INFERENCE, NULL));
  await(&c.called);
  CHECK(counter(executable, "completed") == 1);
  c.x[0] = 2;
  OK(odla_AsyncLaunchExecutable(executable, NULL, c.context, ODLA_COMPUTE_INFERENCE, NULL));
  OK(odla_DestroyExecutable(executable));
  CHECK(c.calls == 2 && is_served(&c));
}

static void expect_a_guest_thread(client *self) {
  char name[16];
  sigset_t blocked;
  (void)self;
  CHECK(pthread_getname_np(pthread_self(), name, sizeof name) == 0 && !strncmp(name, "odla-", 5));
  CHECK(pthread_sigmask(SIG_BLOCK, NULL, &blocked) == 0 && sigismember(&blocked, SIGINT));
}

static void threads_have_names_and_block_signals(void) {
  client c;
  join(&c, build_chain(), 1);
  listen(&c, expect_a_guest_thread);
  OK(submit(&c));
  await(&c.called);
}

static void the_first_error_is_reported_once_at_the_wait(void) {
  client c;
  join(&c, build_chain(), 1);
  listen(&c, NULL);
  OK(odlax_SetTimeouts(c.context, -1, 0));
  OK(submit(&c));
  await(&c.called);
  // The status of the last request is given however often it is asked for.
  CHECK(outcome(&c) == ODLA_TIMEOUT && outcome(&c) == ODLA_TIMEOUT);
  OK(submit(&c));
  await(&c.called);
  OK(odlax_SetTimeouts(c.context, -1, -1));
  OK(odla_BindToArgumentById(ID("x"), (char *)c.x + 1, c.context));
  OK(submit(&c));
  await(&c.called);
  OK(odla_BindToArgumentById(ID("x"), c.x, c.context));
  OK(submit(&c));
  REFUSED(outcome(&c), ODLA_TIMEOUT, "deadline");
  OK(outcome(&c));
  await(&c.called);
  CHECK(is_served(&c));
}

int main(void) {
  OK(odla_SetLogLevel(ODLA_LOG_LEVEL_OFF));
  return RUN_IN_EVERY_MODE(a_request_runs_with_or_without_waiting) +
         RUN_IN_EVERY_MODE(only_pipeline_async_calls_back_from_execute) +
         RUN_IN_EVERY_MODE(a_failure_reaches_its_own_callback_once) +
         RUN(a_failed_computation_tells_the_caller_and_the_callback) +
         RUN(the_first_error_is_reported_once_at_the_wait) +
         RUN_IN_EVERY_MODE(a_callback_may_execute_and_destroy_its_context) +
         RUN_IN_EVERY_MODE(a_callback_never_blocks) +
         RUN_IN_EVERY_MODE(a_request_in_flight_holds_its_context) +
         RUN(a_full_queue_blocks_or_refuses) + RUN_IN_EVERY_MODE(a_deadline_ends_an_endless_loop) +
         RUN_IN_EVERY_MODE(cancelling_ends_one_request_alone) +
         RUN_IN_EVERY_MODE(warming_up_writes_and_calls_nothing) +
         RUN_IN_EVERY_MODE(an_executable_has_an_executor_of_its_own) +
         RUN_IN_EVERY_MODE(threads_have_names_and_block_signals);
}
