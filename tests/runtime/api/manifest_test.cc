// Reading manifests and GPU profiles.
#include "runtime/prewarm/manifest.h"

#include <fmt/format.h>
#include <gmock/gmock.h>
#include <sys/resource.h>

#include <numeric>

#include "codegen/row_bucket.h"
#include "runtime/prewarm/profiles.h"
#include "runtime/support/text.h"
#include "tests/support/processes.h"
#include "tests/support/scratch.h"

namespace kiln::runtime {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr std::size_t kBuckets = codegen::RowBucket::kSizes.size();

Manifest from_file(const std::string& text) {
  const test::Scratch scratch;
  scratch.write("m.jsonl", text);
  return read_manifest(scratch.path("m.jsonl"));
}

std::vector<std::string> problems_in(const std::string& text) {
  std::vector<std::string> lines;
  for (const auto& item : from_file(text).items) lines.push_back(item.problem.manifest_line());
  return lines;
}

std::string entry(const std::string& fields) {
  return R"({"op": "cross_entropy", )" + fields + "}";
}

void expect_refusal(const std::string& text, const std::string& message) {
  EXPECT_THAT([&] { from_file(text); }, ThrowsMessage<std::invalid_argument>(HasSubstr(message)));
}

TEST(Manifest, ListsAndOmittedRowsExpandToEveryCombination) {
  const auto problems = problems_in(
      entry(R"("classes": [32000, 128256], "dtype": ["bf16", "fp16"], "grad": [false, true])"));
  EXPECT_EQ(problems.size(), 8 * kBuckets);
  EXPECT_EQ(std::set(problems.begin(), problems.end()).size(), 8);
  EXPECT_EQ(problems_in(entry(R"("classes": 10, "rows": [1, 4096])")).size(), 2);
}

TEST(Manifest, IsReadAsPeopleSaveIt) {
  const std::string a = entry(R"("classes": 10)");
  const std::string b = entry(R"("classes": 20, "softcap": true)");
  const std::string plain = a + "\r\n" + b;
  std::string utf16 = "\xff\xfe";
  std::string big_endian = "\xfe\xff";
  for (const char c : plain) {
    utf16 += {c, '\0'};
    big_endian += {'\0', c};
  }
  const std::vector<std::string> texts = {
      "\xef\xbb\xbf" + a + "\r\n\r\n  \t\r\n" + b + "\r\n\r\n",
      a + "\r" + b,
      utf16,
      big_endian,
      "[\n" + a + ",\n" + b + "\n]\n",
      "[" + a + "]\n" + b,
      entry("\n\"version\": 1,\n\"classes\": \"10\", \"weight\": null\n") +
          entry(R"("classes": 2e1, "softcap": 30.0)")};
  for (const std::string& text : texts) EXPECT_EQ(problems_in(text), problems_in(plain)) << text;
  for (const std::string dtype : {"BF16", "bfloat16", "torch.bfloat16"}) {
    EXPECT_EQ(problems_in(entry(R"("classes": 10, "dtype": ")" + dtype + '"')), problems_in(a));
  }
}

std::string bytes_of(std::u16string_view text) {
  return {reinterpret_cast<const char*>(text.data()), 2 * text.size()};
}

TEST(Manifest, Utf16IsConvertedAndNeverGuessed) {
  expect_refusal(bytes_of(u"\ufeff{\"op\": \"\u20ac\U0001f525\"}"),
                 "unknown operator '\u20ac\U0001f525'");
  expect_refusal(bytes_of(u"\ufeff[\xd800]"), "m.jsonl: it is not valid UTF-16 at byte 5");
  expect_refusal(bytes_of(u"\ufeff[]") + "\n", "not valid UTF-16 at byte 7");
  expect_refusal(bytes_of(u"[]"), "UTF-16 with a byte order mark");
}

TEST(Manifest, EachItemKnowsTheLineThatItsEntryStartsOn) {
  const std::string one = entry("\"classes\": 10,\n\"rows\": 1");
  const Manifest manifest = from_file(fmt::format("\r\n{0}\r\n\r\n[{0},\r{0}]", one));
  std::vector<int> lines;
  lines.reserve(manifest.items.size());
  for (const auto& item : manifest.items) lines.push_back(item.line);
  EXPECT_THAT(lines, ElementsAre(2, 5, 7));
}

TEST(Manifest, AnErrorHasItsLineAndCause) {
  const std::string good = entry(R"("classes": 10)") + "\n\n";
  const auto expect = [&](const std::string& text, const std::string& message) {
    expect_refusal(good + text + "\n" + good, "m.jsonl, line 3: " + message);
  };
  expect(entry(R"("clases": 1)"),
         "cross_entropy: unknown field 'clases'; the nearest is 'classes'");
  expect(R"({"op": "cross-entropy"})",
         "unknown operator 'cross-entropy'; the nearest is 'cross_entropy'");
  expect(R"({"classes": 10})", R"(there is no "op")");
  expect(entry(R"("dtype": "bf16")"), "cross_entropy: classes must be given");
  expect(entry(R"("classes": 10.5)"), "cross_entropy: classes is '10.5'");
  expect(entry(R"("classes": [])"), "'classes' is an empty list");
  expect(entry(R"("classes": 1, "classes": 2)"), "'classes' is given twice");
  expect(entry(R"("version": 3, "shape": 1)"), "version is '3', but must be at most 2");
  expect(R"({"op": "cross_entropy", "classes": 10)", "not valid JSON");
  expect_refusal(entry("\n\n\"classes\": NaN"), "(noticed on line 3)");
  expect("op,classes", "not valid JSON");
  expect("12", "found '12' where an object");
  expect_refusal("\n \n", "has no entries");
  expect_refusal("[]", "has no entries");
  EXPECT_THAT([] { read_manifest("/absent.jsonl"); },
              ThrowsMessage<std::invalid_argument>(HasSubstr("manifest /absent.jsonl: No such")));
}

TEST(Manifest, EveryLineIsCheckedBeforeAnyIsExpanded) {
  const std::string bad_later = entry(R"("classes": [8, 0])");
  expect_refusal(bad_later, "line 1: cross_entropy: classes");
  expect_refusal(bad_later + "\n" + R"({"op": "nope"})", "line 2: unknown operator");
}

TEST(Manifest, HugeExpansionAndDeepNestingAreRefused) {
  std::vector<int> numbers(1000);
  std::iota(numbers.begin(), numbers.end(), 1);
  const std::string list = fmt::format("[{}]", fmt::join(numbers, ","));
  std::string fields = R"("classes": )" + list;
  for (const char* name : {"rows", "softcap", "z_loss", "top_k", "divisor", "temperature"})
    fields += fmt::format(R"(, "{}": {})", name, list);
  expect_refusal(entry(fields), "line 1: the manifest expands to more than the limit of 10000");

  std::string many_lines;
  for (int line = 0; line < 11; ++line)
    many_lines += entry(R"("rows": 1, "classes": )" + list) + "\n";
  expect_refusal(many_lines, "line 11: the manifest expands");

  const std::string deep(1'000'000, '[');
  expect_refusal(deep, "nests too deeply");
  expect_refusal(entry(R"("classes": )" + deep), "nests too deeply");
  expect_refusal(entry(R"("classes": {"a": 1})"), "nests too deeply");
  expect_refusal(std::string(kMaxTextBytes + 1, ' '), "larger than the limit of 16 MiB");
}

TEST(Manifest, WhatEachCombinationWouldCopyIsRefusedBeforeItIsCopied) {
  std::vector<int> numbers(2000);
  std::iota(numbers.begin(), numbers.end(), 1);
  const std::string classes = fmt::format(R"("classes": [{}])", fmt::join(numbers, ","));
  std::string unknown;
  for (int field = 0; field < 5000; ++field) unknown += fmt::format(R"(, "f{}": 1)", field);
  const std::string long_number = R"(, "softcap": "1.)" + std::string(100'000, '0') + '"';
  // A child starts with a peak of its own.
  EXPECT_TRUE(test::Child([&] {
                const auto peak_mib = [] {
                  rusage usage{};
                  getrusage(RUSAGE_SELF, &usage);
                  return usage.ru_maxrss / 1024;
                };
                const auto before = peak_mib();
                expect_refusal(entry(classes + unknown), "unknown field 'f0'");
                expect_refusal(entry(classes + long_number), "more than the limit of 16 MiB");
                EXPECT_LT(peak_mib() - before, 200);
              }).succeeds());
}

std::vector<codegen::Settings> profiles_in(const std::string& text) {
  std::vector<codegen::Settings> profiles;
  for (const auto& model : profiles_of({}, std::array{text}))
    profiles.push_back(settings_of(model.profile));
  return profiles;
}

// Users keep their profiles, so this text must be readable for good.
TEST(Profile, ReadsTheFirstFormat) {
  const std::string text =
      R"({"version":1,"name":"H100 PCIe","arch":"sm_90a","multiprocessors":114,)"
      R"("shared_bytes_per_block":232448,"max_cluster":16,"overlaps_launches":true})";
  const codegen::DeviceProfile profile = codegen::profile_for_gpu(90, 114, 232448);
  EXPECT_EQ(encode_profile("H100 PCIe", profile), text);
  const codegen::Settings expected = settings_of(profile);
  EXPECT_THAT(profiles_in(text), ElementsAre(expected));
  EXPECT_THAT(profiles_in(R"({"version": "0.1.0", "gpus": [)" + text + "," + text + "]}"),
              ElementsAre(expected, expected));
  EXPECT_THAT(profiles_in(R"({"arch": "sm_90", "multiprocessors": 114.0})"), ElementsAre(expected));
}

TEST(Profile, ALaterMinorVersionTakesTheArchitectureThatServesItUnlessItIsATegra) {
  for (const auto& [capability, arch] : std::map<int, std::string>{
           {87, "sm_87"}, {88, "sm_86"}, {103, "sm_100"}, {110, "sm_110"}, {121, "sm_120"}}) {
    EXPECT_EQ(codegen::profile_for_gpu(capability, 1, 1).arch, arch);
    EXPECT_EQ(codegen::profile_for_arch(fmt::format("sm_{}", capability)).arch, arch);
    EXPECT_EQ(profiles_in(fmt::format(R"({{"arch": "sm_{}"}})", capability)).at(0).at("arch"),
              arch);
  }
  for (const int alone : {91, 101, 130})
    EXPECT_EQ(codegen::profile_for_gpu(alone, 1, 1).arch, fmt::format("sm_{}", alone));
}

TEST(Profile, AnErrorNamesItsCause) {
  const auto expect = [](const std::string& text, const std::string& message) {
    EXPECT_THAT([&] { profiles_in(text); },
                ThrowsMessage<std::invalid_argument>(HasSubstr(message)));
  };
  expect(R"({"gpus": []})", "lists no GPU");
  expect(
      fmt::format("[{}]", fmt::join(std::vector<std::string>(1025, R"({"arch": "sm_80"})"), ",")),
      "limit of 1024 GPUs");
  expect(R"({"gpus": [1]})", "must be the output of `kiln info --json`");
  expect(R"({"version": 2, "arch": "sm_80"})", "version is '2'");
  expect(R"({"arch": "sm_80", "driver": "CUDA 11.8"})", "driver is 'CUDA 11.8'");
  expect(R"({"driver": "580.65.06", "gpus": [{"arch": "sm_80"}]})", "driver is '580.65.06'");
  expect(R"({"arch": "sm_80 -DX"})", "arch is 'sm_80 -DX'");
  expect(R"({"arch": "sm_130"})", "multiprocessors is '0'");
  expect(R"({"arch": "sm_90a", "max_cluster": 3})", "max_cluster is '3'");
  expect(R"({"arch": "sm_80", "multiprocesors": 1})", "the nearest is 'multiprocessors'");
}

}  // namespace
}  // namespace kiln::runtime
