// The shapes of outputs: declared, dependent on the data, or known before a run.

#include "serving.h"

static const float X[] = {1, -2, 3, 4};
static const char THREE_KEPT[] = {1, 1, 0, 1}, ONE_KEPT[] = {0, 0, 1, 0};
static const odla_int32 NO_AXIS = 2147483647;

// y = -(the elements of x that "keep" selects), which declares `bound` elements.
static model build_selection(odla_int64 bound) {
  model made;
  OK(odla_CreateComputation(&made.computation));
  made.x = odla_CreateArgument(floats(4), ID("x"));
  odla_value keep = odla_CreateArgument(vector_of(ODLA_BOOL, 4), ID("keep"));
  odla_value kept = odla_Compress(made.x, keep, NO_AXIS, shape_of(1, bound, 0), ID("kept"));
  made.y = odla_Neg(kept, ID("y"));
  OK(odla_SetValueAsOutput(made.y));
  return made;
}

static void a_declared_bound_is_never_passed(void) {
  model m = build_selection(2);
  odla_context context = new_context();
  odla_value_shape shape;
  float y[3] = {9, 9, 9};
  OK(odla_BindToArgumentById(ID("keep"), ONE_KEPT, context));
  OK(run(m.computation, context, X, y));
  OK(odla_GetRuntimeShape(context, m.y, &shape));
  CHECK(shape.size == 1 && shape.dims[0] == 1);
  FLOATS(y, -3, 9, 9);
  OK(odla_BindToArgumentById(ID("keep"), THREE_KEPT, context));
  CHECK(run(m.computation, context, X, y) == ODLA_INVALID_PARAM && y[2] == 9);
}

static void without_a_bound_the_output_is_left_unbound(void) {
  model m = build_selection(-1);
  odla_context bound = new_context(), unbound = new_context();
  float y[3];
  OK(odla_BindToArgumentById(ID("keep"), THREE_KEPT, bound));
  REFUSED(run(m.computation, bound, X, y), ODLA_INVALID_PARAM, "leave it unbound");
  OK(odla_BindToArgumentById(ID("keep"), THREE_KEPT, unbound));
  OK(odla_BindToArgument(m.x, X, unbound));
  OK(execute(m.computation, unbound));
  OK(odla_GetValueData(m.y, y, unbound));
  FLOATS(y, -1, 2, -4);
}

// The shape that the sums of the rows of a 2x2 matrix get, if `declared` is their `output_dims`.
static odla_value_shape shape_of_row_sums(odla_value_shape declared) {
  const odla_uint32 axis = 1;
  odla_value_type matrix = {ODLA_FLOAT32, shape_of(2, 2, 2)}, type = {ODLA_FLOAT32, {-1, {0}}};
  odla_value x = odla_CreateConstant(matrix, X, NULL);
  odla_value sums = odla_ReduceSum(x, 1, &axis, 0, declared, NULL);
  if (sums) OK(odla_GetValueType(sums, &type));
  return type.shape;
}

static void output_dims_may_be_careless_but_not_of_another_size(void) {
  CHECK(shape_of_row_sums(shape_of(0, 7, 7)).size == 1);
  CHECK(shape_of_row_sums(shape_of(99, 7, 7)).size == 1);
  CHECK(shape_of_row_sums(shape_of(1, -1, 0)).dims[0] == 2);
  odla_value_shape column = shape_of_row_sums(shape_of(2, 2, 1));
  CHECK(column.size == 2 && column.dims[0] == 2 && column.dims[1] == 1);
  CHECK(shape_of_row_sums(shape_of(1, 3, 0)).size == -1);
  SAYS("output_dims is [3], but the operands give float32[2]");
}

static void an_outputs_shape_is_known_before_the_run(void) {
  odla_computation computation;
  odla_executable executable;
  odla_value_shape shape;
  OK(odla_CreateComputation(&computation));
  odla_value x = odla_CreateArgument(floats(-1), ID("x"));
  odla_values parts = {2, {x, x}};
  odla_value y = odla_Concat(parts, 0, shape_of(1, -1, 0), ID("y"));
  OK(odla_SetValueAsOutput(y));
  odla_context context = new_context();
  OK(odla_GetRuntimeShape(context, y, &shape));
  CHECK(shape.dims[0] == -1);
  float result[2];
  OK(odla_SetRuntimeShape(context, x, shape_of(1, 1, 0)));
  OK(odla_GetRuntimeShape(context, y, &shape));
  CHECK(shape.size == 1 && shape.dims[0] == 2);
  OK(run(computation, context, X, result));

  OK(odla_SetRuntimeShape(context, x, shape_of(1, 4, 0)));
  OK(odla_CompileComputation(computation, NULL, &executable));
  OK(odla_DestroyComputation(computation));
  OK(odla_GetOutputFromExecutableByIdx(executable, 0, &y));
  OK(odla_GetRuntimeShape(context, y, &shape));
  CHECK(shape.dims[0] == 8);
}

static void shapes_and_constants_are_known_before_a_run(void) {
  odla_computation computation = new_computation();
  odla_value x = odla_CreateArgument(rows_of(-1, 2), ID("x"));
  odla_value six = odla_Mul(constant(2), constant(3), ID("six"));
  odla_value inner = odla_Mul(x, six, NULL);
  odla_value sizes = odla_Shape(inner, shape_of(1, 2, 0), NULL);
  OK(odla_SetValuesAsOutput((odla_values){3, {odla_Relu(inner, NULL), sizes, six}}));
  odla_context context = new_context();
  odla_value_shape shape;
  odla_int64 found[2];
  float number = 0;
  REFUSED(odla_GetValueData(sizes, found, context), ODLA_INVALID_PARAM, "has not computed");
  set_rows(context, 5);
  OK(odla_GetRuntimeShape(context, inner, &shape));
  CHECK(shape.size == 2 && shape.dims[0] == 5 && shape.dims[1] == 2);
  OK(odla_GetValueDataById(ID("six"), &number));
  CHECK(number == 6);
  for (int is_compiled = 0; is_compiled < 2; is_compiled++) {
    number = found[0] = 0;
    OK(odla_GetValueData(six, &number, NULL));
    OK(odla_GetValueData(sizes, found, context));
    CHECK(number == 6 && found[0] == 5 && found[1] == 2);
    REFUSED(odla_GetValueData(inner, found, context), ODLA_INVALID_PARAM, "not an output");
    odla_executable executable;
    OK(odla_CompileComputation(computation, NULL, &executable));
  }
}

int main(void) {
  return RUN(an_outputs_shape_is_known_before_the_run) +
         RUN(shapes_and_constants_are_known_before_a_run) +
         RUN(a_declared_bound_is_never_passed) + RUN(without_a_bound_the_output_is_left_unbound) +
         RUN(output_dims_may_be_careless_but_not_of_another_size);
}
