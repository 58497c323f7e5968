#include "codegen/custom/source.h"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>
#include <sstream>
#include <utility>
#include <vector>

#include "codegen/fields.h"

namespace kiln::codegen::custom {
namespace {

namespace fs = std::filesystem;

// What kernels usually want from these is in templates/custom/cuda.cuh, which comes first.
constexpr auto kBuiltInHeaders = std::to_array<std::string_view>(
    {"assert.h", "cassert", "cfloat", "climits", "limits.h", "cmath", "cstddef", "cstdint",
     "cstdio", "cuda.h", "cuda_bf16.h", "cuda_fp16.h", "cuda_runtime.h", "float.h", "math.h",
     "stddef.h", "stdint.h", "stdio.h"});

bool take_prefix(std::string_view& text, std::string_view prefix) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t"), text.size()));
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

class Gatherer {
 public:
  Gatherer(const std::string& name, const FileReader& read) : name_(name), read_(read) {}

  SourceFiles gather(const std::string& source) {
    if (!add(source)) reject_value("source", source, "a file of the operator's");
    // The list grows on the way.
    for (std::size_t i = 0; i < files_.size(); ++i) {
      std::istringstream lines(std::exchange(files_[i].text, {}));
      const fs::path folder = paths_[i].parent_path();
      std::string text;
      for (std::string line; std::getline(lines, line);) text += rewritten(line, folder) + '\n';
      files_[i].text = std::move(text);
    }
    return std::move(files_);
  }

 private:
  // Returns what the compiler knows the file as, which does not depend on where the folder is.
  std::optional<std::string> add(const fs::path& given) {
    const fs::path path = given.lexically_normal();
    if (path.is_absolute() || path.native().find_first_of("\"\\\n") != std::string::npos)
      return std::nullopt;
    const bool is_sibling = path.native().starts_with("../");
    std::string known_as =
        is_sibling ? "sibling-folders" + path.native().substr(2) : name_ + '/' + path.native();
    if (std::ranges::count(files_, known_as, &SourceFile::path) > 0) return known_as;
    std::optional<std::string> text =
        path.native().starts_with("../..") ? std::nullopt : read_(path);
    if (!text) return std::nullopt;
    bytes_ += text->size();
    require(files_.size() < kMaxFiles && bytes_ <= kMaxSourceBytes,
            "its source is over the limit of 256 files or of 16 MiB");
    paths_.push_back(path);
    files_.push_back({known_as, std::move(*text)});
    return known_as;
  }

  // The error is a directive, so that it does no harm in a comment or under a false condition.
  std::string rewritten(const std::string& line, const fs::path& folder) {
    std::string_view rest = line;
    if (!take_prefix(rest, "#") || !take_prefix(rest, "include")) return line;
    const bool is_quoted = take_prefix(rest, "\"");
    const std::size_t end =
        is_quoted || take_prefix(rest, "<") ? rest.find_first_of("\">") : std::string_view::npos;
    if (end == std::string_view::npos) return "#error an include must name its file";
    const std::string_view file = rest.substr(0, end);
    rest.remove_prefix(end + 1);
    std::optional<std::string> found = is_quoted ? add(folder / file) : std::nullopt;
    if (file == "kiln/primitives.cuh") found = "templates/custom/primitives.cuh";
    if (found) return fmt::format("#include \"{}\"{}", *found, rest);
    if (std::ranges::count(kBuiltInHeaders, file) > 0) return std::string(rest);
    return fmt::format("#error {} is neither a file of the operator nor a header that Kiln has{}",
                       file, rest);
  }

  const std::string& name_;
  const FileReader& read_;
  SourceFiles files_;
  std::vector<fs::path> paths_;
  std::size_t bytes_ = 0;
};

std::string_view cuda_type(DType dtype) {
  return std::array{
      "", "__half", "__nv_bfloat16", "float", "int", "long long", "bool"}[static_cast<std::size_t>(
      dtype)];
}

std::string constants_of(const Declaration& declaration, const Values& values) {
  std::string text;
  for (int i = 0; i < std::ssize(declaration.symbols); ++i) {
    const Symbol& symbol = declaration.symbols[i];
    if (symbol.kind == Symbol::Kind::kType) {
      text +=
          fmt::format("using {} = {};\n", symbol.name, cuda_type(static_cast<DType>(values[i])));
    } else if (symbol.kind == Symbol::Kind::kConstant || (declaration.specialized & only(i)) != 0) {
      text +=
          fmt::format("inline constexpr auto {} = {};\n", symbol.name, symbol.text_of(values[i]));
    }
  }
  return text;
}

std::string type_of(const Declaration& declaration, const Argument& argument,
                    const Values& values) {
  if (argument.formula) return argument.is_int32 ? "int" : "long long";
  if (argument.scalar) return std::string(cuda_type(declaration.symbols[*argument.scalar].dtype));
  const TensorField& tensor = declaration.tensors[*argument.tensor];
  return fmt::format("{}{}*", tensor.is_output ? "" : "const ", cuda_type(tensor.dtype_in(values)));
}

}  // namespace

SourceFiles gather_files(const std::string& name, const std::string& source,
                         const FileReader& read) {
  return Gatherer(name, read).gather(source);
}

std::string source_of(const Declaration& declaration, const Values& values,
                      const KernelSpec& kernel, Dimensions block) {
  std::string members;
  std::vector<std::string> arguments;
  for (const Argument& argument : declaration.arguments) {
    members += fmt::format("    alignas(8) {} word{};\n", type_of(declaration, argument, values),
                           arguments.size());
    // In braces, a number cannot be narrowed.
    const std::string word = fmt::format("arguments.word{}", arguments.size());
    arguments.push_back(argument.tensor ? word : '{' + word + '}');
  }
  return fmt::format(
      R"(#include "templates/custom/cuda.cuh"

#line 1 "{name}/operator.json"
namespace spec {{
{constants}}}

namespace kiln::device {{

struct Launch {{
  static constexpr int kThreads = {threads};
  static constexpr int kResidentBlocks = 1;
  static constexpr u32 kBlock[] = {{{block}}};
  static constexpr int kCluster = {cluster};
}};

template <class Spec>
struct Entry {{
  struct Arguments {{
{members}  }};
  KILN_DEVICE static void run(const Arguments& arguments);
}};

KILN_KERNEL({entry_point}, Entry, Launch)

}}

#include "templates/custom/keywords.cuh"
#include "{file}"

#pragma nv_diag_error 2361 // Narrowing.
#line 1 "{name}/operator.json"
template <class Spec> KILN_DEVICE void kiln::device::Entry<Spec>::run(const Arguments& arguments) {{ ::{kernel}({arguments}); }}
)",
      fmt::arg("constants", constants_of(declaration, values)), fmt::arg("threads", kernel.threads),
      fmt::arg("block", fmt::join(block, ", ")), fmt::arg("cluster", kernel.cluster),
      fmt::arg("members", members), fmt::arg("entry_point", kernel.entry_point),
      fmt::arg("file", declaration.files->front().path), fmt::arg("name", declaration.name),
      fmt::arg("kernel", declaration.kernel), fmt::arg("arguments", fmt::join(arguments, ", ")));
}

}  // namespace kiln::codegen::custom
