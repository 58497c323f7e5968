cc_library(
    name = "jagged_matmul",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//runtime:internal"],
    deps = [
        "//codegen",
        "//codegen/gemm",
        "//codegen/ops/jagged_matmul",
        "//runtime:headers",
        "//runtime/core",
        "//runtime/ops/jagged_evaluate",
        "//runtime/registry",
        "//runtime/segments",
        "//runtime/support",
        "//templates:interface",
    ],
)
