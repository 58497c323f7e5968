#pragma once

#include <string_view>

#include "codegen/device_profile.h"
#include "codegen/fields.h"
#include "codegen/plan.h"

namespace kiln::codegen {

// Its plan counts elements as rows.
struct ScaleProblem {
  static constexpr std::string_view kOperator = "scale";

  DType dtype = DType::kBFloat16;

  template <class Self, class Visit>
  static void fields(Self& self, Visit&& visit) {
    visit("dtype", self.dtype, "type of the elements: fp16, bf16 or fp32");
  }

  ScaleProblem canonical() const;
  ScaleProblem fallback() const { return *this; }
  Plan plan(const DeviceProfile& profile, const Settings& overrides) const;
};

}  // namespace kiln::codegen
