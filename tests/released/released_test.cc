// What users have stored with a release opens whole in every later one.
#include <gmock/gmock.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <set>
#include <sstream>
#include <vector>

#include "runtime/cache/cache_directory.h"
#include "runtime/cache/recipe.h"
#include "runtime/cuda/nvrtc_compiler.h"
#include "runtime/custom/reader.h"
#include "runtime/prewarm/manifest.h"
#include "runtime/prewarm/profiles.h"
#include "runtime/tuning/table_file.h"
#include "tests/support/scratch.h"

namespace kiln::test {
namespace {

namespace fs = std::filesystem;
using namespace runtime;
using nlohmann::json;

std::string sample(const char* name) { return fs::absolute("tests/released") / name; }

class Released : public testing::Test, protected Scratch {
 protected:
  const codegen::DeviceProfile h100 = codegen::profile_for_gpu(90, 132, 232448);
};

TEST_F(Released, EveryLineOfAManifestPlans) {
  for (const char* name : {"manifest-recorded.jsonl", "manifest-torch.jsonl",
                           "manifest-written.jsonl", "manifest-2.jsonl"}) {
    std::set<int> lines;
    for (const Manifest::Item& item : read_manifest(sample(name)).items) {
      lines.insert(item.line);
      for (const codegen::AnyProblem& part : item.problem.parts_and_companions())
        EXPECT_FALSE(part.plan(h100, {}).launches.empty()) << name << ", line " << item.line;
    }
    EXPECT_EQ(lines.size(), std::ranges::count(read(sample(name)), '\n')) << name;
  }
}

TEST_F(Released, ARecordedLineStillNamesTheProblemThatRecordedIt) {
  std::istringstream manifest(read(sample("manifest-recorded.jsonl")));
  for (std::string line; std::getline(manifest, line);) {
    std::vector<json> recorded;
    for (const codegen::AnyProblem& part : read_manifest(line).items.at(0).problem.parts())
      recorded.push_back(json::parse(part.manifest_line()));
    json released = json::parse(line);
    released["version"] = codegen::kManifestVersion;
    EXPECT_THAT(recorded, testing::Contains(released));
  }
}

TEST_F(Released, AGpuProfileGivesEachGpuAndTheDriver) {
  const auto models = profiles_of({}, std::array{sample("gpu-profile.json")});
  EXPECT_EQ(models.size(), 2);
  for (const codegen::DeviceModel& model : models) {
    EXPECT_TRUE(is_same_model(model, {"NVIDIA H100 80GB HBM3", h100}));
    EXPECT_EQ(model.driver, 12040);
  }
}

TEST_F(Released, EveryEntryOfATuningTableSurvivesARewriteEvenIfStale) {
  for (const char* name : {"tuning-host.json", "tuning-h100.json", "tuning-2.json"}) {
    const std::string text = read(sample(name));
    const json released = json::parse(text);
    write(name, text);
    EXPECT_EQ(read_results(path(name)).size(), released["entries"].size());
    add_to_table(path(name), {});
    EXPECT_EQ(json::parse(read(name))["entries"], released["entries"]);
  }
}

TEST_F(Released, ACustomOperatorPlansTheProblemThatWasTunedForIt) {
  Catalog catalog({});
  catalog.add(read_operator(sample("operator"), nullptr));
  int found = 0;
  for (const json table = json::parse(read(sample("tuning-2.json")));
       const json& entry : table["entries"]) {
    if (entry["problem"]["op"] != "l2_normalize") continue;
    const Manifest manifest = read_manifest(entry["example"].dump(), catalog);
    EXPECT_FALSE(manifest.items.at(0).problem.parts().at(0).plan(h100, {}).launches.empty());
    ++found;
  }
  EXPECT_EQ(found, 1);
}

TEST_F(Released, ACacheEntryIsReadButNeverTakenForAKernelWhoseSourceHasChanged) {
  const std::string bytes = read(sample("scale.kernel"));
  const Entry entry = decode_entry(bytes);
  EXPECT_THAT(entry.binary, testing::StartsWith("\177ELF"));
  const CacheDirectory cache(path("cache"));
  cache.write(entry, "nvrtc-13.0");
  const fs::path file = cache.variants(entry.key).at(0);
  EXPECT_EQ(read(file), bytes);
  EXPECT_EQ(cache.read(file), entry);

  const NvrtcCompiler compiler(h100.arch);
  const codegen::Plan plan = read_manifest(R"({"op": "scale"})").items.at(0).problem.plan(h100, {});
  const Recipe present(plan.launches.at(0).kernel, compiler, h100.arch);
  ASSERT_EQ(present.label, entry.label);
  ASSERT_THAT(cache.variants(present.key.hex()), testing::IsEmpty());
  fs::rename(file.parent_path(), cache.path() / present.key.hex());
  EXPECT_THAT([&] { cache.read(cache.variants(present.key.hex()).at(0)); },
              testing::ThrowsMessage<BadEntry>(testing::HasSubstr("another kernel's entry")));
}

}  // namespace
}  // namespace kiln::test
