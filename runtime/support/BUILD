# Errors, files, digests, logging and concurrency: nothing here knows what a kernel is.
cc_library(
    name = "support",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//runtime:internal"],
    deps = [
        "//codegen",
        "//runtime:headers",
        "@fmt",
        "@json",
        "@spdlog",
        "@xxhash",
    ],
)
