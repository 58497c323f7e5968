# The search for each problem's best configuration, and its report. It knows no operator.
cc_library(
    name = "tuner",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//tests:__subpackages__",
        "//tools:__subpackages__",
    ],
    deps = [
        "//runtime/ops",
        "//runtime/prewarm",
        "//runtime/support",
        "//runtime/tuning",
        "//tools/bench",
        "@fmt",
        "@json",
    ],
)
