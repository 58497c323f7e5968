cc_library(
    name = "jagged_loss",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//runtime:internal"],
    deps = [
        "//codegen",
        "//codegen/ops/linear_cross_entropy",
        "//codegen/ops/scale",
        "//runtime:headers",
        "//runtime/core",
        "//runtime/ops/cross_entropy",
        "//runtime/ops/jagged_evaluate",
        "//runtime/ops/linear_cross_entropy",
        "//runtime/registry",
        "//runtime/segments",
        "//runtime/support",
    ],
)
