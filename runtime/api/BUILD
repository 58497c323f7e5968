# The functions of kiln.h.
cc_library(
    name = "api",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//runtime:internal"],
    deps = [
        "//runtime",
        "//runtime/ops",
        "//runtime/ops/jagged",
        "//runtime/prewarm",
        "@fmt",
    ],
    alwayslink = True,
)
