// Ending an executor: destroying, forking and leaving with requests in flight.

#include "serving.h"

static client stopper, crowd[12];

// Queues the crowd behind a callback that does not return yet.
static odla_computation pile_up(void) {
  plug(&stopper, build_chain());
  for (size_t i = 0; i < COUNT(crowd); i++) {
    join(&crowd[i], stopper.computation, i + 1);
    listen(&crowd[i], NULL);
    OK(submit(&crowd[i]));
  }
  return stopper.computation;
}

static void expect_all_served(void) {
  for (size_t i = 0; i < COUNT(crowd); i++) CHECK(crowd[i].calls == 1 && is_served(&crowd[i]));
}

static void *destroy(void *computation) {
  OK(odla_DestroyComputation(computation));
  expect_all_served();
  return NULL;
}

static void destroying_finishes_what_was_accepted(void) {
  client late;
  odla_uint32 outputs;
  odla_computation chain = pile_up();
  join(&late, chain, 1);
  listen(&late, NULL);
  pthread_t destroyer = start(destroy, chain);
  while (odla_GetNumOfOutputsFromComputation(chain, &outputs) == ODLA_SUCCESS) usleep(100);
  CHECK(odla_DestroyComputation(chain) == ODLA_INVALID_PARAM);
  CHECK(submit(&late) == ODLA_INVALID_PARAM);
  unplug(&stopper);
  finish(destroyer);
  CHECK(late.calls == 0);
  await_thread_count(1);
}

static void *be_turned_away(void *self) {
  REFUSED(submit(self), ODLA_INVALID_PARAM, "too late");
  unplug(&stopper);
  return NULL;
}

static void destroying_frees_a_blocked_submitter(void) {
  odla_computation chain = build_chain();
  OK(odlax_Configure(chain, "{\"queue_capacity\": 1}"));
  plug(&stopper, chain);
  join(&crowd[0], chain, 1);
  join(&crowd[1], chain, 2);
  OK(submit(&crowd[0]));
  pthread_t blocked = start(be_turned_away, &crowd[1]);
  while (counter(chain, "waiting") < 2) usleep(100);
  OK(odla_DestroyComputation(chain));
  finish(blocked);
  CHECK(is_served(&crowd[0]) && !is_served(&crowd[1]));
}

static void destroy_from_within(client *self) {
  OK(odla_DestroyComputation(self->computation));
  CHECK(submit(self) == ODLA_INVALID_PARAM);
}

static void a_callback_may_destroy_its_computation(void) {
  pile_up();
  crowd[0].then = destroy_from_within;
  unplug(&stopper);
  for (size_t i = 0; i < COUNT(crowd); i++) await(&crowd[i].called);
  expect_all_served();
  await_thread_count(1);
}

static void resubmit(client *self) { submit(self); }

static void destroying_ends_a_chain_of_resubmissions(void) {
  join(&crowd[0], build_chain(), 1);
  listen(&crowd[0], resubmit);
  OK(submit(&crowd[0]));
  for (int i = 0; i < 50; i++) await(&crowd[0].called);
  OK(odla_DestroyComputation(crowd[0].computation));
  OK(odla_DestroyContext(crowd[0].context));
}

static void a_forked_child_gets_threads_of_its_own(void) {
  odla_computation chain = pile_up();
  for (int runs = 0; runs < 2; runs++) {
    pid_t child = fork();
    if (child == 0) {
      client c;
      join(&c, chain, 9);
      if (runs) CHECK(!submit(&c) && !outcome(&c) && is_served(&c));
      REFUSED(outcome(&crowd[COUNT(crowd) - 1]), ODLA_FAILURE, "parent");
      OK(odla_DestroyComputation(chain));
      leave_child();
    }
    CHECK(ends_well(child));
  }
  unplug(&stopper);
  destroy(chain);
}

// The test passes if its process ends, and ends well.
static void a_process_may_exit_with_requests_in_flight(void) {
  join(&crowd[0], build_chain(), 1);
  listen(&crowd[0], resubmit);
  OK(submit(&crowd[0]));
  await(&crowd[0].called);
}

int main(void) {
  OK(odla_SetLogLevel(ODLA_LOG_LEVEL_OFF));
  return RUN_IN_EVERY_MODE(destroying_finishes_what_was_accepted) +
         RUN(destroying_frees_a_blocked_submitter) +
         RUN_IN_EVERY_MODE(a_callback_may_destroy_its_computation) +
         RUN_IN_EVERY_MODE(destroying_ends_a_chain_of_resubmissions) +
         // A child cannot use its parent's GPU.
         (tests_a_gpu() ? 0 : RUN_IN_EVERY_MODE(a_forked_child_gets_threads_of_its_own)) +
         RUN_IN_EVERY_MODE(a_process_may_exit_with_requests_in_flight);
}
