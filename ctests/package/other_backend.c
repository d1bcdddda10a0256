// Stands in for another backend: it has the functions that classify.c calls, and each of them fails.

#define FAILS(name) \
  int name(void) { return 1; }

FAILS(odla_LoadComputation)
FAILS(odla_CreateContext)
FAILS(odla_SetContextItem)
FAILS(odla_BindToArgumentById)
FAILS(odla_BindToOutputById)
FAILS(odla_ExecuteComputation)

const char *odlax_GetLastError(void) { return "another backend"; }
