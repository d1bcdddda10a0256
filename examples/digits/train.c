// Trains the digit classifier from scratch, and tries it on digits that it has not seen.
//
// usage: train SAMPLES.BIN [FOLDER]
//
// With a folder, it writes digits.bin and digits.onnx there.

#include <math.h>
#include <string.h>
#include <unistd.h>

#include "network.h"

enum { DIGITS = 1797, SEEN = DIGITS - SAMPLES, BATCH = 32, EPOCHS = 50, BAR = 40 };
static const double LEAST_ACCURACY = 0.97;

// The network with its loss, and the buffers that it is bound to.
typedef struct {
  odla_computation computation;
  odla_context context;
  odla_value hidden_weights, hidden_bias, output_weights, output_bias;
  float images[SAMPLES][PIXELS], targets[SAMPLES][CLASSES], rate;
  float scores[SAMPLES][CLASSES], loss;
} Learner;

// Numbers from 0 to below 1, which unlike those of rand() are the same on every system.
static double uniform(void) {
  static uint64_t state = 1;
  state = state * 6364136223846793005u + 1442695040888963407u;
  return ldexp((double)(state >> 11), -53);
}

// A variable starts as zeros, which suits a bias. Weights must differ from each other.
static odla_value random_weights(int rows, int columns, const char *id) {
  odla_value variable = odla_CreateVariable(matrix(rows, columns), (odla_value_id)id);
  float *start = allocate(rows * columns, sizeof *start);
  for (int at = 0; at < rows * columns; at++) start[at] = (2 * uniform() - 1) * sqrt(3.0 / rows);
  check(odla_SetValueData(variable, start));
  free(start);
  return variable;
}

// The mean over the batch, for targets that are 1 at the right digit and 0 elsewhere.
static odla_value cross_entropy(odla_value scores, odla_value targets) {
  const odla_uint32 rows = 0, classes = 1;
  const odla_value_shape any = {0};
  odla_value terms = odla_Mul(targets, odla_LogSoftmax(scores, classes, NULL), NULL);
  odla_value each = odla_ReduceSum(terms, 1, &classes, 0, any, NULL);
  return odla_Neg(odla_ReduceMean(each, 1, &rows, 0, any, NULL), (odla_value_id) "loss");
}

static void build(Learner *l) {
  check(odla_CreateComputation(&l->computation));
  odla_value images = odla_CreateArgument(matrix(-1, PIXELS), NULL);
  odla_value targets = odla_CreateArgument(matrix(-1, CLASSES), NULL);
  odla_value rate = odla_CreateArgument(matrix(1, 1), NULL);
  l->hidden_weights = random_weights(PIXELS, HIDDEN, "hidden_weights");
  l->hidden_bias = odla_CreateVariable(matrix(1, HIDDEN), (odla_value_id) "hidden_bias");
  l->output_weights = random_weights(HIDDEN, CLASSES, "output_weights");
  l->output_bias = odla_CreateVariable(matrix(1, CLASSES), (odla_value_id) "output_bias");

  odla_value x = odla_Dropout(images, 0.1f, NULL);
  x = odla_Relu(dense(x, l->hidden_weights, l->hidden_bias, "hidden"), NULL);
  odla_value scores = dense(x, l->output_weights, l->output_bias, "scores");
  odla_value loss = cross_entropy(scores, targets);
  check(odla_SetValueAsOutput(loss));
  check(odla_SetValueAsOutput(scores));
  check(odlax_MinimizeWithAdam(loss, rate, 0.9f, 0.999f, 1e-8f, 0.01f));

  check(odla_CreateContext(&l->context));
  check(odla_BindToArgument(images, l->images, l->context));
  check(odla_BindToArgument(targets, l->targets, l->context));
  check(odla_BindToArgument(rate, &l->rate, l->context));
  check(odla_BindToOutput(loss, &l->loss, l->context));
  check(odla_BindToOutput(scores, l->scores, l->context));
}

