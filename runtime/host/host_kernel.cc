#include "runtime/host/host_kernel.h"

#include <fmt/format.h>

#include <string>
#include <utility>

#include "runtime/host/jit_library.h"
#include "runtime/host/machine/launch.h"

namespace kiln::runtime {

HostKernel::HostKernel(codegen::KernelSpec spec, std::string_view object, std::uint64_t order_seed)
    : spec_(std::move(spec)),
      order_seed_(order_seed),
      module_(nullptr, JitLibrary::get().functions->unload) {
  std::string log;
  module_.reset(JitLibrary::get().functions->load(
      object.data(), object.size(), spec_.entry_point.c_str(), &function_, sink_into(log)));
  if (module_ == nullptr) {
    throw BinaryRejected(fmt::format("cannot link {}: {}", spec_.entry_point, log));
  }
}

void HostKernel::launch(Grid grid, const void* arguments, Stream /*stream*/,
                        bool /*overlap*/) const {
  const auto blocks = static_cast<std::uint32_t>(grid.blocks());
  if (blocks == 0 || blocks % spec_.cluster != 0) {
    throw Error(KILN_DEVICE_ERROR, fmt::format("cannot launch {} with {} blocks in clusters of {}",
                                               spec_.entry_point, blocks, spec_.cluster));
  }
  host::run({.name = spec_.entry_point,
             .function = reinterpret_cast<host::Function>(function_),
             .arguments = arguments,
             .blocks = blocks,
             .cluster_blocks = spec_.cluster,
             .block_threads = spec_.threads,
             .dynamic_shared_bytes = static_cast<std::size_t>(spec_.dynamic_shared_bytes),
             .order_seed = order_seed_,
             .grid = {grid.x, grid.y, grid.z}});
}

}  // namespace kiln::runtime
