/* A C99 program, linked with libkiln.so as a user's is. */
#include <dirent.h>
#include <stdio.h>
#include <string.h>

#include "kiln.h"

static int failures = 0;

static void expect(bool holds, const char* what) {
  if (holds) return;
  ++failures;
  fprintf(stderr, "failed: %s (last error: %s)\n", what, kiln_last_error());
}

#define EXPECT(condition) expect(condition, #condition)

static int count_threads(void) {
  int count = 0;
  DIR* tasks = opendir("/proc/self/task");
  for (const struct dirent* task = readdir(tasks); task != NULL; task = readdir(tasks)) {
    count += task->d_name[0] != '.';
  }
  closedir(tasks);
  return count;
}

int main(void) {
  const kiln_runtime_options options = {
      .struct_size = sizeof options, .cache_dir = "", .jit = "background"};
  kiln_runtime* runtime = NULL;
  EXPECT(kiln_runtime_create(&options, &runtime) == KILN_OK);
  EXPECT(count_threads() == 1);

  int64_t shape[] = {4, 10};
  const DLTensor logits = {.dtype = {kDLFloat, 32, 1}, .ndim = 2, .shape = shape, .data = shape};
  const DLTensor target = {.dtype = {kDLInt, 64, 1}, .ndim = 1, .shape = shape, .data = shape};
  kiln_cross_entropy_args args = {.struct_size = sizeof args, .logits = &logits, .target = &target};
  size_t bytes = 0;
  EXPECT(kiln_cross_entropy_workspace_bytes(runtime, &args, &bytes) == KILN_OK);
  EXPECT(bytes >= 4 * sizeof(float));

  args.logits = NULL;
  EXPECT(kiln_cross_entropy(runtime, &args, NULL) == KILN_INVALID_ARGUMENT);
  EXPECT(strcmp(kiln_last_error(), "cross_entropy: logits must be given") == 0);

  const char* metrics = "";
  EXPECT(kiln_get_metrics(runtime, &metrics) == KILN_OK);
  EXPECT(strstr(metrics, "\nkiln_compiled_total 0\n") != NULL);
  kiln_runtime_destroy(runtime);
  return failures;
}
