cc_library(
    name = "linear_cross_entropy",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//codegen:internal"],
    deps = [
        "//codegen",
        "//codegen/gemm",
        "//codegen/ops/cross_entropy",
        "//templates:interface",
        "@fmt",
    ],
)
