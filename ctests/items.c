// Items, dynamic batches and dynamic shapes.

#include "support.h"

static const float X[] = {-3, 0, 2, 5, 7};

static odla_status set_int(odla_computation computation, odla_item_type type, int value) {
  return odla_SetComputationItem(computation, type, ITEM(value));
}

static odla_status set_flag(odla_computation computation, odla_item_type type, char value) {
  return odla_SetComputationItem(computation, type, ITEM(value));
}

static odla_status set_batch(odla_context context, int size) {
  return odla_SetContextItem(context, ODLA_RUN_BATCH_SIZE, ITEM(size));
}

static odla_int64 length_of(odla_context context, odla_value value) {
  odla_value_shape shape;
  OK(odla_GetRuntimeShape(context, value, &shape));
  CHECK(shape.size == 1);
  return shape.dims[0];
}

static void the_batch_changes_between_runs(void) {
  model m = build_model(-1, 1);
  OK(set_flag(m.computation, ODLA_DYNAMIC_BATCH, 1));
  OK(set_int(m.computation, ODLA_MIN_BATCH_SIZE, 2));
  OK(set_int(m.computation, ODLA_MAX_BATCH_SIZE, 4));
  OK(set_int(m.computation, ODLA_OPT_BATCH_SIZE, 3));
  odla_context context = new_context();
  float y[5] = {9, 9, 9, 9, 9};
  REFUSED(run(m.computation, context, X, y), ODLA_INVALID_PARAM, "ODLA_RUN_BATCH_SIZE");
  OK(set_batch(context, 2));
  OK(run(m.computation, context, X, y));
  FLOATS(y, 0, 1, 9, 9, 9);
  OK(set_batch(context, 5));
  REFUSED(run(m.computation, context, X, y), ODLA_INVALID_PARAM, "5 of dimension 0 is above");
  OK(set_batch(context, 1));
  REFUSED(run(m.computation, context, X, y), ODLA_INVALID_PARAM, "minimum of 2");
  REFUSED(set_batch(context, -1), ODLA_INVALID_PARAM, "found -1");
  OK(set_batch(context, 4));
  OK(run(m.computation, context, X, y));
  FLOATS(y, 0, 1, 3, 6, 9);
  REFUSED(set_int(m.computation, ODLA_MAX_BATCH_SIZE, 8), ODLA_FAILURE, "has been compiled");
}

static void a_batch_size_that_nothing_follows_is_refused(void) {
  model m = build_model(3, 1);
  odla_context context = new_context();
  float y[5];
  OK(set_batch(context, 5));
  REFUSED(run(m.computation, context, X, y), ODLA_INVALID_PARAM, "ODLA_RUN_BATCH_SIZE is 5");
  OK(set_batch(context, 3));
  OK(odla_SetRuntimeShape(context, m.x, shape_of(1, 3, 0)));
  OK(run(m.computation, context, X, y));
  REFUSED(odla_SetRuntimeShape(context, m.x, shape_of(1, 4, 0)), ODLA_INVALID_PARAM,
          "float32[3], found [4]");
}

static void shapes_stay_within_their_limits(void) {
  model m = build_model(-1, 1);
  OK(set_flag(m.computation, ODLA_DYNAMIC_SHAPE, 1));
  OK(odla_SetValueShapeInfo(m.x, ODLA_MIN_SHAPE, shape_of(1, 1, 0)));
  OK(odla_SetValueShapeInfo(m.x, ODLA_MAX_SHAPE, shape_of(1, 4, 0)));
  OK(odla_SetValueShapeInfo(m.x, ODLA_OPT_SHAPE, shape_of(1, 2, 0)));
  OK(odla_SetValueShapeInfo(m.y, ODLA_MAX_SHAPE, shape_of(1, 4, 0)));
  REFUSED(odla_SetValueShapeInfo(m.x, ODLA_MAX_SHAPE, shape_of(2, 4, 4)), ODLA_INVALID_PARAM,
          "rank 2");
  odla_context context = new_context();
  float y[5];
  for (int length = 0; length <= 5; length++) {
    OK(odla_SetRuntimeShape(context, m.x, shape_of(1, length, 0)));
    int allowed = length >= 1 && length <= 4;
    CHECK(run(m.computation, context, X, y) == (allowed ? ODLA_SUCCESS : ODLA_INVALID_PARAM));
    CHECK(length_of(context, m.x) == length && (!allowed || length_of(context, m.y) == length));
  }
  FLOATS(y, 0, 1, 3, 6);
}

static void the_later_of_shape_and_batch_counts(void) {
  model m = build_model(-1, 1);
  odla_context context = new_context();
  CHECK(length_of(context, m.x) == -1);
  OK(set_batch(context, 2));
  OK(odla_SetRuntimeShape(context, m.x, shape_of(1, 3, 0)));
  CHECK(length_of(context, m.x) == 3);
  OK(set_batch(context, 2));
  CHECK(length_of(context, m.x) == 2);
}

