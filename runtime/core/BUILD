# A runtime with its devices, memory caches and launcher, and the checks that all calls share.
# It knows no operator.
cc_library(
    name = "core",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//runtime:internal"],
    deps = [
        "//codegen",
        "//runtime:headers",
        "//runtime/cache",
        "//runtime/cuda",
        "//runtime/host",
        "//runtime/support",
        "//runtime/target",
        "//runtime/tuning",
        "//templates:interface",
        "@fmt",
        "@xxhash",
    ],
)
