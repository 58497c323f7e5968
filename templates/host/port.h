// How a host kernel talks to the emulator that runs it. Both of them compile this file.
//
// A thread that needs something leaves a request in the port and switches to the scheduler, as a
// program makes a system call. Members marked "Reply" are filled in before it resumes.
#pragma once

#include "templates/common/types.h"

namespace kiln::device::host {

// The stack is aligned to its size, so a thread finds the port at its top from any frame.
inline constexpr u64 kStackBytes = 1 << 20;

// Fresh shared memory is full of this byte, which makes a NaN of every floating-point type.
inline constexpr int kPoison = 0xff;

// A call of a primitive. The text names it and its callers, and the address tells it from others.
using Site = const char*;

enum class Service {
  kFail,
  kPause,
  kExchange,
  kSyncBlock,
  kClusterArrive,
  kClusterWait,
  kStaticShared,
  kCheckShared,
  kRemoteShared,
  kDefer,
  kCommit,
  kTakeDue,
  kAccess,
};

struct Identity {
  int thread;
  u32 block;
  void* dynamic_shared;
};

struct Port {
  Identity identity;
  Service service;
  Site site;
  void* request;
  void* other_stack;
  void (*swap_stacks)(void** other_stack);
  const void* arguments;  // The kernel's.
  u32 grid[3];
};

// Ends the launch with an error. `cause` has a {} for each value that it shows.
struct Fail {
  static constexpr Service kService = Service::kFail;
  const char* cause;
  i64 values[3];
};

// Lets other threads run, because `condition` does not hold.
struct Pause {
  static constexpr Service kService = Service::kPause;
  const char* condition;
  bool again;              // The thread has done nothing since its last pause.
  bool on_other_clusters;  // They may make it hold, so the wait is never a deadlock.
};

// Waits until all lanes of the warp have brought a value.
struct Exchange {
  static constexpr Service kService = Service::kExchange;
  const void* value;
  u64 bytes;
  const void* all_values = nullptr;  // Reply.
};

struct SyncBlock {
  static constexpr Service kService = Service::kSyncBlock;
};

struct ClusterArrive {
  static constexpr Service kService = Service::kClusterArrive;
};

struct ClusterWait {
  static constexpr Service kService = Service::kClusterWait;
};

struct StaticShared {
  static constexpr Service kService = Service::kStaticShared;
  const void* name;  // Any address that is unique to the array.
  u64 bytes;
  u64 alignment;
  void* address = nullptr;  // Reply.
};

// Fails unless the bytes lie in one array of the block's shared memory.
struct CheckShared {
  static constexpr Service kService = Service::kCheckShared;
  const void* address;
  u64 bytes;
};

// The compiler passes the first two by number.
enum class Use { kRead = 0, kWrite = 1, kAtomic = 2 };

// Of a user's kernel, and to none of its tensors. Fails if it is not to shared memory, or races.
struct Access {
  static constexpr Service kService = Service::kAccess;
  const void* address;
  u64 bytes;
  Use use;
};

struct RemoteShared {
  static constexpr Service kService = Service::kRemoteShared;
  const void* local;
  u64 bytes;
  int rank;
  void* remote = nullptr;  // Reply.
};

// Asynchronous work: a function, and the bytes of the closure that it takes.
struct Operation {
  void (*run)(const void* closure);
  u64 closure[15];
};

// The queues before kBackground belong to a thread, which commits their operations in groups and
// waits for them. An operation in the background runs when no thread of the cluster can.
enum class Queue { kCopies, kBulkCopies, kGemms, kBackground };

struct Defer {
  static constexpr Service kService = Service::kDefer;
  Queue queue;
  const Operation* operation;
};

struct Commit {
  static constexpr Service kService = Service::kCommit;
  Queue queue;
};

// Removes the oldest committed operation, unless it is in one of the newest `pending_groups`.
struct TakeDue {
  static constexpr Service kService = Service::kTakeDue;
  Queue queue;
  int pending_groups;
  Operation* operation;
  bool taken = false;  // Reply.
};

}  // namespace kiln::device::host
