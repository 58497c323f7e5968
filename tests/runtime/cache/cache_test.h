#pragma once

#include <gmock/gmock.h>

#include <filesystem>
#include <vector>

#include "tests/runtime/fakes/rig.h"
#include "tests/support/scratch.h"

namespace kiln::test {

class CacheTest : public testing::Test, protected Scratch {
 protected:
  runtime::Options writable() const { return {.cache_dir = path("cache")}; }

  // As a server has it.
  runtime::Options read_only(const char* name = "cache") const {
    return {.cache_path = {path(name)}, .jit = runtime::Jit::kOff};
  }

  // Least recently used first.
  std::vector<std::filesystem::path> entries(const char* name = "cache") const {
    std::vector<std::filesystem::path> paths;
    for (const auto& file : runtime::CacheDirectory(path(name)).files()) paths.push_back(file.path);
    return paths;
  }
};

}  // namespace kiln::test
