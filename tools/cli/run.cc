#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <iterator>

#include "runtime/core/faults.h"
#include "runtime/support/reject.h"
#include "tools/cli/commands.h"
#include "tools/cli/common.h"
#include "tools/safetensors/file.h"

namespace kiln::cli {
namespace {

namespace fs = std::filesystem;
using runtime::reject;

// Checked before the work is done. The output is renamed into place, which would replace a link
// rather than follow it, and must never replace a device.
fs::path writable_output(const fs::path& given) {
  std::error_code error;
  fs::path path = fs::weakly_canonical(fs::absolute(given, error), error);
  if (error) reject("cannot write {}: {}", given.string(), error.message());
  if (!path.has_filename() || (fs::exists(path) && !fs::is_regular_file(path))) {
    reject("cannot write {}: it is not a regular file", given.string());
  }
  if (!fs::is_directory(path.parent_path()) || access(path.parent_path().c_str(), W_OK) != 0) {
    reject("cannot write {}: {} is not a writable directory", given.string(),
           path.parent_path().string());
  }
  return path;
}

void load_inputs(const runtime::Operator& op, const codegen::Settings& options,
                 const safetensors::Reader& file, runtime::Device& device,
                 runtime::TensorSet& tensors) {
  std::vector<std::string> names = op.input_names();
  std::ranges::copy(op.inputs_named_by(options), std::back_inserter(names));
  std::vector<std::string_view> unused;
  for (const auto& [name, entry] : file.header()) {
    if (std::ranges::find(names, name) == names.end()) {
      unused.push_back(std::string_view(name).substr(0, 64));
      continue;
    }
    const auto dtype = safetensors::to_dlpack(entry.dtype);
    if (!dtype) reject("{} has dtype {}, which Kiln cannot read", name, entry.dtype.substr(0, 64));
    auto* const data = static_cast<char*>(tensors.add_input(name, *dtype, entry.shape).view().data);
    file.read(entry, [&](std::size_t offset, std::span<char> piece) {
      device.copy(data + offset, piece.data(), piece.size(), nullptr);
      device.synchronize(nullptr);
    });
  }
  if (unused.empty()) return;
  constexpr std::size_t kListed = 8;
  fmt::print(stderr, "kiln: warning: passing over {}{}; {} reads {}\n",
             fmt::join(std::span(unused).first(std::min(kListed, unused.size())), ", "),
             unused.size() > kListed ? " and more" : "", op.name(), fmt::join(names, ", "));
}

void save_outputs(const fs::path& path, runtime::Device& device,
                  const runtime::TensorSet& tensors) {
  std::vector<safetensors::Source> sources;
  for (const auto& [name, tensor] : tensors.outputs()) {
    const auto* const data = static_cast<const char*>(tensor.view().data);
    sources.push_back({name, tensor.view().dtype, tensor.shape(), tensor.bytes(),
                       [&device, data](std::size_t offset, std::span<char> piece) {
                         device.copy(piece.data(), data + offset, piece.size(), nullptr);
                         device.synchronize(nullptr);
                       }});
  }
  safetensors::write(path, std::move(sources));
}

// The value of an output that is a single fp32 number.
std::optional<float> scalar_in(const runtime::OwnedTensor& tensor, runtime::Device& device) {
  if (!tensor.shape().empty() || safetensors::from_dlpack(tensor.view().dtype) != "F32")
    return std::nullopt;
  float value = 0;
  device.copy(&value, tensor.view().data, sizeof value, nullptr);
  device.synchronize(nullptr);
  return value;
}

void report_as_json(const runtime::Operator& op, const kiln_counters& counters,
                    runtime::Device& device, const runtime::TensorSet& tensors) {
  nlohmann::ordered_json report = report_with(counters);
  report["op"] = op.name();
  report["device"] = device_name(device.id());
  for (const auto& [name, tensor] : tensors.outputs()) {
    nlohmann::ordered_json& output = report["outputs"][name];
    output = {{"dtype", safetensors::from_dlpack(tensor.view().dtype)}, {"shape", tensor.shape()}};
    if (const auto value = scalar_in(tensor, device)) output["value"] = *value;
  }
  print(report);
}

void report_as_text(const runtime::Operator& op, const kiln_counters& counters,
                    runtime::Device& device, const runtime::TensorSet& tensors) {
  fmt::print("{} on {} ({}); kernels: {} compiled, {} from disk\n", op.name(),
             device_name(device.id()), device.name(), counters.compiled, counters.disk_hits);
  for (const auto& [name, tensor] : tensors.outputs()) {
    const auto value = scalar_in(tensor, device);
    fmt::print("  {:<16} {} {}{}\n", name, safetensors::from_dlpack(tensor.view().dtype),
               runtime::text_of(tensor.shape()), value ? fmt::format(" = {}", *value) : "");
  }
}

}  // namespace

void run(const runtime::Operator& op, const RunArguments& arguments) {
  const safetensors::Reader input(arguments.input);
  const fs::path output = writable_output(arguments.output);
  if (std::error_code absent; fs::equivalent(arguments.input, output, absent)) {
    reject("the output {} is the input, which it would replace", arguments.output.string());
  }
  runtime::Runtime runtime(command_options());
  runtime::Device& device = open_device(runtime, arguments.device).device();
  runtime::TensorSet tensors(device);
  runtime::on_behalf_of(op.name(), [&] {
    load_inputs(op, arguments.options, input, device, tensors);
    op.bind(tensors, arguments.options).enqueue(runtime, {});
    try {
      runtime::throw_if_set(take_fault(runtime, device.id(), {}));
    } catch (const runtime::Error& error) {
      if (error.status() == KILN_BAD_DATA) reject("{}", error.what());
      throw;
    }
  });
  save_outputs(output, device, tensors);
  (arguments.json ? report_as_json : report_as_text)(op, runtime.counters(), device, tensors);
}

}  // namespace kiln::cli
