#pragma once

#include <memory>
#include <string_view>

namespace kiln::jit {

// An object that ORC has linked into this process. It may call the C library and nothing else.
class LinkedObject {
 public:
  // Throws std::runtime_error.
  LinkedObject(std::string_view object, const char* function_name);
  ~LinkedObject();

  void* function() const { return function_; }

 private:
  struct Session;

  std::unique_ptr<Session> session_;
  void* function_;
};

}  // namespace kiln::jit
