// The memory and the time of a step of a 200-layer residual network, with each way of saving memory.
//
// usage: memory_benchmark SWAP_DIR

#include <malloc.h>

#include "../ctests/residual.h"
#include "timing.h"

enum { STRATEGIES = 4, LAPS = 5 };
static const char *const NAMES[STRATEGIES] = {"none", "sublinear", "dtr", "swap"};
static const residual NET = {.layers = 200, .batch = 8, .side = 28, .channels = 32};
static const double MIB = 1 << 20;

// Makes the process's peak of resident memory what it has at this moment, and gives that.
static long reset_peak(void) {
  malloc_trim(0);
  FILE *control = fopen("/proc/self/clear_refs", "w");
  CHECK(control && fputs("5", control) >= 0 && fclose(control) == 0);
  return resident_bytes();
}

static long peak_bytes(void) {
  char line[256];
  long kibibytes = 0;
  FILE *status = fopen("/proc/self/status", "r");
  while (status && fgets(line, sizeof line, status)) sscanf(line, "VmHWM: %ld", &kibibytes);
  CHECK(kibibytes > 0 && fclose(status) == 0);
  return kibibytes << 10;
}

typedef struct {
  odla_computation computation;
  odla_context context;
  float *results;
  size_t arena;
  // How far resident memory rose while the plan was made, and then in the first step.
  long planning, resident;
  double planning_time, times[LAPS], ratios[LAPS];
} trial;

static double timed_step(const trial *self) {
  double start = seconds();
  OK(execute(self->computation, self->context));
  return seconds() - start;
}

static trial first_step(const char *json, const float *image) {
  trial made = {.computation = build_residual(NET, json)};
  made.results = noise(result_floats(NET), 1, 0);
  made.context = bind_residual(NET, made.computation, image, made.results);
  odla_executable compiled;
  OK(odla_CompileComputation(made.computation, NULL, &compiled));
  long before = reset_peak();
  double start = seconds();
  made.arena = arena_bytes(made.computation, made.context);
  made.planning_time = seconds() - start;
  made.planning = peak_bytes() - before;
  before = reset_peak();
  timed_step(&made);
  made.resident = peak_bytes() - before;
  return made;
}

int main(int count, char **arguments) {
  if (count != 2) return fprintf(stderr, "usage: %s SWAP_DIR\n", arguments[0]), 2;
  const float *image = noise(image_floats(NET), 1, 0);
  trial trials[STRATEGIES] = {first_step("{}", image)};
  size_t budget = trials[0].arena / 3;
  for (int i = 1; i < STRATEGIES; i++) {
    trials[i] = first_step(saving(NAMES[i], budget, arguments[1]), image);
  }
  for (int lap = 0; lap < LAPS; lap++) {
    for (trial *self = trials; self < trials + STRATEGIES; self++) {
      self->times[lap] = timed_step(self);
      self->ratios[lap] = self->times[lap] / trials[0].times[lap];
    }
  }
  printf("The budget is %.1f MiB.\n\n", budget / MIB);
  puts("| Strategy | Arena | Resident | Share | Step | Ratio | Planning | Gradients |");
  puts("| --- | --- | --- | --- | --- | --- | --- | --- |");
  int differences = 0;
  for (int i = 0; i < STRATEGIES; i++) {
    trial *self = &trials[i];
    int differs = memcmp(self->results, trials[0].results, result_floats(NET) * sizeof(float)) != 0;
    printf("| `%s` | %.1f MiB | %.1f MiB | %.3f | %.2f s | %.2f | %.2f s, %.1f MiB | %s |\n",
           NAMES[i], self->arena / MIB, self->resident / MIB,
           (double)self->resident / trials[0].resident, median(self->times, LAPS),
           median(self->ratios, LAPS), self->planning_time, self->planning / MIB,
           differs ? "DIFFERENT" : "the same bits");
    differences += differs;
  }
  return differences;
}
