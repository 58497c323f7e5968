# Operators on jagged tensors. All but the products and attention are an expression, which
# evaluation.h runs.
cc_library(
    name = "jagged",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//runtime:internal"],
    deps = [
        "//codegen/attention",
        "//codegen/expression",
        "//codegen/jagged",
        "//runtime",
        "//runtime/ops",
        "//runtime/tuning",
        "//templates:interface",
        "@fmt",
    ],
)
