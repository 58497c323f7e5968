// Memory, a stream and graphs for serve.cc, on the first GPU or on the host. A real server has its
// own. This one opens the CUDA driver at run time, so that the example builds with no toolkit, and
// what it allocates on a GPU lasts as long as the process.
#pragma once

#include <dlfcn.h>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <kiln.hpp>
#include <list>
#include <stdexcept>
#include <string>
#include <vector>

class Machine {
 public:
  explicit Machine(bool is_gpu) : driver_(is_gpu ? dlopen("libcuda.so.1", RTLD_NOW) : nullptr) {
    if (!is_gpu) return;
    if (driver_ == nullptr) throw std::runtime_error("there is no CUDA driver");
    void* context = nullptr;
    cuda("cuInit", 0U);
    cuda("cuDevicePrimaryCtxRetain", &context, 0);
    cuda("cuCtxSetCurrent", context);
    cuda("cuStreamCreate", &stream_, 0U);
  }

  DLDevice device() const { return driver_ != nullptr ? kiln::gpu() : kiln::kHost; }
  void* stream() const { return stream_; }

  void* allocate(std::size_t bytes) {
    if (driver_ == nullptr) return on_host_.emplace_back(bytes).data();
    void* memory = nullptr;
    cuda("cuMemAlloc_v2", &memory, bytes);
    return memory;
  }

  template <class T>
  kiln::Tensor tensor(const std::vector<T>& values, DLDataType dtype,
                      const std::vector<std::int64_t>& shape) {
    kiln::Tensor made(allocate(values.size() * sizeof(T)), device(), dtype, shape);
    write(made, values);
    return made;
  }

  template <class T>
  void write(const kiln::Tensor& tensor, const std::vector<T>& values) {
    copy(tensor.dlpack().data, values.data(), values.size() * sizeof(T));
  }

  template <class T>
  void read(const kiln::Tensor& tensor, std::vector<T>& values) {
    copy(values.data(), tensor.dlpack().data, values.size() * sizeof(T));
  }

  // Returns what replays the work that `enqueue` puts on the stream. The host just calls it again.
  std::function<void()> capture(const std::function<void()>& enqueue) {
    if (driver_ == nullptr) return enqueue;
    void* graph = nullptr;
    void* executable = nullptr;
    cuda("cuStreamBeginCapture_v2", stream_, 0);
    enqueue();
    cuda("cuStreamEndCapture", stream_, &graph);
    cuda("cuGraphInstantiateWithFlags", &executable, graph, 0ULL);
    return [this, executable] { cuda("cuGraphLaunch", executable, stream_); };
  }

 private:
  template <class... Arguments>
  void cuda(const char* name, Arguments... arguments) const {
    const auto function = reinterpret_cast<int (*)(Arguments...)>(dlsym(driver_, name));
    if (function == nullptr || function(arguments...) != 0)
      throw std::runtime_error(std::string(name) + " failed");
  }

  void copy(void* to, const void* from, std::size_t bytes) const {
    if (driver_ == nullptr) {
      std::memcpy(to, from, bytes);
      return;
    }
    cuda("cuMemcpyAsync", to, from, bytes, stream_);
    cuda("cuStreamSynchronize", stream_);
  }

  void* driver_;
  void* stream_ = nullptr;
  std::list<std::vector<std::byte>> on_host_;
};
