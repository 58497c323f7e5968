// The functions on jagged tensors.
#include "kiln/jagged.h"

#include <array>

#include "kiln/attention.h"
#include "kiln/matmul.h"
#include "runtime/python/native/function.h"

namespace kiln::python {

// These are outside the unnamed namespace, which would hide the other overloads.

// An array, or the tuple (values, offsets, lengths, ragged_dim).
static void read(Reader& reader, PyObject* value, kiln_jagged_tensor& field) {
  if (PyTuple_Check(value) == 0) return read(reader, value, field.values);
  if (PyTuple_Size(value) != 4)
    reject_type(reader.name, value, "an array, or (values, offsets, lengths, ragged_dim)");
  read(reader, PyTuple_GetItem(value, 0), field.values);
  const bool written = std::exchange(reader.written, false);
  for (const auto& [place, part] : {std::pair(1, &field.offsets), std::pair(2, &field.lengths)}) {
    PyObject* const item = PyTuple_GetItem(value, place);
    if (item != Py_None) read(reader, item, *part);
  }
  reader.written = written;
  read(reader, PyTuple_GetItem(value, 3), field.ragged_dim);
}

static void read(Reader& reader, PyObject* value, kiln_number& field) {
  PyIndex_Check(value) != 0 ? read(reader, value, field.integer) : read(reader, value, field.real);
}

static void read(Reader& reader, PyObject* value, kiln_dims& field) {
  if (PyTuple_Check(value) == 0) reject_type(reader.name, value, "a tuple of integers");
  const Py_ssize_t count = PyTuple_Size(value);
  auto* const items = reader.make<std::int64_t>(count);
  for (Py_ssize_t i = 0; i < count; ++i) read(reader, PyTuple_GetItem(value, i), items[i]);
  field = {items, static_cast<std::size_t>(count)};
}

// A dictionary by name.
static void read(Reader& reader, PyObject* value, kiln_operands& field) {
  if (PyDict_Check(value) == 0) reject_type(reader.name, value, "a dict");
  auto* const items = reader.make<kiln_operand>(PyDict_Size(value));
  field.items = items;
  for_each_argument(value, [&](PyObject* name, PyObject* given) {
    kiln_operand& operand = items[field.count++];
    read(reader, name, operand.name);
    reader.name = operand.name;
    const bool is_tensor = PyTuple_Check(given) != 0 || is_array(given);
    is_tensor ? read(reader, given, operand.tensor) : read(reader, given, operand.number);
  });
}

static void read(Reader& reader, PyObject* value, kiln_reducer& field) {
  constexpr std::array kNames = {"sum", "mean", "var", "prod", "min", "max", "any", "all"};
  field = static_cast<kiln_reducer>(read_choice(reader, value, kNames));
}

static void read(Reader& reader, PyObject* value, kiln_normalizer& field) {
  constexpr std::array kNames = {"softmax", "log_softmax", "layer_norm", "rms_norm"};
  field = static_cast<kiln_normalizer>(read_choice(reader, value, kNames));
}

static void read(Reader& reader, PyObject* value, kiln_activation& field) {
  constexpr std::array kNames = {"softmax", "silu"};
  field = static_cast<kiln_activation>(read_choice(reader, value, kNames));
}

// A dictionary of that loss's own arguments.
static void read(Reader& reader, PyObject* value, kiln_cross_entropy_args& field) {
  constexpr const char* kName = "cross_entropy";
  field = read_struct<kiln_cross_entropy_args>(reader, kName, function_named(kName).fields, value);
}

static void read(Reader& reader, PyObject* value, kiln_linear_cross_entropy_args& field) {
  constexpr const char* kName = "linear_cross_entropy";
  field = read_struct<kiln_linear_cross_entropy_args>(reader, kName, function_named(kName).fields,
                                                      value);
}

namespace {

template <auto kQuery, bool kBackward, class Args>
kiln_status in_direction(kiln_runtime* runtime, const Args* args, std::size_t* bytes) {
  return kQuery(runtime, args, kBackward, bytes);
}

template <class Args, auto kQuery, bool kBackward>
constexpr auto kWorkspace = fixed_workspace<Args, in_direction<kQuery, kBackward, Args>>;

void add_structure(std::vector<Function>& functions) {
  const Fields validate = {KILN_FIELD(kiln_jagged_validate_args, input, kInput)};
  functions.emplace_back("jagged_validate", validate, kiln_jagged_validate);

  using Scan = kiln_jagged_offsets_args;
  const Fields offsets = {KILN_FIELD(Scan, lengths, kInput), KILN_FIELD(Scan, offsets, kOutput)};
  functions.emplace_back("jagged_offsets", offsets, kiln_jagged_offsets,
                         fixed_workspace<Scan, kiln_jagged_offsets_workspace_bytes>);

  using Copy = kiln_jagged_copy_args;
  const Fields copy = {KILN_FIELD(Copy, input, kInput), KILN_FIELD(Copy, padding, kInput),
                       KILN_FIELD(Copy, keep_holes, kInput), KILN_FIELD(Copy, out, kOutput)};
  functions.emplace_back("jagged_copy", copy, kiln_jagged_copy);
}

void add_evaluate(std::vector<Function>& functions) {
  using Args = kiln_jagged_evaluate_args;
  const Fields fields = {
      KILN_FIELD(Args, expression, kInput), KILN_FIELD(Args, inputs, kInput),
      KILN_FIELD(Args, dims, kInput),       KILN_FIELD(Args, keep_holes, kInput),
      KILN_FIELD(Args, outputs, kOutput),   KILN_FIELD(Args, strict_subscripts, kInput)};
  functions.emplace_back("jagged_evaluate", fields, kiln_jagged_evaluate,
                         fixed_workspace<Args, kiln_jagged_evaluate_workspace_bytes>);
}

void add_reduce(std::vector<Function>& functions) {
  using Args = kiln_jagged_reduce_args;
  const Fields fields = {
      KILN_FIELD(Args, input, kInput),       KILN_FIELD(Args, op, kInput),
      KILN_FIELD(Args, dims, kInput),        KILN_FIELD(Args, correction, kInput),
      KILN_FIELD(Args, grad_output, kInput), KILN_FIELD(Args, out, kSaved),
      KILN_FIELD(Args, indices, kSaved),     KILN_FIELD(Args, grad_input, kOutput)};
  constexpr auto kQuery = kiln_jagged_reduce_workspace_bytes;
  functions.emplace_back("jagged_reduce", fields, kiln_jagged_reduce,
                         kWorkspace<Args, kQuery, false>);
  functions.emplace_back("jagged_reduce_backward", fields, kiln_jagged_reduce_backward,
                         kWorkspace<Args, kQuery, true>);
}

void add_normalize(std::vector<Function>& functions) {
  using Args = kiln_jagged_normalize_args;
  const Fields fields = {
      KILN_FIELD(Args, input, kInput),       KILN_FIELD(Args, op, kInput),
      KILN_FIELD(Args, dims, kInput),        KILN_FIELD(Args, weight, kInput),
      KILN_FIELD(Args, bias, kInput),        KILN_FIELD(Args, eps, kInput),
      KILN_FIELD(Args, grad_output, kInput), KILN_FIELD(Args, out, kSaved),
      KILN_FIELD(Args, mean, kSaved),        KILN_FIELD(Args, rstd, kSaved),
      KILN_FIELD(Args, grad_input, kOutput), KILN_FIELD(Args, grad_weight, kOutput),
      KILN_FIELD(Args, grad_bias, kOutput)};
  constexpr auto kQuery = kiln_jagged_normalize_workspace_bytes;
  functions.emplace_back("jagged_normalize", fields, kiln_jagged_normalize,
                         kWorkspace<Args, kQuery, false>);
  functions.emplace_back("jagged_normalize_backward", fields, kiln_jagged_normalize_backward,
                         kWorkspace<Args, kQuery, true>);
}

void add_matmul(std::vector<Function>& functions) {
  using Args = kiln_jagged_matmul_args;
  const Fields fields = {KILN_FIELD(Args, input, kInput),
                         KILN_FIELD(Args, other, kInput),
                         KILN_FIELD(Args, transpose_input, kInput),
                         KILN_FIELD(Args, transpose_other, kInput),
                         KILN_FIELD(Args, bias, kInput),
                         KILN_FIELD(Args, grad_output, kInput),
                         KILN_FIELD(Args, out, kOutput),
                         KILN_FIELD(Args, grad_input, kOutput),
                         KILN_FIELD(Args, grad_other, kOutput),
                         KILN_FIELD(Args, grad_bias, kOutput)};
  constexpr auto kQuery = kiln_jagged_matmul_workspace_bytes;
  functions.emplace_back("jagged_matmul", fields, kiln_jagged_matmul,
                         kWorkspace<Args, kQuery, false>);
  functions.emplace_back("jagged_matmul_backward", fields, kiln_jagged_matmul_backward,
                         kWorkspace<Args, kQuery, true>);
}

void add_attention(std::vector<Function>& functions) {
  using Args = kiln_jagged_attention_args;
  const Fields fields = {
      KILN_FIELD(Args, query, kInput),       KILN_FIELD(Args, key, kInput),
      KILN_FIELD(Args, value, kInput),       KILN_FIELD(Args, scale, kInput),
      KILN_FIELD(Args, is_causal, kInput),   KILN_FIELD(Args, align_bottom_right, kInput),
      KILN_FIELD(Args, window_left, kInput), KILN_FIELD(Args, window_right, kInput),
      KILN_FIELD(Args, activation, kInput),  KILN_FIELD(Args, output_scale, kInput),
      KILN_FIELD(Args, dropout_p, kInput),   KILN_FIELD(Args, seed, kInput),
      KILN_FIELD(Args, seed_offset, kInput), KILN_FIELD(Args, random_state, kInput),
      KILN_FIELD(Args, score_mod, kInput),   KILN_FIELD(Args, mask_mod, kInput),
      KILN_FIELD(Args, captures, kInput),    KILN_FIELD(Args, grad_output, kInput),
      KILN_FIELD(Args, grad_lse, kInput),    KILN_FIELD(Args, out, kSaved),
      KILN_FIELD(Args, lse, kOutput),        KILN_FIELD(Args, statistics, kSaved),
      KILN_FIELD(Args, grad_query, kOutput), KILN_FIELD(Args, grad_key, kOutput),
      KILN_FIELD(Args, grad_value, kOutput), KILN_FIELD(Args, grad_captures, kOutput)};
  constexpr auto kQuery = kiln_jagged_attention_workspace_bytes;
  functions.emplace_back("jagged_attention", fields, kiln_jagged_attention,
                         kWorkspace<Args, kQuery, false>);
  functions.emplace_back("jagged_attention_backward", fields, kiln_jagged_attention_backward,
                         kWorkspace<Args, kQuery, true>);
}

template <bool kBackward>
kiln_status loss_workspace(kiln_runtime* runtime, const kiln_jagged_loss_args* args,
                           WorkspaceBytes& bytes) {
  return kiln_jagged_loss_workspace_bytes(runtime, args, kBackward, &bytes.minimum,
                                          &bytes.preferred);
}

void add_loss(std::vector<Function>& functions) {
  using Args = kiln_jagged_loss_args;
  const Fields fields = {
      KILN_FIELD(Args, cross_entropy, kInput), KILN_FIELD(Args, linear_cross_entropy, kInput),
      KILN_FIELD(Args, offsets, kInput),       KILN_FIELD(Args, lengths, kInput),
      KILN_FIELD(Args, shift, kInput),         KILN_FIELD(Args, grad_segment_loss, kInput),
      KILN_FIELD(Args, segment_loss, kOutput)};
  functions.emplace_back("jagged_loss", fields, kiln_jagged_loss, loss_workspace<false>);
  functions.emplace_back("jagged_loss_backward", fields, kiln_jagged_loss_backward,
                         loss_workspace<true>);
}

}  // namespace

void add_jagged(std::vector<Function>& functions) {
  add_structure(functions);
  add_evaluate(functions);
  add_reduce(functions);
  add_normalize(functions);
  add_matmul(functions);
  add_attention(functions);
  add_loss(functions);
}

}  // namespace kiln::python
