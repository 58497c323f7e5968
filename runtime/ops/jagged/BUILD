# Operators on jagged tensors. Most are an expression, which evaluation.h runs.
cc_library(
    name = "jagged",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//runtime:internal"],
    deps = [
        "//codegen/expression",
        "//codegen/jagged",
        "//runtime",
        "//runtime/ops",
        "//runtime/tuning",
        "//templates:interface",
        "@fmt",
    ],
)
