cc_library(
    name = "jagged_evaluate",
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
