// Budgets, swap files, allocators and shared arenas.

#include <dirent.h>
#include <sys/resource.h>

#include "residual.h"
#include "serving.h"

static const residual NET = {.layers = 32, .batch = 8, .side = 8, .channels = 4};
static char directory[] = "odla-swap-XXXXXX";

// A residual network that is ready to run.
typedef struct {
  odla_computation computation;
  odla_context context;
  float *results;
} trial;

static trial prepare(const char *json) {
  trial made = {build_residual(NET, json), NULL, calloc(result_floats(NET), sizeof(float))};
  made.context = bind_residual(NET, made.computation, noise(image_floats(NET), 1, 0), made.results);
  return made;
}

static odla_status step(trial self) { return execute(self.computation, self.context); }

static int agree(trial a, trial b) {
  return a.results[1] != 0 && !memcmp(a.results, b.results, result_floats(NET) * sizeof(float));
}

// A number of the report on a context's arena.
static size_t reported(void *runnable, odla_context context, const char *key) {
  const char *report;
  OK(odlax_DescribeArena(runnable, context, ODLA_COMPUTE_INFERENCE, NULL, &report));
  CHECK(strstr(report, key));
  return strtoul(strstr(report, key) + strlen(key) + 1, NULL, 10);
}

static int entries(const char *path) {
  int count = -2;
  DIR *listing = opendir(path);
  while (readdir(listing)) count++;
  closedir(listing);
  return count;
}

static void each_strategy_meets_its_budget_with_the_same_gradients(void) {
  const char *strategies[] = {"sublinear", "dtr", "swap"};
  trial plain = prepare("{}");
  size_t budget = arena_bytes(plain.computation, plain.context) * 3 / 4;
  OK(step(plain));
  for (size_t i = 0; i < COUNT(strategies); i++) {
    trial frugal = prepare(saving(strategies[i], budget, directory));
    OK(step(frugal));
    CHECK(agree(plain, frugal) && entries(directory) == 0);
    CHECK(reported(frugal.computation, frugal.context, "\"held_bytes\"") <= budget);
    CHECK((reported(frugal.computation, frugal.context, "\"swap_bytes\"") > 0) == (i == 2));
  }
}

static void a_budget_that_cannot_be_met_names_one_that_can(void) {
  REFUSED(step(prepare(saving("swap", 1000, directory))), ODLA_MEM_ERROR, "the smallest that can");
  size_t smallest = strtoul(strrchr(LAST_ERROR, ' '), NULL, 10);
  OK(step(prepare(saving("swap", smallest, directory))));
}

static trial swapping(void) {
  trial plain = prepare("{}");
  return prepare(saving("swap", arena_bytes(plain.computation, plain.context) * 3 / 4, directory));
}

static void a_file_that_cannot_grow_fails_only_that_run(void) {
  trial plain = prepare("{}"), frugal = swapping();
  struct rlimit usual, small;
  CHECK(getrlimit(RLIMIT_FSIZE, &usual) == 0);
  small = (struct rlimit){10000, usual.rlim_max};
  odla_SetLogLevel(ODLA_LOG_LEVEL_OFF);
  CHECK(setrlimit(RLIMIT_FSIZE, &small) == 0);
  odla_status status = step(frugal);
  CHECK(setrlimit(RLIMIT_FSIZE, &usual) == 0);
  REFUSED(status, ODLA_FAILURE, directory);
  OK(step(plain));
  OK(step(frugal));
  CHECK(agree(plain, frugal));
}

static void the_swap_file_is_closed_with_the_arena(void) {
  trial frugal = swapping();
  int before = entries("/proc/self/fd");
  OK(step(frugal));
  CHECK(entries("/proc/self/fd") == before + 1);
  OK(odlax_ReleaseArena(frugal.context));
  CHECK(entries("/proc/self/fd") == before);
}

