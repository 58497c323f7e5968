#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "codegen/dtype.h"

namespace kiln::codegen {

struct SourceFile {
  std::string path;
  std::string text;
};

using SourceFiles = std::vector<SourceFile>;

// One kernel: a template, the constants that specialise it and the resources of a launch.
struct KernelSpec {
  std::string entry_point;
  std::string header;    // Under templates/.
  std::string instance;  // The class template that takes the constants.
  int threads = 0;
  int resident_blocks = 1;  // The compiler leaves registers for this many on a multiprocessor.
  int cluster = 1;
  int dynamic_shared_bytes = 0;
  std::size_t argument_bytes = 0;
  std::vector<std::string> declarations = {};

  // A user's kernel has its whole source in place of a template, and files of its own to include.
  std::string source = {};
  std::shared_ptr<const SourceFiles> files = nullptr;

  void set_type(std::string_view name, DType dtype);
  void set_flag(std::string_view name, bool value);
  void set_number(std::string_view name, int value);
  void set_enum(std::string_view name, std::string_view enumerator);
};

// An include, the constants and one instantiation.
std::string emit_source(const KernelSpec& spec);

// Both strings end in a NUL.
struct Header {
  std::string_view path;
  std::string_view text;
};

// The files of templates/.
std::span<const Header> embedded_headers();

// Those and any `files`, which are all that a kernel's source can include.
std::vector<Header> headers_with(const SourceFiles* files);

}  // namespace kiln::codegen
