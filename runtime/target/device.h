// What the runtime needs from a place where kernels run. It knows no operator.
#pragma once

#include <dlpack/dlpack.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "codegen/device_profile.h"
#include "codegen/kernel_spec.h"
#include "runtime/support/error.h"
#include "runtime/target/blas.h"
#include "runtime/target/compiler.h"
#include "templates/common/matrix.h"
#include "templates/common/operands.h"

namespace kiln::runtime {

// Device memory, released with its owner.
using Buffer = std::unique_ptr<void, std::function<void(void*)>>;

// The device cannot use a binary, as when a compiler newer than the driver made it.
class BinaryRejected : public Error {
 public:
  explicit BinaryRejected(const std::string& message) : Error(KILN_DEVICE_ERROR, message) {}
};

// The device cannot place a kernel's cluster, as on a partitioned GPU.
class ClusterRefused : public Error {
 public:
  ClusterRefused(int cluster, const std::string& message)
      : Error(KILN_DEVICE_ERROR, message), cluster_(cluster) {}

  int cluster() const { return cluster_; }

 private:
  int cluster_;
};

// In blocks. Kiln's own kernels have one dimension.
struct Grid {
  Grid(std::uint32_t x, std::uint32_t y = 1, std::uint32_t z = 1) : x(x), y(y), z(z) {}

  std::int64_t blocks() const { return std::int64_t{x} * y * z; }

  std::uint32_t x;
  std::uint32_t y;
  std::uint32_t z;
};

class Kernel {
 public:
  virtual ~Kernel() = default;

  // Copies the argument struct. With `overlap`, it may start before the previous kernel ends.
  virtual void launch(Grid grid, const void* arguments, Stream stream, bool overlap) const = 0;
};

// One CUDA context, or the host. Any number of threads may use one at once.
class Device {
 public:
  virtual ~Device() = default;

  virtual DLDevice id() const = 0;
  virtual std::string name() const = 0;
  virtual const codegen::DeviceProfile& profile() const = 0;
  virtual const Compiler& compiler() const = 0;

  // Throws BinaryRejected or ClusterRefused. The kernel must not outlive the device.
  virtual std::unique_ptr<Kernel> load(const codegen::KernelSpec& spec,
                                       std::string_view binary) = 0;

  // Only for plans that ask for one, which are made only for devices that can. Kernels know of
  // maps with two axes, and with kMaxMapAxes.
  virtual device::TensorMap tensor_map(void* /*data*/,
                                       std::span<const device::MatrixGrid::Axis> /*axes*/,
                                       int /*box_rows*/) const {
    throw Error(KILN_INTERNAL_ERROR, "this device has no TMA");
  }

  struct OpenedBlas {
    std::unique_ptr<const Blas> blas;
    std::string failure;  // Why there is none.
  };

  // Only the first call tries.
  virtual const OpenedBlas& open_blas() = 0;

  // The status word of calls that bring none. It is in host memory, so reading it takes no wait.
  virtual device::Fault* fault_word() = 0;

  // Memory that is valid between the two calls in the order of the stream. Neither waits.
  virtual void* acquire_scratch(std::size_t bytes, Stream stream) = 0;
  virtual void release_scratch(void* scratch, Stream stream) noexcept = 0;

  // Aligned to 256 bytes.
  virtual Buffer allocate(std::size_t bytes) = 0;

  // Either side of a copy may be host memory, which is safe to touch after synchronize().
  virtual void copy(void* to, const void* from, std::size_t bytes, Stream stream) = 0;
  virtual void zero(void* address, std::size_t bytes, Stream stream) = 0;
  virtual void synchronize(Stream stream) = 0;

  // Whether work on the stream is recorded in a graph.
  virtual bool is_capturing(Stream /*stream*/) const { return false; }

  // Later work on `stream` waits for all that is on `other` now.
  virtual void wait_for_stream(Stream /*stream*/, Stream /*other*/) {}
};

}  // namespace kiln::runtime
