// Vendors, devices, memory, logging and the profiler.

#include "support.h"

static char logged[1024];
static int lines;
static odla_log_level last_level;

static void remember(const char *file, int line, const char *function, odla_log_level level,
                     const char *message) {
  CHECK(*file && line > 0 && *function);
  strncat(logged, message, sizeof logged - strlen(logged) - 1);
  lines++;
  last_level = level;
}

static odla_scalar_value ask(odla_device device, odla_device_info info, odla_element_type type) {
  odla_scalar_value answer;
  OK(odla_GetDeviceInfo(device, info, &answer));
  CHECK(answer.data_type == type);
  return answer;
}

static void the_device_is_this_machine(void) {
  odla_device device = new_device();
  odla_int64 total = ask(device, ODLA_DEVICE_INFO_TOTAL_MEMORY, ODLA_INT64).val_int64;
  odla_int64 used = ask(device, ODLA_DEVICE_INFO_USED_MEMORY, ODLA_INT64).val_int64;
  float busy = ask(device, ODLA_DEVICE_INFO_PROCESSOR_UTIL, ODLA_FLOAT32).val_fp32;
  CHECK(total == sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) && used > 0 && used <= total);
  CHECK(busy >= 0 && busy <= 1);
  CHECK(ask(device, ODLA_DEVICE_INFO_POWER_USAGE, ODLA_FLOAT32).val_fp32 == 0);
  CHECK(ask(device, ODLA_DEVICE_INFO_POWER_LIMIT, ODLA_FLOAT32).val_fp32 == 0);
  CHECK(ask(device, ODLA_DEVICE_INFO_DEV_COUNT, ODLA_INT32).val_int32 == 1);
  CHECK(strlen(ask(device, ODLA_DEVICE_INFO_DEV_UUID, ODLA_STRING).val_str) == 16);
  CHECK(*ask(device, ODLA_DEVICE_INFO_DEV_TYPE, ODLA_STRING).val_str);
  CHECK(strstr(odla_GetVersionString(), "ODLA 0.5.0") && ODLA_VERSION_NUMBER == 50);
  REFUSED(odla_AllocateDevice(NULL, ODLA_DEVICE_DEFAULT, 1, &device), ODLA_INVALID_PARAM,
          "found 1");
  OK(odla_DestroyDevice(device));
}

// Hiding the GPUs makes this machine one without any, whether or not it has a driver.
static void a_missing_gpu_is_the_cpu_unless_the_configuration_names_it(void) {
  odla_device device;
  CHECK(setenv("CUDA_VISIBLE_DEVICES", "", 1) == 0);
  OK(odla_SetLogger(remember));
  OK(odla_AllocateDevice(NULL, ODLA_DEVICE_NVIDIA_TENSORRT, 0, &device));
  CHECK(lines == 1 && strstr(logged, "the CPU is used in its place") && strstr(logged, "install"));
  float x = 1, y;
  OK(odla_SetCurrentDevice(device));
  OK(run(build_model(1, 1).computation, new_context(), &x, &y));
  FLOATS(&y, 2);
  model m = build_model(1, 1);
  REFUSED(odlax_Configure(m.computation, "{\"device\": \"cuda:one\"}"), ODLA_INVALID_PARAM,
          "expected \"cpu\", \"cuda\" or \"cuda:N\"");
  REFUSED(odlax_Configure(m.computation, "{\"precision\": \"half\"}"), ODLA_INVALID_PARAM,
          "\"bf16\", \"fp16\"");
  OK(odlax_Configure(m.computation, "{\"device\": \"cuda\"}"));
  REFUSED(run(m.computation, new_context(), &x, &y), ODLA_DL_ERROR, "install");
}

static void another_vendors_device_runs_on_the_cpu(void) {
  odla_vendor vendor;
  odla_device device;
  odla_device_config config;
  OK(odla_SetLogger(remember));
  OK(odla_GetVendor(ODLA_VENDOR_GRAPHCORE, &vendor));
  OK(odla_AllocateDevice(vendor, ODLA_DEVICE_GRAPHCORE_IPU, 0, &device));
  CHECK(lines == 1 && strstr(logged, "ODLA_DEVICE_GRAPHCORE_IPU") && strstr(logged, "CPU"));
  OK(odla_CreateDeviceConfig(&config));
  OK(odla_SetDeviceConfigItem(config, (odla_device_config_item) "clock", 1.5, 2));
  OK(odla_InitDevice(device, config));
  OK(odla_SetCurrentDevice(device));
  OK(odla_DestroyDeviceConfig(config));
  model m = build_model(1, 1);
  odla_context context = new_context();
  float x = 1, y;
  OK(odla_BindToArgument(m.x, &x, context));
  OK(odla_BindToOutput(m.y, &y, context));
  OK(odla_ExecuteComputation(m.computation, context, ODLA_COMPUTE_DEFAULT, device));
  CHECK(y == 2);
}

