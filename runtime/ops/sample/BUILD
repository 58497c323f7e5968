cc_library(
    name = "sample",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//runtime:internal"],
    deps = [
        "//codegen",
        "//codegen/ops/sample",
        "//runtime:headers",
        "//runtime/core",
        "//runtime/gemm",
        "//runtime/ops/cross_entropy",
        "//runtime/ops/linear_cross_entropy",
        "//runtime/ops/scale",
        "//runtime/registry",
        "//runtime/support",
        "//templates:interface",
    ],
)
