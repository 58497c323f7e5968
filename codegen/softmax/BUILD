# How threads share a row of a softmax. It knows no operator.
cc_library(
    name = "softmax",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//codegen:internal"],
    deps = [
        "//codegen",
        "//templates:interface",
        "@fmt",
    ],
)
