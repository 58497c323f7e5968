load("//tools/bazel:embed.bzl", "embed_files")

package(default_visibility = [
    "//codegen:__subpackages__",
    "//runtime:__subpackages__",
    "//tests:__subpackages__",
    "//tools:__subpackages__",
])

# The .h files, which kernels share with the code that plans and launches them.
cc_library(
    name = "interface",
    hdrs = glob(["**/*.h"]),
)

embed_files(
    name = "embed",
    srcs = glob([
        "**/*.cuh",
        "**/*.h",
    ]),
    out = "embedded.inc",
)

cc_library(
    name = "embedded",
    textual_hdrs = ["embedded.inc"],
    visibility = ["//codegen:__pkg__"],
)
