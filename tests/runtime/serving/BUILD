load("//tests/support:kernel_test.bzl", "kernel_test")

kernel_test(
    name = "serving",
    srcs = [
        "custom_test.cc",
        "embedding_test.cc",
        "soak_test.cc",
        "traffic.cc",
        "traffic.h",
    ],
    data = ["//tools:kiln"],
    deps = [
        "//tests/ops/cross_entropy:reference",
        "//tools/bench",
        "@fmt",
    ],
)
