// What an entry holds, and what its key covers.
#include "runtime/cache/entry.h"

#include <gtest/gtest.h>

#include <vector>

#include "runtime/cache/source_digest.h"

namespace kiln::runtime {
namespace {

using namespace std::string_literals;

const Entry kEntry = {"0123456789abcdef0123456789abcdef", "kiln_empty for sm_80", "\0code\n\xff"s};

// Users keep their caches, so these bytes must be readable for good.
TEST(Entry, ReadsTheFirstFormat) {
  const std::string bytes =
      "KILN-KERNEL\nbc846c61c884cddc236388f52c7afa60\n1\n0123456789abcdef0123456789abcdef\n"
      "kiln_empty for sm_80\n\0code\n\xff"s;
  EXPECT_EQ(decode_entry(bytes), kEntry);
  EXPECT_EQ(encode_entry(kEntry), bytes);
}

TEST(Entry, DetectsEveryTruncationAndEveryFlippedBit) {
  const std::string bytes = encode_entry(kEntry);
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    EXPECT_THROW(decode_entry(bytes.substr(0, i)), BadEntry);
    for (int bit = 0; bit < 8; ++bit) {
      std::string altered = bytes;
      altered[i] = static_cast<char>(altered[i] ^ (1 << bit));
      EXPECT_THROW(decode_entry(altered), BadEntry);
    }
  }
  EXPECT_THROW(decode_entry(bytes + "x"), BadEntry);
}

TEST(Entry, TellsALaterFormatFromDamage) {
  const std::string rest = "2\nanything";
  EXPECT_THROW(decode_entry("KILN-KERNEL\n" + Digest::of({rest}).hex() + "\n" + rest), LaterFormat);
}

Digest digest_of_source(std::string_view source, std::span<const codegen::Header> headers = {},
                        bool is_host = false) {
  return SourceDigests(headers, is_host).of(source);
}

bool key_covers(std::string_view source, std::size_t header) {
  std::vector<codegen::Header> headers = {
      {"a.cuh", "#pragma once\n#ifdef X\n  #  include \"b.cuh\"\n#endif\n"},
      {"b.cuh", "#include \"a.cuh\"\n"},
      {"c.cuh", "int c;"}};
  const Digest before = digest_of_source(source, headers);
  const std::string changed = std::string(headers[header].text) + "int more;";
  headers[header].text = changed;
  return digest_of_source(source, headers) != before;
}

TEST(Key, IgnoresCommentsAndWhiteSpaceButNoCode) {
  const Digest plain = digest_of_source("#define A 1'000\nint a = A;");
  for (const char* same : {"// Why.\n#define A 1'000  // So.\n\nint a =\n    A;  // It's so.\n",
                           "#define A \\\n  1'000\nint/* one\n two */a = A;"})
    EXPECT_EQ(digest_of_source(same), plain) << same;
  for (const char* other : {"#define A 1'000 int a = A;", "#define A 1'000\ninta = A;"})
    EXPECT_NE(digest_of_source(other), plain) << other;
  for (const std::string start : {R"(asm("// )", R"(asm("\" /* )", R"(f('"', "// )", "R\"(\n// "}) {
    EXPECT_NE(digest_of_source(start + "a\");"), digest_of_source(start + "b\");")) << start;
  }
  EXPECT_NE(digest_of_source(R"(asm("a  b");)"), digest_of_source(R"(asm("a b");)"));
}

TEST(Key, OfOneTargetIgnoresTheOthersCode) {
  const auto source = [](const std::string& host, const std::string& gpu) {
    return "#ifdef KILN_HOST\n#if X\n#else\n#endif\n" + host + "\n#else\n" + gpu + "\n#endif\n";
  };
  for (const bool is_host : {false, true}) {
    const auto digest = [&](const std::string& text) {
      return digest_of_source(text, {}, is_host);
    };
    EXPECT_EQ(digest(source("a", "b")) == digest(source("c", "b")), !is_host);
    EXPECT_EQ(digest(source("a", "b")) == digest(source("a", "c")), is_host);
    EXPECT_NE(digest(source("a", "b") + "c"), digest(source("a", "b") + "d"));
  }
}

TEST(Key, NoGpuKernelReachesTheHostsMirror) {
  std::vector<codegen::Header> changed(codegen::embedded_headers().begin(),
                                       codegen::embedded_headers().end());
  const auto is_mirror = [](const codegen::Header& header) {
    return header.path.starts_with("templates/host/");
  };
  for (codegen::Header& header : changed) header.text = is_mirror(header) ? "int a;" : header.text;
  const SourceDigests gpu(changed, /*is_host=*/false);
  for (const codegen::Header& header : changed) {
    if (is_mirror(header)) continue;
    EXPECT_EQ(gpu.of(header.text), SourceDigests::for_arch("sm_90a").of(header.text))
        << header.path;
  }
  const char* const primitives = "#include \"templates/primitives.cuh\"";
  EXPECT_NE(digest_of_source(primitives, changed, true),
            SourceDigests::for_arch("host").of(primitives));
}

TEST(Key, CoversTheHeadersThatTheSourceReaches) {
  EXPECT_TRUE(key_covers("#include \"a.cuh\"\n", 0));
  EXPECT_TRUE(key_covers("#include \"a.cuh\"\n", 1));
  EXPECT_FALSE(key_covers("#include \"a.cuh\"\n", 2));
}

TEST(Key, CoversEveryHeaderIfAnIncludeIsUnusual) {
  for (const char* source : {"#include HEADER\n", "#include <a.cuh>\n", "#include \"./a.cuh\"\n",
                             "#include\"a.cuh\"", "#include \""}) {
    EXPECT_TRUE(key_covers(source, 2)) << source;
  }
}

TEST(Key, NoTemplateHasAnUnusualInclude) {
  std::vector<codegen::Header> headers(codegen::embedded_headers().begin(),
                                       codegen::embedded_headers().end());
  headers.push_back({"unrelated.cuh", "one"});
  for (const codegen::Header& header : codegen::embedded_headers()) {
    const Digest before = digest_of_source(header.text, headers);
    headers.back().text = headers.back().text == "one" ? "two" : "one";
    EXPECT_EQ(digest_of_source(header.text, headers), before) << header.path;
  }
}

}  // namespace
}  // namespace kiln::runtime
