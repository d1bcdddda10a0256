// Clients, callbacks and models, for the tests of the executors.

#ifndef SERVING_H
#define SERVING_H

#include <semaphore.h>

#include "support.h"

#define SEQUENCE "{\"execution_mode\": \"sequence\"}"
#define PARALLEL "{\"execution_mode\": \"parallel\", \"batches_per_step\": 8}"
#define PIPELINE "{\"execution_mode\": \"pipeline\", \"ipu_num\": 3}"
#define PIPELINE_ASYNC "{\"execution_mode\": \"pipeline_async\", \"ipu_num\": 2}"

// The configuration that the models here are given.
static const char *mode = "{}";

// Like RUN, once in each execution mode.
#define RUN_IN_EVERY_MODE(test) run_in_every_mode(#test, test)

static inline int run_in_every_mode(const char *name, void (*test)(void)) {
  const char *modes[] = {SEQUENCE, PARALLEL, PIPELINE, PIPELINE_ASYNC};
  int failures = 0;
  for (size_t i = 0; i < COUNT(modes); i++) {
    char title[200];
    snprintf(title, sizeof title, "%s %s", name, modes[i]);
    mode = modes[i];
    failures += run_alone(title, test);
  }
  mode = "{}";
  return failures;
}

static inline odla_computation new_computation(void) {
  odla_computation computation;
  OK(odla_CreateComputation(&computation));
  OK(odlax_Configure(computation, mode));
  return computation;
}

static inline odla_value_type rows_of(odla_int64 rows, odla_int64 columns) {
  odla_value_type type = {ODLA_FLOAT32, shape_of(2, rows, columns)};
  return type;
}

static inline odla_value constant(float number) {
  return odla_CreateConstant(floats(1), &number, NULL);
}

static inline odla_value product(odla_value x, odla_value weights, const char *id) {
  return odla_Gemm(x, 0, weights, 0, 1, 1, NULL, shape_of(0, 0, 0), ID(id));
}

// y = 8 x on rows of two floats, as the products "first", "second" and "y".
static inline odla_computation build_chain(void) {
  static const float twice[] = {2, 0, 0, 2};
  odla_computation computation = new_computation();
  odla_value x = odla_CreateArgument(rows_of(-1, 2), ID("x"));
  odla_value weights = odla_CreateConstant(rows_of(2, 2), twice, NULL);
  x = product(product(x, weights, "first"), weights, "second");
  OK(odla_SetValueAsOutput(product(x, weights, "y")));
  return computation;
}

// A context with its buffers, and what its callback has been told.
typedef struct client {
  odla_computation computation;
  odla_context context;
  float x[2], y[2];
  int calls;
  odla_status status;
  char message[300];
  // What the callback does besides, if anything.
  void (*then)(struct client *);
  sem_t called, released;
} client;

static inline int note_outcome(void *argument, odla_status status) {
  client *self = argument;
  self->calls++;
  self->status = status;
  if (status != ODLA_SUCCESS) snprintf(self->message, sizeof self->message, "%s", LAST_ERROR);
  if (self->then) self->then(self);
  return sem_post(&self->called);
}

static inline void set_rows(odla_context context, int rows) {
  OK(odla_SetContextItem(context, ODLA_RUN_BATCH_SIZE, ITEM(rows)));
}

// Makes a client for one row, without a callback.
static inline void join(client *self, odla_computation computation, float first) {
  *self = (client){.computation = computation, .context = new_context(), .x = {first, 1}};
  CHECK(sem_init(&self->called, 0, 0) == 0 && sem_init(&self->released, 0, 0) == 0);
  set_rows(self->context, 1);
  OK(odla_BindToArgumentById(ID("x"), self->x, self->context));
  OK(odla_BindToOutputById(ID("y"), self->y, self->context));
}

static inline void listen(client *self, void (*then)(client *)) {
  self->then = then;
  odla_item_value function = (odla_item_value)(uintptr_t)note_outcome;
  OK(odla_SetContextItem(self->context, ODLA_ASYNC_CALLBACK_FUNC, function));
  OK(odla_SetContextItem(self->context, ODLA_ASYNC_CALLBACK_ARG, (odla_item_value)self));
}

static inline odla_status submit(client *self) {
  return odla_AsyncExecuteComputation(self->computation, self->context, ODLA_COMPUTE_INFERENCE,
                                      NULL);
}

static inline odla_status outcome(client *self) { return odlax_Wait(self->context, -1, NULL); }

static inline void await(sem_t *semaphore) { CHECK(sem_wait(semaphore) == 0); }

// Whether a client of `build_chain` has its answer.
static inline int is_served(const client *self) {
  return self->y[0] == 8 * self->x[0] && self->y[1] == 8 * self->x[1];
}

static inline void stay_until_released(client *self) {
  sem_post(&self->called);
  await(&self->released);
}

// Keeps the executor's last thread in a callback until `unplug`, so that requests pile up.
static inline void plug(client *self, odla_computation computation) {
  join(self, computation, 0);
  listen(self, stay_until_released);
  OK(submit(self));
  await(&self->called);
}

static inline void unplug(client *self) { sem_post(&self->released); }

static inline odla_uint64 counter(void *runnable, const char *name) {
  odla_uint64 value;
  OK(odlax_GetCounter(runnable, name, &value));
  return value;
}

static inline int thread_count(void) {
  char line[256];
  int count = 0;
  FILE *status = fopen("/proc/self/status", "r");
  while (status && fgets(line, sizeof line, status)) sscanf(line, "Threads: %d", &count);
  CHECK(count > 0 && fclose(status) == 0);
  return count;
}

// The kernel counts a thread for a moment after it has been joined.
static inline void await_thread_count(int most) {
  while (thread_count() > most) usleep(200);
}

#endif
