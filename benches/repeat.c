// Calls a function of up to four parameters many times, which Python is too slow to do for
// tvm_modules.py.

#include <stddef.h>

typedef int function(void *, void *, void *, void *);

// Gives the first status that is not 0.
int repeat(size_t count, function *call, void *a, void *b, void *c, void *d) {
  int status = 0;
  while (count-- && !status) status = call(a, b, c, d);
  return status;
}
