/* Kiln's C API. docs/api.md explains the conventions, and docs/cross-entropy.md the operator.
 *
 * Zero a struct, set its struct_size to its sizeof, and fill in what you need: zero or NULL is
 * every field's default. Nothing that a struct points to on the host is kept after the call. */
#ifndef KILN_H_
#define KILN_H_

#include <dlpack/dlpack.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define KILN_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

typedef enum kiln_status {
  KILN_OK = 0,
  KILN_INVALID_ARGUMENT = 1, /* Nothing was written. */
  KILN_BAD_DATA = 2,         /* From kiln_check_faults: a kernel met a bad value. */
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
  const char* record;       /* KILN_RECORD: a manifest to append each new problem to. */

  /* Takes the place of standard error, and makes info the default level. It is called from any
   * thread, one message at a time, until the runtime is destroyed. It must not call Kiln. */
  void (*log)(void* log_context, kiln_log_level level, const char* message);
  void* log_context;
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

/* A float on the host or an fp32 tensor on the device: set one of them, or neither. */
typedef struct kiln_scalar {
  const float* value;
  const DLTensor* tensor;
} kiln_scalar;

typedef enum kiln_fault_kind {
  KILN_FAULT_NONE = 0,
  KILN_FAULT_TARGET = 1,     /* A target is outside the classes. */
  KILN_FAULT_CLASS = 2,      /* One of given_classes is. */
  KILN_FAULT_TEMPERATURE = 3 /* A temperature is not a positive, finite number. */
} kiln_fault_kind;

typedef struct kiln_fault {
  size_t struct_size;
  kiln_fault_kind kind;
  int64_t row;   /* Counted through all leading dimensions. */
  int64_t value; /* The index, or the bits of the float. */
} kiln_fault;

/* Waits for the call's stream, then reads and clears its status word on `device`. Returns
 * KILN_BAD_DATA if that held a fault. `fault` may be NULL. */
KILN_API kiln_status kiln_check_faults(kiln_runtime* runtime, DLDevice device,
                                       const kiln_call* call, kiln_fault* fault);

/* ---- Prewarming (docs/serving.md) ----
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

/* Compiles a manifest into cache_dir, whatever the JIT's mode. It needs no GPU, never initialises
 * the driver and leaves no thread. An entry that fails does not stop the others: the status is then
 * KILN_COMPILE_FAILED, and the message has the line and the compiler's log of each. */
KILN_API kiln_status kiln_prewarm(kiln_runtime* runtime, const kiln_prewarm_args* args);

/* Puts a manifest's kernels on `device`, in the context that `call` would run in. Unless the JIT is
 * off, it first compiles any that no cache holds. */
KILN_API kiln_status kiln_load(kiln_runtime* runtime, const char* manifest, DLDevice device,
                               const kiln_call* call);

/* ---- Cross entropy ---- */

typedef enum kiln_reduction {
  KILN_REDUCTION_MEAN = 0,
  KILN_REDUCTION_SUM = 1,
  KILN_REDUCTION_NONE = 2
} kiln_reduction;

/* "..." stands for the leading dimensions of the logits, and V for their last. */
typedef struct kiln_cross_entropy_args {
  size_t struct_size;

  const DLTensor* logits;        /* [..., V] fp16, bf16 or fp32. */
  const DLTensor* target;        /* [...] int32 or int64 classes, or [..., V] probabilities. */
  const DLTensor* weight;        /* [V] class weights. */
  const DLTensor* target_logit;  /* [...] or [..., K]; `logits` then holds partial lse values. */
  const DLTensor* given_classes; /* [..., G] int32 or int64. */

  kiln_reduction reduction;
  const int64_t* ignore_index; /* NULL means -100. */
  const float* label_smoothing;
  const float* softcap;
  kiln_scalar temperature; /* One, or one for each row. Applied after softcap. */
  const float* z_loss;
  const int64_t* valid_classes; /* Columns from this one on are padding. */
  kiln_scalar divisor;          /* Replaces the divisor of a mean. */
  kiln_scalar grad_output;      /* One, or one for each row with KILN_REDUCTION_NONE. */
  bool batch_invariant;

  /* Outputs. All but grad_logits are contiguous, and fp32 unless marked. */
  const DLTensor* loss;            /* One element, or [...] with KILN_REDUCTION_NONE. */
  const DLTensor* grad_logits;     /* Like the logits, and may be the logits themselves. */
  const DLTensor* lse;             /* [...] */
  const DLTensor* statistics;      /* [..., 2], for kiln_cross_entropy_backward. */
  const DLTensor* entropy;         /* [...] */
  const DLTensor* argmax;          /* [...] int64 */
  const DLTensor* rank;            /* [...] int64 */
  const DLTensor* top_classes;     /* [..., k] int64, with k at most 32. */
  const DLTensor* top_log_probs;   /* [..., k] */
  const DLTensor* given_log_probs; /* [..., G] */
} kiln_cross_entropy_args;

/* Enqueues the work and returns. */
KILN_API kiln_status kiln_cross_entropy(kiln_runtime* runtime, const kiln_cross_entropy_args* args,
                                        const kiln_call* call);

/* Writes grad_logits alone. Takes the forward call's inputs and options, and reads `statistics`. */
KILN_API kiln_status kiln_cross_entropy_backward(kiln_runtime* runtime,
                                                 const kiln_cross_entropy_args* args,
                                                 const kiln_call* call);

/* The workspace that is enough for either call with these arguments. No tensor's data is read. */
KILN_API kiln_status kiln_cross_entropy_workspace_bytes(kiln_runtime* runtime,
                                                        const kiln_cross_entropy_args* args,
                                                        size_t* bytes);

/* ---- Linear cross entropy ---- */

/* PyTorch's names. Sums are fp32 under all of them. */
typedef enum kiln_acc_policy {
  KILN_ACC_AUTO = 0,
  KILN_ACC_ACCURATE = 1,
  KILN_ACC_BALANCED = 2,
  KILN_ACC_COMPACT = 3 /* Prefers a workspace of at most 1 GiB. */
} kiln_acc_policy;

/* Cross entropy of input x transposed linear_weight + linear_bias, whose logits are never whole in
 * memory. "..." stands for the input's leading dimensions, "*" for a K-dimensional classifier's own
 * (usually none), and S for the two together, less what `shift` removes. Fields without a comment
 * are as in kiln_cross_entropy_args, with S for "...". */
typedef struct kiln_linear_cross_entropy_args {
  size_t struct_size;

  const DLTensor* input;         /* [..., D] fp16, bf16 or fp32. */
  const DLTensor* linear_weight; /* [V, *, D] of the input's type, or fp32. */
  const DLTensor* linear_bias;   /* [V, *] */
  const DLTensor* target;        /* [..., *] classes, or [..., V, *] probabilities. */
  const DLTensor* weight;
  const DLTensor* given_classes;

  kiln_reduction reduction;
  const int64_t* ignore_index;
  const float* label_smoothing;
  const float* softcap;
  kiln_scalar temperature;
  const float* z_loss;
  const int64_t* valid_classes;
  kiln_scalar divisor;
  int64_t shift;      /* Along the last of "...", row t predicts target t + shift. */
  bool token_scaling; /* Scales each loss by its target's probability, taken as a constant. */
  bool batch_invariant;

  kiln_scalar grad_output;
  kiln_scalar grad_lse;     /* The upstream gradient of lse: one, or [S]. */
  kiln_scalar grad_entropy; /* That of entropy, which must be given too. */
  bool accumulate;          /* Adds to grad_linear_weight and grad_linear_bias. */

  int64_t batch_chunk_size; /* The most rows at a time, rounded up to 64. 0 leaves it to Kiln. */
  kiln_acc_policy acc_policy;
  const DLDataType* acc_dtype; /* fp32 or the input's type. It changes nothing. */

  /* Outputs. Gradients have unit stride along D, and the rest are contiguous. */
  const DLTensor* loss;
  const DLTensor* grad_input;         /* Like the input. */
  const DLTensor* grad_linear_weight; /* Its shape, and fp32 or the input's type. */
  const DLTensor* grad_linear_bias;   /* Its shape, and any float type. */
  const DLTensor* lse;
  const DLTensor* statistics; /* [S, 4], for kiln_linear_cross_entropy_backward. */
  const DLTensor* entropy;
  const DLTensor* argmax;
  const DLTensor* accuracy; /* Like the loss: the share of rows whose argmax is their target. */
  const DLTensor* rank;
  const DLTensor* top_classes;
  const DLTensor* top_log_probs;
  const DLTensor* given_log_probs;
} kiln_linear_cross_entropy_args;

/* Enqueues the work and returns. It uses at most the call's workspace_bytes; if that is 0 and there
 * is no workspace, it allocates the preferred size. */
KILN_API kiln_status kiln_linear_cross_entropy(kiln_runtime* runtime,
                                               const kiln_linear_cross_entropy_args* args,
                                               const kiln_call* call);

/* Writes gradients alone, and can be repeated. Takes the forward call's inputs and options, and
 * reads `statistics`, and `entropy` if there is a grad_entropy. */
KILN_API kiln_status kiln_linear_cross_entropy_backward(kiln_runtime* runtime,
                                                        const kiln_linear_cross_entropy_args* args,
                                                        const kiln_call* call);

/* The least workspace that the forward or the backward call can use, and the size past which it
 * gains little. Either pointer may be NULL. No tensor's data is read. */
KILN_API kiln_status kiln_linear_cross_entropy_workspace_bytes(
    kiln_runtime* runtime, const kiln_linear_cross_entropy_args* args, bool backward,
    size_t* minimum, size_t* preferred);

#ifdef __cplusplus
}
#endif

#endif /* KILN_H_ */
