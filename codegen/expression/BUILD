# The expression language: text to a checked graph, and that graph to source. It knows no operator.
cc_library(
    name = "expression",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//codegen:internal"],
    deps = [
        "//codegen",
        "@fmt",
    ],
)
