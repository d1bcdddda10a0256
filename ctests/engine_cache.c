// The engine cache, and odla_popart's cache path.

#include <glob.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <utime.h>

#include "stored.h"

static int hits, warnings;

static void count_lines(const char *file, int line, const char *function, odla_log_level level,
                        const char *message) {
  (void)file, (void)line, (void)function;
  hits += strstr(message, "was found in") != NULL;
  warnings += level == ODLA_LOG_LEVEL_WARN;
}

// Starts the counts from 0.
static odla_computation watched(odla_computation computation) {
  hits = warnings = 0;
  OK(odla_SetLogLevel(ODLA_LOG_LEVEL_INFO));
  OK(odla_SetLogger(count_lines));
  return computation;
}

static odla_computation cached_in(const char *folder, odla_computation computation) {
  char on = 1;
  OK(odla_SetComputationItem(computation, ODLA_ENABLE_ENGINE_CACHE, ITEM(on)));
  OK(odla_SetComputationItem(computation, ODLA_CACHE_DIR, (odla_item_value)folder));
  return watched(computation);
}

static odla_computation with_cache_path(odla_computation computation) {
  OK(odla_SetComputationItem(computation, (odla_item_type)1001, (odla_item_value) "m.popart"));
  return watched(computation);
}

// It must compute what it was built to, with that many hits and warnings.
#define STARTS(computation, factor, expected_hits, expected_warnings)          \
  CHECK(factor_of(compiled(computation)) == factor && hits == expected_hits && \
        warnings == expected_warnings)

// The number of files that match. The last one's name is left in `entry`.
static char entry[100];

static size_t count_files(const char *pattern) {
  glob_t found;
  size_t count = glob(pattern, 0, NULL, &found) ? 0 : found.gl_pathc;
  if (count) snprintf(entry, sizeof entry, "%s", found.gl_pathv[count - 1]);
  globfree(&found);
  return count;
}

static void entries_are_keyed_by_graph_weights_and_options(void) {
  STARTS(cached_in("a/b", build_scaling(2)), 2, 0, 0);
  STARTS(cached_in("a/b", build_scaling(2)), 2, 1, 0);
  STARTS(cached_in("a/b", build_scaling(3)), 3, 0, 0);
  STARTS(cached_in("a/b", build_chain()), 8, 0, 0);
  mode = "{\"build\": {\"optimize_data\": false}}";
  STARTS(cached_in("a/b", build_scaling(2)), 2, 0, 0);
  mode = "{\"execution_mode\": \"parallel\", \"threads\": 1}";
  STARTS(cached_in("a/b", build_scaling(2)), 2, 1, 0);
  CHECK(count_files("a/b/*") == 4);
}

static void a_cached_computation_can_be_stored(void) {
  STARTS(cached_in("a", build_scaling(2)), 2, 0, 0);
  OK(odla_StoreExecutable(at_path("m.odla"), compiled(cached_in("a", build_scaling(2)))));
  CHECK(hits == 1 && factor_of(loaded("m.odla")) == 2);
}

static void the_environment_turns_it_on_but_a_folder_alone_does_not(void) {
  odla_computation computation = watched(build_scaling(2));
  OK(odla_SetComputationItem(computation, ODLA_CACHE_DIR, (odla_item_value) "a"));
  STARTS(computation, 2, 0, 0);
  CHECK(count_files("*") == 0 && setenv("XDG_CACHE_HOME", "home", 1) == 0);
  STARTS(cached_in(NULL, build_scaling(2)), 2, 0, 0);
  CHECK(count_files("home/odla-rs/*") == 1 && setenv("ENGINE_CACHE_PATH", "b", 1) == 0);
  STARTS(watched(build_scaling(2)), 2, 0, 0);
  STARTS(watched(build_scaling(2)), 2, 1, 0);
  STARTS(cached_in("a", build_scaling(2)), 2, 0, 0);
  CHECK(count_files("a/*") == 1 && count_files("b/*") == 1);
}

