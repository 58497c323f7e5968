# The results of tuning: their file, and which of them a problem gets. It knows no operator.
cc_library(
    name = "tuning",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//runtime:internal"],
    deps = [
        "//codegen",
        "//runtime/cache",
        "//runtime/support",
        "@fmt",
        "@json",
    ],
)
