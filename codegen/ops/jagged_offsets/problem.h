#pragma once

#include <string_view>

#include "codegen/device_profile.h"
#include "codegen/fields.h"
#include "codegen/plan.h"

namespace kiln::codegen {

struct OffsetsProblem {
  static constexpr std::string_view kOperator = "jagged_offsets";

  AnyDType lengths = {DType::kInt64};
  DType offsets = DType::kInt64;

  template <class Self, class Visit>
  static void fields(Self& self, Visit&& visit) {
    visit("lengths", self.lengths, "type of the lengths: int32, int64 or bool");
    visit("offsets", self.offsets, "type of the offsets: int32 or int64");
  }

  OffsetsProblem canonical() const;
  OffsetsProblem fallback() const { return *this; }
  Plan plan(const DeviceProfile& profile, const Settings& overrides) const;
};

}  // namespace kiln::codegen
