// The library's threads belong to the process, whichever thread starts them.

#include <dirent.h>
#include <sched.h>

#include "serving.h"

enum { LARGE = 1 << 20 };

static const char *program;
static cpu_set_t at_start;

static cpu_set_t mask_of(pid_t thread) {
  cpu_set_t mask;
  CHECK(sched_getaffinity(thread, sizeof mask, &mask) == 0);
  return mask;
}

// A worker narrows its mask while it leaves the processor of its caller.
static int comes_to_have(pid_t thread, const cpu_set_t *expected) {
  for (int tries = 0; tries < 5000; tries++, usleep(1000)) {
    cpu_set_t found = mask_of(thread);
    if (CPU_EQUAL(&found, expected)) return 1;
  }
  return 0;
}

static void pin(void) {
  cpu_set_t one;
  CPU_ZERO(&one);
  CPU_SET(sched_getcpu(), &one);
  CHECK(sched_setaffinity(0, sizeof one, &one) == 0);
}

static int pool_size(void) {
  const char *info, *key = "\"threads\":";
  OK(odlax_GetCompilationInfo(build_model(1, 1).computation, &info));
  return atoi(strstr(info, key) + strlen(key));
}

// The size in a process where no thread is pinned.
static int usual_pool_size(void) {
  int status;
  pid_t child = fork();
  if (child == 0) _exit(pool_size() - 1);
  CHECK(waitpid(child, &status, 0) == child && WIFEXITED(status));
  return WEXITSTATUS(status) + 1;
}

static void *expect_size_when_pinned(void *size) {
  pin();
  CHECK(pool_size() == *(int *)size);
  return NULL;
}

static void a_pinned_thread_does_not_size_the_pool(void) {
  int usual = usual_pool_size();
  finish(start(expect_size_when_pinned, &usual));
}

static void nor_does_a_pinned_main_thread(void) {
  int usual = usual_pool_size();
  expect_size_when_pinned(&usual);
}

static void the_librarys_threads_are_not_pinned_with_their_caller(void) {
  static float x[LARGE], y[LARGE];
  setenv("ODLA_NUM_THREADS", "2", 1);
  pin();
  cpu_set_t pinned = mask_of(0);
  odla_computation computation = build_model(LARGE, 1).computation;
  odla_context context = new_context();
  OK(run(computation, context, x, y));
  OK(odla_AsyncExecuteComputation(computation, context, ODLA_COMPUTE_INFERENCE, NULL));
  OK(odlax_Wait(context, -1, NULL));
  // The caller, a worker and the executor.
  CHECK(thread_count() == 3);
  DIR *threads = opendir("/proc/self/task");
  for (struct dirent *entry; (entry = readdir(threads));) {
    pid_t thread = atoi(entry->d_name);
    if (thread == 0) continue;
    CHECK(comes_to_have(thread, thread == getpid() ? &pinned : &at_start));
  }
  closedir(threads);
}

static void the_pool_has_one_thread(void) { CHECK(pool_size() == 1); }

// As with taskset.
static void a_process_keeps_to_the_mask_that_it_was_started_with(void) {
  pin();
  CHECK(execl(program, program, "confined", (char *)NULL) == 0);
}

int main(int count, char **arguments) {
  program = arguments[0];
  at_start = mask_of(0);
  unsetenv("ODLA_NUM_THREADS");
  int failures = RUN(the_librarys_threads_are_not_pinned_with_their_caller);
  if (count > 1) return failures + RUN(the_pool_has_one_thread);
  return failures + RUN(a_pinned_thread_does_not_size_the_pool) +
         RUN(nor_does_a_pinned_main_thread) +
         RUN(a_process_keeps_to_the_mask_that_it_was_started_with);
}
