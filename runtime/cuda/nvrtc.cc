#include "runtime/cuda/nvrtc.h"

#include <fmt/format.h>

#include <array>
#include <filesystem>
#include <optional>
#include <utility>
#include <vector>

#include "codegen/device_profile.h"
#include "runtime/cuda/toolkit.h"
#include "runtime/support/error.h"

namespace kiln::runtime {
namespace {

constexpr int kOldest = 12010;

int oldest_for(std::string_view arch) {
  const int capability = codegen::capability_of(arch);
  return capability == 110 ? 13000 : capability >= 100 ? 12080 : kOldest;
}

[[noreturn]] void refuse(std::string_view problem) {
  throw Error(
      KILN_UNAVAILABLE,
      fmt::format("{}; install one, and set CUDA_HOME to the folder that holds its lib/", problem));
}

}  // namespace

std::string text_of_cuda_version(int version) {
  return fmt::format("{}.{}", cuda_major(version), version % 1000 / 10);
}

Nvrtc Nvrtc::choose(std::string_view arch, int driver) {
  // Listed once, or a copy that was opened for another driver would move to the front.
  static const auto* const candidates = new std::vector<ToolkitFile>(list_toolkit_files("nvrtc"));
  const int needed = oldest_for(arch);
  std::optional<Nvrtc> too_old;
  std::string failure;
  for (const ToolkitFile& candidate : *candidates) {
    // A driver runs the cubins of every NVRTC up to the last of its own major version.
    if (driver != 0 && candidate.major > cuda_major(driver)) continue;
    // One that is too old gives way only to a copy that the program has brought along.
    if (too_old && !candidate.was_loaded) continue;
    try {
      Nvrtc nvrtc(SharedLibrary(std::array{candidate.file}, "one cannot be loaded"));
      if (nvrtc.version >= needed) return nvrtc;
      if (!too_old) too_old = std::move(nvrtc);
    } catch (const Error& error) {
      std::error_code absent;
      if (failure.empty() && std::filesystem::exists(candidate.file, absent))
        failure = fmt::format(" ({})", error.what());
    }
  }
  const std::string need =
      fmt::format("{} needs NVRTC {} or later", needed == kOldest ? "Kiln" : arch,
                  text_of_cuda_version(needed));
  if (too_old) {
    refuse(fmt::format("{}, but {} is {}", need, too_old->file,
                       text_of_cuda_version(too_old->version)));
  }
  if (driver != 0 && cuda_major(driver) < kCudaMajors[0]) {
    refuse(fmt::format("{}, and a driver for CUDA {} accepts only NVRTC {}.x, which is not found{}",
                       need, text_of_cuda_version(driver), cuda_major(driver), failure));
  }
  refuse(fmt::format("{} to compile a kernel, and none is found{}", need, failure));
}

Nvrtc::Nvrtc(const SharedLibrary& library) {
  decltype(&nvrtcVersion) get_version = nullptr;
  library.bind("nvrtcVersion", get_version);
  library.bind("nvrtcGetErrorString", error_string);
  library.bind("nvrtcCreateProgram", create);
  library.bind("nvrtcDestroyProgram", destroy);
  library.bind("nvrtcCompileProgram", compile);
  library.bind("nvrtcGetProgramLogSize", log_size);
  library.bind("nvrtcGetProgramLog", log);
  library.bind("nvrtcGetCUBINSize", cubin_size);
  library.bind("nvrtcGetCUBIN", cubin);
  library.bind("nvrtcGetPTXSize", ptx_size);
  library.bind("nvrtcGetPTX", ptx);
  int major = 0;
  int minor = 0;
  check(get_version(&major, &minor));
  version = 1000 * major + 10 * minor;
  file = SharedLibrary::file_of(reinterpret_cast<const void*>(get_version));
  // NVRTC opens this by name, and the copy in NVIDIA's wheels does not look beside itself.
  SharedLibrary::preload(std::filesystem::path(file).replace_filename(
      "libnvrtc-builtins.so." + text_of_cuda_version(version)));
}

void Nvrtc::check(nvrtcResult result) const {
  if (result != NVRTC_SUCCESS)
    throw Error(KILN_COMPILE_FAILED, fmt::format("NVRTC failed: {}", error_string(result)));
}

}  // namespace kiln::runtime
