load("@llvm//:defs.bzl", "if_llvm")

exports_files(["setup/toolchain.sh"])

cc_binary(
    name = "kiln",
    srcs = ["kiln.cc"],
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//tools/cli",
        "@cli11",
    ],
)

cc_binary(
    name = "demo",
    srcs = ["demo.cc"],
    data = if_llvm(["//runtime/host:libkiln_host.so"]),
    deps = [
        "//tests/ops/cross_entropy:reference",
        "//tools/cli",
        "@fmt",
    ],
)
