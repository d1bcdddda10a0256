// Makes a list of calls many times, which Python is too slow to do for tvm_modules.py.

#include <stddef.h>

// A function may take fewer of the parameters.
typedef struct {
  int (*function)(void *, void *, void *, void *, void *, void *);
  void *p[6];
} call;

// Gives the first status that is not 0.
int repeat(size_t times, const call *calls, size_t count) {
  while (times--) {
    for (const call *c = calls; c < calls + count; c++) {
      int status = c->function(c->p[0], c->p[1], c->p[2], c->p[3], c->p[4], c->p[5]);
      if (status) return status;
    }
  }
  return 0;
}
