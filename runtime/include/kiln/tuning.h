/* The part of kiln.h that tunes. docs/tuning.md describes the search. */
#ifndef KILN_TUNING_H_
#define KILN_TUNING_H_

#include "kiln/runtime.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct kiln_tune_args {
  size_t struct_size;
  const char* manifest;   /* A file's name, or its text if that starts with { or [. */
  const char* device;     /* "cuda" (the default), "cuda:N", "host" or "auto". */
  const char* shard;      /* Such as "2/8": the second of eight shares of the problems. */
  const char* report;     /* An HTML file to write. */
  double budget_seconds;  /* When to stop, so that a later call goes on. 0 means never. */
  double timeout_seconds; /* When a candidate counts as hung. 0 means 60. */
  size_t jobs;            /* Kernels compiled at once. 0 means one for each core but one. */
  const char* program;    /* The kiln command, if it is neither beside the library nor on PATH. */

  /* Called from the calling thread. The sweep is complete if `done` has reached `total`. */
  void (*progress)(void* progress_context, size_t done, size_t total);
  void* progress_context;
} kiln_tune_args;

/* Times the configurations of a manifest's problems, and adds the best to the tuning table of
 * `options`, which may be NULL. Runtimes that are created afterwards use them. The work is done by
 * the kiln command in other processes, so that a candidate's fault cannot harm this one. */
KILN_API kiln_status kiln_tune(const kiln_runtime_options* options, const kiln_tune_args* args);

#ifdef __cplusplus
}
#endif

#endif /* KILN_TUNING_H_ */
