// classify DIGITS.onnx: succeeds if the classifier reads a drawn 1 as a 1.

#include <ODLA/odla.h>
#include <stdio.h>

int main(int argc, char **argv) {
  if (argc != 2) return 2;
  float image[8][8] = {{0}}, probabilities[10];
  for (int row = 0; row < 8; row++) image[row][3] = image[row][4] = 1;

  odla_resource_location file = {ODLA_LOCATION_PATH, argv[1], 0};
  odla_computation model;
  odla_context context;
  int batch = 1;
  if (odla_LoadComputation(file, &model) || odla_CreateContext(&context) ||
      odla_SetContextItem(context, ODLA_RUN_BATCH_SIZE, (odla_item_value)&batch) ||
      odla_BindToArgumentById((odla_value_id) "image", image, context) ||
      odla_BindToOutputById((odla_value_id) "probabilities", probabilities, context) ||
      odla_ExecuteComputation(model, context, ODLA_COMPUTE_INFERENCE, NULL)) {
    fprintf(stderr, "%s\n", odlax_GetLastError());
    return 1;
  }
  printf("%s: a 1 with probability %g\n", argv[0], probabilities[1]);
  return probabilities[1] > 0.5f ? 0 : 1;
}
