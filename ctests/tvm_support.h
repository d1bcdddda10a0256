// Graphs for the kernels of modules/tvm_module.c, and the files of a module.

#ifndef TVM_SUPPORT_H
#define TVM_SUPPORT_H

#include "files.h"

#define LLVM_MODULE MODULES "/tvm_llvm.so"
#define C_MODULE MODULES "/tvm_c.so"

// The module that a test is to use.
static const char *library;

// Runs tests, which give the number that failed, with each module on a pool of three threads.
static inline void with_each_module(int (*tests)(void)) {
  const char *libraries[] = {LLVM_MODULE, C_MODULE};
  setenv("ODLA_NUM_THREADS", "3", 1);
  setenv("ODLA_LOG", "off", 1);
  for (size_t i = 0; i < COUNT(libraries); i++) {
    puts(library = libraries[i]);
    CHECK(tests() == 0);
  }
}

// JSON is written with single quotes here.
#define ARGUMENT(name) "{'op': 'null', 'name': '" name "', 'inputs': []}"
#define NODE(name, function, inputs, input_count, output_count, flatten)                           \
  "{'op': 'tvm_op', 'name': '" name "', 'inputs': [" inputs "], 'attrs': {'func_name': '" function \
  "', 'num_inputs': '" #input_count "', 'num_outputs': '" #output_count                            \
  "', 'flatten_data': '" #flatten "'}}"
#define GRAPH(nodes, arguments, heads, rows, types, shapes, storage)        \
  "{'nodes': [" nodes "], 'arg_nodes': [" arguments "], 'heads': [" heads   \
  "], 'node_row_ptr': [" rows "], 'attrs': {'dltype': ['list_str', [" types \
  "]], 'shape': ['list_shape', [" shapes "]], 'storage_id': ['list_int', [" storage "]]}}"
#define F "'float32'"

// output0 = f(x), on four floats.
#define ONE_NODE(function)                                                                \
  GRAPH(ARGUMENT("x") "," NODE("only", function, "[0, 0, 0]", 1, 1, 0), "0", "[1, 0, 0]", \
        "0, 1, 2", F "," F, "[4], [4]", "0, 1")

// sum = x + w, output0 = mirror(sum) + 1 in the storage of sum, and output1 = x in another shape.
#define NETWORK_NODES                               \
  ARGUMENT("x") "," ARGUMENT("w") ","               \
  NODE("sum", "add", "[0, 0], [1, 0]", 2, 1, 0) "," \
  NODE("view", "__nop", "[2, 0]", 1, 1, 0) ","      \
  NODE("mixed", "mirror", "[3, 0]", 1, 1, 1) ","    \
  NODE("moved", "__copy", "[4, 0]", 1, 1, 0) ","    \
  NODE("more", "increment", "[5, 0]", 1, 1, 0) ","  \
  NODE("same", "__nop", "[0, 0]", 1, 1, 0)
#define NETWORK                                                               \
  GRAPH(NETWORK_NODES, "0, 1", "[6, 0], [7, 0]", "0, 1, 2, 3, 4, 5, 6, 7, 8", \
        F "," F "," F "," F "," F "," F "," F "," F,                          \
        "[4], [4], [4], [2, 2], [2, 2], [2, 2], [2, 2], [1, 4]", "0, 1, 2, 2, 3, 2, 2, 0")

// For x = 1, 2, 3, 4 and the w of write_params.
#define NETWORK_RESULT 100, 89, 78, 67

// The JSON for `text`, with the first `old` in it replaced. The next call overwrites it.
static inline const char *edited(const char *text, const char *old, const char *replacement) {
  static char json[4000];
  const char *at = strstr(text, old);
  CHECK(at);
  snprintf(json, sizeof json, "%.*s%s%s", (int)(at - text), text, replacement, at + strlen(old));
  for (char *quote = json; (quote = strchr(quote, '\''));) *quote = '"';
  return json;
}

static inline const char *json_of(const char *text) { return edited(text, "", ""); }

// Writes a params file for "w" = 10, 20, 30, 40, with a tensor that no node has before it.
// Gives its size, of which it keeps only `most` bytes.
static inline size_t write_params(const char *path, size_t most) {
  struct __attribute__((packed)) {
    uint64_t magic, reserved, names, first_length;
    char first[1];
    uint64_t second_length;
    char second[1];
    uint64_t count;
    struct __attribute__((packed)) tensor {
      uint64_t magic, reserved;
      int32_t device_type, device_id, rank;
      uint8_t code, bits;
      uint16_t lanes;
      int64_t length, size;
      float elements[4];
    } tensors[2];
  } file = {0xF7E58D4F05049CB7,
            0,
            2,
            1,
            {'u'},
            1,
            {'w'},
            2,
            {{0xDD5E40F096B4A13F, 0, 1, 0, 1, 2, 32, 1, 4, 16, {0}},
             {0xDD5E40F096B4A13F, 0, 1, 0, 1, 2, 32, 1, 4, 16, {10, 20, 30, 40}}}};
  write_bytes(path, &file, most < sizeof file ? most : sizeof file);
  return sizeof file;
}

#endif