static const char *features(void) {
  static char text[100];
  odla_vendor vendor;
  odla_size_t size;
  OK(odla_GetVendor(ODLA_VENDOR_DEFAULT, &vendor));
  OK(odla_GetVendorInfo(vendor, OVI_FEATURE_SET, 0, NULL, &size));
  OK(odla_GetVendorInfo(vendor, OVI_FEATURE_SET, size, text, NULL));
  CHECK(strlen(text) + 1 == size);
  CHECK(odla_GetVendorInfo(vendor, OVI_FEATURE_SET, size - 1, text, NULL) == ODLA_INVALID_PARAM);
  return text;
}

static void the_environment_caps_the_machine(void) {
  setenv("ODLA_ISA", "Portable", 1);
  setenv("ODLA_NUM_THREADS", "3", 1);
  setenv("ODLA_LOG", "off", 1);
  OK(odla_SetLogger(remember));
  CHECK(strcmp(features(), "isa=portable threads=3") == 0 && lines == 0);
}

static void a_bad_variable_warns_and_names_itself(void) {
  setenv("ODLA_ISA", "mmx", 1);
  setenv("ODLA_NUM_THREADS", "0", 1);
  setenv("ODLA_LOG", "loud", 1);
  OK(odla_SetLogger(remember));
  features();
  CHECK(strstr(logged, "ODLA_ISA") && strstr(logged, "\"mmx\""));
  CHECK(strstr(logged, "ODLA_NUM_THREADS") && strstr(logged, "ODLA_LOG"));
}

static void the_callers_logger_and_level_are_used(void) {
  odla_logging_func standard = odla_GetLogger();
  OK(odla_SetLogger(remember));
  CHECK(standard != NULL && odla_GetLogger() == remember);
  odla_computation computation;
  OK(odla_CreateComputation(&computation));
  odla_Relu(odla_Relu(NULL, ID("first")), ID("second"));
  CHECK(lines == 1 && last_level == ODLA_LOG_LEVEL_ERROR && strstr(logged, "\"first\""));
  OK(odla_SetLogLevel(ODLA_LOG_LEVEL_OFF));
  odla_DestroyContext(NULL);
  CHECK(lines == 1 && odla_SetLogLevel((odla_log_level)7) == ODLA_INVALID_PARAM);
  OK(odla_SetLogger(NULL));
  CHECK(odla_GetLogger() == standard);
}

static void memory_is_allocated_copied_and_freed_once(void) {
  void *device, *host;
  OK(odla_AllocateDeviceMemory(&device, 6));
  OK(odla_AllocateHostMemory(&host, 6));
  OK(odla_CopyMemory(device, "hello", 6, ODLA_MEMCPY_H2D));
  OK(odla_CopyMemory(host, device, 6, ODLA_MEMCPY_D2H));
  CHECK(strcmp(host, "hello") == 0 && (uintptr_t)host % 64 == 0);
  OK(odla_FreeDeviceMemory(device));
  OK(odla_FreeHostMemory(host));
  REFUSED(odla_FreeHostMemory(host), ODLA_INVALID_PARAM, "freed already");
  REFUSED(odla_AllocateHostMemory(&host, (size_t)1 << 62), ODLA_MEM_ERROR, "cannot allocate");
}

static int occurrences(const char *text, const char *part) {
  const char *found = strstr(text, part);
  return found ? 1 + occurrences(found + 1, part) : 0;
}

static void the_profiler_traces_the_runs_while_it_is_on(void) {
  odla_device device = new_device();
  model m = build_model(1, 1);
  odla_context context = new_context();
  float y = 1;
  for (int round = 0; round < 4; round++) {
    if (round == 1) OK(odla_StartDeviceProfiler(device));
    if (round == 3) OK(odla_StopDeviceProfiler(device));
    OK(run(m.computation, context, &y, &y));
  }
  odla_device_trace trace;
  char json[4096] = {0};
  OK(odla_RetrieveDeviceTrace(device, &trace));
  REFUSED(odlax_StoreDeviceTrace("absent/t.json", trace), ODLA_FILE_NOT_EXIST, "absent/t.json");
  OK(odlax_StoreDeviceTrace("trace.json", trace));
  OK(odla_ReleaseDeviceTrace(trace));
  FILE *file = fopen("trace.json", "r");
  CHECK(file && fread(json, 1, sizeof json - 1, file) > 0 && fclose(file) == 0);
  CHECK(strstr(json, "{\"traceEvents\":[") == json && occurrences(json, "\"name\":\"run\"") == 2);
  CHECK(occurrences(json, "\"name\":\"y\"") + occurrences(json, "\"name\":\"sum\"") >= 2);
}

int main(void) {
  return RUN(the_device_is_this_machine) + RUN(another_vendors_device_runs_on_the_cpu) +
         RUN(a_missing_gpu_is_the_cpu_unless_the_configuration_names_it) +
         RUN(the_environment_caps_the_machine) + RUN(a_bad_variable_warns_and_names_itself) +
         RUN(the_callers_logger_and_level_are_used) +
         RUN(memory_is_allocated_copied_and_freed_once) +
         RUN(the_profiler_traces_the_runs_while_it_is_on);
}
