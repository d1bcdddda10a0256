// Tasks: the caller's own functions, at once or in the background.

#include "serving.h"

static pthread_t runner;
static sem_t done;
static int runs;

// Doubles its input in its output.
static void twice(odla_device device, odla_values inputs, odla_values outputs) {
  float x;
  (void)device;
  OK(odla_GetValueData(inputs.values[0], &x, NULL));
  x *= 2;
  OK(odla_SetValueData(outputs.values[0], &x));
  runner = pthread_self();
  runs++;
  sem_post(&done);
}

static odla_task doubling_in_place(void) {
  const float one = 1;
  odla_value value = odla_CreateValue(floats(1), ID("x"));
  OK(odla_SetValueData(value, &one));
  return (odla_task){twice, {1, {value}}, {1, {value}}};
}

static float result(odla_task task) {
  float x;
  OK(odla_GetValueData(task.outputs.values[0], &x, NULL));
  return x;
}

static void a_task_runs_at_once_or_on_another_thread(void) {
  odla_task task = doubling_in_place();
  OK(odla_RunTask(NULL, task));
  await(&done);
  CHECK(result(task) == 2 && pthread_equal(runner, pthread_self()));
  OK(odla_RunTaskAsync(NULL, task));
  await(&done);
  CHECK(result(task) == 4 && !pthread_equal(runner, pthread_self()));
  task.func = NULL;
  REFUSED(odla_RunTaskAsync(NULL, task), ODLA_INVALID_PARAM, "found NULL");
}

static void destroying_a_device_waits_for_its_tasks(void) {
  odla_task task = doubling_in_place();
  odla_device device = new_device();
  for (int i = 0; i < 20; i++) OK(odla_RunTaskAsync(device, task));
  OK(odla_DestroyDevice(device));
  CHECK(result(task) == 1 << 20 && odla_RunTaskAsync(device, task) == ODLA_INVALID_PARAM);
}

static void destroy_own_device(odla_device device, odla_values inputs, odla_values outputs) {
  (void)inputs, (void)outputs;
  OK(odla_DestroyDevice(device));
  sem_post(&done);
}

static void a_task_may_destroy_its_device(void) {
  OK(odla_RunTaskAsync(new_device(), (odla_task){.func = destroy_own_device}));
  await(&done);
  await_thread_count(1);
}

static odla_status run_twice(odla_status (*run_task)(odla_device, odla_task), odla_device device,
                             odla_task task) {
  OK(run_task(device, task));
  OK(run_task(device, task));
  return ODLA_PARTITION_RESET;
}

static void the_callers_executor_takes_the_tasks(void) {
  odla_task task = doubling_in_place();
  odla_device device = new_device();
  OK(odla_SetAsyncExecutor(run_twice));
  CHECK(odla_RunTaskAsync(device, task) == ODLA_PARTITION_RESET && runs == 2);
  OK(odla_SetAsyncExecutor(NULL));
  OK(odla_RunTaskAsync(device, task));
  OK(odla_DestroyDevice(device));
  CHECK(runs == 3);
}

int main(void) {
  CHECK(sem_init(&done, 0, 0) == 0);
  return RUN(a_task_runs_at_once_or_on_another_thread) +
         RUN(destroying_a_device_waits_for_its_tasks) + RUN(a_task_may_destroy_its_device) +
         RUN(the_callers_executor_takes_the_tasks);
}
