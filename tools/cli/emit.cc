#include <fmt/format.h>

#include <sstream>

#include "runtime/cuda/nvrtc_compiler.h"
#include "runtime/support/reject.h"
#include "tools/cli/commands.h"
#include "tools/cli/common.h"

namespace kiln::cli {
namespace {

std::string describe_grid(const codegen::Launch& launch) {
  if (!launch.grid.empty())
    return fmt::format("{} blocks of {} threads", launch.grid, launch.kernel.threads);
  const std::string blocks =
      fmt::format("{} block(s) of {} threads", launch.blocks_per_group, launch.kernel.threads);
  return launch.rows_per_group == 0
             ? blocks
             : fmt::format("{} for each {} row(s)", blocks, launch.rows_per_group);
}

// The lines of ptxas's report that give registers, static shared memory, spills and
// optimisations that it gave up.
void print_resources(const std::string& log) {
  std::istringstream lines(log);
  for (std::string line; std::getline(lines, line);) {
    if (const std::size_t used = line.find("Used "); used != std::string::npos) {
      fmt::print("//   {}\n", line.substr(used));
    } else if (line.find("bytes stack frame") != std::string::npos) {
      fmt::print("//   {}\n", line.substr(line.find_first_of("0123456789")));
    } else if (const std::size_t loss = line.find("Potential Performance Loss");
               loss != std::string::npos) {
      fmt::print("//   {}\n", line.substr(loss));
    }
  }
}

void print_kernel(const codegen::Launch& launch, const EmitArguments& arguments,
                  const std::string& arch) {
  const codegen::KernelSpec& kernel = launch.kernel;
  std::string text = emit_source(kernel);
  fmt::print("\n// {}\n//   {}, in clusters of {}, with {} bytes of dynamic shared memory\n",
             kernel.entry_point, describe_grid(launch), kernel.cluster,
             kernel.dynamic_shared_bytes);
  try {
    if (arch != "host") {
      const runtime::Compiled compiled =
          runtime::NvrtcCompiler(arch).compile_to_ptx(text, kernel.files.get());
      print_resources(compiled.log);
      if (arguments.ptx) text = compiled.binary;
    }
  } catch (const runtime::Error& error) {
    if (arguments.ptx || error.status() != KILN_UNAVAILABLE) throw;
    fmt::print("//   Registers are unknown without NVRTC\n");
  }
  fmt::print("{}", text);
}

}  // namespace

void emit(const runtime::Operator& op, const EmitArguments& arguments) {
  const codegen::DeviceProfile profile =
      codegen::profile_for_arch(arguments.arch).with(runtime::Options::resolve({}).gemm);
  if (arguments.ptx && profile.arch == "host")
    runtime::reject("--ptx needs a GPU architecture, not host");
  const codegen::Plan plan = runtime::on_behalf_of(op.name(), [&] {
    return op.plan(arguments.problem, profile, parse_assignments(arguments.config));
  });
  fmt::print("// {} for {}: {}\n", op.name(), profile.arch,
             plan.config.empty() ? "nothing to choose" : codegen::join(plan.config));
  for (const codegen::Launch& launch : plan.launches) print_kernel(launch, arguments, profile.arch);
}

}  // namespace kiln::cli
