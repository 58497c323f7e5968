#include "runtime/host/host_device.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <new>

#include "runtime/host/host_kernel.h"
#include "runtime/host/jit_library.h"
#include "runtime/host/machine/fiber.h"
#include "templates/host/port.h"
#include "templates/host/tensor_map.h"

namespace kiln::runtime {
namespace {

constexpr int kMaxThreads = 1024;
constexpr std::align_val_t kAlignment{256};

// Poisoned, so that reading what was never written shows in the result.
void* allocate_poisoned(std::size_t bytes) {
  void* memory = operator new(bytes, kAlignment, std::nothrow);
  if (memory == nullptr) {
    throw Error(KILN_OUT_OF_MEMORY, fmt::format("cannot allocate {} bytes on the host", bytes));
  }
  return std::memset(memory, device::host::kPoison, bytes);
}

void release(void* memory) { operator delete(memory, kAlignment); }

}  // namespace

HostDevice::HostDevice(std::uint64_t order_seed)
    : order_seed_(order_seed), profile_(codegen::profile_for_arch("host")) {
  if (!host::kHasFibers) throw Error(KILN_UNAVAILABLE, "the host target needs an x86-64 CPU");
}

std::string HostDevice::name() const {
  return fmt::format("{} CPU", JitLibrary::get().functions->cpu);
}

// A launch that the GPU would refuse is refused here too.
std::unique_ptr<Kernel> HostDevice::load(const codegen::KernelSpec& spec, std::string_view binary) {
  if (spec.cluster > profile_.max_cluster) {
    throw ClusterRefused(spec.cluster,
                         fmt::format("the host refuses a cluster of {} blocks", spec.cluster));
  }
  const auto require = [&](int value, int least, int most, std::string_view what) {
    if (value >= least && value <= most) return;
    throw Error(KILN_DEVICE_ERROR, fmt::format("{} has {} {}, but must have from {} to {}",
                                               spec.entry_point, value, what, least, most));
  };
  require(spec.cluster, 1, profile_.max_cluster, "blocks in a cluster");
  require(spec.threads, 1, kMaxThreads, "threads in a block");
  require(spec.dynamic_shared_bytes, 0, profile_.shared_bytes_per_block, "bytes of shared memory");
  return std::make_unique<HostKernel>(spec, compiler_.object_in(binary), order_seed_);
}

// It refuses what the driver would.
device::TensorMap HostDevice::tensor_map(void* data, std::span<const device::MatrixGrid::Axis> axes,
                                         int box_rows) const {
  bool suits = reinterpret_cast<std::uintptr_t>(data) % device::kWidestAccess == 0 &&
               axes[0].extent >= 1 && axes[0].stride == 1 && box_rows <= 256;
  for (const auto& [extent, stride] : axes.subspan(1))
    suits &=
        extent >= 1 && stride >= 0 && stride * sizeof(device::u16) % device::kWidestAccess == 0;
  if (!suits) throw Error(KILN_DEVICE_ERROR, "cannot encode a TMA descriptor");
  device::host::BoxedTensor boxed = {data, {}, box_rows};
  std::ranges::fill(boxed.axes, device::MatrixGrid::Axis{1, 0});
  std::ranges::copy(axes, boxed.axes);
  return std::bit_cast<device::TensorMap>(boxed);
}

void* HostDevice::acquire_scratch(std::size_t bytes, Stream /*stream*/) {
  return allocate_poisoned(bytes);
}

void HostDevice::release_scratch(void* scratch, Stream /*stream*/) noexcept { release(scratch); }

Buffer HostDevice::allocate(std::size_t bytes) { return {allocate_poisoned(bytes), release}; }

void HostDevice::copy(void* to, const void* from, std::size_t bytes, Stream /*stream*/) {
  if (bytes > 0) std::memmove(to, from, bytes);
}

void HostDevice::zero(void* address, std::size_t bytes, Stream /*stream*/) {
  if (bytes > 0) std::memset(address, 0, bytes);
}

}  // namespace kiln::runtime
