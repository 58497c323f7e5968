cc_library(
    name = "linear_divergence",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//runtime:internal"],
    deps = [
        "//codegen",
        "//codegen/ops/linear_divergence",
        "//runtime:headers",
        "//runtime/core",
        "//runtime/gemm",
        "//runtime/ops/cross_entropy",
        "//runtime/ops/linear_cross_entropy",
        "//runtime/registry",
        "//runtime/support",
        "//templates:interface",
    ],
)
