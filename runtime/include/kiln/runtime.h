/* The part of kiln.h that all operators share: the runtime, calls, faults and prewarming. */
#ifndef KILN_RUNTIME_H_
#define KILN_RUNTIME_H_

#include <dlpack/dlpack.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "kiln/version.h"

#define KILN_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

typedef enum kiln_status {
  KILN_OK = 0,
  KILN_INVALID_ARGUMENT = 1, /* Nothing was written. */
  KILN_BAD_DATA = 2,         /* From checking or polling faults: a kernel met a bad value. */
  KILN_UNAVAILABLE = 3,      /* No driver, GPU, NVRTC or host target. */
  KILN_COMPILE_FAILED = 4,
  KILN_DEVICE_ERROR = 5,
  KILN_OUT_OF_MEMORY = 6,
  KILN_INTERNAL_ERROR = 7,
  KILN_NOT_CACHED = 8, /* The JIT is off. The message has the manifest line to prewarm. */
  KILN_NOT_READY = 9,  /* The call's kernels are compiling in the background. Nothing ran. */
  KILN_IO_ERROR = 10   /* From kiln_prewarm: the cache cannot keep the kernels. */
} kiln_status;

KILN_API const char* kiln_version(void);

/* Why this thread's last failed call failed. Valid until its next failure. */
KILN_API const char* kiln_last_error(void);

/* ---- Runtime ---- */

/* Owns the caches. Any number of threads may use one at once. */
typedef struct kiln_runtime kiln_runtime;

typedef enum kiln_log_level {
  KILN_LOG_DEBUG = 1,
  KILN_LOG_INFO = 2,
  KILN_LOG_WARN = 3
} kiln_log_level;

/* A NULL or zero field takes its value from the environment variable beside it. */
typedef struct kiln_runtime_options {
  size_t struct_size;
  const char* cache_dir;    /* KILN_CACHE_DIR. "" keeps kernels in memory only. */
  const char* log_level;    /* KILN_LOG: debug, info, warn, error or off (the default). */
  const char* cache_path;   /* KILN_CACHE_PATH: read-only caches, colon-separated. */
  uint64_t cache_max_bytes; /* KILN_CACHE_MAX_BYTES: the cap on cache_dir, by default 1 GiB. */
  const char* jit;          /* KILN_JIT: on (the default), off or background. */
  const char* record;       /* KILN_RECORD: a manifest to add each new kind of call to. */

  /* Takes the place of standard error, and makes info the default level. It is called from any
   * thread, one message at a time, until the runtime is destroyed. It must not call Kiln. */
  void (*log)(void* log_context, kiln_log_level level, const char* message);
  void* log_context;

  /* KILN_TUNING: a tuning table to use instead of the caches'. The built-in one comes after either.
   * "" uses no table at all. */
  const char* tuning;

  /* KILN_CACHE_TRUST: whose caches may be run besides this user's and root's, as "USER,@GROUP". */
  const char* cache_trust;

  /* KILN_GEMM: what multiplies matrices: auto (the default), portable or cublas. */
  const char* gemm;

  /* KILN_OPERATOR_PATH: folders of your own operators, colon-separated, trusted as caches are. */
  const char* operator_path;
} kiln_runtime_options;

/* `options` may be NULL. Neither the driver nor a compiler is opened until a call needs it. */
KILN_API kiln_status kiln_runtime_create(const kiln_runtime_options* options,
                                         kiln_runtime** runtime);

/* The runtime's kernels must have finished, and no graph that holds them may be launched again.
 * Background compiles that have begun are waited for, and the others dropped. */
KILN_API void kiln_runtime_destroy(kiln_runtime* runtime);

typedef struct kiln_counters {
  size_t struct_size;
  uint64_t hits;         /* Calls whose plan was in memory. */
  uint64_t misses;       /* Calls that needed a kernel that no cache held. */
  uint64_t fallbacks;    /* Calls served by a plan other than the best. */
  uint64_t compiled;     /* Kernels compiled. */
  uint64_t compile_ns;   /* Time spent on that. */
  uint64_t disk_hits;    /* Kernels found on disk. */
  uint64_t cache_faults; /* Entries that were damaged, refused or not written, and failed locks. */
} kiln_counters;

KILN_API kiln_status kiln_get_counters(const kiln_runtime* runtime, kiln_counters* counters);

/* The counters in Prometheus's text format. `*text` is valid until this thread asks again. */
KILN_API kiln_status kiln_get_metrics(const kiln_runtime* runtime, const char** text);

/* Returns when nothing is being compiled in the background. */
KILN_API kiln_status kiln_wait_for_compiles(kiln_runtime* runtime);

/* ---- Calls ---- */

