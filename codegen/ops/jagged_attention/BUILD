cc_library(
    name = "jagged_attention",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//codegen:internal"],
    deps = [
        "//codegen",
        "//codegen/expression",
        "//templates:interface",
        "@fmt",
    ],
)
