#include "tests/templates/probe.h"

#include <fmt/format.h>

#include "tests/support/kernel_test.h"

namespace kiln::test {
namespace {

constexpr const char* kDefinition = R"(#include "templates/elementary_primitives.cuh"
#include "templates/mask_primitives.cuh"
#include "templates/matrix_primitives.cuh"
namespace kiln::device {{
template <class Spec>
struct Probe {{
  struct Arguments {{ const u32* in; u32* out; }};
  KILN_DEVICE static void run(const Arguments& arguments) {{
    [[maybe_unused]] const u32* in = arguments.in;
    [[maybe_unused]] u32* out = arguments.out;
    const int t = thread_index();
    [[maybe_unused]] const u32 i = block_index() * Spec::kThreads + t;
    {}
  }}
}};
}}
)";

runtime::Buffer upload(runtime::Device& device, const Words& words) {
  runtime::Buffer buffer = device.allocate(words.size() * sizeof(Words::value_type));
  device.copy(buffer.get(), words.data(), words.size() * sizeof(Words::value_type), nullptr);
  device.synchronize(nullptr);
  return buffer;
}

}  // namespace

Words Probe::run(const Words& input, std::size_t output_words) const {
  runtime::Device& device = executor().device();
  Words output(output_words, ~0U);
  const runtime::Buffer in = upload(device, input);
  const runtime::Buffer out = upload(device, output);
  const std::array arguments = {in.get(), out.get()};
  const codegen::KernelSpec spec{.entry_point = "probe",
                                 .header = "primitives.cuh",
                                 .instance = "Probe",
                                 .threads = threads,
                                 .cluster = cluster,
                                 .dynamic_shared_bytes = dynamic_shared_bytes,
                                 .argument_bytes = sizeof arguments};
  const auto kernel =
      device.load(spec, device.compiler()
                            .compile(fmt::format(kDefinition, body) + emit_source(spec), nullptr)
                            .binary);
  kernel->launch(blocks, &arguments, nullptr, /*overlap=*/false);
  device.copy(output.data(), out.get(), output.size() * sizeof(Words::value_type), nullptr);
  device.synchronize(nullptr);
  return output;
}

}  // namespace kiln::test
