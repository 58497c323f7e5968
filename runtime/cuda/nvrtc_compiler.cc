#include "runtime/cuda/nvrtc_compiler.h"

#include <fmt/format.h>

#include <cstdlib>
#include <utility>

#include "codegen/kernel_spec.h"
#include "runtime/cuda/driver.h"
#include "runtime/cuda/nvrtc.h"
#include "runtime/support/error.h"

namespace kiln::runtime {
namespace {

constexpr std::string_view kVariantPrefix = "nvrtc-";

Nvrtc nvrtc_for(std::string_view arch, int driver) {
  return Nvrtc::choose(arch, driver != 0 ? driver : Driver::installed_version());
}

std::string variant_of(const Nvrtc& nvrtc) {
  return fmt::format("{}{}", kVariantPrefix, text_of_cuda_version(nvrtc.version));
}

class Program {
 public:
  Program(Nvrtc nvrtc, const std::string& source, const codegen::SourceFiles* files)
      : nvrtc_(std::move(nvrtc)) {
    std::vector<const char*> texts;
    std::vector<const char*> paths;
    for (const codegen::Header& header : codegen::headers_with(files)) {
      texts.push_back(header.text.data());
      paths.push_back(header.path.data());
    }
    nvrtc_.check(nvrtc_.create(&program_, source.c_str(), "kernel.cu",
                               static_cast<int>(texts.size()), texts.data(), paths.data()));
  }
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;
  ~Program() { nvrtc_.destroy(&program_); }

  void compile(const std::vector<std::string>& flags) {
    std::vector<const char*> options = {"--ptxas-options=-v"};
    for (const std::string& flag : flags) options.push_back(flag.c_str());
    if (nvrtc_.version >= 12040) options.push_back("--minimal");  // Less to parse.
    // NVRTC's own cache initialises the driver, after which a forked child cannot use the GPU.
    if (nvrtc_.version >= 12090) options.push_back("--no-cache");
    const nvrtcResult result =
        nvrtc_.compile(program_, static_cast<int>(options.size()), options.data());
    if (result != NVRTC_SUCCESS) {
      // The architecture is the only option that a user chooses.
      const char* const advice =
          result == NVRTC_ERROR_INVALID_OPTION ? "; the architecture may need a later NVRTC" : "";
      throw Error(KILN_COMPILE_FAILED, fmt::format("NVRTC {} failed with {}{}:\n{}",
                                                   text_of_cuda_version(nvrtc_.version),
                                                   nvrtc_.error_string(result), advice, log()));
    }
  }

  Compiled cubin() const { return result(read(nvrtc_.cubin_size, nvrtc_.cubin)); }
  Compiled ptx() const { return result(read_text(nvrtc_.ptx_size, nvrtc_.ptx)); }

 private:
  using Size = nvrtcResult (*)(nvrtcProgram, std::size_t*);
  using Contents = nvrtcResult (*)(nvrtcProgram, char*);

  std::string read(Size size, Contents contents) const {
    std::size_t bytes = 0;
    nvrtc_.check(size(program_, &bytes));
    std::string result(bytes, '\0');
    if (bytes > 0) nvrtc_.check(contents(program_, result.data()));
    return result;
  }

  std::string read_text(Size size, Contents contents) const {
    std::string text = read(size, contents);
    if (text.ends_with('\0')) text.pop_back();
    return text;
  }

  std::string log() const { return read_text(nvrtc_.log_size, nvrtc_.log); }

  Compiled result(std::string binary) const {
    if (binary.empty()) throw Error(KILN_COMPILE_FAILED, "NVRTC produced no code");
    return {std::move(binary), variant_of(nvrtc_), log()};
  }

  Nvrtc nvrtc_;
  nvrtcProgram program_ = nullptr;
};

}  // namespace

// Without the last flag, NVRTC takes a lambda with template parameters for host code.
NvrtcCompiler::NvrtcCompiler(const std::string& arch, int driver)
    : arch_(arch),
      driver_(driver),
      flags_{"--gpu-architecture=" + arch, "--std=c++20", "--fmad=false",
             "--device-as-default-execution-space"} {}

// A user's kernel has its multiplications and additions fused, as nvcc would.
std::vector<std::string> NvrtcCompiler::flags_for(const codegen::SourceFiles* files) const {
  std::vector<std::string> flags = flags_;
  if (files != nullptr) std::erase(flags, "--fmad=false");
  return flags;
}

std::string NvrtcCompiler::identity() const {
  return fmt::format("nvrtc {}", fmt::join(flags_, " "));
}

std::string NvrtcCompiler::version() const try {
  return variant_of(nvrtc_for(arch_, driver_));
} catch (const Error&) {
  return "";
}

Compiled NvrtcCompiler::compile(const std::string& source,
                                const codegen::SourceFiles* files) const {
  Program program(nvrtc_for(arch_, driver_), source, files);
  program.compile(flags_for(files));
  return program.cubin();
}

Compiled NvrtcCompiler::compile_to_ptx(const std::string& source,
                                       const codegen::SourceFiles* files) const {
  Program program(nvrtc_for(arch_, driver_), source, files);
  program.compile(flags_for(files));
  return program.ptx();
}

// With no driver named, the NVRTC at hand says how late a cubin may be.
bool NvrtcCompiler::can_stand_for(std::string_view variant) const {
  int latest = driver_;
  try {
    if (latest == 0) latest = nvrtc_for(arch_, 0).version;
  } catch (const Error&) {
    latest = Driver::installed_version();
  }
  if (latest == 0 || !variant.starts_with(kVariantPrefix)) return true;
  const std::string version(variant.substr(kVariantPrefix.size()));
  return std::strtol(version.c_str(), nullptr, 10) <= cuda_major(latest);
}

std::string NvrtcCompiler::describe() {
  const Nvrtc nvrtc = nvrtc_for("", 0);
  return fmt::format("{} ({})", text_of_cuda_version(nvrtc.version), nvrtc.file);
}

}  // namespace kiln::runtime