static void expect_refusal(const char *section, odla_status status, const char *text) {
  char json[300];
  float x[2] = {0}, y[2];
  model m = build_model(2, 1);
  snprintf(json, sizeof json, "{\"execution_mode\": \"pipeline\", \"memory\": {%s}}", section);
  odla_status found = odlax_Configure(m.computation, json);
  REFUSED(found ? found : run(m.computation, new_context(), x, y), status, text);
}

static void bad_keys_are_named(void) {
  expect_refusal("\"strategy\": \"magic\"", ODLA_INVALID_PARAM, "\"sublinear\"");
  expect_refusal("\"budget_bytes\": -1", ODLA_INVALID_PARAM, "found -1");
  expect_refusal("\"strategy\": \"dtr\"", ODLA_INVALID_PARAM, "need \"budget_bytes\"");
  expect_refusal("\"strategy\": \"swap\", \"budget_bytes\": 1", ODLA_INVALID_PARAM, "\"swap_dir\"");
  expect_refusal("\"strategy\": \"swap\", \"budget_bytes\": 1, \"swap_dir\": \"no such\"",
                 ODLA_FILE_NOT_EXIST, "no such");
  expect_refusal("\"priorities\": {\"sum\": 0.5}", ODLA_INVALID_PARAM, "found 0.5");
  expect_refusal("\"priorities\": {\"sun\": 1}", ODLA_INVALID_PARAM, "no node has the id \"sun\"");
  expect_refusal("\"shared_arena\": \"a\"", ODLA_INVALID_PARAM, "a pipeline");
}

// An allocator that keeps count.
typedef struct {
  size_t held, calls, offset;
  int refuses;
} ledger;

static void *lend(void *argument, odla_size_t size, odla_size_t alignment) {
  ledger *self = argument;
  void *block;
  if (self->refuses || posix_memalign(&block, alignment, size + self->offset)) return NULL;
  self->held += size;
  self->calls++;
  return (char *)block + self->offset;
}

static void take_back(void *argument, void *block, odla_size_t size) {
  ledger *self = argument;
  self->held -= size;
  free((char *)block - self->offset);
}

static void the_caller_supplies_the_arena(void) {
  ledger book = {.refuses = 1};
  client c;
  join(&c, build_chain(), 3);
  REFUSED(odlax_SetAllocator(c.context, lend, NULL, &book), ODLA_INVALID_PARAM, "two functions");
  OK(odlax_SetAllocator(c.context, lend, take_back, &book));
  size_t size = arena_bytes(c.computation, c.context);
  REFUSED(execute(c.computation, c.context), ODLA_MEM_ERROR, "allocator refused");
  book = (ledger){.offset = 4};
  REFUSED(execute(c.computation, c.context), ODLA_INVALID_PARAM, "aligned");
  CHECK(book.held == 0);
  book = (ledger){0};
  for (int i = 0; i < 3; i++) OK(execute(c.computation, c.context));
  CHECK(is_served(&c) && size > 0 && book.held == size && book.calls == 1);
  OK(odlax_ReleaseArena(c.context));
  CHECK(book.held == 0);
  c.x[0] = 5;
  OK(execute(c.computation, c.context));
  CHECK(is_served(&c) && book.held == size);
  OK(odla_DestroyContext(c.context));
  CHECK(book.held == 0);
}

static void the_report_follows_the_shapes_and_spoils_no_result(void) {
  odla_computation computation = build_chain();
  odla_context context = new_context();
  odla_value output;
  float x[2] = {1, 2}, y[2];
  const char *report;
  set_rows(context, 1000);
  CHECK(reported(computation, context, "\"peak_value_bytes\"") / 1000 == 2 * sizeof x);
  OK(odlax_DescribeArena(computation, context, ODLA_COMPUTE_INFERENCE, NULL, &report));
  CHECK(strstr(report, "\"name\":\"second\"") && strstr(report, "float32[1000, 2]"));
  CHECK(reported(computation, context, "\"held_bytes\"") == 0);
  set_rows(context, 1);
  OK(odla_BindToArgumentById(ID("x"), x, context));
  OK(execute(computation, context));
  CHECK(reported(computation, context, "\"held_bytes\"") == arena_bytes(computation, context));
  OK(odlax_ReleaseArena(context));
  OK(odla_GetOutputFromComputationByIdx(computation, 0, &output));
  OK(odla_GetValueData(output, y, context));
  FLOATS(y, 8, 16);
}

