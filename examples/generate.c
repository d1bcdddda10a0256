// A chat with a language model, whose KV cache the context keeps.
//
// usage: generate MODEL.ONNX COUNT [TOKEN...]
//
// A turn is a line of token ids on standard input, or the ids of the command line. The answer is the
// COUNT most likely tokens. A line that starts with "-" takes the place of the last turn.
//
// The model is a float32 decoder with the names that Hugging Face exports. It takes `input_ids`,
// perhaps `attention_mask` and `position_ids`, and caches called `past_key_values.*` of the shape
// [1, heads, length, width]. It gives `logits`, and each cache made longer as `present.*`.

#include <inttypes.h>
#include <string.h>

#include "common.h"

static const char PAST[] = "past_key_values.";
enum { LONGEST = 1 << 16 };

static odla_computation computation;
static odla_context context;
static odla_value ids, mask, positions, logits;

// The chat so far, of which the caches hold the first tokens.
static int64_t text[LONGEST], ones[LONGEST], counting[LONGEST];
static size_t length, cached;

static odla_value output_called(const char *prefix, const char *rest) {
  char name[256];
  odla_value output;
  snprintf(name, sizeof name, "%s%s", prefix, rest);
  check(odla_FindValueById((odla_value_id)name, &output));
  return output;
}

// The shape of a value that must be of this element type and rank.
static odla_value_shape shape_of(odla_value value, odla_element_type element, int rank) {
  odla_value_type type;
  check(odla_GetValueType(value, &type));
  if (type.element_type != element || type.shape.size != rank) {
    const char *expected = element == ODLA_INT64 ? "int64" : "float32";
    fail("expected %s to be %s with %d dimensions", name_of(value), expected, rank);
  }
  return type.shape;
}

// The first run reads an empty cache, and each later one what the run before it gave.
static void keep_cache(odla_value argument) {
  odla_value_shape shape = shape_of(argument, ODLA_FLOAT32, 4);
  shape.dims[0] = 1;
  shape.dims[2] = 0;
  check(odla_SetRuntimeShape(context, argument, shape));
  check(odla_BindToArgument(argument, text, context));
  odla_value output = output_called("present.", name_of(argument) + strlen(PAST));
  check(odlax_KeepState(context, output, argument));
}

static void open_decoder(const char *path) {
  odla_uint32 count;
  computation = load_model(path);
  check(odla_CreateContext(&context));
  check(odla_GetNumOfArgsFromComputation(computation, &count));
  for (odla_uint32 index = 0; index < count; index++) {
    odla_value argument;
    check(odla_GetArgFromComputationByIdx(computation, index, &argument));
    const char *name = name_of(argument);
    if (!strncmp(name, PAST, strlen(PAST))) keep_cache(argument);
    else if (!strcmp(name, "input_ids")) ids = argument;
    else if (!strcmp(name, "attention_mask")) mask = argument;
    else if (!strcmp(name, "position_ids")) positions = argument;
    else fail("expected the inputs of a decoder, found one called %s", name);
  }
  if (!ids) fail("expected an input called input_ids");
  logits = output_called("logits", "");
  shape_of(logits, ODLA_FLOAT32, 3);
  for (size_t at = 0; at < LONGEST; at++) ones[at] = 1, counting[at] = at;
}

static void bind_row(odla_value argument, const int64_t *row, size_t count) {
  if (!argument) return;
  shape_of(argument, ODLA_INT64, 2);
  check(odla_SetRuntimeShape(context, argument, (odla_value_shape){2, {1, count}}));
  check(odla_BindToArgument(argument, row, context));
}

// The token with the highest score after the last position.
static int64_t best_token(void) {
  odla_value_shape shape;
  check(odla_GetRuntimeShape(context, logits, &shape));
  size_t count = element_count(shape), vocabulary = shape.dims[2], best = 0;
  if (!count) fail("the model gave no logits");
  float *scores = allocate(count, sizeof(float));
  check(odla_GetValueData(logits, scores, context));
  const float *last = scores + count - vocabulary;
  for (size_t token = 1; token < vocabulary; token++) {
    if (last[token] > last[best]) best = token;
  }
  free(scores);
  return best;
}

static void add(int64_t token) {
  if (length == LONGEST) fail("expected a chat of at most %d tokens", LONGEST);
  text[length++] = token;
}

static void answer(size_t count) {
  double *times = allocate(count, sizeof *times);
  printf("tokens:");
  for (size_t step = 0; step < count; step++) {
    double start = milliseconds();
    bind_row(ids, text + cached, length - cached);
    bind_row(positions, counting + cached, length - cached);
    bind_row(mask, ones, length);
    check(odla_ExecuteComputation(computation, context, ODLA_COMPUTE_INFERENCE, NULL));
    cached = length;
    add(best_token());
    times[step] = milliseconds() - start;
    printf(" %" PRId64, text[length - 1]);
  }
  printf("\nfirst token: %.3f ms, with any compiling\n", times[0]);
  if (count > 1) printf("later tokens: %.3f ms each (median)\n", median(times + 1, count - 1));
  fflush(stdout);
  free(times);
}

static void chat(size_t count) {
  char *line = NULL;
  for (size_t size = 0, turn = 0; getline(&line, &size, stdin) > 0;) {
    if (line[0] != '-') {
      turn = length;
    } else if (length) {
      // What came before that turn need not be read again.
      check(odlax_TruncateState(context, turn));
      cached = length = turn;
    }
    for (char *word = strtok(line, "- \n"); word; word = strtok(NULL, " \n")) {
      add(parse_number(word, 0, "a token id"));
    }
    if (length > cached) answer(count);
  }
  free(line);
}

int main(int argc, char **argv) {
  if (argc < 3) fail("usage: generate MODEL.ONNX COUNT [TOKEN...]");
  size_t count = parse_number(argv[2], 1, "a count");
  for (int at = 3; at < argc; at++) add(parse_number(argv[at], 0, "a token id"));
  open_decoder(argv[1]);
  if (length) answer(count);
  else chat(count);
  check(odla_DestroyContext(context));
  check(odla_DestroyComputation(computation));
  return EXIT_SUCCESS;
}
