package_group(
    name = "internal",
    packages = [
        "//codegen/...",
        "//runtime/...",
        "//tests/...",
        "//tools/...",
    ],
)

# Pure functions from a problem and a device profile to a plan and its source: no driver, no files.
cc_library(
    name = "codegen",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = [":internal"],
    deps = [
        "//templates:embedded",
        "//templates:interface",
        "@fmt",
        "@json",
    ],
)
