// Several batches in one run: requests that are merged, and buffers that hold more than one.

#include "serving.h"

static client stopper, crowd[11];

static void gather_crowd(odla_computation computation) {
  plug(&stopper, computation);
  for (size_t i = 0; i < COUNT(crowd); i++) join(&crowd[i], computation, i);
}

// Makes the whole crowd wait at once, lets it run, and gives the number that shared a run.
static odla_uint64 serve_crowd(void) {
  for (size_t i = 0; i < COUNT(crowd); i++) OK(submit(&crowd[i]));
  unplug(&stopper);
  for (size_t i = 0; i < COUNT(crowd); i++) crowd[i].status = outcome(&crowd[i]);
  return counter(stopper.computation, "merged");
}

static void waiting_requests_share_a_run_up_to_the_limit(void) {
  mode = "{\"execution_mode\": \"parallel\", \"batch_per_step\": 5}";
  gather_crowd(build_chain());
  CHECK(serve_crowd() == 10);
  for (size_t i = 0; i < COUNT(crowd); i++) CHECK(is_served(&crowd[i]));
}

static void merged_requests_keep_their_own_sizes_and_outputs(void) {
  float x[6] = {1, 2, 3, 4, 5, 6}, y[7] = {0};
  odla_value output;
  odla_value_shape shape;
  gather_crowd(build_chain());
  odla_context unbound = crowd[1].context = new_context();
  set_rows(unbound, 3);
  OK(odla_BindToArgumentById(ID("x"), x, unbound));
  CHECK(serve_crowd() == COUNT(crowd) && is_served(&crowd[0]) && is_served(&crowd[2]));
  OK(odla_GetOutputFromComputationByIdx(stopper.computation, 0, &output));
  OK(odla_GetRuntimeShape(unbound, output, &shape));
  OK(odla_GetValueData(output, y, unbound));
  CHECK(shape.dims[0] == 3);
  FLOATS(y, 8, 16, 24, 32, 40, 48, 0);
  OK(run(stopper.computation, unbound, x, x));
  FLOATS(x, 8, 16, 24, 32, 40, 48);
}

static void a_sum_over_the_batch_is_not_merged(void) {
  odla_computation computation = new_computation();
  odla_value x = odla_CreateArgument(rows_of(-1, 2), ID("x"));
  odla_value sum = odla_ReduceSum(x, 1, &(odla_uint32){0}, 1, shape_of(0, 0, 0), NULL);
  OK(odla_SetValueAsOutput(odla_Add(x, sum, ID("y"))));
  gather_crowd(computation);
  CHECK(serve_crowd() == 0);
  for (size_t i = 0; i < COUNT(crowd); i++) CHECK(crowd[i].y[0] == 2 * i);
}

static void a_bad_or_cancelled_request_fails_alone(void) {
  const float table[] = {0, 10, 20, 30, 40, 50, 60, 70, 80, 90, 100};
  odla_computation computation = new_computation();
  odla_value index = odla_Cast(odla_CreateArgument(rows_of(-1, 2), ID("x")), ODLA_INT32, NULL);
  odla_value data = odla_CreateConstant(floats(COUNT(table)), table, NULL);
  OK(odla_SetValueAsOutput(odla_Gather(data, index, 0, shape_of(0, 0, 0), ID("y"))));
  gather_crowd(computation);
  crowd[2].x[0] = 99;
  OK(odlax_SetTimeouts(crowd[9].context, -1, 0));
  CHECK(serve_crowd() == 2);
  CHECK(crowd[2].status == ODLA_INVALID_PARAM && crowd[9].status == ODLA_TIMEOUT);
  for (size_t i = 0; i < COUNT(crowd); i++) CHECK(i == 2 || i == 9 || crowd[i].y[0] == 10 * i);
}

