# Users' own operators: reading their folders, and serving their calls.
cc_library(
    name = "custom",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//runtime:internal"],
    deps = [
        "//codegen/custom",
        "//runtime:headers",
        "//runtime/cache",
        "//runtime/core",
        "//runtime/registry",
        "//runtime/support",
        "//templates:interface",
        "@fmt",
        "@json",
    ],
)
