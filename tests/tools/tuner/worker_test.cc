// A lab in another process, played by a script that crashes and hangs on request.
#include "tools/tuner/worker.h"

#include <gmock/gmock.h>

#include <sstream>

#include "runtime/support/error.h"
#include "tests/support/scratch.h"

namespace kiln::test {
namespace {

using namespace tuner;
using testing::HasSubstr;
using testing::Property;
using testing::Throws;
using testing::ThrowsMessage;

constexpr const char* kScript = R"(
while read -r request; do
  case $request in
    *model*) echo 'noise kiln-answer {"name": "script", "profile": {"arch": "host"}}' ;;
    *pose*) echo posed >>"$0"
            if [ -e "$0.full" ]; then exit 3; fi
            echo 'kiln-answer {}' ;;
    *crash*) echo 'last words' >&2; kill -KILL $$ ;;
    *hang*) read -r never ;;
    *wrong*) echo 'kiln-answer {"error": "element 3", "outcome": 2}' ;;
    *) echo 'kiln-answer {}' ;;
  esac
done)";

auto throws_failure(Outcome outcome, const char* message) {
  return Throws<Failure>(testing::AllOf(Property(&Failure::outcome, outcome),
                                        Property(&Failure::what, HasSubstr(message))));
}

class Worker : public testing::Test, protected Scratch {
 protected:
  void start(double timeout) {
    measurer =
        make_worker_lab({"sh", "-c", kScript, path("log")}, runtime::Process::Seconds(timeout));
    measurer->pose({"toy", {}});
  }

  auto checking(const char* what) const {
    return [this, what] { measurer->check({{"do", what}}, /*in_full=*/false); };
  }

  std::unique_ptr<Measurer> measurer;
};

TEST_F(Worker, OneThatCrashesOrGoesWrongIsReplacedAndPosedAgain) {
  start(600);
  EXPECT_EQ(measurer->model().name, "script");
  checking("well")();
  EXPECT_THAT(checking("crash"),
              throws_failure(runtime::Outcome::kFaulted, "status 137: last words"));
  EXPECT_THAT(checking("wrong"), throws_failure(runtime::Outcome::kWrong, "element 3"));
  checking("well")();
  checking("well")();
  EXPECT_EQ(read("log"), "posed\nposed\nposed\n");
}

TEST_F(Worker, OneThatHangsIsReplaced) {
  start(0.1);
  EXPECT_THAT(checking("hang"), throws_failure(runtime::Outcome::kHung, "no answer"));
  measurer->check({}, /*in_full=*/true);  // Which has minutes to answer.
  EXPECT_EQ(read("log"), "posed\nposed\n");
}

TEST_F(Worker, AReplacementThatCannotStartIsNoCandidatesFault) {
  start(600);
  EXPECT_THROW(checking("crash")(), Failure);
  write("log.full", "");
  EXPECT_THAT(checking("well"), ThrowsMessage<runtime::Error>(HasSubstr("status 3")));
}

TEST(Serving, AnErrorOfTheDeviceIsAFaultAndNotTheEnd) {
  std::istringstream requests("{}\n{}\n");
  std::ostringstream answers;
  serve([]() -> std::unique_ptr<Measurer> { throw runtime::Error(KILN_DEVICE_ERROR, "lost"); },
        requests, answers);
  const std::string answer = "kiln-answer {\"error\":\"lost\",\"outcome\":3}\n";
  EXPECT_EQ(answers.str(), answer + answer);
}

}  // namespace
}  // namespace kiln::test
