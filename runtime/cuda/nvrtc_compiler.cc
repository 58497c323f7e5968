#include "runtime/cuda/nvrtc_compiler.h"

#include <fmt/format.h>
#include <nvrtc.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <memory>

#include "codegen/kernel_spec.h"
#include "runtime/support/error.h"
#include "runtime/support/shared_library.h"

namespace kiln::runtime {
namespace {

// A copy that is in the process comes first, since whoever loaded it matched it to the driver.
std::vector<std::string> candidate_files() {
  std::vector<std::string> folders = {""};
  if (const char* home = std::getenv("CUDA_HOME")) {
    folders.push_back(fmt::format("{}/lib64/", home));
    folders.push_back(fmt::format("{}/lib/", home));
  }
  folders.emplace_back("/usr/local/cuda/lib64/");
  std::vector<std::string> files;
  for (const std::string& folder : folders) {
    files.push_back(folder + "libnvrtc.so.13");
    files.push_back(folder + "libnvrtc.so.12");
  }
  std::ranges::stable_partition(files, SharedLibrary::is_loaded);
  return files;
}

struct Nvrtc {
  static const Nvrtc& get() {
    static const Nvrtc nvrtc;
    return nvrtc;
  }

  Nvrtc() {
    const SharedLibrary library(candidate_files(),
                                "NVRTC 12 or 13 is needed to compile a kernel; install it, and set "
                                "CUDA_HOME or LD_LIBRARY_PATH to where it is");
    library.bind("nvrtcVersion", version);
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
    check(version(&major, &minor));
    // NVRTC opens this by name, and the copy in NVIDIA's wheels does not look beside itself.
    SharedLibrary::preload(std::filesystem::path(file()).replace_filename(
        fmt::format("libnvrtc-builtins.so.{}.{}", major, minor)));
  }

  std::string file() const {
    return SharedLibrary::file_of(reinterpret_cast<const void*>(version));
  }

  void check(nvrtcResult result) const {
    if (result != NVRTC_SUCCESS) {
      throw Error(KILN_COMPILE_FAILED, fmt::format("NVRTC failed: {}", error_string(result)));
    }
  }

  bool at_least(int wanted_major, int wanted_minor) const {
    return std::pair(major, minor) >= std::pair(wanted_major, wanted_minor);
  }

  int major = 0;
  int minor = 0;
  decltype(&nvrtcVersion) version = nullptr;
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

class Program {
 public:
  explicit Program(const std::string& source) {
    std::vector<const char*> texts;
    std::vector<const char*> paths;
    for (const codegen::Header& header : codegen::embedded_headers()) {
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
    if (nvrtc_.at_least(12, 4)) options.push_back("--minimal");  // Less to parse.
    // NVRTC's own cache initialises the driver, after which a forked child cannot use the GPU.
    if (nvrtc_.at_least(12, 9)) options.push_back("--no-cache");
    const nvrtcResult result =
        nvrtc_.compile(program_, static_cast<int>(options.size()), options.data());
    if (result != NVRTC_SUCCESS) {
      throw Error(KILN_COMPILE_FAILED,
                  fmt::format("NVRTC {}.{} failed with {}:\n{}", nvrtc_.major, nvrtc_.minor,
                              nvrtc_.error_string(result), log()));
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
    return {std::move(binary), fmt::format("nvrtc-{}.{}", nvrtc_.major, nvrtc_.minor), log()};
  }

  const Nvrtc& nvrtc_ = Nvrtc::get();
  nvrtcProgram program_ = nullptr;
};

}  // namespace

// Without the last flag, NVRTC takes a lambda with template parameters for host code.
NvrtcCompiler::NvrtcCompiler(const std::string& arch)
    : flags_{"--gpu-architecture=" + arch, "--std=c++20", "--fmad=false",
             "--device-as-default-execution-space"} {}

std::string NvrtcCompiler::identity() const {
  return fmt::format("nvrtc {}", fmt::join(flags_, " "));
}

Compiled NvrtcCompiler::compile(const std::string& source) const {
  Program program(source);
  program.compile(flags_);
  return program.cubin();
}

Compiled NvrtcCompiler::compile_to_ptx(const std::string& source) const {
  Program program(source);
  program.compile(flags_);
  return program.ptx();
}

std::string NvrtcCompiler::describe() {
  const Nvrtc& nvrtc = Nvrtc::get();
  return fmt::format("{}.{} ({})", nvrtc.major, nvrtc.minor, nvrtc.file());
}

}  // namespace kiln::runtime
