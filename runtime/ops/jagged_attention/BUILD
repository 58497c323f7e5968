cc_library(
    name = "jagged_attention",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//runtime:internal"],
    deps = [
        "//codegen/expression",
        "//codegen/ops/jagged_attention",
        "//runtime:headers",
        "//runtime/core",
        "//runtime/ops/jagged_evaluate",
        "//runtime/registry",
        "//runtime/segments",
        "//runtime/support",
        "//runtime/target",
        "//templates:interface",
    ],
)
