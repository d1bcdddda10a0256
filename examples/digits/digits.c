// Builds a trained classifier of handwritten digits call by call, and tries it on digits that
// took no part in its training.
//
// usage: digits DIGITS.BIN

#include "network.h"

enum { DRAWN = 4 };

typedef struct {
  int digit;
  float probability;
} Answer;

// Answers each sample, and notes the milliseconds that each run took.
static void classify(odla_computation computation, const Sample *samples, Answer *answers,
                     double *times) {
  float image[PIXELS], probabilities[CLASSES];
  odla_context context;
  check(odla_CreateContext(&context));
  check(odla_BindToArgumentById((odla_value_id) "image", image, context));
  check(odla_BindToOutputById((odla_value_id) "probabilities", probabilities, context));
  for (int sample = 0; sample < SAMPLES; sample++) {
    draw_image(&samples[sample].digit, image);
    times[sample] = timed_run(computation, context);
    int best = best_of(probabilities);
    answers[sample] = (Answer){best, probabilities[best]};
  }
  check(odla_DestroyContext(context));
}

// Draws the first few samples side by side, each over its answer.
static void draw(const Sample *samples, const Answer *answers) {
  static const char shades[FULL_INK + 2] = "   ..::++**####@@";
  for (int row = 0; row < SIDE; row++) {
    for (int sample = 0; sample < DRAWN; sample++) {
      for (int column = 0; column < SIDE; column++) {
        int ink = samples[sample].digit.pixels[row * SIDE + column];
        char shade = shades[ink < FULL_INK ? ink : FULL_INK];
        printf("%c%c", shade, shade);
      }
      printf(sample + 1 < DRAWN ? "   " : "\n");
    }
  }
  putchar('\n');
  for (int sample = 0; sample < DRAWN; sample++) {
    printf("   %d (%5.1f%%)%s", answers[sample].digit, 100 * answers[sample].probability,
           sample + 1 < DRAWN ? "      " : "\n\n");
  }
}

int main(int argc, char **argv) {
  static Data data;
  Answer answers[SAMPLES];
  double times[SAMPLES];
  if (argc != 2) fail("usage: digits DIGITS.BIN");
  read_file(argv[1], &data, sizeof data);

  odla_computation computation = build_classifier(&data, 1);
  classify(computation, data.samples, answers, times);
  check(odla_DestroyComputation(computation));

  int right = 0, agreed = 0;
  for (int sample = 0; sample < SAMPLES; sample++) {
    right += answers[sample].digit == data.samples[sample].digit.label;
    agreed += answers[sample].digit == data.samples[sample].reference;
  }
  draw(data.samples, answers);
  printf("%d of %d unseen digits are read rightly, and %d as they were after training.\n", right,
         SAMPLES, agreed);
  printf("The first run, which compiles, took %.2f ms. ", times[0]);
  printf("Each digit then takes %.2f us.\n", 1e3 * median(times + 1, SAMPLES - 1));
  if (agreed != SAMPLES) fail("%d answers are not those after training", SAMPLES - agreed);
  return EXIT_SUCCESS;
}