/* Where and with what an operator runs. A NULL pointer to it means all defaults. */
typedef struct kiln_call {
  size_t struct_size;
  void* stream;    /* A CUstream or cudaStream_t. */
  void* workspace; /* Device memory aligned to 16 bytes. NULL allocates it in stream order. */
  size_t workspace_bytes;
  const DLTensor* status; /* Three zeroed int64 to record bad data in. NULL uses the runtime's. */
} kiln_call;

/* Makes later work on `stream` wait for all that is on `other` now. The host does not wait. If
 * `other` is capturing a graph, `stream` joins that capture. If `stream` alone is capturing, it
 * does nothing, as a graph is ordered by whoever launches it. `waited`, unless NULL, says which. */
KILN_API kiln_status kiln_stream_wait(kiln_runtime* runtime, DLDevice device, void* stream,
                                      void* other, bool* waited);

/* A float on the host or an fp32 tensor on the device: set one of them, or neither. */
typedef struct kiln_scalar {
  const float* value;
  const DLTensor* tensor;
} kiln_scalar;

typedef enum kiln_fault_kind {
  KILN_FAULT_NONE = 0,
  KILN_FAULT_TARGET = 1,      /* A target is outside the classes. */
  KILN_FAULT_CLASS = 2,       /* A given or a penalised class is. */
  KILN_FAULT_TEMPERATURE = 3, /* A temperature is not a positive, finite number. */
  KILN_FAULT_OFFSET = 4,      /* A segment's offsets are out of order, or outside its values. */
  KILN_FAULT_LENGTH = 5,      /* A segment's length does not fit its place, or another operand. */
  KILN_FAULT_SUBSCRIPT = 6,   /* An expression's subscript is outside its tensor. */
  KILN_FAULT_SHARDS = 7, /* The shards do not cover each class once. The value is the classes. */
  KILN_FAULT_PAGE = 8,   /* A segment's page is not among the pages. */
  KILN_FAULT_PROBABILITY = 9, /* A top_p or a min_p is not from 0 to 1. */
  KILN_FAULT_NO_CLASS = 10    /* A row has no class to draw. */
} kiln_fault_kind;

typedef struct kiln_fault {
  size_t struct_size;
  kiln_fault_kind kind;
  int64_t row;   /* Counted through all leading dimensions, or the segment. */
  int64_t value; /* The index, or the bits of the float. */
} kiln_fault;

/* Waits for the call's stream, then reads and clears its status word on `device`. Returns
 * KILN_BAD_DATA if that held a fault. `fault` may be NULL. */
KILN_API kiln_status kiln_check_faults(kiln_runtime* runtime, DLDevice device,
                                       const kiln_call* call, kiln_fault* fault);

/* The same with no wait, so it sees only what kernels have met so far, and only in the runtime's
 * own word. It makes no call on the GPU. While the stream is capturing, it keeps a fault for later.
 */
KILN_API kiln_status kiln_poll_faults(kiln_runtime* runtime, DLDevice device, const kiln_call* call,
                                      kiln_fault* fault);

/* ---- Prewarming (docs/prewarming.md) ----
 *
 * A manifest or a GPU profile is given as a file's name, or as its text if that starts with { or [.
 */

typedef struct kiln_prewarm_args {
  size_t struct_size;
  const char* manifest;
  const char* const* archs; /* Such as "sm_90a" or "host". Both lists end with NULL. */
  const char* const* gpus;  /* Profiles, as `kiln info --json` prints them. */
  size_t jobs;              /* Kernels compiled at once. 0 means one for each core. */

  /* Called from any thread, one call at a time, at the start and after each kernel. */
  void (*progress)(void* progress_context, size_t done, size_t total);
  void* progress_context;
} kiln_prewarm_args;

/* Compiles a manifest into cache_dir, whatever the JIT's mode, and adds the table that the option
 * `tuning` names to that cache's. It needs no GPU, never initialises
 * the driver and leaves no thread. An entry that fails does not stop the others: the status is then
 * KILN_COMPILE_FAILED, and the message has the line and the compiler's log of each. */
KILN_API kiln_status kiln_prewarm(kiln_runtime* runtime, const kiln_prewarm_args* args);

/* Puts a manifest's kernels on `device`, in the context that `call` would run in. Unless the JIT is
 * off, it first compiles any that no cache holds. */
KILN_API kiln_status kiln_load(kiln_runtime* runtime, const char* manifest, DLDevice device,
                               const kiln_call* call);

/* A line for each reason why tuning is not in effect for what has been loaded or called so far, or
 * "". `*text` is valid until this thread asks again. */
KILN_API kiln_status kiln_get_tuning_notes(const kiln_runtime* runtime, const char** text);

#ifdef __cplusplus
}
#endif

#endif /* KILN_RUNTIME_H_ */