static void an_argument_without_rows_must_be_equal(void) {
  const float gains[] = {2, 3, 2};
  odla_computation computation = new_computation();
  odla_value x = odla_CreateArgument(rows_of(-1, 2), ID("x"));
  OK(odla_SetValueAsOutput(odla_Mul(x, odla_CreateArgument(floats(1), ID("gain")), ID("y"))));
  gather_crowd(computation);
  for (size_t i = 0; i < COUNT(crowd); i++) {
    OK(odla_BindToArgumentById(ID("gain"), &gains[i % 3], crowd[i].context));
  }
  // The last three are two of a kind and one on its own.
  CHECK(serve_crowd() == COUNT(crowd) - 1);
  for (size_t i = 0; i < COUNT(crowd); i++) CHECK(crowd[i].y[0] == gains[i % 3] * i);
}

// How many batches of two floats a run writes, under an item (unless it is 0) and a configuration.
static int batches_written(int item, const char *json) {
  float x[] = {1, 2, 3, 4, 5, 6, 7, 8}, y[8];
  model m = build_model(2, 1);
  odla_context context = new_context();
  if (item) OK(odla_SetComputationItem(m.computation, ODLA_BATCHES_PER_STEP, ITEM(item)));
  OK(odlax_Configure(m.computation, json));
  OK(run(m.computation, context, x, y));
  memset(y, 0, sizeof y);
  OK(execute(m.computation, context));
  int written = 0;
  while (written < 8 && y[written] == x[written] + 1) written++;
  return written / 2;
}

static void buffers_hold_several_batches_in_sequence_mode_alone(void) {
  CHECK(batches_written(3, "{}") == 3);
  CHECK(batches_written(3, PARALLEL) == 1 && batches_written(3, PIPELINE) == 1);
  CHECK(batches_written(0, "{\"batches_per_step\": 3}") == 1);
  CHECK(batches_written(2, "{\"batches_per_step\": 3}") == 2);
  CHECK(batches_written(2, "{\"batches_per_step\": 3, \"debug\": true}") == 3);
  CHECK(batches_written(0, "{\"batch_per_step\": 3, \"debug\": true}") == 1);
  CHECK(batches_written(2, "{\"batch_per_step\": 3, \"debug\": true}") == 2);
}

static void the_strings_of_every_batch_stay_valid(void) {
  int batches = 3, x[] = {7, 80, 900};
  const char *y[3];
  odla_computation computation = new_computation();
  OK(odla_SetComputationItem(computation, ODLA_BATCHES_PER_STEP, ITEM(batches)));
  odla_value numbers = odla_CreateArgument(vector_of(ODLA_INT32, 1), ID("x"));
  OK(odla_SetValueAsOutput(odla_Cast(numbers, ODLA_STRING, ID("y"))));
  OK(run(computation, new_context(), x, y));
  CHECK(!strcmp(y[0], "7") && !strcmp(y[1], "80") && !strcmp(y[2], "900"));
}

static void a_deadline_ends_the_batches_of_a_model_without_steps(void) {
  int batches = 2147483647;
  const float one = 1;
  odla_computation computation = new_computation();
  odla_context context = new_context();
  OK(odla_SetComputationItem(computation, ODLA_BATCHES_PER_STEP, ITEM(batches)));
  OK(odla_SetValueAsOutput(odla_CreateConstant(floats(1), &one, ID("y"))));
  OK(odlax_SetTimeouts(context, -1, 20000));
  REFUSED(execute(computation, context), ODLA_TIMEOUT, "deadline");
}

int main(void) {
  OK(odla_SetLogLevel(ODLA_LOG_LEVEL_OFF));
  int failures = RUN(waiting_requests_share_a_run_up_to_the_limit) +
                 RUN(buffers_hold_several_batches_in_sequence_mode_alone) +
                 RUN(the_strings_of_every_batch_stay_valid) +
                 RUN(a_deadline_ends_the_batches_of_a_model_without_steps);
  mode = PARALLEL;
  return failures + RUN(merged_requests_keep_their_own_sizes_and_outputs) +
         RUN(a_sum_over_the_batch_is_not_merged) + RUN(a_bad_or_cancelled_request_fails_alone) +
         RUN(an_argument_without_rows_must_be_equal);
}
