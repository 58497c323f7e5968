# Runs a compiled kernel's threads as fibers, and serves the requests of its primitives.
cc_library(
    name = "machine",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    linkopts = ["-pthread"],
    visibility = ["//runtime/host:__pkg__"],
    deps = [
        "//runtime/support",
        "//templates:interface",
        "@fmt",
    ],
)
