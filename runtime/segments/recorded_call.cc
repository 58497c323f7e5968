#include "runtime/segments/recorded_call.h"

#include <algorithm>
#include <memory>

#include "runtime/segments/example_batch.h"

namespace kiln::runtime {
namespace {

using codegen::Settings;
using Distribution = RandomInput::Distribution;

constexpr const char* kBackward = "backward";

std::string offsets_name(char letter) { return std::string("offsets of ") + letter; }

// Lengths are a typical mix, unless they must fit a padded tensor or agree between structures.
std::vector<RandomInput> offsets_for(const SignatureReader& reader, const Inspection& inspection) {
  std::int64_t length = inspection.longest;
  for (const auto& [letter, structure] : reader.structures) {
    const std::int64_t segments = std::max<std::int64_t>(1, structure.offset_count - 1);
    length = std::min(length, std::max<std::int64_t>(1, structure.rows / segments));
  }
  const bool may_vary = reader.structures.size() == 1 && inspection.longest == Inspection::kAny;
  std::vector<RandomInput> all;
  for (const auto& [letter, structure] : reader.structures) {
    const ExampleBatch batch = {structure.rows, static_cast<int>(structure.offset_count - 1)};
    all.push_back(may_vary && batch.is_possible() ? batch.offsets() : batch.equal_offsets(length));
    all.back().name = offsets_name(letter);
  }
  return all;
}

}  // namespace

struct RecordedOperator::Call {
  // The arguments, and all that they point to.
  struct Replayed {
    std::shared_ptr<SignatureReader> reader;
    Replay replay;
  };

  const RecordedOperator* op;
  Signature signature;

  template <class Self, class Visit>
  static void fields(Self& self, Visit&& visit) {
    for (auto& [name, text] : self.signature) visit(name, text, "");
  }

  std::string_view name() const { return op->name_; }
  Call defaults() const { return {op, op->blank_}; }
  std::vector<codegen::AnyProblem> parts() const { return replayed().replay.inspection.problems; }

  Call canonical() const {
    replayed();
    return *this;
  }

  std::vector<std::int64_t> widths() const { return replayed().reader->widths; }

  // With the same call on contiguous tensors, in case the one that was recorded is unusual.
  std::vector<codegen::AnyProblem> companions() const {
    Inspection contiguous = replayed(SignatureReader::Layouts::kContiguous).replay.inspection;
    for (const codegen::AnyProblem& companion : contiguous.companions)
      contiguous.problems.push_back(*companion.last_resort());
    return contiguous.problems;
  }

  double size() const {
    const Replayed call = replayed();
    double elements = 0;
    for (const auto& tensor : call.reader->tensors) elements += static_cast<double>(tensor.span);
    return elements;
  }

  Replayed replayed(SignatureReader::Layouts layouts = SignatureReader::Layouts::kAsGiven) const {
    Settings arguments = codegen::settings_of(*this);
    if (const Alias& alias = op->alias_; alias.field != nullptr)
      arguments[alias.argument] = alias.prefix + arguments[alias.field];
    bool backward = false;
    if (arguments.contains(kBackward)) codegen::parse(kBackward, arguments[kBackward], backward);
    const auto reader = std::make_shared<SignatureReader>(std::move(arguments), layouts);
    return {reader, op->replay_(*reader, backward)};
  }
};

RecordedOperator::Signature RecordedOperator::as_in_a_line(Signature arguments,
                                                           bool backward) const {
  if (has_backward_) arguments.emplace(arguments.begin(), kBackward, backward ? "true" : "");
  for (auto& [name, text] : arguments) {
    if (alias_.field == nullptr || std::string_view(name) != alias_.argument) continue;
    name = alias_.field;
    text.erase(0, alias_.prefix.size());
  }
  return arguments;
}

ManifestEntry RecordedOperator::entry_for(Signature signature) const {
  return {codegen::AnyProblem(Call{this, std::move(signature)})};
}

RecordedOperator::Call RecordedOperator::call_with(const Settings& fields) const {
  return codegen::with_settings(Call{this, blank_}, fields);
}

// No other operator has these fields, and every call has one of them.
bool RecordedOperator::claims(const Settings& fields) const {
  return fields.contains("input") || fields.contains("outputs") || fields.contains("grad_output");
}

std::vector<codegen::Field> RecordedOperator::problem_fields() const {
  return codegen::describe(call_with({}));
}

codegen::AnyProblem RecordedOperator::problem(const Settings& fields) const {
  return codegen::AnyProblem(call_with(fields).canonical());
}

Example RecordedOperator::example(const Settings& fields) const {
  const auto [reader, replay] = call_with(fields).replayed();
  const Inspection& inspection = replay.inspection;
  const auto limit =
      static_cast<double>(inspection.subscripts != Inspection::kAny ? inspection.subscripts : 2);
  Example example = {offsets_for(*reader, inspection), fields, {}, {}};
  for (const SignatureReader::Described& tensor : reader->tensors) {
    if (tensor.is_written && !inspection.has_race) continue;
    const bool is_real = is_float(tensor.dtype);
    example.inputs.push_back({tensor.name,
                              tensor.dtype,
                              {tensor.span},
                              is_real ? Distribution::kNormal : Distribution::kUniform,
                              is_real ? 1 : limit});
  }
  example.inputs.push_back({"status", DType::kInt64, {3}, Distribution::kGiven, 0, {0, 0, 0}});
  return example;
}

// For an example alone. Its subscripts are random, so a few may be faults, which it keeps to
// itself.
BoundCall RecordedOperator::bind(TensorSet& tensors, const Settings& options) const {
  const auto [reader, replay] = call_with(options).replayed();
  const auto use = [](const DLTensor* memory, DLTensor& view) {
    codegen::require(memory != nullptr, "a recorded call runs only on its example's tensors");
    view.data = memory->data;
    view.device = memory->device;
  };
  for (auto& [letter, structure] : reader->structures)
    use(tensors.input(offsets_name(letter)), structure.offsets);
  for (SignatureReader::Described& tensor : reader->tensors) {
    const bool is_output = tensor.is_written && !replay.inspection.has_race;
    use(is_output ? tensors.output(tensor.name, tensor.dtype, {tensor.span})
                  : tensors.input(tensor.name),
        tensor.view);
  }
  return {[reader = reader, enqueue = replay.bound.enqueue, status = tensors.input("status")](
              Runtime& runtime, kiln_call call) {
            call.status = status;
            enqueue(runtime, call);
          },
          [reader = reader, bytes = replay.bound.workspace_bytes](const Runtime& runtime) {
            return bytes(runtime);
          }};
}

}  // namespace kiln::runtime
