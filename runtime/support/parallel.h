#pragma once

#include <cstddef>
#include <functional>

namespace kiln::runtime {

// Those that this process may run on, which in a container can be far fewer than the machine has.
unsigned usable_cores();

// Calls work(i) for each i below `count`, on up to `threads` threads, or one a core if that is 0.
// It finishes every call, and then rethrows an exception if there was any.
void parallel_for(std::size_t count, unsigned threads,
                  const std::function<void(std::size_t)>& work);

}  // namespace kiln::runtime