static void a_damaged_or_foreign_entry_is_rebuilt(void) {
  STARTS(cached_in("other", build_scaling(3)), 3, 0, 0);
  CHECK(count_files("other/*") == 1 && rename(entry, "foreign") == 0);
  STARTS(cached_in("a", build_scaling(2)), 2, 0, 0);
  for (int damage = 0; damage < 3; damage++) {
    CHECK(count_files("a/*") == 1);
    if (damage == 0) flip_byte(entry, 300);
    if (damage == 1) CHECK(truncate(entry, 300) == 0);
    if (damage == 2) CHECK(rename("foreign", entry) == 0);
    STARTS(cached_in("a", build_scaling(2)), 2, 0, 1);
    STARTS(cached_in("a", build_scaling(2)), 2, 1, 0);
  }
}

static void a_folder_that_takes_no_entry_only_warns(void) {
  CHECK(fclose(fopen("file", "w")) == 0);
  CHECK(factor_of(compiled(cached_in("file/a", build_scaling(2)))) == 2 && warnings > 0);
  // To a writer, this is a disk that fills up.
  struct rlimit little = {200, 200};
  CHECK(signal(SIGXFSZ, SIG_IGN) != SIG_ERR && setrlimit(RLIMIT_FSIZE, &little) == 0);
  STARTS(cached_in("a", build_scaling(2)), 2, 0, 1);
  CHECK(rmdir("a") == 0);
}

static void processes_share_a_folder_and_clear_up_after_the_killed(void) {
  struct utimbuf long_ago = {1, 1};
  CHECK(mkdir("a", 0700) == 0 && fclose(fopen("a/.odla-1-1.tmp", "w")) == 0);
  CHECK(utime("a/.odla-1-1.tmp", &long_ago) == 0);
  pid_t children[8];
  for (size_t i = 0; i < COUNT(children); i++) {
    if ((children[i] = fork()) != 0) continue;
    for (int factor = 2; factor < 7; factor++) {
      CHECK(factor_of(compiled(cached_in("a", build_scaling(factor)))) == factor && !warnings);
    }
    _exit(0);
  }
  for (size_t i = 0; i < COUNT(children); i++) CHECK(ends_well(children[i]));
  CHECK(count_files("a/*") == 5 && count_files("a/.odla*") == 0);
}

static void create_executable_writes_the_cache_path_and_is_compile_only(void) {
  mode = PIPELINE;
  odla_computation computation = with_cache_path(build_scaling(2));
  odla_executable executable;
  float x[2] = {1, 2}, y[2];
  OK(odla_CreateExecutable(&executable, NULL, computation));
  REFUSED(execute(computation, bound(1, x, y)), ODLA_FAILURE, "compile-only");
  OK(odla_DestroyComputation(computation));
  CHECK(factor_of(executable) == 2 && factor_of(loaded("m.popart")) == 2);

  // The file brings its executor along.
  mode = "{}";
  int before = stage_threads();
  STARTS(with_cache_path(build_scaling(2)), 2, 1, 0);
  CHECK(stage_threads() == before + 3);
  // Unless the computation names one, even the default.
  mode = "{\"execution_mode\": \"sequence\"}";
  STARTS(with_cache_path(build_scaling(2)), 2, 1, 0);
  CHECK(stage_threads() == before + 3);
  mode = "{}";
  STARTS(with_cache_path(build_scaling(3)), 3, 0, 1);
  CHECK(factor_of(loaded("m.popart")) == 2);
}

static void create_executable_leaves_a_computation_that_has_run_runnable(void) {
  odla_computation computation = with_cache_path(build_scaling(2));
  float x[2] = {1, 2}, y[2];
  odla_context context = bound(1, x, y);
  OK(execute(computation, context));
  CHECK(count_files("*") == 0);
  OK(odla_CreateExecutable(NULL, context, computation));
  OK(execute(computation, context));
  CHECK(factor_of(loaded("m.popart")) == 2);
}

int main(void) {
  return RUN_IN_FOLDER(entries_are_keyed_by_graph_weights_and_options) |
         RUN_IN_FOLDER(a_cached_computation_can_be_stored) |
         RUN_IN_FOLDER(the_environment_turns_it_on_but_a_folder_alone_does_not) |
         RUN_IN_FOLDER(a_damaged_or_foreign_entry_is_rebuilt) |
         RUN_IN_FOLDER(a_folder_that_takes_no_entry_only_warns) |
         RUN_IN_FOLDER(processes_share_a_folder_and_clear_up_after_the_killed) |
         RUN_IN_FOLDER(create_executable_writes_the_cache_path_and_is_compile_only) |
         RUN_IN_FOLDER(create_executable_leaves_a_computation_that_has_run_runnable);
}
