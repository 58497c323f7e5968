// For bad arguments to an operator on jagged tensors that has a backward call.
#pragma once

#include "tests/ops/arguments_test.h"

namespace kiln::test {

template <class Args>
class JaggedArgumentsTest : public ArgumentsTest {
 protected:
  using Function = void (*)(Runtime&, const Args&, const Call&);

  JaggedArgumentsTest(const char* name, Function forward, Function backward)
      : name_(name), forward_(forward), backward_(backward) {}

  const JaggedTensor& ragged(const Shape& shape, DLDataType dtype = kBFloat16, int ragged_dim = 1) {
    return views_.emplace_back(tensor(dtype, shape), offsets_, TensorRef(), ragged_dim);
  }

  const JaggedTensor& with_other_offsets(const Shape& shape, std::int64_t segments = 3) {
    return views_.emplace_back(tensor(kBFloat16, shape), tensor(kInt64, {segments + 1}));
  }

  void expect_of(const Args& args, const std::string& message, bool backward = false) {
    expect_refusal([&] { (backward ? backward_ : forward_)(runtime, args, {}); }, name_, message);
  }

  // The same, with one field changed.
  template <class Field, class Value>
  void expect_of(Args args, Field Args::* field, const Value& value, const std::string& message,
                 bool backward = false) {
    args.*field = value;
    expect_of(args, message, backward);
  }

 private:
  const char* name_;
  Function forward_;
  Function backward_;
  std::list<JaggedTensor> views_;
  const Tensor& offsets_ = tensor(kInt64, {4});
};

}  // namespace kiln::test
