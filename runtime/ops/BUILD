load("//codegen/ops:operators.bzl", "OPERATORS")

# Every operator. Each validates a call, finds its plan and launches it.
cc_library(
    name = "ops",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//runtime:internal"],
    deps = [
        "//runtime/custom",
        "//runtime/registry",
    ] + ["//runtime/ops/" + name for name in OPERATORS],
)
