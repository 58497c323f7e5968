# An operator that a user declares: its problems, their plans and the source around its kernel.
cc_library(
    name = "custom",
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
