#include <gmock/gmock.h>

#include <algorithm>
#include <fstream>
#include <stdexcept>

#include "tools/safetensors/file.h"

namespace kiln::safetensors {
namespace {

using testing::HasSubstr;

std::string length_field(std::uint64_t length) {
  return {reinterpret_cast<const char*>(&length), sizeof length};
}
std::string file_with(const std::string& header, std::size_t data_bytes) {
  return length_field(header.size()) + header + std::string(data_bytes, 'x');
}

std::string tensor(const std::string& shape, const std::string& offsets,
                   const std::string& name = "a") {
  return '"' + name + R"(": {"dtype": "F32", "shape": )" + shape + R"(, "data_offsets": )" +
         offsets + "}";
}

class Safetensors : public testing::Test {
 protected:
  Reader open(const std::string& bytes) const {
    std::ofstream(path, std::ios::binary) << bytes;
    return Reader(path);
  }

  void expect_refusal(const std::string& bytes, const std::string& message) const {
    EXPECT_THAT([&] { open(bytes); }, testing::ThrowsMessage<std::invalid_argument>(testing::AllOf(
                                          HasSubstr(path.string()), HasSubstr(message))));
  }

  const runtime::TemporaryDirectory folder;
  const std::filesystem::path path = folder.path() / "file.safetensors";
};

TEST_F(Safetensors, WhatIsWrittenIsReadBack) {
  const auto letters = [](char letter) {
    return [letter](std::size_t, std::span<char> piece) { std::ranges::fill(piece, letter); };
  };
  write(path, {{"odd", {kDLBfloat, 16, 1}, {3}, 6, letters('o')},
               {"empty", {kDLFloat, 32, 1}, {0, 5}, 0, letters('e')},
               {"scalar", {kDLInt, 64, 1}, {}, 8, letters('s')}});
  const Reader reader(path);
  EXPECT_EQ(reader.header().at("odd").dtype, "BF16");
  EXPECT_THAT(reader.header().at("empty").shape, testing::ElementsAre(0, 5));
  EXPECT_EQ(reader.header().at("scalar").begin % 8, 0);
  std::string data;
  for (const auto& [name, entry] : reader.header()) {
    reader.read(entry, [&](std::size_t, std::span<char> piece) {
      data.append(piece.begin(), piece.end());
    });
  }
  EXPECT_EQ(data, "oooooossssssss");
}

TEST_F(Safetensors, AFailedWriteLeavesTheOldFileAndNothingElse) {
  std::ofstream(path) << "old";
  EXPECT_THROW(
      write(path, {{"a",
                    {kDLFloat, 32, 1},
                    {1},
                    4,
                    [](std::size_t, std::span<char>) { throw std::runtime_error("lost"); }}}),
      std::runtime_error);
  EXPECT_EQ(std::filesystem::file_size(path), 3);
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 1);
}

TEST_F(Safetensors, MetadataPaddingAndUnknownTypesAreAccepted) {
  const std::string header =
      R"({"__metadata__": {"note": "[[[[ \" {{{{"}, "q": {"dtype": "F4", "shape": [2], "data_offsets": [4, 5]}, )" +
      tensor("[]", "[0, 4]") + "}   ";
  EXPECT_EQ(open(file_with(header, 5)).header().size(), 2);
}

TEST_F(Safetensors, DamagedFilesAreRefused) {
  expect_refusal("", "too few for a header");
  expect_refusal(length_field(100) + "{}", "truncated");
  expect_refusal(file_with("{\"a\": ", 0), "not valid JSON");
  expect_refusal(file_with("[]", 0), "must be a JSON object");
  expect_refusal(file_with(R"({"a": 1})", 0), "tensor 'a' must have \"dtype\"");
  expect_refusal(file_with("{" + tensor("[2]", "[0, 8]") + "}", 7), "truncated");
  expect_refusal(file_with("{" + tensor("[2]", "[0, 8]") + "}", 9), "belong to no tensor");
  expect_refusal(file_with("{" + tensor("[3]", "[0, 8]") + "}", 8), "not the size of F32 [3]");
  expect_refusal(file_with("{" + tensor("[-2]", "[0, 8]") + "}", 8), "\"shape\"");
  expect_refusal(file_with("{" + tensor("[2.0]", "[0, 8]") + "}", 8), "\"shape\"");
  expect_refusal(file_with("{" + tensor("[2]", "[8, 0]") + "}", 8), "a start and an end");
  expect_refusal(file_with("{" + tensor("[1]", "[4, 8]") + "}", 8), "follows a gap");
  expect_refusal(
      file_with("{" + tensor("[2]", "[0, 8]") + "," + tensor("[1]", "[4, 8]", "b") + "}", 8),
      "'b' overlaps");
}

TEST_F(Safetensors, SizesPastTheLimitsAreRefused) {
  expect_refusal(length_field(~std::uint64_t{0}) + "{}", "the limit is 16 MiB");
  expect_refusal(file_with(std::string(kMaxHeaderBytes + 1, ' '), 0), "the limit is 16 MiB");
  expect_refusal(file_with(std::string(100000, '['), 0), "nests more than 3 deep");
  // The product wraps round to 8 in 64 bits.
  expect_refusal(file_with("{" + tensor("[4611686018427387906]", "[0, 8]") + "}", 8),
                 "not the size of");
}

TEST_F(Safetensors, WhatIsNotAFileIsRefused) {
  EXPECT_THAT([&] { Reader reader(path); },
              testing::ThrowsMessage<std::invalid_argument>(HasSubstr("No such file")));
  EXPECT_THAT([&] { Reader reader(folder.path()); },
              testing::ThrowsMessage<std::invalid_argument>(HasSubstr("directory")));
}

}  // namespace
}  // namespace kiln::safetensors
