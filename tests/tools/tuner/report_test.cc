#include "tools/tuner/report.h"

#include <gmock/gmock.h>

namespace kiln::test {
namespace {

using testing::HasSubstr;
using testing::Not;

runtime::TuningEntry entry_named(const std::string& name) {
  return {
      .problem = {{"op", name}},
      .gpu = {name, {}},
      .kernels = name,
      .finished = true,
      .config = {{name, name}},
      .microseconds = 60,
      .default_microseconds = 80,
      .example = {{"op", name}},
      .ceiling = name,
      .ceiling_microseconds = 50,
      .trials = {{.config = {{name, "1"}}, .relative = 1.25},
                 {.config = {{name, "2"}}, .outcome = runtime::Outcome::kHung, .message = name}}};
}

TEST(Report, ShowsTheDefaultTheBestTheCeilingAndEachTrial) {
  const std::string html = tuner::report_of({entry_named("n")});
  for (const char* part : {"80.0 µs", "60.0 µs", "50.0 µs", "1.33×", "n=1", "100.0 µs",
                           "width:60.0%", "left:80.0%", "hung: n"}) {
    EXPECT_THAT(html, HasSubstr(part));
  }
}

TEST(Report, NamesStayText) {
  runtime::TuningEntry interrupted = entry_named("<b x='&'>");
  interrupted.example = {};
  interrupted.default_microseconds = 0;
  const std::string html = tuner::report_of({entry_named("<b x='&'>"), interrupted});
  EXPECT_THAT(html, HasSubstr("&#60;b x=&#39;&#38;&#39;&#62;"));
  EXPECT_THAT(html, Not(HasSubstr("<b ")));
}

}  // namespace
}  // namespace kiln::test
