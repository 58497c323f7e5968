#pragma once

#include <filesystem>
#include <functional>
#include <string_view>

#include "codegen/kernel_spec.h"
#include "runtime/cache/disk_cache.h"

namespace kiln::runtime {

// Gets a kernel's binary from disk, or else from the compiler. It needs no device.
class KernelStore {
 public:
  KernelStore(std::filesystem::path directory, Counters& counters, const Log& log);

  // Covers the source, the embedded headers, the architecture and the flags.
  static Digest key(const codegen::KernelSpec& spec, const Compiler& compiler);

  // Passes the binary to `use`. If that throws BinaryRejected for one from disk, it is a miss.
  void fetch(const codegen::KernelSpec& spec, const Compiler& compiler,
             const std::function<void(std::string_view binary)>& use) const;

 private:
  DiskCache disk_;
  Counters& counters_;
  const Log& log_;
};

}  // namespace kiln::runtime
