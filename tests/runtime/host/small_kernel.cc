#include "tests/runtime/host/small_kernel.h"

#include <fmt/format.h>

namespace kiln::test {

std::string source_of(std::string_view body) {
  return fmt::format(R"(#include "templates/common/lanes.cuh"
using namespace kiln::device;

template <class Spec>
struct Small {{
  struct Arguments {{
    u32* words;
    int threads;
  }};

  KILN_DEVICE static void run(const Arguments& arguments) {{
    const int t = thread_index();
    u32* const words = arguments.words;
    u32& mine = words[block_index() * arguments.threads + t];
#line 1
{}
  }}
}};

#line 100
KILN_KERNEL(small, Small, void)
)",
                     body.substr(body.starts_with('\n') ? 1 : 0));
}

SmallKernel::SmallKernel(std::string_view body, Shape shape)
    : blocks_(shape.blocks),
      spec_{.entry_point = "small",
            .header = "",
            .instance = "",
            .threads = shape.threads,
            .cluster = shape.cluster,
            .dynamic_shared_bytes = shape.shared_bytes},
      binary_(runtime::HostCompiler().compile(source_of(body), nullptr).binary) {}

Words SmallKernel::run(std::uint64_t order_seed, Words words) const {
  words.resize(static_cast<std::size_t>(blocks_) * spec_.threads);
  const struct {
    std::uint32_t* words;
    int threads;
  } arguments{words.data(), spec_.threads};
  runtime::HostDevice device(order_seed);
  device.load(spec_, binary_)->launch(blocks_, &arguments, nullptr, false);
  return words;
}

std::string SmallKernel::error(std::uint64_t order_seed) const {
  return error_of(KILN_DEVICE_ERROR, [&] { run(order_seed); });
}

}  // namespace kiln::test
