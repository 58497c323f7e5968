// cuBLAS, opened at run time. It uses the cuBLASLt interface, whose handle any number of threads
// can share, and which can add a bias before it rounds. A build needs none of its headers.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "runtime/cuda/driver.h"
#include "runtime/target/blas.h"

namespace kiln::runtime {

class Cublas : public Blas {
 public:
  // Throws KILN_UNAVAILABLE if there is none that the driver accepts. The program may destroy the
  // context before this, so `has_context` says whether the handle can still be released.
  Cublas(const Driver& driver, CUcontext context, std::function<bool()> has_context);
  Cublas(const Cublas&) = delete;
  Cublas& operator=(const Cublas&) = delete;
  ~Cublas() override;

  void multiply(const BlasGemm& gemm, Stream stream) const override;

 private:
  using Handle = void*;
  using Owner = std::unique_ptr<void, int (*)(Handle)>;
  using SetAttribute = int (*)(Handle, int, const void*, std::size_t);

  void check(int status, const char* action) const;
  Owner layout_of(const device::Matrix& matrix, codegen::DType dtype) const;
  Owner description_of(const BlasGemm& gemm) const;
  Owner preference_for(const BlasGemm& gemm, std::uint64_t workspace_bytes) const;

  const Driver& driver_;
  CUcontext context_;
  std::function<bool()> has_context_;
  Handle handle_ = nullptr;

  const char* (*status_name_)(int) = nullptr;
  int (*destroy_)(Handle) = nullptr;
  int (*create_layout_)(Handle*, int, std::uint64_t, std::uint64_t, std::int64_t) = nullptr;
  int (*destroy_layout_)(Handle) = nullptr;
  int (*create_description_)(Handle*, int, int) = nullptr;
  int (*destroy_description_)(Handle) = nullptr;
  SetAttribute describe_ = nullptr;
  int (*create_preference_)(Handle*) = nullptr;
  int (*destroy_preference_)(Handle) = nullptr;
  SetAttribute prefer_ = nullptr;
  int (*choose_)(Handle, Handle, Handle, Handle, Handle, Handle, Handle, int, void*,
                 int*) = nullptr;
  int (*matmul_)(Handle, Handle, const float*, const void*, Handle, const void*, Handle,
                 const float*, const void*, Handle, void*, Handle, const void*, void*, std::size_t,
                 Stream) = nullptr;
};

}  // namespace kiln::runtime
