#include "runtime/custom/call.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <limits>
#include <numeric>
#include <string>
#include <vector>

#include "codegen/custom/problem.h"
#include "runtime/core/operands.h"
#include "runtime/core/text_problem.h"
#include "runtime/support/reject.h"

namespace kiln::runtime {

using namespace codegen::custom;

namespace {

static_assert(device::kMaxCustomTensors == KILN_MAX_OPERANDS);

Shape leading_shape(const Tensor& tensor, const TensorField& field) {
  return tensor.shape().first(tensor.rank() - field.shape.size());
}

std::int64_t product_of(Shape shape) {
  return std::reduce(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies());
}

}  // namespace

CustomCall::CustomCall(const SharedDeclaration& declaration, kiln_operands inputs)
    : declaration_(declaration), op_(*declaration) {
  take(inputs, /*are_outputs=*/false);
  for (int i = 0; i < std::ssize(op_.symbols); ++i) {
    const Symbol& symbol = op_.symbols[i];
    if (symbol.kind != Symbol::Kind::kScalar || (known_ & only(i)) != 0) continue;
    if (!symbol.fallback) reject("{} must be given", symbol.name);
    bind(i, *symbol.fallback);
  }
  take_sizes();
  op_.measure_types(values_);
  check_tensors(/*are_outputs=*/false);
  op_.check_constraints(values_, op_.planned);
}

void CustomCall::take(kiln_operands operands, bool are_outputs) {
  if (operands.count > KILN_MAX_OPERANDS || (operands.count > 0 && operands.items == nullptr))
    reject("inputs and outputs must each be a list of at most {} operands", KILN_MAX_OPERANDS);
  for (const kiln_operand& operand : std::span(operands.items, operands.count)) {
    const std::string_view name = operand.name != nullptr ? operand.name : "";
    const auto tensor = std::ranges::find(op_.tensors, name, &TensorField::name);
    if (tensor != op_.tensors.end() && tensor->is_output == are_outputs) {
      take_tensor(static_cast<int>(tensor - op_.tensors.begin()), operand);
      continue;
    }
    const auto scalar = std::ranges::find(op_.symbols, name, &Symbol::name);
    if (are_outputs || scalar == op_.symbols.end() || scalar->kind != Symbol::Kind::kScalar)
      reject_name(name, are_outputs);
    take_scalar(static_cast<int>(scalar - op_.symbols.begin()), operand);
  }
  for (std::size_t i = 0; i < op_.tensors.size(); ++i) {
    if (op_.tensors[i].is_output == are_outputs && !tensors_[i])
      reject("{} must be given", op_.tensors[i].name);
  }
}

void CustomCall::reject_name(std::string_view name, bool is_output) const {
  std::vector<std::string> names;
  for (const TensorField& tensor : op_.tensors) {
    if (tensor.is_output == is_output) names.push_back(tensor.name);
  }
  for (const Symbol& symbol : op_.symbols) {
    if (symbol.kind == Symbol::Kind::kScalar && !is_output) names.push_back(symbol.name);
  }
  codegen::reject_unknown(is_output ? "output" : "input", name, names);
}

void CustomCall::take_scalar(int symbol, const kiln_operand& operand) {
  const Symbol& scalar = op_.symbols[symbol];
  const auto [real, integer] = operand.number;
  const bool is_real = scalar.dtype == DType::kFloat32;
  if ((known_ & only(symbol)) != 0) reject("{} is given twice", scalar.name);
  if (operand.tensor.values != nullptr || (integer == nullptr && (real == nullptr || !is_real)))
    reject("{} must be {}", scalar.name, is_real ? "a number" : "a whole number");
  if (!is_real) return bind(symbol, scalar.checked(*integer));
  const auto value = real != nullptr ? static_cast<float>(*real) : static_cast<float>(*integer);
  bind(symbol, std::bit_cast<std::uint32_t>(value));
}

void CustomCall::take_tensor(int index, const kiln_operand& operand) {
  const TensorField& field = op_.tensors[index];
  if (tensors_[index]) reject("{} is given twice", field.name);
  if (operand.tensor.values == nullptr || operand.tensor.offsets != nullptr)
    reject("{} must be a dense tensor", field.name);
  const bool is_free = field.type && (known_ & only(*field.type)) == 0;
  const DTypes allowed =
      is_free ? DTypes(op_.symbols[*field.type].allowed) : DTypes{dtype_of(field)};
  const Tensor& tensor = tensors_[index] = {field.name.c_str(), operand.tensor.values, allowed};
  if (is_free) bind(*field.type, static_cast<std::int64_t>(tensor.dtype()));
  const std::size_t rank = field.shape.size();
  if (field.leading ? tensor.shape().size() < rank : tensor.shape().size() != rank) {
    tensor.reject_shape(fmt::format("have {}{} dimension{}", field.leading ? "at least " : "", rank,
                                    rank == 1 ? "" : "s"));
  }
}

// The first input that has a size decides it.
void CustomCall::take_sizes() {
  for (std::size_t i = 0; !op_.tensors[i].is_output; ++i) {
    const TensorField& field = op_.tensors[i];
    const Shape leading = leading_shape(tensors_[i], field);
    if (field.leading) bind(*field.leading, product_of(leading));
    for (std::size_t dim = 0; dim < field.shape.size(); ++dim) {
      const std::optional<int> size = field.shape[dim].lone_symbol();
      if (size && op_.symbols[*size].kind == Symbol::Kind::kSize)
        bind(*size, tensors_[i].shape()[leading.size() + dim]);
    }
  }
}

void CustomCall::bind(int symbol, std::int64_t value) {
  if ((known_ & only(symbol)) == 0) values_[symbol] = value;
  known_ |= only(symbol);
}

CustomCall::Extents CustomCall::shape_of(const TensorField& field) const {
  Extents extents;
  auto* next = extents.all.begin();
  if (field.leading) {
    const auto first = std::ranges::find(op_.tensors, field.leading, &TensorField::leading);
    const Tensor& model = tensors_[first - op_.tensors.begin()];
    const Shape leading = leading_shape(model, *first);
    if (product_of(leading) != values_[*field.leading])
      model.reject_shape(
          fmt::format("have leading dimensions of {} in all", values_[*field.leading]));
    next = std::ranges::copy(leading, next).out;
  }
  for (const Formula& extent : field.shape)
    *next++ =
        op_.within(extent.text(), extent, values_, 0, std::numeric_limits<std::int64_t>::max());
  extents.rank = next - extents.all.begin();
  return extents;
}

void CustomCall::check_tensors(bool are_outputs) const {
  for (std::size_t i = 0; i < op_.tensors.size(); ++i) {
    if (op_.tensors[i].is_output != are_outputs) continue;
    tensors_[i].require_shape(shape_of(op_.tensors[i]).shape());
    tensors_[i].require_contiguous();
  }
}

const LoadedPlan& CustomCall::plan_in(Executor& executor) const {
  Values key;
  std::size_t count = 0;
  for (SymbolSet left = op_.specialized; left != 0; left &= left - 1)
    key[count++] = values_[std::countr_zero(left)];
  const Digest digest =
      Digest::of({{reinterpret_cast<const char*>(key.data()), count * sizeof key[0]}});
  CallSize size;
  for (const Tensor& tensor : tensors_) size.work += tensor.elements();
  const auto entry = [&] {
    return ManifestEntry{codegen::AnyProblem(Call{{declaration_, values_}})};
  };
  const PublicCall scope(entry);
  return executor.plan_for<Problem>(
      with_digest({reinterpret_cast<std::uintptr_t>(&op_)}, digest),
      [&] { return Problem{{declaration_, values_}}; }, size);
}

Grid CustomCall::grid_for(const codegen::Launch& launch) const {
  constexpr std::int64_t kMost = std::numeric_limits<std::int32_t>::max();
  constexpr std::int64_t kMostInYOrZ = 65535;
  const Grid grid(op_.within("the grid's x", op_.grid[0], values_, 0, kMost),
                  op_.within("the grid's y", op_.grid[1], values_, 0, kMostInYOrZ),
                  op_.within("the grid's z", op_.grid[2], values_, 0, kMostInYOrZ));
  if (grid.x % launch.kernel.cluster != 0) {
    reject("the grid's x is {}, but must be a multiple of the cluster's {} blocks", grid.x,
           launch.kernel.cluster);
  }
  if (grid.blocks() > kMost) reject("the grid has {} blocks, which is over 2^31", grid.blocks());
  return grid;
}

device::CustomArguments CustomCall::arguments() const {
  device::CustomArguments packed = {};
  for (std::size_t i = 0; i < op_.tensors.size(); ++i) {
    packed.tensors[i] = {reinterpret_cast<std::uintptr_t>(tensors_[i].data()),
                         tensors_[i].end_address() - tensors_[i].lowest_address()};
  }
  std::ranges::transform(op_.arguments, packed.words, [&](const Argument& argument) -> device::u64 {
    if (argument.tensor) return packed.tensors[*argument.tensor].start;
    if (argument.is_int32) {
      using Limits = std::numeric_limits<std::int32_t>;
      return op_.within(argument.formula->text(), *argument.formula, values_, Limits::min(),
                        Limits::max());
    }
    return argument.scalar ? values_[*argument.scalar] : (*argument.formula)(values_);
  });
  return packed;
}

void CustomCall::launch(Runtime& runtime, kiln_operands outputs, const kiln_call& call) {
  take(outputs, /*are_outputs=*/true);
  check_tensors(/*are_outputs=*/true);
  Operands operands;
  std::uintptr_t addresses = 0;
  for (std::size_t i = 0; i < op_.tensors.size(); ++i) {
    op_.tensors[i].is_output ? operands.write(tensors_[i]) : operands.read(tensors_[i]);
    addresses |= tensors_[i].lowest_address();
  }
  values_[kAligned] = addresses % device::kWidestAccess == 0 ? 1 : 0;
  Executor& executor = runtime.executor(operands.device(), call.stream);
  const LoadedPlan& plan = plan_in(executor);
  const codegen::Launch& launch = plan.plan().launches.front();
  for (SymbolSet left = op_.planned; left != 0; left &= left - 1)
    values_[std::countr_zero(left)] = launch.values[std::countr_zero(left)];
  const Grid grid = grid_for(launch);
  const device::CustomArguments packed = arguments();
  for (std::size_t i = 0; i < op_.tensors.size(); ++i) {
    if (op_.tensors[i].is_zeroed && packed.tensors[i].bytes > 0)
      executor.device().zero(tensors_[i].data(), packed.tensors[i].bytes, call.stream);
  }
  Launcher(plan, call.stream).enqueue_grid(launch, grid, &packed);
}

}  // namespace kiln::runtime
