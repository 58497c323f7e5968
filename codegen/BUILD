# Pure functions from a problem and a device profile to a plan and its source: no driver, no files.
cc_library(
    name = "codegen",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//codegen:__subpackages__",
        "//runtime:__subpackages__",
        "//tests:__subpackages__",
        "//tools:__subpackages__",
    ],
    deps = [
        "//templates:embedded",
        "//templates:interface",
        "@fmt",
    ],
)
