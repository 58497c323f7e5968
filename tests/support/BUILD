load("@llvm//:defs.bzl", "if_llvm")

package(default_visibility = ["//tests:__subpackages__"])

cc_library(
    name = "support",
    testonly = True,
    srcs = glob(
        ["*.cc"],
        exclude = ["on_*.cc"],
    ),
    hdrs = glob(["*.h"]),
    deps = [
        "//runtime/api",
        "@fmt",
        "@gtest",
    ],
)

# A kernel test links one of these two, which says where it runs.
cc_library(
    name = "gpu",
    testonly = True,
    srcs = ["on_gpu.cc"],
    deps = [":support"],
    alwayslink = True,
)

cc_library(
    name = "host",
    testonly = True,
    srcs = ["on_host.cc"],
    data = if_llvm(["//runtime/host:libkiln_host.so"]),
    deps = [":support"],
    alwayslink = True,
)
