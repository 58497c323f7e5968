# Measurements on a GPU, each beside its baseline.
cc_library(
    name = "bench",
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
        "//templates:interface",
        "@fmt",
    ],
)