static void an_empty_tensor_needs_no_buffer(void) {
  model m = build_model(-1, 1);
  odla_context context = new_context();
  OK(set_batch(context, 0));
  OK(run(m.computation, context, NULL, NULL));
  OK(set_batch(context, 1));
  REFUSED(run(m.computation, context, NULL, NULL), ODLA_INVALID_PARAM, "argument \"x\"");
  REFUSED(run(m.computation, context, X, NULL), ODLA_INVALID_PARAM, "output \"y\"");
}

static void no_item_that_would_change_results_is_ignored(void) {
  odla_computation c = build_model(3, 1).computation;
  OK(set_flag(c, ODLA_USE_SIM_MODE, 1));
  REFUSED(set_int(c, ODLA_USE_DATA_TYPE, ODLA_INT64), ODLA_UNSUPPORTED_DATATYPE, "found int64");
  REFUSED(odla_SetComputationItem(c, ODLA_QUANT_TABLE, NULL), ODLA_INVALID_PARAM, "the entries");
  REFUSED(set_int(c, ODLA_RUN_BATCH_SIZE, 1), ODLA_UNSUPPORTED_DATATYPE, "not an item of");
  REFUSED(odla_SetComputationItem(c, ODLA_MAX_BATCH_SIZE, NULL), ODLA_INVALID_PARAM, "NULL");
  float y[3];
  OK(run(c, new_context(), X, y));
}

// Programs try the items of other backends, and tell this status from a mistake.
static void an_unknown_item_is_unsupported(void) {
  const odla_item_type unknown = (odla_item_type)1002;
  const odla_status unsupported = ODLA_UNSUPPORTED_DATATYPE;
  odla_computation c = build_model(3, 1).computation;
  odla_value x;
  OK(odla_GetArgFromComputationByIdx(c, 0, &x));
  REFUSED(odla_SetComputationItem(c, unknown, NULL), unsupported, "item 1002");
  REFUSED(odla_SetContextItem(new_context(), unknown, NULL), unsupported, "item 1002");
  REFUSED(odla_SetValueShapeInfo(x, unknown, shape_of(1, 3, 0)), unsupported, "item 1002");
  REFUSED(odla_SetInputValueInfo(x, unknown, NULL), unsupported, "item 1002");
  float y[3];
  OK(run(c, new_context(), X, y));
}

// HALO announces each value before the call that sets its variable.
static void a_value_may_be_announced(void) {
  const odla_value_type type = {ODLA_FLOAT32, shape_of(1, 3, 0)};
  odla_computation c;
  OK(odla_CreateComputation(&c));
  odla_value x = odla_CreateArgument(type, ID("x")), y = (odla_value)&c;
  OK(odla_InitValue(c, y, ODLA_FLOAT32, type.shape));
  REFUSED(odla_InitValue(c, y, (odla_element_type)99, type.shape), ODLA_INVALID_PARAM, "found 99");
  y = odla_Relu(x, ID("y"));
  OK(odla_SetValueAsOutput(y));
  float found[3];
  OK(run(c, new_context(), X, found));
  FLOATS(found, 0, 0, 2);
}

// The product of 1 and a weight of 1 / 3, under these modes.
static float third(char fp16, odla_bf16_mode bf16) {
  const float one = 1, weight = 1.0f / 3;
  const odla_value_type type = {ODLA_FLOAT32, shape_of(2, 1, 1)};
  odla_computation c;
  OK(odla_CreateComputation(&c));
  OK(set_flag(c, ODLA_FP16_MODE, fp16));
  OK(set_int(c, ODLA_BF16_MODE, bf16));
  odla_value x = odla_CreateArgument(type, ID("x"));
  odla_value w = odla_CreateConstant(type, &weight, ID("w"));
  OK(odla_SetValueAsOutput(odla_Gemm(x, 0, w, 0, 1, 0, NULL, type.shape, ID("y"))));
  float y = 0;
  OK(run(c, new_context(), &one, &y));
  return y;
}

static void the_16_bit_modes_round_the_weights(void) {
  CHECK(third(0, BF16_DISABLE) == 1.0f / 3);
  CHECK(third(1, BF16_DISABLE) == 1365.0f / 4096);
  CHECK(third(0, BF16_PERFORMACE_MODE) == 171.0f / 512);
  float high = third(0, BF16_AUTO_MODE);
  CHECK(high > 0.33333f && high < 0.33334f);
}

int main(void) {
  return RUN(the_batch_changes_between_runs) + RUN(a_batch_size_that_nothing_follows_is_refused) +
         RUN(shapes_stay_within_their_limits) + RUN(the_later_of_shape_and_batch_counts) +
         RUN(an_empty_tensor_needs_no_buffer) + RUN(no_item_that_would_change_results_is_ignored) +
         RUN(an_unknown_item_is_unsupported) + RUN(a_value_may_be_announced) +
         RUN(the_16_bit_modes_round_the_weights);
}
