// Many distinct requests from many threads, and many computations destroyed under their requests.
//
// usage: executor_stress [REQUESTS CYCLES], for each execution mode. The defaults are a short form.

#include "serving.h"

enum { THREADS = 16, WINDOW = 4, GROWTH_ALLOWED = 2 << 20 };

static long requests, cycles;
static odla_computation chain;

// No two requests of a run have the same input, so an answer that is swapped or stale shows.
static void ask(client *self, long thread, long serial) {
  self->x[0] = serial;
  self->x[1] = thread + 1;
}

// Takes turns at three ways to make a request: blocking, with a callback, and with `odlax_Wait`.
static void *send_requests(void *number) {
  const long thread = (long)number, own = (requests + THREADS - 1) / THREADS;
  client blocking, waiting, called[WINDOW];
  join(&blocking, chain, 0);
  join(&waiting, chain, 0);
  for (int i = 0; i < WINDOW; i++) {
    join(&called[i], chain, 0);
    listen(&called[i], NULL);
  }
  long serial = 0;
  for (int round = 1; serial < own; round++) {
    for (int i = 0; i < WINDOW; i++) {
      ask(&called[i], thread, serial++);
      OK(submit(&called[i]));
    }
    ask(&waiting, thread, serial++);
    OK(submit(&waiting));
    ask(&blocking, thread, serial++);
    CHECK(execute(chain, blocking.context) == ODLA_SUCCESS && is_served(&blocking));
    CHECK(outcome(&waiting) == ODLA_SUCCESS && is_served(&waiting));
    for (int i = 0; i < WINDOW; i++) {
      await(&called[i].called);
      CHECK(called[i].calls == round && !called[i].status && is_served(&called[i]));
    }
  }
  return (void *)serial;
}

static void no_request_is_lost_repeated_or_swapped(void) {
  pthread_t threads[THREADS];
  long sent = 0;
  chain = build_chain();
  // Small enough that submitters block.
  OK(odlax_Configure(chain, "{\"queue_capacity\": 24}"));
  for (long i = 0; i < THREADS; i++) threads[i] = start(send_requests, (void *)i);
  for (int i = 0; i < THREADS; i++) {
    void *count;
    CHECK(pthread_join(threads[i], &count) == 0);
    sent += (long)count;
  }
  long direct = strcmp(mode, SEQUENCE) ? 0 : sent / (WINDOW + 2);
  CHECK(counter(chain, "completed") == (odla_uint64)(sent - direct) && !counter(chain, "failed"));
  printf("       %ld requests, %ld of them merged\n", sent, (long)counter(chain, "merged"));
  OK(odla_DestroyComputation(chain));
}

static sem_t all_submitted;

static void destroy_from_within(client *self) {
  await(&all_submitted);
  OK(odla_DestroyComputation(self->computation));
}

// Destroys a computation with requests in flight: from a callback, or from outside.
static void cycle(int from_callback) {
  static client clients[WINDOW];
  chain = build_chain();
  for (int i = 0; i < WINDOW; i++) {
    join(&clients[i], chain, i);
    listen(&clients[i], from_callback && i == 0 ? destroy_from_within : NULL);
    OK(submit(&clients[i]));
  }
  from_callback ? (void)sem_post(&all_submitted) : OK(odla_DestroyComputation(chain));
  for (int i = 0; i < WINDOW; i++) {
    CHECK((from_callback ? sem_wait : sem_trywait)(&clients[i].called) == 0);
    CHECK(clients[i].calls == 1 && is_served(&clients[i]));
    OK(odla_DestroyContext(clients[i].context));
  }
}

static void memory_and_threads_stay_flat(void) {
  CHECK(sem_init(&all_submitted, 0, 0) == 0);
  for (int i = 0; i < repeats(20); i++) cycle(i % 2);
  long before = resident_bytes();
  for (long i = 0; i < cycles; i++) cycle(i % 2);
  await_thread_count(1);
  long growth = resident_bytes() - before;
  printf("       %ld cycles, %+ld KiB\n", cycles, growth / 1024);
  CHECK_MEMORY(growth < GROWTH_ALLOWED);
}

int main(int argc, char **argv) {
  requests = argc == 3 ? atol(argv[1]) : repeats(4000);
  cycles = argc == 3 ? atol(argv[2]) : repeats(100);
  CHECK((argc == 1 || argc == 3) && requests > 0 && cycles > 0);
  return RUN_IN_EVERY_MODE(no_request_is_lost_repeated_or_swapped) +
         RUN_IN_EVERY_MODE(memory_and_threads_stay_flat);
}
