// A jagged call's arguments as a manifest has them: each tensor's type, shape and layout, and none
// of its data. docs/formats.md gives the syntax, as in "bf16[4,j100,256]:strides[512,1]".
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <string>
#include <vector>

#include "codegen/fields.h"
#include "runtime/segments/jagged_tensor.h"

namespace kiln::runtime {

// Both classes are visitors for the visit_fields() of a call's arguments. No kernel depends on the
// fields that this one passes over.
struct SkipsValues {
  void operator()(const char* /*name*/, const kiln_number& /*number*/, bool /*is_written*/) {}
  void operator()(const char* /*name*/, const double* /*number*/, bool /*is_written*/) {}
};

class SignatureWriter : public SkipsValues {
 public:
  using SkipsValues::operator();
  void operator()(const char* name, const kiln_jagged_tensor& tensor, bool is_written);
  void operator()(const char* name, const DLTensor* tensor, bool is_written);
  void operator()(const char* name, const kiln_operands& operands, bool is_written);
  void operator()(const char* name, const kiln_dims& dims, bool is_written);
  void operator()(const char* name, const char* text, bool is_written);
  void operator()(const char* name, bool flag, bool is_written);

  // Every field that it has visited, in order. The text of one that is absent is empty.
  std::vector<std::pair<const char*, std::string>> fields;

 private:
  std::string text_of(const char* name, const kiln_jagged_tensor& given);

  std::vector<JaggedTensor> structures_;
};

// Fills in the arguments, which then point into it. Their tensors have no memory until their views
// are given some.
class SignatureReader : public SkipsValues {
 public:
  struct Described {
    std::string name;  // Unlike any other's.
    bool is_written;
    DType dtype;
    std::vector<std::int64_t> shape;
    std::vector<std::int64_t> strides;
    std::int64_t span;  // The elements of memory that it takes, from a well aligned address.
    DLTensor view;
  };

  // The offsets that some tensors share.
  struct Structure {
    std::int64_t rows;
    std::int64_t offset_count;
    DLTensor offsets;
  };

  enum class Layouts : std::uint8_t { kAsGiven, kContiguous };

  SignatureReader(codegen::Settings fields, Layouts layouts)
      : fields_(std::move(fields)), layouts_(layouts) {}
  SignatureReader(const SignatureReader&) = delete;
  SignatureReader& operator=(const SignatureReader&) = delete;
  ~SignatureReader() = default;

  using SkipsValues::operator();
  void operator()(const char* name, kiln_jagged_tensor& tensor, bool is_written);
  void operator()(const char* name, const DLTensor*& tensor, bool is_written);
  void operator()(const char* name, kiln_operands& operands, bool is_written);
  void operator()(const char* name, kiln_dims& dims, bool is_written);
  void operator()(const char* name, const char*& text, bool is_written);
  void operator()(const char* name, bool& flag, bool is_written);

  std::deque<Described> tensors;
  std::vector<std::int64_t> widths;      // The jagged tensors' regular extents.
  std::map<char, Structure> structures;  // By the letter of the ragged axis.

 private:
  std::string_view text_of(const char* name) const;
  kiln_jagged_tensor add_tensor(const std::string& name, std::string_view text, bool is_written);
  const DLTensor* structure_for(char letter, std::int64_t segments, std::int64_t rows);
  kiln_number add_number(std::string_view name, std::string_view text);

  const codegen::Settings fields_;
  const Layouts layouts_;
  std::deque<std::string> names_;
  std::deque<double> reals_;
  std::deque<std::vector<std::int64_t>> integers_;
  std::deque<std::vector<kiln_operand>> operands_;
};

}  // namespace kiln::runtime
