// The devices that a manifest is compiled for.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "codegen/device_profile.h"

namespace kiln::runtime {

// One GPU as a JSON object, which `kiln info --json` lists under "gpus".
std::string encode_profile(const std::string& name, const codegen::DeviceProfile& profile);

// Each of `gpus` is a document that holds one such object, or all of that command's output. Throws
// std::invalid_argument, also if both lists are empty.
std::vector<codegen::DeviceModel> profiles_of(std::span<const std::string> archs,
                                              std::span<const std::string> gpus);

}  // namespace kiln::runtime
