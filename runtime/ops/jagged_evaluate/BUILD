cc_library(
    name = "jagged_evaluate",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//runtime:internal"],
    deps = [
        "//codegen",
        "//codegen/expression",
        "//codegen/ops/jagged_evaluate",
        "//codegen/ops/jagged_offsets",
        "//runtime:headers",
        "//runtime/core",
        "//runtime/ops/jagged_offsets",
        "//runtime/registry",
        "//runtime/segments",
        "//runtime/support",
        "//runtime/tuning",
    ],
)
