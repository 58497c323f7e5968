cc_library(
    name = "jagged_evaluate",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//runtime:internal"],
    deps = [
        "//codegen",
        "//codegen/expression",
        "//codegen/ops/jagged_evaluate",
        "//runtime:headers",
        "//runtime/core",
        "//runtime/registry",
        "//runtime/segments",
        "//runtime/support",
    ],
)
