load("@llvm//:defs.bzl", "if_llvm")

# The host target. It links no LLVM, and opens libkiln_host.so on first use.
cc_library(
    name = "host",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    data = if_llvm([":libkiln_host.so"]),
    visibility = ["//runtime:internal"],
    deps = [
        "//codegen",
        "//runtime/host/jit:interface",
        "//runtime/host/machine",
        "//runtime/support",
        "//runtime/target",
        "//templates:interface",
        "@fmt",
    ],
)

cc_binary(
    name = "libkiln_host.so",
    linkopts = [
        "-Wl,-soname,libkiln_host.so",
        "-Wl,--version-script=$(location //runtime:exports.lds)",
    ],
    linkshared = True,
    visibility = ["//visibility:public"],
    deps = [
        "//runtime:exports.lds",
        "//runtime/host/jit",
    ],
)
