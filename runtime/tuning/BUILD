load("//tools/bazel:embed.bzl", "embed_files")

embed_files(
    name = "embed",
    srcs = ["builtin.json"],
    out = "builtin.inc",
)

# The results of tuning: their file, and which of them a problem gets. It knows no operator.
cc_library(
    name = "tuning",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    textual_hdrs = ["builtin.inc"],
    visibility = ["//runtime:internal"],
    deps = [
        "//codegen",
        "//runtime/cache",
        "//runtime/support",
        "@fmt",
        "@json",
    ],
)
