// Reading and writing safetensors files in pieces, so that no tensor is whole in host memory.
#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "runtime/support/files.h"
#include "tools/safetensors/header.h"

namespace kiln::safetensors {

// Takes or fills the piece of a tensor that starts `offset` bytes into it.
using Transfer = std::function<void(std::size_t offset, std::span<char> piece)>;

class Reader {
 public:
  // Throws std::invalid_argument, which names the file, if it is unreadable or damaged.
  explicit Reader(const std::filesystem::path& path);

  const Header& header() const { return header_; }
  void read(const Entry& entry, const Transfer& take) const;

 private:
  runtime::InputFile file_;
  std::size_t data_start_ = 0;
  Header header_;
};

struct Source {
  std::string name;
  DLDataType dtype;
  std::vector<std::int64_t> shape;
  std::size_t bytes;
  Transfer fill;
};

// The file appears whole or not at all.
void write(const std::filesystem::path& path, std::vector<Source> tensors);

}  // namespace kiln::safetensors
