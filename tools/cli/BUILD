# What each command of `kiln` does. //tools:kiln parses the command line.
cc_library(
    name = "cli",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//tests:__subpackages__",
        "//tools:__subpackages__",
    ],
    deps = [
        "//runtime/api",
        "//runtime/cuda",
        "//runtime/ops",
        "//runtime/prewarm",
        "//runtime/tuning",
        "//tools/bench",
        "//tools/safetensors",
        "//tools/tuner",
        "@fmt",
        "@json",
    ],
)
