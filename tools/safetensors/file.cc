#include "tools/safetensors/file.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdint>
#include <stdexcept>
#include <system_error>

namespace kiln::safetensors {
namespace {

constexpr std::size_t kPieceBytes = std::size_t{32} << 20;

void for_each_piece(std::size_t bytes, const Transfer& visit) {
  std::vector<char> buffer(std::min(bytes, kPieceBytes));
  for (std::size_t offset = 0; offset < bytes; offset += kPieceBytes) {
    visit(offset, std::span(buffer).first(std::min(kPieceBytes, bytes - offset)));
  }
}

std::size_t header_length(const runtime::InputFile& file) {
  if (file.size() < kLengthBytes) {
    throw std::invalid_argument(fmt::format("it has {} bytes, too few for a header", file.size()));
  }
  std::uint64_t length = 0;
  file.read(0, &length, kLengthBytes);
  if (length > kMaxHeaderBytes) {
    throw std::invalid_argument(fmt::format("its header claims {} bytes, and the limit is {} MiB",
                                            length, kMaxHeaderBytes >> 20));
  }
  if (length > file.size() - kLengthBytes) {
    throw std::invalid_argument(
        fmt::format("its header claims {} bytes, but the file has only {}; it may be truncated",
                    length, file.size()));
  }
  return length;
}

}  // namespace

Reader::Reader(const std::filesystem::path& path) try : file_(path) {
  const std::size_t length = header_length(file_);
  data_start_ = kLengthBytes + length;
  header_ = parse_header(file_.read(kLengthBytes, length), file_.size() - data_start_);
} catch (const std::invalid_argument& fault) {
  throw std::invalid_argument(
      fmt::format("{} is not a valid safetensors file: {}", path.string(), fault.what()));
} catch (const std::system_error& fault) {
  throw std::invalid_argument(fault.what());
}

void Reader::read(const Entry& entry, const Transfer& take) const {
  for_each_piece(entry.end - entry.begin, [&](std::size_t offset, std::span<char> piece) {
    file_.read(data_start_ + entry.begin + offset, piece.data(), piece.size());
    take(offset, piece);
  });
}

void write(const std::filesystem::path& path, std::vector<Source> tensors) {
  // Widest types first, which leaves every tensor aligned for readers that map the file.
  std::ranges::stable_sort(tensors, std::greater(),
                           [](const Source& tensor) { return tensor.dtype.bits; });
  Header header;
  std::size_t end = 0;
  for (const Source& tensor : tensors) {
    header[tensor.name] = {from_dlpack(tensor.dtype), tensor.shape, end, end + tensor.bytes};
    end += tensor.bytes;
  }
  runtime::AtomicFile file(path);
  file.write(encode_header(header));
  for (const Source& tensor : tensors) {
    for_each_piece(tensor.bytes, [&](std::size_t offset, std::span<char> piece) {
      tensor.fill(offset, piece);
      file.write({piece.data(), piece.size()});
    });
  }
  file.commit();
}

}  // namespace kiln::safetensors
