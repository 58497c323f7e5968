# Compiled kernels on disk.
cc_library(
    name = "cache",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//runtime:internal"],
    deps = [
        "//codegen",
        "//runtime/support",
        "//runtime/target",
        "@fmt",
    ],
)
