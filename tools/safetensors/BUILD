cc_library(
    name = "safetensors",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//tests:__subpackages__",
        "//tools:__subpackages__",
    ],
    deps = [
        "//runtime/support",
        "@dlpack",
        "@fmt",
        "@json",
    ],
)