// Runs on some digits. Only training drops pixels and changes the variables.
static void run(Learner *l, const Digit *digits, int count, odla_compute_mode mode) {
  for (int row = 0; row < count; row++) {
    draw_image(&digits[row], l->images[row]);
    for (int at = 0; at < CLASSES; at++) l->targets[row][at] = at == digits[row].label;
  }
  check(odla_SetContextItem(l->context, ODLA_RUN_BATCH_SIZE, (odla_item_value)&count));
  check(odla_ExecuteComputation(l->computation, l->context, mode, NULL));
}

// Learns from each digit once, in a new order, and returns the mean loss.
static double train_once(Learner *l, Digit *digits) {
  for (int last = SEEN - 1; last > 0; last--) {
    Digit *other = &digits[(int)(uniform() * (last + 1))], held = *other;
    *other = digits[last];
    digits[last] = held;
  }
  double total = 0;
  for (int first = 0; first < SEEN; first += BATCH) {
    int count = SEEN - first < BATCH ? SEEN - first : BATCH;
    run(l, digits + first, count, ODLA_COMPUTE_TRAINING);
    total += l->loss * count;
  }
  return total / SEEN;
}

// A terminal sees the bar grow in place, and a file gets every tenth state.
static void show_progress(int done, double loss) {
  int is_terminal = isatty(STDOUT_FILENO);
  if (!is_terminal && done % (EPOCHS / 10)) return;
  putchar('[');
  for (int at = 0; at < BAR; at++) putchar(at * EPOCHS < done * BAR ? '#' : ' ');
  printf("] epoch %2d of %d, loss %.4f", done, EPOCHS, loss);
  putchar(is_terminal && done < EPOCHS ? '\r' : '\n');
  fflush(stdout);
}

static void write_results(const Learner *l, Data *data, const char *folder) {
  check(odla_GetValueData(l->hidden_weights, data->hidden_weights, NULL));
  check(odla_GetValueData(l->hidden_bias, data->hidden_bias, NULL));
  check(odla_GetValueData(l->output_weights, data->output_weights, NULL));
  check(odla_GetValueData(l->output_bias, data->output_bias, NULL));
  char *path = allocate(strlen(folder) + sizeof "/digits.onnx", 1);
  FILE *file = fopen(strcat(strcpy(path, folder), "/digits.bin"), "wb");
  if (!file || fwrite(data, sizeof *data, 1, file) != 1 || fclose(file)) {
    fail("cannot write %s", path);
  }
  // With constants in place of variables, the weights are packed once and not in each run.
  odla_computation classifier = build_classifier(data, -1);
  strcat(strcpy(path, folder), "/digits.onnx");
  check(odla_StoreComputation((odla_resource_location){ODLA_LOCATION_PATH, path, 0}, classifier));
  check(odla_DestroyComputation(classifier));
  free(path);
}

int main(int argc, char **argv) {
  static Digit digits[DIGITS];
  static Learner learner;
  static Data data;
  if (argc != 2 && argc != 3) fail("usage: train SAMPLES.BIN [FOLDER]");
  read_file(argv[1], digits, sizeof digits);

  double start = milliseconds();
  build(&learner);
  for (int epoch = 0; epoch < EPOCHS; epoch++) {
    learner.rate = 0.01f * (EPOCHS - epoch) / EPOCHS;
    show_progress(epoch + 1, train_once(&learner, digits + SAMPLES));
  }
  double seconds = (milliseconds() - start) / 1e3;

  run(&learner, digits, SAMPLES, ODLA_COMPUTE_INFERENCE);
  int right = 0;
  for (int at = 0; at < SAMPLES; at++) {
    data.samples[at] = (Sample){digits[at], best_of(learner.scores[at])};
    right += data.samples[at].reference == digits[at].label;
  }
  printf("Trained in %.2f s. %d of %d unseen digits are read rightly: %.1f%%.\n", seconds, right,
         SAMPLES, 100.0 * right / SAMPLES);
  if (right < LEAST_ACCURACY * SAMPLES) fail("expected %.0f%% or more", 100 * LEAST_ACCURACY);
  if (argc == 3) write_results(&learner, &data, argv[2]);
  check(odla_DestroyContext(learner.context));
  check(odla_DestroyComputation(learner.computation));
  return EXIT_SUCCESS;
}
