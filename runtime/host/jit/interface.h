// All that libkiln_host.so exports. It is C, so the two libraries need not share a standard
// library, and private to Kiln. Any change to it takes a new version in the function's name.
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define KILN_JIT_SYMBOL "kiln_jit_v1"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct kiln_jit_header {
  const char* path;
  const char* text;
} kiln_jit_header;

// Receives bytes whose number the caller cannot know beforehand.
typedef struct kiln_jit_sink {
  void* context;
  void (*append)(void* context, const char* bytes, size_t size);
} kiln_jit_sink;

typedef struct kiln_jit_module kiln_jit_module;

// Any number of threads may call these at once. A failure's reason goes to `log`.
typedef struct kiln_jit {
  const char* llvm_version;
  const char* cpu;
  const char* settings;  // The CPU's features, the flags and the passes.

  // Makes a relocatable object. The source can include nothing but the headers.
  bool (*compile)(const char* source, const kiln_jit_header* headers, size_t header_count,
                  kiln_jit_sink object, kiln_jit_sink log);

  // Links an object, and finds a function that is valid until unload(). Null means failure.
  kiln_jit_module* (*load)(const char* object, size_t size, const char* name, void** function,
                           kiln_jit_sink log);
  void (*unload)(kiln_jit_module* module);
} kiln_jit;

// Null if LLVM cannot generate code for this machine.
__attribute__((visibility("default"))) const kiln_jit* kiln_jit_v1(void);

#ifdef __cplusplus
}
#endif
