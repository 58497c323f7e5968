// An NVRTC that compiles nothing. A copy at 12.6/lib/libnvrtc.so.12 says that it is 12.6.
#include <dlfcn.h>

#include <cstddef>
#include <filesystem>
#include <string>

namespace {

int give_size(std::size_t* bytes) {
  *bytes = 1;
  return 0;
}

}  // namespace

// Each takes only the leading arguments that it needs.
// NOLINTBEGIN(readability-identifier-naming)
#pragma GCC visibility push(default)
extern "C" {

int nvrtcVersion(int* major, int* minor) {
  Dl_info self{};
  dladdr(reinterpret_cast<void*>(&give_size), &self);
  const std::string version =
      std::filesystem::path(self.dli_fname).parent_path().parent_path().filename();
  *major = std::stoi(version);
  *minor = std::stoi(version.substr(version.find('.') + 1));
  return 0;
}

const char* nvrtcGetErrorString() { return ""; }
int nvrtcCreateProgram() { return 0; }
int nvrtcDestroyProgram() { return 0; }
int nvrtcCompileProgram() { return 0; }
int nvrtcGetProgramLogSize(void* /*program*/, std::size_t* bytes) { return give_size(bytes); }
int nvrtcGetProgramLog() { return 0; }
int nvrtcGetCUBINSize(void* /*program*/, std::size_t* bytes) { return give_size(bytes); }
int nvrtcGetCUBIN() { return 0; }
int nvrtcGetPTXSize(void* /*program*/, std::size_t* bytes) { return give_size(bytes); }
int nvrtcGetPTX() { return 0; }
}
#pragma GCC visibility pop
// NOLINTEND(readability-identifier-naming)
