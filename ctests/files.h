// Whole files, for the tests that load libraries.

#ifndef FILES_H
#define FILES_H

#include "stored.h"

static inline void write_bytes(const char *path, const void *bytes, size_t size) {
  unlink(path);
  FILE *file = fopen(path, "wb");
  CHECK(file && fwrite(bytes, 1, size, file) == size && fclose(file) == 0);
}

// The contents of a small file, and a NUL. The next call overwrites them. `size` may be NULL.
static inline const char *read_bytes(const char *path, size_t *size) {
  static char bytes[1 << 18];
  FILE *file = fopen(path, "rb");
  CHECK(file);
  size_t count = fread(bytes, 1, sizeof bytes - 1, file);
  CHECK(feof(file) && fclose(file) == 0);
  bytes[count] = 0;
  if (size) *size = count;
  return bytes;
}

static inline void copy_file(const char *from, const char *to) {
  size_t size;
  const char *bytes = read_bytes(from, &size);
  write_bytes(to, bytes, size);
}

#endif
