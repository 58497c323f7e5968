cc_library(
    name = "linear_divergence",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//codegen:internal"],
    deps = [
        "//codegen",
        "//codegen/ops/linear_cross_entropy",
        "//templates:interface",
    ],
)