#define SHARED "{\"memory\": {\"shared_arena\": \"one\"}}"

static void *keep_asking(void *argument) {
  client *self = argument;
  for (int i = 0; i < 500; i++) {
    self->x[1] = i;
    OK(execute(self->computation, self->context));
    CHECK(is_served(self));
  }
  return NULL;
}

static void computations_take_turns_in_one_arena(void) {
  ledger book = {0};
  client clients[3];
  pthread_t threads[3];
  mode = SHARED;
  for (int i = 0; i < 3; i++) {
    join(&clients[i], build_chain(), i);
    OK(odlax_SetAllocator(clients[i].context, lend, take_back, &book));
  }
  for (int i = 0; i < 3; i++) threads[i] = start(keep_asking, &clients[i]);
  for (int i = 0; i < 3; i++) finish(threads[i]);
  CHECK(book.calls == 1 && book.held == arena_bytes(clients[0].computation, clients[0].context));
  OK(odlax_ReleaseArena(clients[1].context));
  CHECK(book.held == 0);
  keep_asking(&clients[2]);
  for (int i = 0; i < 3; i++) OK(odla_DestroyComputation(clients[i].computation));
  CHECK(book.calls == 2 && book.held == 0);
}

static void *run_out_of_time(void *argument) {
  client *self = argument;
  OK(odlax_SetTimeouts(self->context, -1, 20000));
  REFUSED(execute(self->computation, self->context), ODLA_TIMEOUT, "deadline");
  return NULL;
}

static void while_the_arena_is_held(void *argument, odla_value_type type, const void *data) {
  client *other = argument;
  (void)type, (void)data;
  REFUSED(execute(other->computation, other->context), ODLA_FAILURE, "shared arena");
  finish(start(run_out_of_time, other));
  pid_t child = fork();
  if (child == 0) {
    OK(odlax_SetTimeouts(other->context, -1, -1));
    CHECK(!execute(other->computation, other->context) && is_served(other));
    leave_child();
  }
  other->calls = ends_well(child);
}

static void nobody_waits_for_a_shared_arena_in_vain(void) {
  client holder, other;
  odla_value output;
  mode = SHARED;
  join(&other, build_chain(), 1);
  OK(odlax_WarmUp(other.computation, other.context));
  join(&holder, build_chain(), 2);
  OK(odla_GetOutputFromComputationByIdx(holder.computation, 0, &output));
  OK(odlax_SetOutputCallback(holder.context, output, while_the_arena_is_held, &other));
  OK(execute(holder.computation, holder.context));
  CHECK(is_served(&holder) && other.calls == 1);
}

int main(void) {
  CHECK(mkdtemp(directory));
  int failures = RUN(each_strategy_meets_its_budget_with_the_same_gradients) +
                 RUN(a_budget_that_cannot_be_met_names_one_that_can) +
                 RUN(a_file_that_cannot_grow_fails_only_that_run) +
                 RUN(the_swap_file_is_closed_with_the_arena) + RUN(bad_keys_are_named) +
                 RUN(the_caller_supplies_the_arena) +
                 RUN(the_report_follows_the_shapes_and_spoils_no_result) +
                 RUN(computations_take_turns_in_one_arena) +
                 RUN(nobody_waits_for_a_shared_arena_in_vain);
  CHECK(rmdir(directory) == 0);
  return failures;
}
