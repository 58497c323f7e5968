#include "runtime/prewarm/profiles.h"

#include <fmt/format.h>
#include <fnmatch.h>

#include <algorithm>
#include <sstream>
#include <utility>

#include "codegen/fields.h"
#include "runtime/prewarm/document.h"
#include "runtime/support/json.h"
#include "runtime/support/reject.h"

namespace kiln::runtime {
namespace {

using codegen::DeviceModel;
using codegen::DeviceProfile;
using nlohmann::json;

constexpr int kVersion = 1;
constexpr int kDepth = 8;               // With room for what `kiln info` may come to print.
constexpr std::size_t kMaxGpus = 1024;  // The whole manifest is planned for each.

// The architecture becomes a flag of the compiler's, so it must be nothing but a name.
void check(const DeviceProfile& profile) {
  if (fnmatch("sm_+([0-9])?([af])", profile.arch.c_str(), FNM_EXTMATCH) != 0 ||
      profile.arch.find('\0') != std::string::npos) {
    codegen::reject_value("arch", profile.arch, "a GPU architecture such as sm_90a");
  }
  codegen::check_limits(profile);
}

// As `kiln info` prints it, or the number alone. That prints 0.0 if the driver does not say.
int decode_driver(const json& value) {
  constexpr std::string_view kPrefix = "CUDA ";
  const std::string text = value.is_string() ? value.get<std::string>() : value.dump();
  std::istringstream parts(text.substr(text.starts_with(kPrefix) ? kPrefix.size() : 0));
  int major = 0;
  char point = '.';
  int minor = 0;
  if (parts >> major && !parts.eof()) parts >> point >> minor;
  if (!parts || !parts.eof() || point != '.' || (major != 0 && major < 12) || major > 99 ||
      minor < 0 || minor > 99) {
    codegen::reject_value("driver", text, "a version of CUDA from 12 on, such as 12.4");
  }
  return 1000 * major + 10 * minor;
}

// The output of `kiln info` gives the driver once, for all its GPUs.
DeviceModel decode_profile(const json& object, const json& root) {
  if (!object.is_object()) reject("it must be the output of `kiln info --json`");
  codegen::Settings fields;
  for (const auto& [name, value] : object.get_ref<const json::object_t&>()) {
    fields[name] = value.is_string()   ? value.get<std::string>()
                   : value.is_number() ? fmt::format("{}", value.get<double>())
                                       : value.dump();
  }
  if (const auto version = fields.extract("version")) check_version(version.mapped(), kVersion);
  std::string name = fields["name"];
  fields.erase("name");
  const json& machine = fields.erase("driver") > 0 ? object : root;
  const int driver = machine.contains("driver") ? decode_driver(machine["driver"]) : 0;

  // What is left out is as for the architecture's usual part, so that fields can be added later.
  DeviceProfile usual;
  if (const auto arch = fields.find("arch");
      arch != fields.end() && codegen::is_known_arch(arch->second)) {
    usual = codegen::profile_for_arch(arch->second);
    fields.erase(arch);
  }
  DeviceProfile profile = codegen::with_settings(usual, fields);
  check(profile);
  return {std::move(name), std::move(profile), driver};
}

void add_profiles(const Document& document, std::vector<DeviceModel>& profiles) {
  on_behalf_of(document.name, [&] {
    const json root = parse_json(document.text, kDepth);
    const json& gpus = root.contains("gpus") ? root["gpus"] : root;
    if (!gpus.is_array()) return profiles.push_back(decode_profile(gpus, root));
    if (gpus.empty()) reject("it lists no GPU; run `kiln info --json` on a machine that has one");
    if (gpus.size() > kMaxGpus) reject("it lists more than the limit of {} GPUs", kMaxGpus);
    for (const json& gpu : gpus) profiles.push_back(decode_profile(gpu, root));
  });
}

}  // namespace

std::string encode_profile(const std::string& name, const DeviceProfile& profile) {
  nlohmann::ordered_json object = {{"version", kVersion}, {"name", name}};
  DeviceProfile::fields(profile, [&](const char* field, const auto& value, const char* /*help*/) {
    object[field] = value;
  });
  return object.dump(-1, ' ', false, json::error_handler_t::replace);
}

std::vector<DeviceModel> profiles_of(std::span<const std::string> archs,
                                     std::span<const std::string> gpus) {
  std::vector<DeviceModel> profiles;
  for (const std::string& arch : archs) profiles.push_back({"", codegen::profile_for_arch(arch)});
  for (const std::string& gpu : gpus) add_profiles(read_document("GPU profile", gpu), profiles);
  if (profiles.empty()) {
    reject("there is nothing to compile for; give a GPU profile, or an architecture from {}",
           fmt::join(codegen::known_archs(), ", "));
  }
  return profiles;
}

}  // namespace kiln::runtime
