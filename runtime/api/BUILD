# The functions of kiln.h.
cc_library(
    name = "api",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//runtime:internal"],
    deps = [
        "//runtime/core",
        "//runtime/custom",
        "//runtime/ops",
        "//runtime/prewarm",
        "@fmt",
    ],
    alwayslink = True,
)
