// Finds and opens an NVRTC.
#pragma once

#include <nvrtc.h>

#include <string>
#include <string_view>

#include "runtime/support/shared_library.h"

namespace kiln::runtime {

// Versions are in CUDA's form, where 12040 is 12.4.
constexpr int cuda_major(int version) { return version / 1000; }
std::string text_of_cuda_version(int version);

struct Nvrtc {
  // The first that `driver` accepts, or the first of all if that is 0. Throws KILN_UNAVAILABLE if
  // there is none, or if it is too old for Kiln or for `arch`.
  static Nvrtc choose(std::string_view arch, int driver);

  explicit Nvrtc(const SharedLibrary& library);

  // Throws KILN_COMPILE_FAILED unless `result` is success.
  void check(nvrtcResult result) const;

  int version = 0;
  std::string file;
  decltype(&nvrtcGetErrorString) error_string = nullptr;
  decltype(&nvrtcCreateProgram) create = nullptr;
  decltype(&nvrtcDestroyProgram) destroy = nullptr;
  decltype(&nvrtcCompileProgram) compile = nullptr;
  decltype(&nvrtcGetProgramLogSize) log_size = nullptr;
  decltype(&nvrtcGetProgramLog) log = nullptr;
  decltype(&nvrtcGetCUBINSize) cubin_size = nullptr;
  decltype(&nvrtcGetCUBIN) cubin = nullptr;
  decltype(&nvrtcGetPTXSize) ptx_size = nullptr;
  decltype(&nvrtcGetPTX) ptx = nullptr;
};

}  // namespace kiln::runtime
