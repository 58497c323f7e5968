#include "codegen/fields.h"

#include <gmock/gmock.h>

#include <stdexcept>

namespace kiln::codegen {
namespace {

struct Sample {
  int width = 3;
  DType dtype = DType::kFloat32;
  std::optional<float> scale;
  Passed capped;

  template <class Self, class Visit>
  static void fields(Self& self, Visit&& visit) {
    visit("width", self.width, "");
    visit("dtype", self.dtype, "");
    visit("scale", self.scale, "");
    visit("capped", self.capped, "");
  }
};

void expect_refusal(const Settings& settings, const std::string& message) {
  EXPECT_THAT([&] { with_settings(Sample{}, settings); },
              testing::ThrowsMessage<std::invalid_argument>(testing::HasSubstr(message)));
}

TEST(Fields, SettingsReplaceTheFieldsTheyNameAndComeBackAsText) {
  const Sample sample = with_settings(Sample{}, {{"scale", "0.1"}, {"capped", "30"}});
  EXPECT_EQ(sample.scale, 0.1F);
  EXPECT_EQ(settings_of(sample),
            (Settings{{"width", "3"}, {"dtype", "fp32"}, {"scale", "0.1"}, {"capped", "true"}}));
  EXPECT_FALSE(settings_of(Sample{}).contains("scale"));
}

TEST(Fields, DtypesHaveTheirUsualSpellings) {
  for (const char* spelling : {"bf16", "BF16", "bfloat16", "torch.bfloat16"}) {
    EXPECT_EQ(with_settings(Sample{}, {{"dtype", spelling}}).dtype, DType::kBFloat16);
  }
}

TEST(Fields, RefusalsNameTheFieldTheValueAndTheRule) {
  expect_refusal({{"widht", "1"}}, "unknown field 'widht'; the nearest is 'width'");
  expect_refusal({{"width", "1.5"}}, "width is '1.5', but must be a whole number");
  expect_refusal({{"width", "4294967296"}}, "fits 32 bits");
  expect_refusal({{"scale", ""}}, "scale is '', but must be a number");
  expect_refusal({{"dtype", "fp8"}}, "dtype is 'fp8', but must be one of");
}

}  // namespace
}  // namespace kiln::codegen
