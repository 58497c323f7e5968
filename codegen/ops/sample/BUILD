cc_library(
    name = "sample",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//codegen:internal"],
    deps = [
        "//codegen",
        "//codegen/gemm",
        "//codegen/ops/cross_entropy",
        "//codegen/ops/linear_cross_entropy",
        "//codegen/ops/scale",
        "//templates:interface",
    ],
)
