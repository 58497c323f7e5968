// What the host's primitives are built from: reporting errors, waiting, warp exchanges and deferred
// (asynchronous) work.
//
// Threads are coroutines that take turns on one stack, so, as on a GPU, a thread's locals are out
// of reach of others. A thread keeps running until it waits, so shared memory needs no atomics.
#pragma once

#include "templates/host/port.h"

// The host's compiler inlines every function that does not forbid it.
#define KILN_DEVICE inline

// With it, the optimiser would carry a loaded value across a barrier.
#define __restrict__

// After inlining, the compiler replaces each call with a Site of its own.
extern "C" __attribute__((convergent, nomerge)) const char* kiln_call_site();

namespace kiln::device::host {

KILN_DEVICE Port& port() {
  const u64 top = (reinterpret_cast<u64>(__builtin_frame_address(0)) | (kStackBytes - 1)) + 1;
  return reinterpret_cast<Port*>(top)[-1];
}

// Not inlined, because each copy of it would cost compile time.
[[gnu::noinline]] inline void switch_to_scheduler(Service service, Site site, void* request) {
  port().service = service;
  port().site = site;
  port().request = request;
  port().swap_stacks(&port().other_stack);
}

// Returns the request with its reply.
template <class Request>
KILN_DEVICE Request ask(Request request) {
  switch_to_scheduler(Request::kService, kiln_call_site(), &request);
  return request;
}

[[noreturn, gnu::noinline]] inline void fail_at(Site site, const char* cause, i64 first, i64 second,
                                                i64 third) {
  Fail request{cause, {first, second, third}};
  switch_to_scheduler(Fail::kService, site, &request);
  __builtin_unreachable();
}

// Ends the launch with an error. `cause` has a {} for each value that it shows.
[[noreturn]] KILN_DEVICE void fail(const char* cause, i64 first = 0, i64 second = 0,
                                   i64 third = 0) {
  fail_at(kiln_call_site(), cause, first, second, third);
}

// The compiler also calls this before each plain access to a vector.
extern "C" [[gnu::noinline, gnu::used]] inline void kiln_check_alignment(Site site,
                                                                         const void* address,
                                                                         i64 bytes) {
  const i64 number = reinterpret_cast<i64>(address);
  if ((number & (bytes - 1)) == 0) return;
  fail_at(site, "misaligned access: {:#x} is not a multiple of {}", number, bytes, 0);
}

KILN_DEVICE void require_aligned(const void* address, int bytes) {
  kiln_check_alignment(kiln_call_site(), address, bytes);
}

KILN_DEVICE void require_shared(const void* address, u64 bytes) {
  ask(CheckShared{address, bytes});
}

// Lets the cluster's other threads run until holds(). A deadlock's report says that this thread
// "waits until" `condition`.
template <class Holds>
KILN_DEVICE void wait_until(const char* condition, Holds holds, bool on_other_clusters = false) {
  for (bool again = false; !holds(); again = true) ask(Pause{condition, again, on_other_clusters});
}

// All 32 lanes make the same call. Returns their values by lane, valid until the next exchange.
template <class T>
KILN_DEVICE const T* exchange(const T& value) {
  static_assert(__is_trivially_copyable(T) && alignof(T) <= 16);
  return static_cast<const T*>(ask(Exchange{&value, sizeof(T)}).all_values);
}

// Calls work() as late as `queue` allows. Work in the background must not wait, and must capture
// by value.
template <class Work>
KILN_DEVICE void defer(Queue queue, Work work) {
  static_assert(__is_trivially_copyable(Work) && alignof(Work) <= alignof(u64));
  static_assert(sizeof(Work) <= sizeof(Operation::closure));
  Operation operation;
  operation.run = [](const void* closure) { (*static_cast<const Work*>(closure))(); };
  __builtin_memcpy(operation.closure, &work, sizeof(Work));
  ask(Defer{queue, &operation});
}

// Makes a group of what this thread has deferred since its last commit.
KILN_DEVICE void commit(Queue queue) { ask(Commit{queue}); }

// Does the work of this thread's groups, apart from the newest `pending_groups`.
KILN_DEVICE void complete(Queue queue, int pending_groups) {
  Operation operation;
  while (ask(TakeDue{queue, pending_groups, &operation}).taken) operation.run(operation.closure);
}

}  // namespace kiln::device::host
